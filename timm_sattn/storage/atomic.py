"""Writes that happen whole or not at all, whenever the process is killed or the disk fills up."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

from timm_sattn.errors import SattnError, first_line


def scratch_of(path: Path) -> Path:
    """A folder that exists may be a mount point or the working directory, so it stays in place."""
    return (path if path.is_dir() else path.parent) / f".{path.name}.partial"


@contextmanager
def written_aside(path: Path) -> Iterator[Path]:
    """Yield a path to write a file or a folder to, which then takes the place of `path`."""
    path = path.resolve()
    scratch = scratch_of(path)
    aside = scratch / path.name
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        yield aside
        if aside.is_file():
            with aside.open("rb+") as file:
                os.fsync(file.fileno())
        if aside.is_dir() and path.is_dir():
            for entry in aside.iterdir():
                entry.replace(path / entry.name)
        else:
            aside.replace(path)
    except (OSError, SafetensorError) as error:
        raise SattnError(
            f"Could not write {path} ({first_line(error)}). Check the disk's free space and "
            "your rights, then run the command again."
        ) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def require_empty(folder: Path) -> None:
    place = folder.resolve()
    if place.exists() and (place.is_file() or set(place.iterdir()) - {scratch_of(place)}):
        raise SattnError(f"{folder} exists and is not empty. Choose a new folder.")


def write_bytes(path: Path, content: bytes) -> None:
    with written_aside(path) as aside:
        aside.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=1) + "\n").encode())


def write_tensors(path: Path, tensors: Mapping[str, torch.Tensor], **metadata: str) -> None:
    plain = {key: value.detach().contiguous().cpu() for key, value in tensors.items()}
    with written_aside(path) as aside:
        aside.touch()
        mode = aside.stat().st_mode  # safetensors would make the file private to its owner.
        save_file(plain, aside, {"format": "pt", **metadata})
        aside.chmod(mode)


def write_text(path: Path, text: str) -> None:
    """As UTF-8. A file name that is none keeps its bytes."""
    write_bytes(path, text.encode(errors="surrogateescape"))
