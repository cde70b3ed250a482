"""Channel attention, then spatial attention, each from a mean and a maximum."""

from typing import Any

import torch
from torch import Tensor, nn

from timm_sattn.layers.gate import Gate, mean_over
from timm_sattn.layers.scaling import Scaling

torch.fx.wrap("mean_over")


# Both halves sum many large maxima. Unscaled, a few steps at the backbone's learning rate saturate
# their sigmoids. A constant before a linear layer changes how fast it learns, not what it can.
_SCALE = 1 / 64


class _ZeroConv(nn.Conv2d):
    def zero_init_last(self) -> None:
        """timm calls this after it has filled every convolution with noise."""
        nn.init.zeros_(self.weight)


class CbamGate(Gate):
    neutral = 0.25
    paper = "Woo et al., *CBAM: Convolutional Block Attention Module*, 2018."

    def __init__(self, channels: int, reduction: int = 16, **factory: Any) -> None:
        super().__init__()
        self.scale = _SCALE
        width = max(1, channels // reduction)
        self.hidden = nn.Linear(channels, width, bias=False, **factory)
        self.fc = nn.Linear(width, channels, bias=False, **factory)
        self.spatial = _ZeroConv(2, 1, 7, padding=3, bias=False, **factory)
        # Only the last layers start at zero; with `hidden` at zero too, neither would learn.
        nn.init.zeros_(self.fc.weight)
        self.spatial.zero_init_last()

    def _peak(self, x: Tensor, dim: int) -> Tensor:
        # `amax` exports best, but its gradient looks for equal values, and a compiled 16-bit
        # backward pass may find none and divide by zero. `max` remembers the position.
        # Callers put the channels last, so that the gradient is laid out as the activations are.
        return x.max(dim)[0] if self.training else x.amax(dim)

    def _by_channel(self, mean: Tensor, peak: Tensor) -> Tensor:
        hidden = self.hidden(mean).relu() + self.hidden(peak).relu()
        return self.fc(hidden * self.scale).sigmoid()

    def _by_position(self, mean: Tensor, peak: Tensor) -> Tensor:
        return self.spatial(torch.stack([mean, peak], dim=1) * self.scale).sigmoid().squeeze(1)

    def channel_weights(self, x: Tensor, mean: Tensor) -> Tensor:
        return self._by_channel(mean, self._peak(x.permute(0, 2, 3, 1).flatten(1, 2), 1))

    def spatial_weights(self, x: Tensor) -> Tensor:
        """The factor for each position: (N, C, H, W) -> (N, 1, H, W)."""
        return self._by_position(mean_over(x, [1]), self._peak(x.permute(0, 2, 3, 1), 3))[:, None]

    def scalings(self) -> list[Scaling]:
        return [
            Scaling(self._by_channel, peak=True),
            Scaling(self._by_position, by_channel=False, peak=True),
        ]

    def attend(self, x: Tensor, mean: Tensor) -> Tensor:
        x = x * self.channel_weights(x, mean)[:, :, None, None]
        return x * self.spatial_weights(x)

    def factors(self, x: Tensor, mean: Tensor) -> tuple[Tensor, Tensor | None]:
        weights, half = self.channel_weights(x, mean), self.neutral**0.5
        return weights / half, self.spatial_weights(x * weights[:, :, None, None])[:, 0] / half
