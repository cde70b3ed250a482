"""Kernel ridge regression, with the exact answers that leaving each group out would give.

With `A = K + strength / weights` and an intercept that is not penalised, the duals are `M y`, where
`M` is the inverse of `A` less its part along the constant. A left-out group's residuals are then
`M[g, g]^-1` times its duals. The intercept is refitted too, so centring the features leaks nothing.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor


def ridge_path(
    kernel: Tensor, targets: Tensor, weights: Tensor, groups: Tensor, strengths: Sequence[float]
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each strength: the duals (N, C), the intercept (C,) and the left-out answers (N, C).

    One eigendecomposition serves them all. There must be two groups or more.
    """
    roots, targets = weights.double().sqrt(), targets.double()
    values, vectors = torch.linalg.eigh(roots[:, None] * kernel.double() * roots)
    vectors *= roots[:, None]
    ones, projected, members = vectors.sum(0), vectors.T @ targets, _by_size(groups)
    for strength in strengths:
        inverse = 1 / (values.clamp(min=0) + strength)
        constant = vectors @ (inverse * ones)
        intercept = constant @ targets / constant.sum()
        duals = vectors @ (inverse[:, None] * projected) - constant[:, None] * intercept
        answers = targets.clone()
        for rows in members:
            own, part = vectors[rows], constant[rows]
            block = (own * inverse) @ own.mT - part[:, :, None] * part[:, None] / constant.sum()
            answers[rows] -= torch.linalg.solve(block, duals[rows])
        yield duals, intercept, answers


def _by_size(groups: Tensor) -> list[Tensor]:
    """The groups' rows, as one (groups, size) tensor for each size."""
    order = groups.argsort(stable=True)
    sizes = groups[order].unique_consecutive(return_counts=True)[1]
    size_of_row = sizes.repeat_interleave(sizes)
    return [order[size_of_row == size].view(-1, size) for size in sizes.unique().tolist()]


class LandmarkRidge:
    """The same regression over any number of images, in the span of a few (Nyström's method)."""

    def __init__(self, kernel: Tensor, classes: int) -> None:
        self.kernel = kernel.double()
        self.gram = self.kernel.new_zeros(len(kernel) + 1, len(kernel) + 1)
        self.moments = self.kernel.new_zeros(len(kernel) + 1, classes)

    def add(self, similarities: Tensor, targets: Tensor, weights: Tensor) -> None:
        """`similarities` is the kernel between these images and the landmarks."""
        rows = torch.nn.functional.pad(similarities.double(), (0, 1), value=1)
        weighted = rows.T * weights.double()
        self.gram.addmm_(weighted, rows)
        self.moments.addmm_(weighted, targets.double())

    def solve(
        self, strength: float, others: Sequence[LandmarkRidge] = (), usable: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The duals and the intercept, from its images and the `others`', on `usable` landmarks."""
        system = sum((other.gram for other in others), self.gram.clone())
        moments = sum((other.moments for other in others), self.moments)
        system[:-1, :-1] += strength * (self.kernel + 1e-4 * torch.eye(len(self.kernel)))
        kept = slice(None) if usable is None else torch.cat([usable, usable.new_ones(1)])
        solution = torch.zeros_like(moments)
        solution[kept] = torch.linalg.solve(system[kept][:, kept], moments[kept])
        return solution[:-1], solution[-1]
