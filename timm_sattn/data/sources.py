"""Turns what a user gives as DATA into a `Dataset`."""

import os
from pathlib import Path

import numpy as np
from filelock import FileLock
from torchvision import datasets

from timm_sattn.data.aircraft import find_aircraft, read_aircraft
from timm_sattn.data.cifar import find_cifar, read_cifar
from timm_sattn.data.dataset import Dataset, stratified_part
from timm_sattn.data.folders import read_folders
from timm_sattn.data.images import Sample
from timm_sattn.data.table import read_table
from timm_sattn.errors import SattnError, first_line, suggest

_DOWNLOADS = {
    "cifar10": datasets.CIFAR10,
    "cifar100": datasets.CIFAR100,
    "aircraft": datasets.FGVCAircraft,
}
NAMES = (*_DOWNLOADS, "digits")


def open_dataset(data: str | Path, level: str | None = None) -> Dataset:
    """A data set by name or by path. A name always means the public set; `./name` is a path."""
    path = Path(data).expanduser()
    if data in NAMES:
        path = _path_for_name(str(data))
    if folder := find_aircraft(path):
        return read_aircraft(folder, level or "variant")
    if level:
        raise SattnError(f"Only Aircraft has label levels. Leave out --level for '{data}'.")
    if data == "digits":
        return _read_digits()
    if path.is_file():
        return read_table(path)
    if not path.is_dir():
        raise SattnError(
            f"'{data}' is not a folder, a CSV file or one of {', '.join(NAMES)}."
            + suggest(str(data), NAMES)
        )
    archives = find_cifar(path)
    if len(archives) > 1:
        raise SattnError(f"{path} holds two data sets. Give one, such as {archives[0][1]}.")
    return read_cifar(*archives[0]) if archives else read_folders(path)


def _path_for_name(name: str) -> Path:
    """Download a data set into the cache, unless it is there."""
    cache = os.environ.get("TIMM_SATTN_CACHE", "~/.cache/timm_sattn")
    root = Path(cache).expanduser() / name
    if name not in _DOWNLOADS:
        return root
    root.mkdir(parents=True, exist_ok=True)
    done = root / ".complete"
    with FileLock(root / ".lock"):
        if not done.exists():
            try:
                _DOWNLOADS[name](root, download=True)
            except (OSError, RuntimeError) as error:
                here = f", such as ./{name}" if Path(name).is_dir() else ""
                raise SattnError(
                    f"Could not download {name} ({first_line(error)}). Connect to the internet, "
                    f"or give the path of a copy{here}."
                ) from error
            done.touch()
    return root


def _read_digits() -> Dataset:
    from sklearn.datasets import load_digits  # Slow to import, and only this set needs it.

    digits = load_digits()
    images = (digits.images * (255 / 16)).round().astype(np.uint8)
    samples = [
        Sample(image, f"{row:04d}", str(label))
        for row, (image, label) in enumerate(zip(images, digits.target, strict=True))
    ]
    train, test = stratified_part(samples, 0.2)
    return Dataset.of("digits", {"train": train, "test": test}, known=True)
