"""Bilinear pooling. Lin, RoyChowdhury and Maji, "Bilinear CNN Models for Fine-grained Visual
Recognition", 2015.
"""

from torch import Tensor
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
    pooled = pooled.flatten(1).float()
    # x / sqrt(|x| + eps) is the signed root, with a gradient that stays finite at zero.
    return F.normalize(pooled * (pooled.abs() + 1e-4).rsqrt())
