"""The calling convention that all gates share."""

import torch
from torch import Tensor, nn


@torch.fx.wrap
def mean_over(x: Tensor, dims: list[int]) -> Tensor:
    """`x.mean(dims)`, with a cheaper gradient.

    A mean's gradient is written out in full, and never channels-last, which costs a quarter of a
    training step. A sum's is a view. Only in float16 could the sum overflow.
    """
    if x.dtype == torch.float16 or not x.requires_grad:
        return x.mean(dims)
    total = x.sum(dims, dtype=x.dtype)
    return total * (total.numel() / x.numel())


class Gate(nn.Module):
    """Rescales a feature map, given the map and its mean over the image.

    The mean is an argument of its own because a folded block has a cheaper way to get it.
    """

    #: The factor that a freshly made gate multiplies everything by.
    neutral: float = 1.0

    def channel_weights(self, x: Tensor, mean: Tensor) -> Tensor:
        """The factor for each channel: (N, C, H, W), (N, C) -> (N, C)."""
        raise NotImplementedError

    def attend(self, x: Tensor, mean: Tensor) -> Tensor:
        return x * self.channel_weights(x, mean)[:, :, None, None]

    def forward(self, x: Tensor) -> Tensor:
        return self.attend(x, mean_over(x, [2, 3]))
