"""The calling convention that all gates share."""

from torch import Tensor, nn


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
        return self.attend(x, x.mean((2, 3)))
