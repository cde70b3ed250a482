"""The images of a command's runs: decoded once, and kept on the device if they fit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from timm_sattn.data.dataset import Dataset
from timm_sattn.data.decoding import Decode, decode_batches, in_batches
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.data.samples import Sample
from timm_sattn.data.scan import Keep, Scan
from timm_sattn.errors import SattnError, some
from timm_sattn.training.defaults import probe_sizes
from timm_sattn.training.recipe import Recipe

CPU_CACHE_BYTES = 1 << 30


@dataclass(frozen=True)
class Images:
    """One split. Without a cache, its images are decoded anew whenever they are asked for."""

    samples: Sequence[Sample]
    targets: Tensor
    decode: Decode
    #: (M, H, W, 3) uint8, and each image's row in it.
    cache: Tensor | None = None
    places: Tensor | None = None

    def __len__(self) -> int:
        return len(self.samples)

    def batches(self, rows: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """(N, 3, H, W) uint8 and their targets, on the device, for each tensor of rows."""
        device = self.targets.device
        if self.cache is not None:
            for batch in torch.cat(list(rows)).to(device).split([len(r) for r in rows]):
                places = batch if self.places is None else self.places[batch]
                yield self.cache[places].permute(0, 3, 1, 2), self.targets[batch]
            return
        for decoded in decode_batches(self.samples, self.decode, [r.tolist() for r in rows]):
            if decoded.errors:
                raise SattnError(f"Training cannot read an image: {some(decoded.errors.values())}")
            yield decoded.images.to(device), self.targets[decoded.rows]


class ImagePool:
    """Runs with the same input share its pixels."""

    def __init__(self, scan: Scan, device: torch.device) -> None:
        self.scan, self.device = scan, device
        self._form: Preprocessing | None = None
        self._cache: Tensor | None = None
        self._val: tuple[object, Images] | None = None

    @cached_property
    def sizes(self) -> np.ndarray:
        return probe_sizes(self.scan.dataset.train)

    def read(self, recipe: Recipe, preprocessing: Preprocessing) -> Preprocessing:
        """Check every image, and keep those that may train. Adds their range to `preprocessing`."""
        form, dataset = self._stored_form(recipe, preprocessing), self.scan.dataset
        if form != self._form:
            self._form, self._cache = form, None
            count = len(dataset.train) + len(dataset.val) * recipe.sattn.train_on_val
            cache = self._cache = self._room_for(count, form)

            def store(rows: list[int], pixels: np.ndarray) -> None:
                assert cache is not None
                cache[rows] = torch.from_numpy(pixels).to(self.device)

            self.scan.whole(None if cache is None else Keep(count, form, store))
        return replace(preprocessing, reading=self.scan.reading)

    def release(self) -> None:
        self._form = self._cache = self._val = None

    def training(self, split: Dataset) -> Images:
        """After `read`, in the form that leaves room for crops."""
        assert self._form
        form = replace(self._form, reading=self.scan.reading)
        train = self._uncached(split, split.train, partial(form.pixels, margin=1, aligned=False))
        if self._cache is None:
            return train
        places = torch.tensor([self.scan.rows[s.id] for s in split.train], device=self.device)
        return replace(train, cache=self._cache, places=places)

    def validation(self, split: Dataset, preprocessing: Preprocessing) -> Images:
        key = preprocessing, [(sample.id, sample.label) for sample in split.val]
        if not self._val or self._val[0] != key:
            val = self._uncached(split, split.val, preprocessing.pixels)
            if (cache := self._room_for(len(val), preprocessing)) is not None:
                batches = [*map(torch.tensor, in_batches(range(len(val)), 8))]
                for rows, (pixels, _) in zip(batches, val.batches(batches), strict=True):
                    cache[rows] = pixels.permute(0, 2, 3, 1)
            self._val = key, replace(val, cache=cache)
        return self._val[1]

    def _uncached(self, split: Dataset, samples: Sequence[Sample], decode: Decode) -> Images:
        targets = split.task.targets([sample.label for sample in samples], split.classes)
        return Images(samples, targets.to(self.device), decode)

    def _stored_form(self, recipe: Recipe, preprocessing: Preprocessing) -> Preprocessing:
        """The input's shape, with room for random crops, but no larger than the images are."""
        room = 1 if recipe.no_aug else min(1.5, recipe.scale[0] ** -0.5)
        ratios = self.sizes / preprocessing.size
        detail = ratios.max() if preprocessing.crop_mode == "squash" else ratios.min(axis=1).max()
        height, width = (max(1, round(side * min(room, detail))) for side in preprocessing.size)
        size = preprocessing.input_size[0], height, width
        return replace(preprocessing, input_size=size, crop_pct=1.0)

    def _room_for(self, count: int, form: Preprocessing) -> Tensor | None:
        shape, device = (count, *form.size, 3), self.device
        gpu = device.type == "cuda"
        budget = torch.cuda.mem_get_info(device)[0] // 4 if gpu else CPU_CACHE_BYTES
        fits = 0 < math.prod(shape) <= budget
        return torch.empty(shape, dtype=torch.uint8, device=device) if fits else None
