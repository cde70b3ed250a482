"""The images of a run: checked and decoded once, and kept on the device if they fit."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from timm_sattn.console import note, progress
from timm_sattn.data.dataset import Dataset, targets_of
from timm_sattn.data.decoding import Decode, decode_batches, in_batches, report_unreadable
from timm_sattn.data.images import Sample
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.errors import SattnError, some
from timm_sattn.training.recipe import Recipe

CPU_CACHE_BYTES = 1 << 30


@dataclass(frozen=True)
class Images:
    """One split. Without a cache, its images are decoded anew whenever they are asked for."""

    samples: Sequence[Sample]
    targets: Tensor
    decode: Decode
    #: (N, H, W, 3) uint8.
    cache: Tensor | None

    def __len__(self) -> int:
        return len(self.samples)

    def batches(self, rows: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """(N, 3, H, W) uint8 and (N,) class numbers, on the device, for each tensor of rows."""
        device = self.targets.device
        if self.cache is not None:
            for batch in torch.cat(list(rows)).to(device).split([len(r) for r in rows]):
                yield self.cache[batch].permute(0, 3, 1, 2), self.targets[batch]
            return
        for decoded in decode_batches(self.samples, self.decode, [r.tolist() for r in rows]):
            if decoded.errors:
                raise SattnError(
                    f"An image changed during the run: {some(decoded.errors.values())}"
                )
            yield decoded.images.to(device), self.targets[decoded.rows]


@dataclass(frozen=True)
class _Scan:
    cache: Tensor | None
    digests: dict[Sample, bytes]
    errors: dict[Sample, str]


def load_images(
    dataset: Dataset,
    recipe: Recipe,
    preprocessing: Preprocessing,
    sizes: np.ndarray,
    device: torch.device,
    skip_bad: bool,
) -> tuple[Dataset, Images, Images]:
    """Read every image of every split. Returns the readable part, and its train and val images."""
    stored = _stored_form(recipe, preprocessing, sizes)
    decode = partial(stored.pixels, margin=1, aligned=False)
    train = _scan(dataset.train, decode, stored.size, device, keep=True)
    rest = _scan([*dataset.val, *dataset.test], decode, stored.size, device, keep=False)
    errors = train.errors | rest.errors
    report_unreadable(list(errors.values()), skip_bad)
    if errors:
        classes, dataset = dataset.classes, dataset.without(errors)
        if lost := [label for label in classes if label not in dataset.classes]:
            raise SattnError(f"No training image of {some(lost)} can be read. Mend or remove them.")
    _report_twins(dataset, train.digests | rest.digests)
    val = _scan(dataset.val, preprocessing.pixels, preprocessing.size, device, keep=True)

    def images(samples: Sequence[Sample], decode: Decode, scan: _Scan) -> Images:
        return Images(samples, targets_of(samples, dataset.classes).to(device), decode, scan.cache)

    return (
        dataset,
        images(dataset.train, decode, train),
        images(dataset.val, preprocessing.pixels, val),
    )


def _stored_form(recipe: Recipe, preprocessing: Preprocessing, sizes: np.ndarray) -> Preprocessing:
    """The input's shape, with room for random crops, but no larger than the images are."""
    room = 1 if recipe.no_aug else min(1.5, recipe.scale[0] ** -0.5)
    zoom = min(room, (sizes / preprocessing.size).min(axis=1).max())
    height, width = (max(1, round(side * zoom)) for side in preprocessing.size)
    return replace(
        preprocessing, input_size=(preprocessing.input_size[0], height, width), crop_pct=1.0
    )


def _scan(
    samples: Sequence[Sample],
    decode: Decode,
    size: tuple[int, int],
    device: torch.device,
    keep: bool,
) -> _Scan:
    shape = (len(samples), *size, 3)
    budget = torch.cuda.mem_get_info(device)[0] // 4 if device.type == "cuda" else CPU_CACHE_BYTES
    fits = keep and math.prod(shape) <= budget
    cache = torch.empty(shape, dtype=torch.uint8, device=device) if fits else None
    digests: dict[Sample, bytes] = {}
    errors: dict[Sample, str] = {}
    batches = in_batches(range(len(samples)), int(np.clip(len(samples) // 64, 8, 128)))
    with progress("Reading images", len(samples)) as bar:
        for batch in decode_batches(samples, decode, batches):
            if cache is not None and batch.rows:
                cache[len(digests) :][: len(batch.rows)] = torch.from_numpy(batch.pixels)
            for row, pixels in zip(batch.rows, batch.pixels, strict=True):
                digests[samples[row]] = hashlib.sha256(pixels.data).digest()
            errors |= {samples[row]: error for row, error in batch.errors.items()}
            bar.update(len(batch.rows) + len(batch.errors))
    return _Scan(None if cache is None else cache[: len(digests)], digests, errors)


def _report_twins(dataset: Dataset, digests: dict[Sample, bytes]) -> None:
    trained = {digests[sample] for sample in dataset.train}
    for split, samples in (("val", dataset.val), ("test", dataset.test)):
        if twins := [sample.name for sample in samples if digests[sample] in trained]:
            count = f"{len(twins):,} of the {split} images"
            note(f"Duplicates: {count} are in train too: {some(twins, 3)}")
