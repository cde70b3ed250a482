"""The calling convention that all gates share."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from timm_sattn.layers.scaling import Scaling


@torch.fx.wrap
def mean_over(x: Tensor, dims: list[int]) -> Tensor:
    """`x.mean(dims)`, with a cheaper gradient.

    A mean's gradient is written out in full, and never channels-last, which costs a quarter of a
    training step. A sum's is a view. Only in float16 could the sum overflow.
    """
    if x.dtype == torch.float16 or not x.requires_grad:
        return x.mean(dims)
    total = x.sum(dims, dtype=x.dtype)
    return total * (total.numel() / x.numel())


class Gate(nn.Module):
    """Rescales a feature map, given the map and its mean over the image.

    The mean is an argument of its own because a folded block has a cheaper way to get it.
    """

    #: The factor that a freshly made gate multiplies everything by.
    neutral: float = 1.0
    #: For the model card.
    paper = ""

    def __init_subclass__(cls, **options: Any) -> None:
        """A faster form holds for the formula that it came from, so a new formula loses it."""
        super().__init_subclass__(**options)
        if {"channel_weights", "attend", "forward"} & vars(cls).keys():
            for form in {"fold", "scalings"} - vars(cls).keys():
                setattr(cls, form, getattr(Gate, form))

    def channel_weights(self, x: Tensor, mean: Tensor) -> Tensor:
        """The factor for each channel: (N, C, H, W), (N, C) -> (N, C)."""
        raise NotImplementedError

    def attend(self, x: Tensor, mean: Tensor) -> Tensor:
        return x * self.channel_weights(x, mean)[:, :, None, None]

    def forward(self, x: Tensor, mean: Tensor | None = None) -> Tensor:
        return self.attend(x, mean_over(x, [2, 3]) if mean is None else mean)

    def factors(self, x: Tensor, mean: Tensor) -> tuple[Tensor, Tensor | None]:
        """For `explain`, as multiples of a fresh gate's: by channel, and perhaps by position."""
        return self.channel_weights(x, mean) / self.neutral, None

    def scalings(self) -> list[Scaling]:
        """The same formula for a fused training step. Empty if it needs more than summaries."""
        return []

    def fold(self, conv: nn.Conv2d) -> nn.Module:
        """`h, shortcut -> self(conv(h)) + shortcut`, for inference, with a 1 x 1 `conv`."""
        return _PooledTail(conv, self) if type(self).forward is Gate.forward else Tail(conv, self)


def by_mean_alone(gate: Gate) -> list[Scaling]:
    """The `scalings` of a gate whose `channel_weights` never look at the map itself."""
    return [Scaling(lambda mean: gate.channel_weights(mean, mean))]


class Tail(nn.Module):
    """A block's end as it is, which holds for any gate and convolution."""

    def __init__(self, conv: nn.Conv2d, gate: Gate) -> None:
        super().__init__()
        self.conv, self.gate = conv, gate

    def forward(self, h: Tensor, shortcut: Tensor) -> Tensor:
        return self.gate(self.conv(h)) + shortcut


class _PooledTail(Tail):
    """A mean commutes with `x = A h + b`, so it is taken of the four times narrower `h`."""

    def forward(self, h: Tensor, shortcut: Tensor) -> Tensor:
        mean = F.linear(h.mean((2, 3)), self.conv.weight.flatten(1), self.conv.bias)
        return self.gate.attend(self.conv(h), mean).add_(shortcut)
