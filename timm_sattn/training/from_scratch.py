"""Sizes a model that has no pretrained backbone for the data."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from timm_sattn.data.dataset import Dataset
from timm_sattn.data.images import ImageError, read_image
from timm_sattn.data.samples import Sample
from timm_sattn.errors import SattnError
from timm_sattn.models.glimpse.registry import MAX_SIDE, arguments_for, starts_from_scratch
from timm_sattn.training.recipe import Recipe

_LOOKS = 200


def sized_for(recipe: Recipe, dataset: Dataset, sizes: np.ndarray) -> Recipe:
    if not starts_from_scratch(recipe.model):
        return recipe
    if recipe.sattn.probe:
        raise SattnError(f"A probe needs a pretrained backbone, and {recipe.model} has none.")
    own = np.median(sizes, axis=0)
    height, width = (max(8, round(side)) for side in own * min(1, MAX_SIDE / math.sqrt(own.prod())))
    size = (recipe.img_size, recipe.img_size) if recipe.img_size else (height, width)
    input_size = recipe.input_size or (1 if _is_grey(dataset.train) else 3, *size)
    length = dataset.task.length_of(sample.label for sample in dataset.samples)
    args = arguments_for(recipe.model, input_size[1:], length) | recipe.model_kwargs
    update = {"pretrained": False, "model_kwargs": args, "input_size": input_size, "img_size": None}
    return recipe.model_copy(update=update)


def _is_grey(samples: Sequence[Sample]) -> bool:
    for sample in samples[:: math.ceil(len(samples) / _LOOKS)]:
        with suppress(ImageError):  # The full scan reports it.
            if np.ptp(np.asarray(read_image(sample, (32, 32))), axis=2).any():
                return False
    return True
