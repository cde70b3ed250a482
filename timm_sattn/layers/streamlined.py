"""Streamlined attention: one full matrix from the channel means to the channel weights."""

from typing import Any

import torch
from torch import Tensor, nn

from timm_sattn.layers.gate import Gate, by_mean_alone

_PAPER = (
    "Himabindu and Kumar, *A Streamlined Attention Mechanism for Image Classification and "
    "Fine-Grained Visual Recognition*, MENDEL, 2021."
)


class StreamlinedGate(Gate):
    """`x * (1 + tanh(W z / sqrt(C)))`: the paper's parameters, bounded, and neutral at the start.

    The scale is part of the layer so that one learning rate serves the whole network.
    """

    paper = _PAPER

    def __init__(self, channels: int, **factory: Any) -> None:
        super().__init__()
        self.scale = channels**-0.5
        self.fc = nn.Linear(channels, channels, bias=False, **factory)
        nn.init.zeros_(self.fc.weight)

    def channel_weights(self, x: Tensor, mean: Tensor) -> Tensor:
        return 1 + torch.tanh(self.fc(mean * self.scale))

    scalings = by_mean_alone

    def fold(self, conv: nn.Conv2d) -> nn.Module:
        # 1 + tanh(u) = 2 sigmoid(2 u), and both twos go into the weights.
        return _NarrowTail(conv, 2 * self.scale * self.fc.weight, nn.Sigmoid(), gain=2)


class PaperGate(Gate):
    """`x * (W z)`, as published. It is quadratic in `x`, so a stack of them can overflow."""

    paper = _PAPER

    def __init__(self, channels: int, **factory: Any) -> None:
        super().__init__()
        # Named unlike the bounded gate's matrix, so that neither loads the other's weights.
        self.linear = nn.Linear(channels, channels, bias=False, **factory)

    def channel_weights(self, x: Tensor, mean: Tensor) -> Tensor:
        return self.linear(mean)

    scalings = by_mean_alone

    def fold(self, conv: nn.Conv2d) -> nn.Module:
        return _NarrowTail(conv, self.linear.weight, nn.Identity(), gain=1)


class _NarrowTail(nn.Module):
    """`W mean(x) = (W A) mean(h) + W b`, so the gate's matrix shrinks to a quarter."""

    def __init__(self, conv: nn.Conv2d, matrix: Tensor, squash: nn.Module, gain: float) -> None:
        super().__init__()
        assert conv.bias is not None
        self.conv, self.squash = conv, squash
        # A convolution, not a linear layer, keeps runtimes in their blocked memory layout.
        self.gate = nn.Conv2d(conv.in_channels, conv.out_channels, 1, device="meta")
        self.gate.weight = nn.Parameter((matrix @ conv.weight.flatten(1))[:, :, None, None])
        self.gate.bias = nn.Parameter(matrix @ conv.bias)
        conv.weight.mul_(gain)
        conv.bias.mul_(gain)

    def forward(self, h: Tensor, shortcut: Tensor) -> Tensor:
        weights = self.squash(self.gate(h.mean((2, 3), keepdim=True)))
        return torch.addcmul(shortcut, self.conv(h), weights)
