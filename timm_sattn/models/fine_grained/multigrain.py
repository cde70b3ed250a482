"""Multiple Granularity Descriptors. Wang et al., ICCV 2015."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from timm_sattn.errors import SattnError
from timm_sattn.layers.regions import energy_box
from timm_sattn.models.fine_grained.base import Criterion, Look, Zooming, zoom

_WIDTH, _LEAST_SIDE = 256, 0.4


class MultiGrain(Zooming):
    """A branch for each level of labels. The branches share one backbone for the whole image, and
    one for their regions.

    `levels` has a list for each coarser level, with the number of each class's group in it.
    """

    paper = "Wang et al., *Multiple Granularity Descriptors for Fine-Grained Categorization*, 2015."

    def __init__(
        self,
        backbone: str,
        levels: Sequence[Sequence[int]] = (),
        part_size: float = 0.85,
        num_classes: int = 1000,
        **shared: Any,
    ) -> None:
        super().__init__([backbone] * 2, **shared)
        self.part_size, self.num_classes = part_size, num_classes
        self.set_levels(levels)

    def set_levels(self, levels: Sequence[Sequence[int]]) -> None:
        """Start the branches and heads anew. Our trainer calls this with the data's levels."""
        if any(len(groups) != self.num_classes for groups in levels):
            raise SattnError(
                f"Each level needs a group for each of the {self.num_classes} classes."
            )
        self.levels = [list(groups) for groups in levels]
        self.branches = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(self.num_features, _WIDTH, 1, bias=False),
                nn.BatchNorm2d(_WIDTH),
                nn.ReLU(),
            )
            for _ in range(1 + len(levels))
        ).to(next(self.parameters()))
        super().reset_classifier(self.num_classes)

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        self.num_classes = num_classes
        self.set_levels(())

    def head_shapes(self) -> list[tuple[int, int]]:
        """A branch's head and its region's, level by level from the finest; then the joint head."""
        counts = [self.num_classes, *(max(groups) + 1 for groups in self.levels)]
        shapes = [(inputs, count) for count in counts for inputs in (_WIDTH, self.num_features)]
        return [*shapes, (self.num_features * (1 + len(counts)), self.num_classes)]

    def look(self, images: Tensor) -> Look:
        features = self.forward_features(images)
        maps = [branch(features) for branch in self.branches]
        boxes = torch.stack([energy_box(m.detach().square().sum(1), _LEAST_SIDE) for m in maps], 1)
        regions = self.backbones[1].forward_features(zoom(images, boxes, self.part_size))
        regions = regions.mean((2, 3)).unflatten(0, (-1, len(maps)))
        views = [
            x
            for m, region in zip(maps, regions.unbind(1), strict=True)
            for x in (m.mean((2, 3)), region)
        ]
        views.append(torch.cat([features.mean((2, 3)), regions.flatten(1)], 1))
        logits = [head(self.drop(x)) for head, x in zip(self.heads, views, strict=True)]
        return Look(boxes, [*logits[:2], logits[-1]], views[-1], logits[2:-1])

    def own_loss(self, look: Look, shares: Tensor, criterion: Criterion) -> Tensor:
        """Each coarser branch and its region learn that level's labels."""
        loss = shares.new_zeros(())
        for index, logits in enumerate(look.evidence):
            groups = torch.tensor(self.levels[index // 2], device=shares.device)
            coarse = shares.new_zeros(logits.shape).index_add(1, groups, shares)
            loss = loss + criterion(logits, coarse) / len(look.evidence)
        return loss / 2
