"""The exact fold of a gated bottleneck, for inference.

In eval mode the third convolution and its BatchNorm are one affine map `x = A h + b` of the four
times narrower `h`. A mean commutes with it, so a gate can get `mean(x)` as `A mean(h) + b`.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from timm_sattn.layers import Gate, PaperGate, StreamlinedGate
from timm_sattn.models.low_rank import merge_factors


class FoldedBottleneck(nn.Module):
    """A bottleneck without BatchNorm. `tail` is its third convolution, gate and residual sum."""

    def __init__(self, narrow: nn.Module, tail: nn.Module, shortcut: nn.Module, act: nn.Module):
        super().__init__()
        self.narrow, self.tail, self.shortcut, self.act = narrow, tail, shortcut, act

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.tail(self.narrow(x), self.shortcut(x)))


class _StreamlinedTail(nn.Module):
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


class _PooledTail(nn.Module):
    """Any other gate keeps its weights, and gets its mean from the narrow tensor."""

    def __init__(self, conv: nn.Conv2d, gate: Gate) -> None:
        super().__init__()
        self.conv, self.gate = conv, gate

    def forward(self, h: Tensor, shortcut: Tensor) -> Tensor:
        mean = F.linear(h.mean((2, 3)), self.conv.weight.flatten(1), self.conv.bias)
        return self.gate.attend(self.conv(h), mean).add_(shortcut)


def _tail(conv: nn.Conv2d, gate: Gate) -> nn.Module:
    if isinstance(gate, StreamlinedGate):
        # 1 + tanh(u) = 2 sigmoid(2 u), and both twos go into the weights.
        return _StreamlinedTail(conv, 2 * gate.scale * gate.fc.weight, nn.Sigmoid(), gain=2)
    if isinstance(gate, PaperGate):
        return _StreamlinedTail(conv, gate.linear.weight, nn.Identity(), gain=1)
    return _PooledTail(conv, gate)


@torch.no_grad()
def fold_block(block: Any) -> nn.Module:
    """Fold one of timm's `Bottleneck` blocks.

    One with another norm than BatchNorm, or another gate, stays as it is.
    """
    if not isinstance(block.bn3, nn.BatchNorm2d) or not isinstance(block.se, Gate):
        return block
    merge_factors(block.eval())
    narrow = nn.Sequential(
        fuse_conv_bn_eval(block.conv1, block.bn1),
        block.act1,
        fuse_conv_bn_eval(block.conv2, block.bn2),
        block.act2,
        block.aa,
    )
    shortcut = nn.Sequential()
    if isinstance(block.downsample, nn.Sequential):
        *pool, conv, norm = block.downsample
        shortcut = nn.Sequential(*pool, fuse_conv_bn_eval(conv, norm))  # type: ignore[type-var, arg-type]
    tail = _tail(fuse_conv_bn_eval(block.conv3, block.bn3), block.se)
    return FoldedBottleneck(narrow, tail, shortcut, block.act3).eval()
