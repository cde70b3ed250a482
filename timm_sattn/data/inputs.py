"""The images that a user hands to a model."""

from collections.abc import Sequence
from pathlib import Path

from timm_sattn.data.folders import find_images
from timm_sattn.errors import SattnError


def gather_images(paths: str | Path | Sequence[str | Path]) -> list[Path]:
    """The files that a user named, and the images below the folders."""
    files = []
    for given in [paths] if isinstance(paths, str | Path) else paths:
        path = Path(given).expanduser()
        files += find_images(path) if path.is_dir() else [path]
    if not files:
        raise SattnError("No images were given.")
    return files
