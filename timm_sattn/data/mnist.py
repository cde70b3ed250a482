"""MNIST, and three harder sets that are made from it with a fixed seed."""

import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from torchvision.datasets import MNIST

from timm_sattn.data.dataset import Dataset
from timm_sattn.data.samples import Sample
from timm_sattn.errors import SattnError
from timm_sattn.tasks import SingleLabel, Strings

_DIGIT, _SCRAP, _SCRAPS = 28, 8, 4
_SQUARE, _STRIP, _LONGEST = (60, 60), (40, 128), 5
#: One training digit in this many makes the validation images, and is in no training image.
_VALIDATION = 20
#: Takes the chance, a split's digits and labels, and a row. Gives an image and its label.
Draw = Callable[[np.random.Generator, np.ndarray, np.ndarray, int], tuple[np.ndarray, str]]


def _stamp(canvas: np.ndarray, picture: np.ndarray, top: int, left: int) -> None:
    area = canvas[top : top + len(picture), left : left + len(picture)]
    np.maximum(area, picture, out=area)


def _clutter(chance: np.random.Generator, digits: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    canvas, inside = np.zeros(size, np.uint8), _DIGIT - _SCRAP + 1
    ends = len(digits), inside, inside, size[0] - _SCRAP + 1, size[1] - _SCRAP + 1
    for row, y, x, top, left in chance.integers(ends, size=(_SCRAPS, 5)).tolist():
        _stamp(canvas, digits[row, y : y + _SCRAP, x : x + _SCRAP], top, left)
    return canvas


def _translated(
    chance: np.random.Generator, digits: np.ndarray, labels: np.ndarray, row: int, cluttered: bool
) -> tuple[np.ndarray, str]:
    canvas = _clutter(chance, digits, _SQUARE) if cluttered else np.zeros(_SQUARE, np.uint8)
    _stamp(canvas, digits[row], *chance.integers(_SQUARE[0] - _DIGIT + 1, size=2).tolist())
    return canvas, str(labels[row])


def _string(
    chance: np.random.Generator, digits: np.ndarray, labels: np.ndarray, row: int
) -> tuple[np.ndarray, str]:
    """From left to right, 17 to 24 px apart, and each at its own height."""
    canvas = _clutter(chance, digits, _STRIP)
    rows = [row, *chance.integers(len(digits), size=chance.integers(_LONGEST)).tolist()]
    lefts = np.cumsum([0, *chance.integers(17, 25, len(rows) - 1)])
    lefts += chance.integers(_STRIP[1] - _DIGIT - lefts[-1] + 1)
    for one, left in zip(rows, lefts.tolist(), strict=True):
        _stamp(canvas, digits[one], int(chance.integers(_STRIP[0] - _DIGIT + 1)), left)
    return canvas, "".join(map(str, labels[rows]))


GENERATED: dict[str, Draw] = {
    "mnist-translated": partial(_translated, cluttered=False),
    "mnist-cluttered": partial(_translated, cluttered=True),
    "mnist-strings": _string,
}


def read_mnist(name: str, root: Path) -> Dataset:
    parts = {split: _digits(root, split) for split in ("train", "test")}
    if name in GENERATED:
        held = np.arange(len(parts["train"][0])) % _VALIDATION == 0
        digits, labels = parts["train"]
        parts |= {"train": (digits[~held], labels[~held]), "val": (digits[held], labels[held])}
    splits = {}
    for number, (split, (digits, labels)) in enumerate(parts.items()):
        chance, draw = np.random.default_rng(number), GENERATED.get(name)
        drawn = (
            draw(chance, digits, labels, row) if draw else (digits[row], str(labels[row]))
            for row in range(len(digits))
        )
        splits[split] = [
            Sample(image, f"{split}/{row:05d}", label) for row, (image, label) in enumerate(drawn)
        ]
    task = Strings() if GENERATED.get(name) is _string else SingleLabel()
    return Dataset.of(name, splits, known=True, task=task)


def _digits(root: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """In an order that follows from their pixels, so that any copy of MNIST gives the same sets."""
    try:
        part = MNIST(root, train=split == "train")
    except (RuntimeError, AssertionError, ValueError) as error:
        raise SattnError(f"The MNIST files in {root} are damaged. Delete that folder.") from error
    digits = part.data.numpy()
    order = np.argsort([zlib.crc32(digit) for digit in digits], kind="stable")
    return digits[order], part.targets.numpy()[order]
