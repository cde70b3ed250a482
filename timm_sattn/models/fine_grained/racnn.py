"""RA-CNN. Fu, Zheng and Mei, "Look Closer to See Better", 2017."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from timm_sattn.errors import SattnError
from timm_sattn.layers.regions import boxes_around, cell_centres
from timm_sattn.models.fine_grained.base import Criterion, Look, Zooming, confidence, zoom

MARGIN = 0.05
#: A region's side, as a share of the scale before it.
_LEAST, _MOST = 0.5, 0.9


class _Proposal(nn.Module):
    """Picks a square: its centre is the mean of a learnt map of attention."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.attention, self.side = nn.Conv2d(channels, 1, 1, bias=False), nn.Linear(channels, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(N, C, h, w) -> the box, (N, 4), and the attention's logits, (N, h * w)."""
        attention = self.attention(features).flatten(1).float()
        centre = (attention.softmax(1)[:, :, None] * cell_centres(features)).sum(1)
        side = _LEAST + (_MOST - _LEAST) * self.side(features.mean((2, 3))).float().sigmoid()
        return boxes_around(centre, side.expand(-1, 2)), attention


class RaCnn(Zooming):
    """Each scale has a backbone of its own, as in the paper, with its own BatchNorm."""

    paper = "Fu, Zheng and Mei, *Look Closer to See Better*, 2017."

    def __init__(
        self, backbone: str, scales: int = 2, num_classes: int = 1000, **shared: Any
    ) -> None:
        if scales not in (2, 3):
            raise SattnError(f"RA-CNN has 2 or 3 scales, not {scales!r}.")
        super().__init__([backbone] * scales, **shared)
        self.proposals = nn.ModuleList(_Proposal(self.num_features) for _ in range(scales - 1))
        self.reset_classifier(num_classes)

    def head_shapes(self) -> list[tuple[int, int]]:
        scales = len(self.backbones)
        return [(self.num_features * views, self.num_classes) for views in [1] * scales + [scales]]

    def look(self, images: Tensor) -> Look:
        maps, evidence = [self.forward_features(images)], []
        boxes: list[Tensor] = []
        for propose, backbone in zip(self.proposals, self.backbones[1:], strict=True):
            box, attention = propose(maps[-1].detach())
            evidence += [attention, maps[-1].detach()]
            if boxes:  # From shares of the last region to shares of the image.
                start, end = boxes[-1].chunk(2, dim=1)
                box = start.repeat(1, 2) + box * (end - start).repeat(1, 2)
            boxes.append(box)
            maps.append(backbone.forward_features(zoom(images, box[:, None])))
        pooled = [features.mean((2, 3)) for features in maps]
        pooled.append(torch.cat(pooled, 1))
        logits = [head(self.drop(x)) for head, x in zip(self.heads, pooled, strict=True)]
        return Look(torch.stack(boxes, 1), logits, pooled[-1], evidence)

    def own_loss(self, look: Look, shares: Tensor, criterion: Criterion) -> Tensor:
        """The ranking loss, and a pull of each proposal towards the strongest response.

        The paper uses that pull in a phase of its own. Here it stays on, so that one run will do.
        """
        loss = ranking_loss([confidence(logits, shares) for logits in look.logits[:-1]])
        steps = zip(self.heads, look.evidence[::2], look.evidence[1::2], strict=False)
        for head, attention, features in steps:
            response = torch.einsum("nc,nchw->nhw", shares @ head.weight.detach(), features)  # type: ignore[operator]
            response = response.flatten(1).float()
            excess = (response - response.mean(1, keepdim=True)).relu() + 1e-9
            loss = loss + F.cross_entropy(attention, excess / excess.sum(1, keepdim=True))
        return loss


def ranking_loss(confidences: list[Tensor]) -> Tensor:
    """Each scale should be surer of the true class than the one before, by a margin.

    The coarser scale is held fixed, or it would learn to be less sure.
    """
    gaps = [(coarse.detach() - fine + MARGIN).relu() for coarse, fine in pairwise(confidences)]
    return torch.stack(gaps).sum(0).mean()
