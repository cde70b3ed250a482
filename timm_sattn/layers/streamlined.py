"""Streamlined attention: one full matrix from the channel means to the channel weights.

Himabindu and Kumar, "A Streamlined Attention Mechanism for Image Classification and
Fine-Grained Visual Recognition", MENDEL, 2021.
"""

from typing import Any

import torch
from torch import Tensor, nn

from timm_sattn.layers.gate import Gate


class StreamlinedGate(Gate):
    """`x * (1 + tanh(W z / sqrt(C)))`: the paper's parameters, bounded, and neutral at the start.

    The scale is part of the layer so that one learning rate serves the whole network.
    """

    def __init__(self, channels: int, **factory: Any) -> None:
        super().__init__()
        self.scale = channels**-0.5
        self.fc = nn.Linear(channels, channels, bias=False, **factory)
        nn.init.zeros_(self.fc.weight)

    def channel_weights(self, x: Tensor, mean: Tensor) -> Tensor:
        return 1 + torch.tanh(self.fc(mean * self.scale))


class PaperGate(Gate):
    """`x * (W z)`, as published. It is quadratic in `x`, so a stack of them can overflow."""

    def __init__(self, channels: int, **factory: Any) -> None:
        super().__init__()
        # Named unlike the bounded gate's matrix, so that neither loads the other's weights.
        self.linear = nn.Linear(channels, channels, bias=False, **factory)

    def channel_weights(self, x: Tensor, mean: Tensor) -> Tensor:
        return self.linear(mean)
