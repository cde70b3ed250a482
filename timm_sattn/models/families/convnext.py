"""timm's ConvNeXts, with a gate on the output of each block's MLP."""

import torch
from timm.models.convnext import ConvNeXt, ConvNeXtBlock
from torch import Tensor
from torch.nn import functional as F

from timm_sattn.layers.gate import mean_over
from timm_sattn.models.families.family import Family, GatedBlock

torch.fx.wrap("mean_over")


class GatedConvNeXtBlock(ConvNeXtBlock, GatedBlock):
    def scaling(self) -> list[str]:
        return ["mlp.fc2.weight", "mlp.fc2.bias"] if self.gamma is None else ["gamma"]

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv_dw(x)
        if self.use_conv_mlp:
            y = self.mlp(self.norm(y))
        else:
            y = self.mlp(self.norm(y.permute(0, 2, 3, 1))).permute(0, 3, 1, 2)
        # Normalised, since nothing bounds an MLP's output as BatchNorm does a ResNet's.
        y = self.se(y, F.layer_norm(mean_over(y, [2, 3]), [y.shape[1]]))
        if self.gamma is not None:
            y = y * self.gamma.reshape(1, -1, 1, 1)
        return self.drop_path(y) + self.shortcut(x)


FAMILY = Family(
    "ConvNeXts",
    ConvNeXt,
    {ConvNeXtBlock: GatedConvNeXtBlock},
    "Liu et al., *A ConvNet for the 2020s*, 2022.",
    gentle_rate=1e-4,
    features={"out_indices": (0, 1, 2, 3), "flatten_sequential": True},
)
