"""What a family of backbones declares."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from timm_sattn.layers import Gate


class GatedBlock(nn.Module):
    """Mixed into one of timm's blocks. Its gate is `se`, as in timm's own attention ResNets."""

    se: Gate

    def scaling(self) -> list[str]:
        """The parameters that scale the gated branch, and can undo a fresh gate's factor."""
        raise NotImplementedError

    def width(self) -> int:
        return len(self.get_parameter(self.scaling()[0]))

    def paths(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The branch as far as its last convolution or linear layer, and the shortcut."""
        raise NotImplementedError

    def fused_end(self, branch: Tensor, shortcut: Tensor) -> Tensor:
        """The rest of the block, by its gate's `scalings`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Family:
    #: For the error that lists the families.
    title: str
    network: type[nn.Module]
    #: Each of timm's block classes, and the same with a gate.
    blocks: Mapping[type[nn.Module], type[GatedBlock]]
    paper: str
    #: AdamW's learning rate for pretrained weights, and for a gentle run from them.
    rate: float = 1e-4
    gentle_rate: float = 2e-5
    #: Whether a training step can be captured as a CUDA graph.
    replayable: bool = False
    #: timm's `feature_cfg`, for `features_only`.
    features: Mapping[str, Any] = field(default_factory=dict)
