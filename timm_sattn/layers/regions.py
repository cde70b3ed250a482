"""Boxes from feature maps. A box is left, top, right, bottom, as shares of the image."""

import torch
from torch import Tensor
from torchvision.ops import box_iou


def cell_centres(like: Tensor) -> Tensor:
    """(..., h, w) -> (h * w, 2): the x and y of each cell of a map."""
    y, x = ((torch.arange(side, device=like.device) + 0.5) / side for side in like.shape[-2:])
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=2).flatten(0, 1)


def boxes_around(centres: Tensor, sides: Tensor) -> Tensor:
    """Boxes of the given width and height, moved as little as needed to lie inside the image."""
    start = torch.minimum((centres - sides / 2).clamp(min=0), 1 - sides)
    return torch.cat([start, start + sides], dim=-1)


def energy_box(energy: Tensor, least: float) -> Tensor:
    """The box with the centre and spread of a map's above-average energy: (N, h, w) -> (N, 4)."""
    cells, energy = cell_centres(energy), energy.flatten(1).float()
    excess = (energy - energy.mean(1, keepdim=True)).relu() + 1e-9
    weights = (excess / excess.sum(1, keepdim=True))[:, :, None]
    centre = (weights * cells).sum(1)
    variance = (weights * (cells - centre[:, None]).square()).sum(1)
    # An even spread over a length L has the variance L^2 / 12. Each cell has a length too.
    sides = (12 * variance + (2 * cells[0]).square()).sqrt()
    return boxes_around(centre, sides.clamp(least, 1.0))


def best_apart(scores: Tensor, anchors: Tensor, count: int, most_overlap: float) -> Tensor:
    """Non-maximum suppression for a whole batch: (N, M), (M, 4) -> (N, count) anchor numbers."""
    chosen = []
    for _ in range(count):
        chosen.append(scores.argmax(1))
        scores = scores - 1e4 * (box_iou(anchors[chosen[-1]], anchors) > most_overlap)
    return torch.stack(chosen, dim=1)
