"""timm's bottleneck block with a gate, and the way to its folded form."""

from timm.models.resnet import Bottleneck
from torch import nn

from timm_sattn.models.fold import fold_block


class GatedBottleneck(Bottleneck):
    """The fold lives here because a gate cannot see the convolution before it."""

    def fuse(self) -> nn.Module:
        """The same function as this block in eval mode. `reparameterize_model` calls it."""
        return fold_block(self)
