"""Bilinear CNN (Lin et al. 2015), with CBAM before the pooling as an option (Pamecha 2021)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from timm_sattn.errors import SattnError
from timm_sattn.layers import CbamGate
from timm_sattn.layers.bilinear import bilinear_pool
from timm_sattn.models.fine_grained.base import FineGrainedModel

# Features of length 1 would need a far higher learning rate for the head than for the backbone.
_GAIN = 16


class _Rectifier(nn.ReLU):
    """Without it, a product cannot tell two present features from two absent ones."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer(
            "slope", torch.zeros(1)
        )  # Tells a checkpoint's reader that it was here.


class BilinearCnn(FineGrainedModel):
    paper = (
        "Lin, RoyChowdhury and Maji, *Bilinear CNN Models for Fine-grained Visual "
        "Recognition*, 2015."
    )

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

    def fitted_to(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Weights with no slope, or a slope of 1, were trained without the ReLU."""
        state = dict(state)
        for number, projection in enumerate(self.projections):
            if state.get(key := f"projections.{number}.3.slope", 1) == 1:
                state.pop(key, None)
                projection[3] = nn.Identity()  # type: ignore[operator]
        return state

    def forward(self, images: Tensor) -> Tensor:
        return self.heads[0](self.drop(self.embed(images)))

    def embed(self, images: Tensor) -> Tensor:
        streams = zip(self.backbones, self.projections, strict=True)
        maps = [project(backbone.forward_features(images)) for backbone, project in streams]
        first, second = maps[0], maps[-1]
        if second.shape != first.shape:
            second = F.interpolate(second, first.shape[2:], mode="bilinear")
        return (_GAIN * bilinear_pool(first, second, self.pooling)).to(first.dtype)
