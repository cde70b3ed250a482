"""Reads CIFAR-10 and CIFAR-100 from their official Python archives, unpacked."""

from pathlib import Path

from torchvision.datasets import CIFAR10, CIFAR100

from timm_sattn.data.dataset import Dataset
from timm_sattn.data.samples import Sample
from timm_sattn.errors import SattnError

_READERS = {"cifar10": CIFAR10, "cifar100": CIFAR100}


def find_cifar(root: Path) -> list[tuple[str, Path]]:
    """Each CIFAR set that is `root` or is unpacked in it."""
    return [
        (name, folder)
        for name, reader in _READERS.items()
        for folder in (root, root / reader.base_folder)
        if all(
            (folder / file).is_file() for file in (reader.meta["filename"], reader.test_list[0][0])
        )
    ]


def read_cifar(name: str, folder: Path) -> Dataset:
    """The batches are pickles, which torchvision opens only if they have the official checksums."""
    reader = type(name, (_READERS[name],), {"base_folder": ""})
    splits = {}
    for split in ("train", "test"):
        try:
            part = reader(folder, train=split == "train")
        except RuntimeError as error:
            raise SattnError(
                f"{folder} has a file that is missing or is not a CIFAR batch. Unpack the "
                "official archive again."
            ) from error
        files = [file for file, _ in getattr(part, f"{split}_list")]
        names = (f"{file}/{row:05d}" for file in files for row in range(len(part) // len(files)))
        rows = zip(part.data.copy(), names, part.targets, strict=True)
        splits[split] = [Sample(image, name, part.classes[label]) for image, name, label in rows]
    return Dataset.of(name, splits, known=True)
