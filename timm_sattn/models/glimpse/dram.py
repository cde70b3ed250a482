"""The deep recurrent attention model, which can read a string."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from timm_sattn.layers.pointer import Pointer, cell_centres
from timm_sattn.models.glimpse.base import Glimpsing
from timm_sattn.models.glimpse.records import Eye, State

#: The coarse view's height and width, whatever the image's: for one class, and for a string.
_SQUARE, _WIDE = (16, 16), (10, 32)


class Dram(Glimpsing):
    """The lower of two LSTMs classifies, and the upper chooses where to look.

    A coarse view starts only the upper one, so the answer must come from the glimpses.
    """

    paper = "Ba, Mnih and Kavukcuoglu, *Multiple Object Recognition with Visual Attention*, 2015."

    def __init__(
        self, glimpses: int = 3, patch: int = 16, scales: int = 2, width: int = 128, **shared: Any
    ) -> None:
        super().__init__(glimpses, patch, scales, width, **shared)
        side = ((patch + 1) // 2 + 1) // 2
        self.what = nn.Sequential(
            *(nn.Conv2d(self.in_chans * scales, 24, 5, 2, 2), nn.ReLU()),
            *(nn.Conv2d(24, 48, 3, 2, 1), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(48 * side**2, width), nn.LayerNorm(width), nn.ReLU()),
        )
        self.where = nn.Linear(2, width)
        nn.init.ones_(self.where.bias)
        self.lower, self.upper = nn.LSTMCell(width, width), nn.LSTMCell(width, width)
        self.norm = nn.LayerNorm(width)
        self.coarse = height, columns = _WIDE if self.max_length else _SQUARE
        # A string probably begins at the left, half way up, and goes on a patch to the right.
        x, y = cell_centres(*self.coarse).unbind(2)
        prior = -2 * x - 16 * y**2 if self.max_length else -(x**2 + y**2)
        self.first = Pointer(self.in_chans, prior)
        if (self.max_length or 1) > 1:
            patches = cell_centres(patch, patch) * 2 ** (scales - 2) - torch.tensor([1.2, 0])
            self.onward = Pointer(self.in_chans, -8 * patches.square().sum(2))
        self.context = nn.Sequential(
            *(nn.Conv2d(self.in_chans, 16, 5, 2, 2), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(4 * height * columns, width), nn.LayerNorm(width), nn.Tanh()),
        )

    def _coarse(self, images: Tensor) -> Tensor:
        """Each cell is the mean of four samples, so its cost does not grow with the image."""
        size = [2 * side for side in self.coarse]
        return F.avg_pool2d(F.interpolate(images, size, mode="bilinear"), 2)

    def jump(self, images: Tensor, eye: Eye, place: int, step: int) -> Any:
        if step:
            return None
        return (
            (self.onward, *self.widest(eye)) if place else (self.first, self._coarse(images), 0, 1)
        )

    def begin(self, images: Tensor) -> State:
        context = self.context(self._coarse(images))
        return (*[torch.zeros_like(context)] * 4, context)

    def absorb(self, state: State, patches: Tensor, locations: Tensor) -> State:
        _, lower, lower_cell, upper_cell, upper = state
        lower, lower_cell = self.lower(
            self.what(patches) * self.where(locations), (lower, lower_cell)
        )
        features = self.norm(lower)
        upper, upper_cell = self.upper(features, (upper, upper_cell))
        return features, lower, lower_cell, upper_cell, upper
