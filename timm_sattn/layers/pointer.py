"""Chooses a cell of a coarse view to look at."""

import torch
from torch import Tensor, nn

#: Lets a few steps of the optimiser make a choice sharp.
_GAIN = 4.0


class Pointer(nn.Module):
    """All cells share its filters, so it learns from far fewer rewards than a Gaussian's mean."""

    def __init__(self, channels: int, prior: Tensor) -> None:
        """`prior` is (H, W): each cell's logit before anything is learnt."""
        super().__init__()
        self.salience = nn.Sequential(
            nn.Conv2d(channels, 8, 5, padding=2),
            nn.ReLU(),
            nn.Conv2d(8, 1, 5, padding=2, bias=False),
        )
        nn.init.zeros_(self.salience[2].weight)  # type: ignore[arg-type]
        self.prior = nn.Parameter(prior / _GAIN)

    def forward(self, view: Tensor, sampled: bool, soft: bool) -> tuple[Tensor, Tensor]:
        """(N, 2) the cell's x and y from -1 to 1, and (N,) the log-probability of choosing it.

        If `soft`, the mean over all cells, which has a gradient.
        """
        logits = _GAIN * (self.salience(view)[:, 0] + self.prior).flatten(1).float()
        log_probs, cells = logits.log_softmax(1), cell_centres(*self.prior.shape).to(logits)
        if soft:
            return log_probs.exp() @ cells.flatten(0, 1), log_probs[:, 0] * 0
        noise = -torch.empty_like(logits).exponential_().log() if sampled else 0  # Gumbel's.
        chosen = (logits + noise).argmax(1)
        return cells.flatten(0, 1)[chosen], log_probs.gather(1, chosen[:, None])[:, 0]


def cell_centres(height: int, width: int) -> Tensor:
    """(H, W, 2) x and y."""
    x, y = ((2 * torch.arange(side) + 1) / side - 1 for side in (width, height))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), 2)
