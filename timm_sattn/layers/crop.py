"""Cuts a box out of every image of a batch and resizes it, as two matrix products."""

import torch
from torch import Tensor


def resized_crop(
    images: Tensor, boxes: Tensor, size: tuple[int, int], bicubic: bool = False
) -> Tensor:
    """Like Pillow's `resize(size, box=...)`, antialiased, and differentiable in the boxes too.

    images: (N, C, H, W) float. size: height and width.
    boxes: (N, 4) left, top, right, bottom, as shares of the image. Swapped ends mirror it.
    """
    rows = _resampling(boxes[:, 1], boxes[:, 3], images.shape[2], size[0], bicubic)
    columns = _resampling(boxes[:, 0], boxes[:, 2], images.shape[3], size[1], bicubic)
    return rows[:, None] @ images @ columns.transpose(1, 2)[:, None]


def _resampling(start: Tensor, end: Tensor, pixels: int, outputs: int, bicubic: bool) -> Tensor:
    """How much each output takes from each pixel along one axis: (N, outputs, pixels)."""
    step = ((end - start) * pixels / outputs)[:, None, None]
    steps = torch.arange(outputs, device=start.device)[:, None] + 0.5
    centres = start[:, None, None] * pixels + steps * step
    offsets = torch.arange(pixels, device=start.device) + 0.5 - centres
    distance = (offsets / step.abs().clamp(min=1)).abs()
    if bicubic:
        near = (1.5 * distance - 2.5) * distance * distance + 1
        far = distance.clamp(max=2)
        weights = torch.where(distance < 1, near, ((-0.5 * far + 2.5) * far - 4) * far + 2)
    else:
        weights = (1 - distance).clamp(min=0)
    return weights / weights.sum(2, keepdim=True)
