"""Finds the file that a table's cell means: by its path, or by an id with no suffix."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from timm_sattn.data.folders import text_of, walk
from timm_sattn.data.formats import SUFFIXES
from timm_sattn.errors import SattnError, some
from timm_sattn.tasks.labels import clean_label


class Locator:
    """With `search`, a bare name or id may lie anywhere below the folder."""

    def __init__(self, folder: Path, search: bool) -> None:
        self.folder, self.search = folder, search
        self._beside = cache(lambda parent: _by_key(parent.iterdir() if parent.is_dir() else ()))

    @cached_property
    def _below(self) -> dict[str, list[Path]]:
        return _by_key(path for path, _ in walk(self.folder))

    def __call__(self, cell: str) -> Path:
        """Where nothing is found, the path as it is written."""
        # macOS stores accents apart from their letters, and spreadsheets store them together.
        spellings = dict.fromkeys([cell, *(unicodedata.normalize(f, cell) for f in ("NFC", "NFD"))])
        paths = [self.folder / os.fsdecode(spelling.encode()) for spelling in spellings]
        if found := next((path for path in paths if os.path.isfile(path)), None):  # noqa: PTH113
            return found
        name = PurePosixPath(clean_label(cell)).name
        for key in (name, _number(name)):
            files = next(filter(None, (self._beside(path.parent).get(key) for path in paths)), None)
            files = files or (self._below.get(key) if self.search and "/" not in cell else None)
            if files and len(files) > 1:
                names = some(os.path.relpath(file, self.folder) for file in sorted(files))
                raise SattnError(
                    f"'{cell}' may be any of {names}. Give its whole path, or name the folder "
                    "with --images."
                )
            if files:
                return files[0]
        return paths[0]


def _number(name: str) -> str:
    """A spreadsheet drops an id's leading zeros. No name holds a slash."""
    return f"/{name.lstrip('0')}" if name.isdecimal() else name


def _by_key(files: Iterable[Path]) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for file in files:
        if file.suffix.lower() in SUFFIXES and not file.name.startswith("."):
            for key in {text_of(file.name), (stem := text_of(file.stem)), _number(stem)}:
                found[key].append(file)
    return found
