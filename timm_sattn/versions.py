"""The version of the stored formats."""

from collections.abc import Mapping
from typing import Any

from timm_sattn.errors import SattnError

#: Of model folders and run folders. Deltas have a number of their own.
FORMAT = 2


def check_format(stored: Mapping[str, Any], where: object, newest: int = FORMAT) -> int:
    version = int(stored.get("format", newest))
    if version > newest:
        raise SattnError(f"{where} was written by a newer timm-sattn. Upgrade to open it.")
    return version
