"""Reads CIFAR-10 and CIFAR-100 from their official Python archives, unpacked."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from timm_sattn.data.dataset import Dataset
from timm_sattn.data.samples import Sample
from timm_sattn.errors import SattnError, first_line


@dataclass(frozen=True)
class _Layout:
    folder: str
    meta: str
    prefix: str
    files: dict[str, list[str]]


_LAYOUTS = {
    "cifar10": _Layout(
        "cifar-10-batches-py",
        "batches.meta",
        "",
        {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]},
    ),
    "cifar100": _Layout(
        "cifar-100-python", "meta", "fine_", {"train": ["train"], "test": ["test"]}
    ),
}


class _ArraysOnly(pickle.Unpickler):
    """The archives are pickles, and a pickle can run code. This one can only build arrays."""

    def find_class(self, module: str, name: str) -> Any:
        arrays = module.partition(".")[0] == "numpy" and name in (
            *("ndarray", "dtype", "_reconstruct", "_frombuffer", "scalar"),
        )
        if not arrays and (module, name) != ("_codecs", "encode"):
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def _load(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            return _ArraysOnly(stream, encoding="latin1").load()
    except (pickle.UnpicklingError, EOFError, ValueError) as error:
        raise SattnError(
            f"{file} is not a CIFAR batch ({first_line(error)}). Unpack the archive again."
        ) from error


def find_cifar(root: Path) -> list[tuple[str, Path]]:
    """Each CIFAR set that is `root` or is unpacked in it."""
    return [
        (name, folder)
        for name, layout in _LAYOUTS.items()
        for folder in (root, root / layout.folder)
        if (folder / layout.meta).is_file() and (folder / layout.files["test"][0]).is_file()
    ]


def read_cifar(name: str, folder: Path) -> Dataset:
    layout = _LAYOUTS[name]
    names = _load(folder / layout.meta)[f"{layout.prefix}label_names"]
    splits: dict[str, list[Sample]] = {split: [] for split in layout.files}
    for split, files in layout.files.items():
        for file in files:
            batch = _load(folder / file)
            images = batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy()
            for row, label in enumerate(batch[f"{layout.prefix}labels"]):
                splits[split].append(Sample(images[row], f"{file}/{row:05d}", names[label]))
    return Dataset.of(name, splits, known=True)
