"""Bilinear pooling. Lin, RoyChowdhury and Maji, "Bilinear CNN Models for Fine-grained Visual
Recognition", 2015.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def bilinear_pool(first: Tensor, second: Tensor, pooling: str = "sum") -> Tensor:
    """Outer products pooled over the image, then signed square root and L2 norm.

    (N, A, H, W), (N, B, H, W) -> (N, A * B)
    """
    first, second = first.flatten(2), second.flatten(2)
    if pooling == "max":
        pooled = (first[:, :, None] * second[:, None]).max(3)[0]
    else:  # The mean, which cannot overflow. The norm below removes the difference.
        pooled = first @ (second.transpose(1, 2) / first.shape[2])
    return _rooted(pooled.flatten(1).float())


def _rooted(pooled: Tensor) -> Tensor:
    # x / sqrt(|x| + eps) is the signed root, with a gradient that stays finite at zero.
    return F.normalize(pooled * (pooled.abs() + 1e-4).rsqrt())


class MomentPool(nn.Module):
    """Bilinear pooling of one map with itself: (N, C, H, W) -> (N, width * (width + 1) / 2).

    Each position is layer-normalised and projected first, and of the symmetric product, one half
    is kept.
    """

    upper: Tensor

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(channels, width := min(width, channels), 1)
        rows, columns = torch.triu_indices(width, width)
        # Stored with the weights, since `transformers` leaves any other buffer empty.
        self.register_buffer("upper", rows * width + columns)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            z = self.project(_by_position(x.to(self.project.weight.dtype))).flatten(2)
            products = z @ (z.transpose(1, 2) / z.shape[2])
            return _rooted(products.flatten(1).index_select(1, self.upper))

    @torch.no_grad()
    def adapt(self, x: Tensor) -> None:
        """Project onto the main directions of these maps, centred and half whitened.

        A random rotation then spreads each direction over all channels, for the root to act on.
        """
        positions = _by_position(x.float()).permute(0, 2, 3, 1).flatten(0, 2).cpu()
        width, mean = self.project.out_channels, positions.mean(0)
        variances, directions = torch.linalg.eigh(positions.T.cov(correction=0).double())
        variances, directions = variances[-width:].clamp(min=0), directions[:, -width:]
        noise = torch.randn(width, width, generator=torch.Generator().manual_seed(0))
        scaled = directions / (variances + 1e-3 * variances.mean() + 1e-12) ** 0.25
        weight = (scaled.float() @ torch.linalg.qr(noise).Q).T
        self.project.load_state_dict({"weight": weight[:, :, None, None], "bias": -weight @ mean})


def _by_position(x: Tensor) -> Tensor:
    return F.layer_norm(x.permute(0, 2, 3, 1), x.shape[1:2]).permute(0, 3, 1, 2)
