"""Tells what we wrote from the user's own files: ours may be replaced, and is never data."""

import mmap
from contextlib import suppress
from pathlib import Path

from timm_sattn.errors import SattnError

PICTURE_MARK = "timm-sattn explain"
MATRIX_MARK = "timm-sattn eval"
EMBEDDINGS_MARK = "timm-sattn embed"
ONNX_MARK = "timm_config"
#: The report's content security policy.
PAGE_MARK = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
#: A file in each kind of folder that we write, and what it holds.
_FOLDER_MARKS = {
    "run.json": '"timm_sattn"',
    "config.json": '"timm_sattn"',
    "dataset.json": '"timm_sattn"',
    "report.html": PAGE_MARK,
}


def bears(file: Path, mark: str) -> bool:
    if not file.is_file() or not file.stat().st_size:
        return False
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as view:
        return view.find(mark.encode()) >= 0


def is_drawing(file: Path) -> bool:
    """Whether we drew an image. Its mark comes right after the header."""
    if file.suffix.lower() == ".png":
        with suppress(OSError), file.open("rb", buffering=0) as stream:
            start = stream.read(128)
            return any(mark.encode() in start for mark in (PICTURE_MARK, MATRIX_MARK))
    return False


def is_output_folder(folder: Path, names: set[str]) -> bool:
    """`names` are the folder's entries."""
    return any(bears(folder / name, _FOLDER_MARKS[name]) for name in names & _FOLDER_MARKS.keys())


def require_replaceable(file: Path, mark: str, flag: str = "--out") -> None:
    """An empty file is a placeholder, such as `mktemp` makes."""
    if file.is_dir() or (file.exists() and file.stat().st_size and not bears(file, mark)):
        raise SattnError(
            f"{file} exists, and this command did not write it. Move it, or choose another {flag}."
        )


def output_file(given: str | Path, mark: str, *suffixes: str, flag: str = "--out") -> Path:
    """A file that a command may write."""
    file = Path(given).expanduser()
    if file.suffix.lower() not in suffixes:
        raise SattnError(f"{flag} must end in {suffixes[0]}, and {file} does not.")
    require_replaceable(file, mark, flag)
    return file
