"""A retina: sharp at its centre, and coarser around it. Mnih et al. 2014."""

import torch
from torch import Tensor
from torch.nn import functional as F


class Retina:
    """Squares of `patch` px, of twice that, and so on, each shrunk to `patch` px by its means.

    It reads only their pixels, for all images at once. Outside an image it sees zeros.
    """

    def __init__(self, patch: int, scales: int, images: Tensor) -> None:
        self.patch, self.scales = patch, scales
        #: The images' width and height.
        self.extent = torch.tensor(images.shape[:1:-1], dtype=torch.float32, device=images.device)
        # A bilinear sample between four pixels is their mean, so wide squares need half the side.
        self._sides = [patch * 2 ** max(0, scale - 1) for scale in range(scales)]
        points = []
        for scale, side in enumerate(self._sides):
            steps = torch.arange(side, device=images.device)
            line = 2.0 * steps + 1 - side if scale else steps + 0.5 - patch // 2
            points.append(torch.stack(torch.meshgrid(line, line, indexing="xy"), 2).flatten(0, 1))
        self._offsets = torch.cat(points) * (2 / self.extent)

    def snapped(self, locations: Tensor) -> Tensor:
        """Moved to the nearest corner of a pixel. A gradient passes as if they had not moved."""
        corners = ((locations + 1) * (self.extent / 2)).round() * (2 / self.extent) - 1
        return locations + (corners - locations).detach()

    def __call__(self, images: Tensor, locations: Tensor) -> Tensor:
        """(N, C, H, W), and (N, 2) x and y from -1 to 1 -> (N, scales * C, patch, patch)."""
        grid = self.snapped(locations)[:, None, None] + self._offsets
        samples = F.grid_sample(images.float(), grid, align_corners=False)[:, :, 0]
        squares = []
        for side, square in zip(
            self._sides, samples.split([s * s for s in self._sides], 2), strict=True
        ):
            square = square.unflatten(2, (side, side))
            squares.append(
                F.avg_pool2d(square, side // self.patch) if side > self.patch else square
            )
        return torch.cat(squares, 1).to(images.dtype)

    def boxes(self, locations: Tensor) -> Tensor:
        """Of the sharp squares: (..., 2) -> (..., 4) left, top, right, bottom, as shares."""
        start = (self.snapped(locations) + 1) / 2 - self.patch // 2 / self.extent
        return torch.cat([start, start + self.patch / self.extent], -1)
