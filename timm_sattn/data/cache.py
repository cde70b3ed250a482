"""The folder for what is downloaded or unpacked. All of it can be made again."""

import os
from pathlib import Path


def cache_folder(*parts: str) -> Path:
    return Path(os.environ.get("TIMM_SATTN_CACHE", "~/.cache/timm_sattn"), *parts).expanduser()
