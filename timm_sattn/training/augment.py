"""Augments whole batches on the device, with the meaning that `train.py` gives each setting."""

import math

import numpy as np
import torch
from PIL import Image
from timm.data import Mixup
from timm.data.random_erasing import RandomErasing
from torch import Tensor
from torchvision.transforms.v2.functional import rgb_to_grayscale

from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.layers.crop import resized_crop
from timm_sattn.training.policies import policy_of
from timm_sattn.training.recipe import FullRecipe

_TRIES = 10


class Augment:
    """uint8 images and their classes' shares -> the model's input, and the shares after mixing."""

    def __init__(self, recipe: FullRecipe, preprocessing: Preprocessing, classes: int) -> None:
        self.recipe, self.preprocessing = recipe, preprocessing
        self.mix = None
        if recipe.mixup or recipe.cutmix:
            self.mix = Mixup(
                recipe.mixup,
                recipe.cutmix,
                prob=recipe.mixup_prob,
                label_smoothing=0,  # The loss does it.
                num_classes=classes,
                multi_label=True,  # Which to timm means that it is given shares.
            )
        self.policy = None
        if recipe.aa and not recipe.no_aug:
            size, mean = preprocessing.size, preprocessing.mean
            self.policy = policy_of(recipe.aa, size, mean, recipe.train_interpolation)

    def __call__(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        recipe, size = self.recipe, self.preprocessing.size
        bicubic = recipe.train_interpolation == "bicubic"
        if not (self.policy or recipe.color_jitter):  # Grey has three equal channels.
            images = images[:, : self.preprocessing.input_size[0]]
        images = resized_crop(images.float(), self._boxes(images), size, bicubic).clamp_(0, 255)
        if self.policy:  # It works on one PIL image at a time, and takes the jitter's place.
            pixels = images.round().byte().permute(0, 2, 3, 1).cpu().numpy()
            changed = np.array([self.policy(Image.fromarray(image)) for image in pixels])
            images = torch.from_numpy(changed).to(images).permute(0, 3, 1, 2)
        elif recipe.color_jitter and not recipe.no_aug:
            images = jitter_colours(images, recipe.color_jitter)
        images = self.preprocessing.normalize(images)
        if recipe.reprob and not recipe.no_aug:
            erase = RandomErasing(
                recipe.reprob, mode="pixel", max_count=recipe.recount, device=images.device
            )
            images = erase(images)
        return self.mix(images, targets) if self.mix else (images, targets)

    def _boxes(self, images: Tensor) -> Tensor:
        recipe, (count, _, height, width) = self.recipe, images.shape
        if recipe.no_aug:
            return torch.cat([images.new_zeros(count, 2), images.new_ones(count, 2)], 1).float()
        boxes = random_boxes(count, width / height, recipe.scale, recipe.ratio, images.device)
        chance = torch.rand(count, 2, device=images.device)
        flipped = torch.stack([chance[:, 0] < recipe.hflip, chance[:, 1] < recipe.vflip], 1)
        return torch.where(flipped.repeat(1, 2), boxes.roll(2, 1), boxes)


def random_boxes(
    count: int,
    aspect: float,
    scale: tuple[float, float],
    ratio: tuple[float, float],
    device: torch.device,
) -> Tensor:
    """The boxes of a random resized crop, as shares of the image: (N, 4) left, top, right, bottom.

    Of several tries, the first that fits is taken; if none does, one is cut to fit.
    """
    area = torch.empty(count, _TRIES, device=device).uniform_(*scale)
    stretch = torch.empty_like(area).uniform_(*map(math.log, ratio)).exp() / aspect
    tries = torch.stack([area * stretch, area / stretch], dim=2).sqrt()  # (N, tries, 2)
    first_fit = (tries <= 1).all(2).byte().argmax(1)
    extent = tries.take_along_dim(first_fit[:, None, None], 1)[:, 0].clamp(max=1)
    start = torch.rand_like(extent) * (1 - extent)
    return torch.cat([start, start + extent], dim=1)


def jitter_colours(images: Tensor, strength: float) -> Tensor:
    """Change each image's brightness, contrast and saturation by a factor of its own."""
    factors = images.new_empty(3, len(images), 1, 1, 1).uniform_(1 - strength, 1 + strength)
    images = (images * factors[0]).clamp_(0, 255)
    images = (
        rgb_to_grayscale(images).mean((2, 3), keepdim=True).lerp(images, factors[1]).clamp_(0, 255)
    )
    return rgb_to_grayscale(images).lerp(images, factors[2]).clamp_(0, 255)
