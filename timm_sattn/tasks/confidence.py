"""What a probability is worth: how far it is off, and the precision that a threshold ensures."""

import math
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from timm_sattn.errors import SattnError

#: They are fixed beforehand, so that a bound can allow for having tried them all.
THRESHOLDS = (0.0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99, 0.999)
_RISK, _BINS = 0.05, 15


class Calibration(BaseModel):
    """What answers that a model did not learn from say of its probabilities."""

    model_config = ConfigDict(frozen=True)

    #: Training images that were each left out in turn, or validation images.
    source: Literal["left_out", "val"]
    images: int
    #: What the head has been divided by.
    temperature: float
    #: Thresholds, each with the least share of right answers among those that reach it.
    floors: list[tuple[float, float]]

    def threshold_for(self, precision: float) -> float:
        if enough := [threshold for threshold, floor in self.floors if floor >= precision]:
            return min(enough)
        best = math.floor(1000 * max(floor for _, floor in self.floors)) / 1000
        raise SattnError(
            f"The model's {self.images:,} checked answers support a precision of {best:g} at most, "
            f"and not {precision:g}. Lower --min-precision, or train on more images."
        )


def effective_draws(groups: np.ndarray, weights: np.ndarray) -> float:
    """A group counts as one draw, and uneven groups as fewer (Kish 1965)."""
    return float(weights.sum() ** 2 / np.square(np.bincount(groups, weights)).sum())


def precision_floors(
    probs: np.ndarray, right: np.ndarray, weights: np.ndarray, groups: np.ndarray
) -> list[tuple[float, float]]:
    """Clopper and Pearson's bounds, which hold together with 95% confidence, by Bonferroni's rule.

    Each holds with the images weighted and without.
    """
    from scipy.special import betaincinv  # Slow to import, and `predict` has no need of it.

    def floor(own: np.ndarray) -> float:
        if not (hits := own @ right):
            return 0.0
        draws = effective_draws(groups, own)
        hits *= draws / own.sum()
        return float(betaincinv(hits, draws - hits + 1, _RISK / len(THRESHOLDS)))

    return [
        (threshold, round(min(floor(w * (probs >= threshold)) for w in (weights, 1.0)), 4))
        for threshold in THRESHOLDS
    ]


def calibration_error(probs: np.ndarray, right: np.ndarray, weights: np.ndarray) -> float:
    """The mean gap between probability and accuracy, over 15 equal bins (Guo et al. 2017)."""
    bins = (np.ceil(probs * _BINS) - 1).clip(0, _BINS - 1).astype(int)
    return 100 * float(np.abs(np.bincount(bins, weights * (probs - right))).sum() / weights.sum())


def coverage_curve(probs: np.ndarray, right: np.ndarray) -> list[tuple[float, float, float]]:
    return [
        (threshold, 100 * float(kept.mean()), 100 * float(right[kept].mean()))
        for threshold in THRESHOLDS
        if (kept := probs >= threshold).any()
    ]
