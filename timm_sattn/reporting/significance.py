"""Whether two models differ by more than noise, given which test images each got right."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, stdtr, stdtrit

LEVEL = 0.05


@dataclass(frozen=True)
class Difference:
    #: In points of top-1, with the half-width of its 95% interval.
    points: float
    margin: float
    p: float


def paired_difference(model: np.ndarray, baseline: np.ndarray) -> Difference:
    """Each argument is (seeds, images), true where a run was right.

    For one seed each, this is McNemar's exact test. Otherwise it is a t-test whose variance is
    that of the per-image differences plus that between the seeds.
    """
    gains = model.mean(0) - baseline.mean(0)
    sources = [gains, model.mean(1), baseline.mean(1)]
    parts = [
        (values.var(ddof=1) / len(values), len(values) - 1) for values in sources if len(values) > 1
    ]
    variance, mean = sum(part for part, _ in parts), gains.mean()
    # Welch and Satterthwaite's degrees of freedom.
    freedom = variance**2 / sum(part**2 / count for part, count in parts) if variance else 1
    margin = stdtrit(freedom, 1 - LEVEL / 2) * variance**0.5
    if variance and max(len(model), len(baseline)) > 1:
        p = 2 * stdtr(freedom, -abs(mean) / variance**0.5)
    else:
        wins, losses = int((gains > 0).sum()), int((gains < 0).sum())
        p = 2 * bdtr(min(wins, losses), wins + losses, 0.5)
    return Difference(100 * float(mean), 100 * float(margin), min(1.0, float(p)))


def holm(differences: Sequence[Difference]) -> list[Difference]:
    """Raise the p-values, since one of several comparisons is more likely to be lucky."""
    adjusted, floor = list(differences), 0.0
    order = sorted(range(len(differences)), key=lambda index: differences[index].p)
    for place, index in enumerate(order):
        one = differences[index]
        floor = min(1.0, max(floor, one.p * (len(order) - place)))
        adjusted[index] = Difference(one.points, one.margin, floor)
    return adjusted
