"""How an image becomes a model's input. It is stored with the weights."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np
import torch
from PIL import Image
from timm.data import create_transform, resolve_data_config
from torch import Tensor
from torchvision.transforms import Compose

from timm_sattn.data.depth import Reading
from timm_sattn.data.images import ImageError, read_image
from timm_sattn.data.samples import Sample

_TIMM_KEYS = ("input_size", "interpolation", "mean", "std", "crop_pct", "crop_mode")
#: A centre crop first enlarges the shorter side to the input's, and the longer one with it.
MAX_ASPECT = 1000


@dataclass(frozen=True)
class Preprocessing:
    """The fields of timm's data config, under timm's names, and how files become RGB."""

    input_size: tuple[int, int, int]
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_pct: float
    crop_mode: str
    reading: Reading = field(default_factory=Reading)

    @classmethod
    def of(cls, pretrained_cfg: Mapping[str, Any], **overrides: Any) -> Preprocessing:
        config = resolve_data_config(overrides, dict(pretrained_cfg))
        if config["input_size"][0] == 1:  # timm leaves a colour model's three values.
            config |= {key: [fmean(config[key])] for key in ("mean", "std")}
        values = (config[key] for key in _TIMM_KEYS)
        return cls(*(tuple(v) if isinstance(v, list) else v for v in values))  # type: ignore[arg-type]

    def data_config(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _TIMM_KEYS}

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.input_size[1:]

    def pixels(
        self, sample: Sample, margin: float | None = None, aligned: bool = True
    ) -> np.ndarray:
        """What the model sees of an image, by timm's own evaluation transform: (H, W, 3) uint8.

        With a `margin`, a large JPEG may be decoded at down to that many times the needed size.
        Unless it must stay `aligned`, the picture may then shift a little.
        """
        height, width = (math.ceil(side * (margin or 0) / self.crop_pct) for side in self.size)
        at_least = (height, width) if margin else None
        return self.resized(read_image(sample, at_least, aligned, self.reading), sample)

    def resized(self, image: Image.Image, sample: Sample) -> np.ndarray:
        if self.crop_mode != "squash" and max(image.size) > MAX_ASPECT * min(image.size):
            raise ImageError(
                f"{sample}: {image.width:,} x {image.height:,} px is too narrow for this model's "
                f"crop, which takes at most {MAX_ASPECT:,} to 1. Cut it into parts."
            )
        if self.input_size[0] == 1:
            image = image.convert("L").convert("RGB")
        return np.asarray(_resize_and_crop(self)(image))

    def normalize(self, images: Tensor) -> Tensor:
        """(N, 3, H, W) in 0..255 -> the model's float input."""
        images = images[:, : self.input_size[0]].float()  # Grey has three equal channels.
        mean, std = _statistics(self, images.device)
        return images.div(255).sub_(mean).div_(std)

    def denormalize(self, images: Tensor) -> Tensor:
        mean, std = _statistics(self, images.device)
        return (images * std + mean) * 255


@cache
def _resize_and_crop(config: Preprocessing) -> Callable[[Image.Image], Image.Image]:
    """timm's transform without its last step, which makes a tensor."""
    return Compose(create_transform(**config.data_config(), normalize=False).transforms[:-1])


@cache
def _statistics(config: Preprocessing, device: torch.device) -> Tensor:
    """Mean and deviation, (2, C, 1, 1). Kept, because a copy to a GPU makes the CPU wait."""
    with torch.inference_mode(False):
        return torch.tensor([config.mean, config.std], device=device)[:, :, None, None]
