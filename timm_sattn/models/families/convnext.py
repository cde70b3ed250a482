"""timm's ConvNeXts, with a gate on the output of each block's MLP."""

from dataclasses import replace

import torch
from timm.models.convnext import ConvNeXt, ConvNeXtBlock
from torch import Tensor
from torch.nn import functional as F

from timm_sattn.layers.gate import mean_over
from timm_sattn.layers.scaling import scaled_sum
from timm_sattn.models.families.family import Family, GatedBlock

torch.fx.wrap("mean_over")


class GatedConvNeXtBlock(ConvNeXtBlock, GatedBlock):
    def scaling(self) -> list[str]:
        return ["mlp.fc2.weight", "mlp.fc2.bias"] if self.gamma is None else ["gamma"]

    def paths(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y = self.conv_dw(x)
        if self.use_conv_mlp:
            y = self.mlp(self.norm(y))
        else:
            y = self.mlp(self.norm(y.permute(0, 2, 3, 1))).permute(0, 3, 1, 2)
        return y, self.shortcut(x)

    def _normalised(self, mean: Tensor) -> Tensor:
        """Nothing bounds an MLP's output as BatchNorm does a ResNet's."""
        return F.layer_norm(mean, [mean.shape[1]])

    def _finish(self, y: Tensor) -> Tensor:
        if self.gamma is not None:
            y = y * self.gamma.reshape(1, -1, 1, 1)
        return self.drop_path(y)

    def _end(self, branch: Tensor, shortcut: Tensor) -> Tensor:
        return self._finish(self.se(branch, self._normalised(mean_over(branch, [2, 3])))) + shortcut

    def fused_end(self, branch: Tensor, shortcut: Tensor) -> Tensor:
        first, *others = self.se.scalings()
        if others:  # Weights by position leave no room for `gamma`.
            return self._end(branch, shortcut)
        scaling = replace(first, weigh=lambda mean: first.weigh(self._normalised(mean)))
        parameters = [*self.se.parameters(), *self.parameters(recurse=False)]
        return scaled_sum(branch, [scaling], shortcut, self._finish, parameters)

    def forward(self, x: Tensor) -> Tensor:
        branch, shortcut = self.paths(x)
        return self._end(branch, shortcut)


FAMILY = Family(
    "ConvNeXts",
    ConvNeXt,
    {ConvNeXtBlock: GatedConvNeXtBlock},
    "Liu et al., *A ConvNet for the 2020s*, 2022.",
    gentle_rate=1e-4,
    features={"out_indices": (0, 1, 2, 3), "flatten_sequential": True},
)
