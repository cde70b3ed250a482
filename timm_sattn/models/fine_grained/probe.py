"""A linear head on a backbone's mean features and the bilinear features of its middle stages."""

from collections.abc import Sequence
from typing import Any, Literal

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from timm_sattn.layers.bilinear import MomentPool
from timm_sattn.models.fine_grained.base import Backbone, FineGrainedModel
from timm_sattn.models.fine_grained.bilinear import BilinearCnn

#: The registered architecture that rebuilds it around any backbone.
PROBE = "bilinear_backbone"
WIDTH = 192


class BilinearProbe(FineGrainedModel):
    """`stages` has a list for each backbone. A second one gets the image at its own `img_size`."""

    paper = BilinearCnn.paper
    pools: Any

    def __init__(
        self,
        backbone: Backbone | nn.Module,
        second_backbone: Backbone | None = None,
        stages: Sequence[Sequence[int]] | Literal["middle"] = "middle",
        width: int = WIDTH,
        num_classes: int = 1000,
        **shared: Any,
    ) -> None:
        super().__init__([backbone, second_backbone] if second_backbone else [backbone], **shared)
        self.width, self.pools, self.stages = width, nn.ModuleList(), list[list[int]]()
        self.sizes = [
            None,
            second_backbone.get("img_size") if isinstance(second_backbone, dict) else None,
        ]
        for number, network in enumerate(self.backbones):
            self._pool(
                network, middle_stages(network) if isinstance(stages, str) else stages[number]
            )
        self.reset_classifier(num_classes)

    @staticmethod
    def network(backbone: Any, pretrained: bool, args: dict[str, Any]) -> nn.Module:
        """Any timm model, with its own way to pool."""
        if isinstance(backbone, nn.Module):
            return backbone
        args = args | ({"model_name": backbone} if isinstance(backbone, str) else backbone)
        return timm.create_model(pretrained=pretrained, num_classes=0, **args)

    def _pool(self, network: Any, stages: Sequence[int]) -> None:
        channels = (network.feature_info[stage]["num_chs"] for stage in stages)
        self.pools.append(nn.ModuleList(MomentPool(count, self.width) for count in channels))
        self.stages.append(list(stages))

    def add_backbone(self, network: nn.Module, size: Sequence[int]) -> None:
        self.backbones.append(network)
        self.sizes[1] = list(size)
        self._pool(network, middle_stages(network))

    def keep(self, counts: Sequence[int]) -> None:
        """Of the first `len(counts)` backbones, that many pools each. The head starts anew."""
        self.backbones = self.backbones[: len(counts)]
        self.pools = nn.ModuleList(own[:n] for own, n in zip(self.pools, counts, strict=False))
        self.stages = [own[:n] for own, n in zip(self.stages, counts, strict=False)]
        self.reset_classifier(self.num_classes)

    def head_shapes(self) -> list[tuple[int, int]]:
        means = (getattr(b, "head_hidden_size", b.num_features) for b in self.backbones)
        products = (len(pool.upper) for own in self.pools for pool in own)
        return [(sum(means) + sum(products), self.num_classes)]

    @property
    def found_args(self) -> dict[str, Any]:
        """The arguments that it has settled itself, and needs to be rebuilt."""
        alone = {"second_backbone": None} if len(self.backbones) == 1 else {}
        return {"stages": self.stages, "width": self.width, **alone}

    @property
    def map_layers(self) -> list[nn.Module]:
        """The maps whose positions add up to the evidence for a class."""
        layers = [pool.project for own in self.pools for pool in own]
        staged = len({info["reduction"] for info in self.feature_info}) > 1
        if staged and getattr(self.backbones[0], "output_fmt", "NCHW") == "NCHW":
            layers.append(self.get_submodule(self.feature_info[-1]["module"]))
        return layers

    def blocks(self, number: int, images: Tensor, adapt: bool = False) -> list[Tensor]:
        """One backbone's features, each of length 1: the mean's, then each stage's."""
        network, stages, size = self.backbones[number], self.stages[number], self.sizes[number]
        if size:
            images = F.interpolate(images, size, mode="bilinear")
        images = images.to(next(network.parameters()).dtype)
        last, maps = (
            network.forward_intermediates(images, indices=sorted(stages))
            if stages
            else (network.forward_features(images), [])
        )
        blocks = [F.normalize(network.forward_head(last, pre_logits=True).float())]
        for stage, pool in zip(stages, self.pools[number], strict=True):
            features = maps[sorted(stages).index(stage)]
            if adapt:
                pool.adapt(features)
            blocks.append(pool(features))
        return blocks

    def embed(self, images: Tensor) -> Tensor:
        return torch.cat([b for n in range(len(self.backbones)) for b in self.blocks(n, images)], 1)

    def forward(self, images: Tensor) -> Tensor:
        features = self.drop(self.embed(images))
        with torch.autocast(images.device.type, enabled=False):  # The bias cancels a large sum.
            return self.heads[0](features)


def middle_stages(network: Any) -> list[int]:
    """Where bilinear pooling pays, the better first. A convolutional last stage is poor at it."""
    if not hasattr(network, "forward_intermediates") or not hasattr(network, "feature_info"):
        return []
    reductions = [info["reduction"] for info in network.feature_info]
    if len(set(reductions)) == 1:  # A transformer: its last block, and one three quarters in.
        return list(dict.fromkeys([len(reductions) - 1, max(0, len(reductions) * 3 // 4 - 1)]))
    last_of_each = list({reduction: stage for stage, reduction in enumerate(reductions)}.values())
    return last_of_each[-2::-1][:2]


def width_for(network: nn.Module, classes: int) -> int:
    """The widest pools, up to `WIDTH`, whose head is no larger than the backbone."""
    room = sum(parameter.numel() for parameter in network.parameters()) / classes
    means: Any = getattr(network, "head_hidden_size", network.num_features)
    return max(8, min(WIDTH, int(max(0, room - means) ** 0.5) - 1))
