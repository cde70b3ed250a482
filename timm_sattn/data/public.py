"""The public data sets that have a name."""

import shutil
from http.client import HTTPException
from pathlib import Path
from tarfile import TarError

import numpy as np
from filelock import FileLock
from torchvision import datasets

from timm_sattn.data.aircraft import ARCHIVE, is_whole
from timm_sattn.data.cache import cache_folder
from timm_sattn.data.dataset import Dataset, stratified_part
from timm_sattn.data.mnist import GENERATED, read_mnist
from timm_sattn.data.samples import Sample
from timm_sattn.errors import SattnError, first_line

_DOWNLOADS = {
    "cifar10": datasets.CIFAR10,
    "cifar100": datasets.CIFAR100,
    "aircraft": datasets.FGVCAircraft,
    "mnist": datasets.MNIST,
}
NAMES = (*_DOWNLOADS, *GENERATED, "digits")


def public_set(name: str) -> Dataset | Path:
    if name == "mnist" or name in GENERATED:
        return read_mnist(name, _downloaded("mnist"))
    return _read_digits() if name == "digits" else _downloaded(name)


def _downloaded(name: str) -> Path:
    """Download a data set into the cache, unless all of it is there."""
    root = cache_folder(name)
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
