"""BARM, the Bidirectional Attention-Recognition Model, as we read it from its introduction.

An attention agent scores anchors, a recognition agent classifies the best ones, and how well it
recognises each part is fed back as the order in which the anchors should have been scored.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from timm_sattn.layers.regions import best_apart, boxes_around, cell_centres
from timm_sattn.models.fine_grained.base import Criterion, Look, Zooming, zoom

#: The sides of the anchors at each cell of the feature map, as shares of the image.
ANCHOR_SIDES = (0.4, 0.6)
_MOST_OVERLAP = 0.3


class Barm(Zooming):
    paper = "*Bidirectional Attention-Recognition Model for Fine-Grained Object Classification*."

    def __init__(
        self,
        backbone: str,
        parts: int = 3,
        part_size: float = 0.67,
        num_classes: int = 1000,
        **shared: Any,
    ) -> None:
        super().__init__([backbone] * 2, **shared)
        self.parts, self.part_size = parts, part_size
        self.attention = nn.Sequential(
            nn.Conv2d(self.num_features, 64, 3, padding=1, bias=False),
            nn.BatchNorm2d(64),
            nn.ReLU(),
            nn.Conv2d(64, len(ANCHOR_SIDES), 1, bias=False),
        )
        self.reset_classifier(num_classes)

    def head_shapes(self) -> list[tuple[int, int]]:
        return [(self.num_features * views, self.num_classes) for views in (1, 1, 2)]

    def look(self, images: Tensor) -> Look:
        features = self.forward_features(images)
        centres = cell_centres(features)
        anchors = torch.cat(
            [boxes_around(centres, torch.full_like(centres, s)) for s in ANCHOR_SIDES]
        )
        scores = self.attention(features.detach()).flatten(1).float()
        # Gumbel noise samples anchors by their scores, so that unlikely ones get tried too.
        noise = -torch.empty_like(scores).exponential_().log() if self.training else 0
        chosen = best_apart(scores.detach() + noise, anchors, self.parts, _MOST_OVERLAP)
        boxes, scores = anchors[chosen], scores.gather(1, chosen)
        parts = self.backbones[1].forward_features(zoom(images, boxes, self.part_size))
        parts = parts.mean((2, 3)).unflatten(0, (-1, self.parts))
        whole, of_parts = features.mean((2, 3)), parts.mean(1)
        joined = torch.cat([whole, of_parts], 1)
        views = zip(self.heads, [whole, of_parts, joined], strict=True)
        logits = [head(self.drop(x)) for head, x in views]
        return Look(boxes, logits, joined, [scores, self.heads[1](parts)])

    def own_loss(self, look: Look, shares: Tensor, criterion: Criterion) -> Tensor:
        scores, logits = look.evidence
        recognised = (logits.detach().float().log_softmax(2) * shares[:, None]).sum(2)
        each_part = criterion(logits.flatten(0, 1), shares.repeat_interleave(self.parts, 0))
        return each_part / self.parts + feedback_loss(scores, recognised)


def feedback_loss(scores: Tensor, recognised: Tensor) -> Tensor:
    """Of two parts, the better recognised should have the higher score. Both are (N, parts)."""
    better = recognised[:, :, None] > recognised[:, None]
    return (F.softplus(scores[:, None] - scores[:, :, None]) * better).mean()
