"""Bilinear CNN (Lin et al. 2015), with CBAM before the pooling as an option (Pamecha 2021)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from timm_sattn.errors import SattnError
from timm_sattn.layers import CbamGate
from timm_sattn.layers.bilinear import bilinear_pool
from timm_sattn.models.fine_grained.wrapper import Wrapper

# Features of length 1 would need a far higher learning rate for the head than for the backbone.
_GAIN = 16


class _Rectifier(nn.Module):
    """A ReLU. Without one, a product cannot tell two present features from two absent ones.

    Weights stored without a `slope` were trained without it, and load with a slope of 1.
    """

    slope: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("slope", torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        return F.prelu(x, self.slope.to(x.dtype))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        state.setdefault(f"{prefix}slope", torch.ones(1))
        super()._load_from_state_dict(state, prefix, *args)


class BilinearCnn(Wrapper):
    def __init__(
        self,
        backbone: str,
        second_backbone: str | None = None,
        width: int = 128,
        pooling: str = "sum",
        cbam: bool = False,
        num_classes: int = 1000,
        **shared: Any,
    ) -> None:
        if pooling not in ("sum", "max"):
            raise SattnError(f"Unknown pooling {pooling!r}. Use 'sum' or 'max'.")
        super().__init__([backbone, second_backbone] if second_backbone else [backbone], **shared)
        self.width, self.pooling = width, pooling
        self.projections = nn.ModuleList(
            nn.Sequential(
                CbamGate(stream.num_features) if cbam else nn.Identity(),
                nn.Conv2d(stream.num_features, width, 1, bias=False),
                nn.BatchNorm2d(width),
                _Rectifier(),
            )
            for stream in self.backbones
        )
        self.reset_classifier(num_classes)

    def head_shapes(self) -> list[tuple[int, int]]:
        return [(self.width**2, self.num_classes)]

    def forward(self, images: Tensor) -> Tensor:
        streams = zip(self.backbones, self.projections, strict=True)
        maps = [project(backbone.forward_features(images)) for backbone, project in streams]
        first, second = maps[0], maps[-1]
        if second.shape != first.shape:
            second = F.interpolate(second, first.shape[2:], mode="bilinear")
        pooled = _GAIN * bilinear_pool(first, second, self.pooling)
        return self.heads[0](self.drop(pooled.to(first.dtype)))
