"""timm's ResNets with gates, and their exact fold for inference.

In eval mode a convolution and its BatchNorm are one affine map. A bottleneck's last is 1 x 1, so
each gate can fold into it in a way of its own.
"""

from functools import partial
from typing import Any

import torch
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from timm_sattn.layers.gate import Tail
from timm_sattn.layers.scaling import scaled_sum
from timm_sattn.models.families.family import Family, GatedBlock
from timm_sattn.models.low_rank import merge_factors


class FoldedBlock(nn.Module):
    """A block without BatchNorm. `tail` is its last convolution, gate and residual sum."""

    def __init__(self, narrow: nn.Module, tail: nn.Module, shortcut: nn.Module, act: nn.Module):
        super().__init__()
        self.narrow, self.tail, self.shortcut, self.act = narrow, tail, shortcut, act

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.tail(self.narrow(x), self.shortcut(x)))


def _fused(conv: Any, norm: Any) -> Any:
    return fuse_conv_bn_eval(conv, norm)


def _shortcut(block: Any) -> nn.Module:
    if not isinstance(block.downsample, nn.Sequential):
        return nn.Sequential()
    *pool, conv, norm = block.downsample
    return nn.Sequential(*pool, _fused(conv, norm))


def _through(layer: nn.Module | None, x: Tensor) -> Tensor:
    return x if layer is None else layer(x)


class _GatedResidual(GatedBlock):
    #: The names of its last normalisation and activation.
    last = "", ""

    def scaling(self) -> list[str]:
        return [f"{self.last[0]}.weight", f"{self.last[0]}.bias"]

    def fused_end(self: Any, branch: Tensor, shortcut: Tensor) -> Tensor:
        (norm, act), gate = (getattr(self, name) for name in self.last), self.se
        drop = partial(_through, self.drop_path)
        return act(scaled_sum(norm(branch), gate.scalings(), shortcut, drop, [*gate.parameters()]))


class GatedBottleneck(Bottleneck, _GatedResidual):
    last = "bn3", "act3"

    def paths(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y = self.conv2(self.act1(self.bn1(self.conv1(x))))
        y = self.conv3(_through(self.aa, self.act2(self.drop_block(self.bn2(y)))))
        return y, _through(self.downsample, x)

    @torch.no_grad()
    def fuse(self) -> nn.Module:
        """The same function as this block in eval mode. `reparameterize_model` calls it."""
        if not isinstance(self.bn3, nn.BatchNorm2d):
            return self
        merge_factors(self.eval())
        first, second = _fused(self.conv1, self.bn1), _fused(self.conv2, self.bn2)
        narrow = nn.Sequential(first, self.act1, second, self.act2, self.aa or nn.Identity())
        tail = self.se.fold(_fused(self.conv3, self.bn3))
        return FoldedBlock(narrow, tail, _shortcut(self), self.act3).eval()


class GatedBasicBlock(BasicBlock, _GatedResidual):
    last = "bn2", "act2"

    def paths(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y = self.conv2(_through(self.aa, self.act1(self.drop_block(self.bn1(self.conv1(x))))))
        return y, _through(self.downsample, x)

    @torch.no_grad()
    def fuse(self) -> nn.Module:
        """A mean does not commute with a padded convolution, so only BatchNorm goes."""
        if not isinstance(self.bn2, nn.BatchNorm2d):
            return self
        merge_factors(self.eval())
        narrow = nn.Sequential(_fused(self.conv1, self.bn1), self.act1, self.aa or nn.Identity())
        tail = Tail(_fused(self.conv2, self.bn2), self.se)
        return FoldedBlock(narrow, tail, _shortcut(self), self.act2).eval()


FAMILY = Family(
    "ResNets with basic or bottleneck blocks (D, ResNeXt and wide ones too)",
    ResNet,
    {Bottleneck: GatedBottleneck, BasicBlock: GatedBasicBlock},
    "He et al., *Deep Residual Learning for Image Recognition*, 2016.",
    rate=2e-3,  # It would wreck a pretrained transformer or ConvNeXt.
    gentle_rate=2e-4,
    replayable=True,
)
