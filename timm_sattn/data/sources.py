"""Turns what a user gives as DATA into a `Dataset`."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from http.client import HTTPException
from itertools import combinations
from pathlib import Path
from tarfile import TarError
from typing import Any, Unpack

import numpy as np
from filelock import FileLock
from torchvision import datasets

from timm_sattn.data.aircraft import ARCHIVE, find_aircraft, is_whole, read_aircraft
from timm_sattn.data.cifar import find_cifar, read_cifar
from timm_sattn.data.dataset import Dataset, stratified_part
from timm_sattn.data.folders import read_folders
from timm_sattn.data.groups import DividedGroupError, grouped_by_path, require_whole_groups
from timm_sattn.data.labelling import as_multilabel, require_whole_labels
from timm_sattn.data.options import LABEL_OPTIONS, DataOptions
from timm_sattn.data.samples import Sample
from timm_sattn.data.table import read_table
from timm_sattn.errors import SattnError, first_line, suggest
from timm_sattn.tasks import SingleLabel

_DOWNLOADS = {
    "cifar10": datasets.CIFAR10,
    "cifar100": datasets.CIFAR100,
    "aircraft": datasets.FGVCAircraft,
}
NAMES = (*_DOWNLOADS, "digits")


def open_dataset(data: str | Path, **options: Unpack[DataOptions]) -> Dataset:
    """A data set by name or by path. A name always means the public set; `./name` is a path."""
    if unknown := options.keys() - DataOptions.__annotations__.keys():
        raise TypeError(f"Unexpected keyword argument '{min(unknown)}'.")
    separator, columns = options.get("multilabel"), options.get("label_column") or ()
    several = separator or (not isinstance(columns, str) and len(columns) > 1)
    if separator == "" or (several and options.get("single_label")):
        raise SattnError(
            "Give either --multilabel with its separator, such as ';', or --single-label."
        )
    path = _path_for_name(str(data)) if data in NAMES else Path(data).expanduser()
    folder = find_aircraft(path)
    if options.get("level") and not folder:
        raise SattnError(f"Only Aircraft has label levels. Leave out --level for '{data}'.")
    if folder:
        dataset = read_aircraft(folder, options.get("level") or "variant")
    elif data == "digits":
        dataset = _read_digits()
    elif path.is_file():
        dataset = read_table(path, options)
    elif path.is_dir():
        dataset = _read_folder(path)
    else:
        raise SattnError(
            f"'{data}' is not a folder, a CSV file or one of {', '.join(NAMES)}."
            + suggest(str(data), NAMES)
        )
    if columns and not path.is_file():
        raise SattnError(f"'{data}' is no table. Leave out --label-column.")
    if dataset.task == SingleLabel() and separator:
        dataset = as_multilabel(dataset, separator)
    elif dataset.task == SingleLabel() and not (
        options.get("single_label") or dataset.known or "single_label" in dataset.options
    ):
        require_whole_labels({sample.label for sample in dataset.samples}, data)
    if (pattern := options.get("group")) and "group" not in dataset.options:
        dataset = grouped_by_path(dataset, pattern)
    require_whole_groups(dataset)
    return replace(dataset, options={key: value for key, value in options.items() if value})


def open_as_before(
    data: str | Path, remembered: Mapping[str, Any], **options: Unpack[DataOptions]
) -> Dataset:
    """With as many of the options that a model remembers of its own data as this data can take."""
    given: Any = {key: value for key, value in options.items() if value}
    overridden = given.keys() | (LABEL_OPTIONS if given.keys() & LABEL_OPTIONS else set())
    keys = [key for key in remembered if key not in overridden]
    for count in range(len(keys), 0, -1):
        for chosen in combinations(keys, count):
            try:
                return open_dataset(data, **given, **{key: remembered[key] for key in chosen})
            except DividedGroupError:
                raise
            except SattnError:
                continue
    return open_dataset(data, **given)


def _read_folder(path: Path) -> Dataset:
    archives = find_cifar(path)
    if len(archives) > 1:
        raise SattnError(f"{path} holds two data sets. Give one, such as {archives[0][1]}.")
    return read_cifar(*archives[0]) if archives else read_folders(path)


def _path_for_name(name: str) -> Path:
    """Download a data set into the cache, unless all of it is there."""
    cache = os.environ.get("TIMM_SATTN_CACHE", "~/.cache/timm_sattn")
    root = Path(cache).expanduser() / name
    if name not in _DOWNLOADS:
        return root
    root.mkdir(parents=True, exist_ok=True)
    done = root / ".complete"
    with FileLock(root / ".lock"):
        if name == "aircraft" and not is_whole(root):
            # torchvision has no checksum for it, and takes any remains for the whole set.
            done.unlink(missing_ok=True)
            (root / f"{ARCHIVE}.tar.gz").unlink(missing_ok=True)
            shutil.rmtree(root / ARCHIVE, ignore_errors=True)
        if not done.exists():
            try:
                _DOWNLOADS[name](root, download=True)
            except (OSError, RuntimeError, EOFError, HTTPException, TarError) as error:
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
