"""Whether two models differ by more than noise, given which test images each got right."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit
from scipy.stats import binom

LEVEL = 0.05


@dataclass(frozen=True)
class Difference:
    #: In points of top-1, with the half-width of its 95% interval.
    points: float
    margin: float
    p: float


def paired_difference(
    model: np.ndarray, baseline: np.ndarray, groups: np.ndarray | None = None
) -> Difference:
    """Each argument is (seeds, images), true where a run was right. A group is one draw.

    For one seed each, this is the exact test that gives each group's gain a random sign, which
    for single images is McNemar's. Otherwise it is a t-test whose variance is that of the
    groups' gains plus that between the seeds.
    """
    gains = model.mean(0) - baseline.mean(0)
    numbers = np.arange(len(gains)) if groups is None else np.unique_inverse(groups).inverse_indices
    sums, sizes = np.bincount(numbers, gains), np.bincount(numbers)
    # Each group's part in the mean's error, on the scale of one image.
    sources = [(sums - gains.mean() * sizes) / sizes.mean(), model.mean(1), baseline.mean(1)]
    parts = [
        (values.var(ddof=1) / len(values), len(values) - 1) for values in sources if len(values) > 1
    ]
    variance, mean = sum(part for part, _ in parts), gains.mean()
    # Welch and Satterthwaite's degrees of freedom.
    freedom = variance**2 / sum(part**2 / count for part, count in parts) if variance else 1
    margin = stdtrit(freedom, 1 - LEVEL / 2) * variance**0.5
    if variance and len(sizes) > 1 and max(len(model), len(baseline)) > 1:
        p = 2 * stdtr(freedom, -abs(mean) / variance**0.5)
    else:
        p = _random_signs(sums.round().astype(int))
    return Difference(100 * float(mean), 100 * float(margin), min(1.0, float(p)))


def _random_signs(sums: np.ndarray) -> float:
    """The chance of a total as far from zero, if each sum were as likely to have either sign."""
    chances = np.ones(1)  # Of each total of the positive sums.
    for size, count in zip(*np.unique_counts(np.abs(sums[sums != 0])), strict=True):
        spaced = np.zeros(size * count + 1)
        spaced[::size] = binom.pmf(np.arange(count + 1), count, 0.5)
        chances = np.convolve(chances, spaced)
    return 2 * chances[: min(sums[sums > 0].sum(), -sums[sums < 0].sum()) + 1].sum()


def holm(differences: Sequence[Difference]) -> list[Difference]:
    """Raise the p-values, since one of several comparisons is more likely to be lucky."""
    adjusted, floor = list(differences), 0.0
    order = sorted(range(len(differences)), key=lambda index: differences[index].p)
    for place, index in enumerate(order):
        one = differences[index]
        floor = min(1.0, max(floor, one.p * (len(order) - place)))
        adjusted[index] = Difference(one.points, one.margin, floor)
    return adjusted
