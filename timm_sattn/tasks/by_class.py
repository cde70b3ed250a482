"""Each class's figures against all the others, from scikit-learn."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class ClassScores:
    """In percent. The last two are None without images on both sides."""

    #: How many of the scored images have the class.
    n: int
    precision: float
    recall: float
    f1: float
    roc_auc: float | None = None
    average_precision: float | None = None


def counted_scores(targets: Tensor, guesses: Tensor) -> dict[int, tuple[int, float, float, float]]:
    """Images, precision, recall and F1 of the classes that are true or guessed."""
    from sklearn.metrics import precision_recall_fscore_support  # Slow to import.

    numbers = torch.cat([targets, guesses[guesses >= 0]]).unique().tolist()
    with warnings.catch_warnings(action="ignore"):  # It takes many small classes for a regression.
        figures = precision_recall_fscore_support(
            targets.numpy(), guesses.numpy(), labels=numbers, zero_division=0
        )
    return {
        number: (int(n), 100 * float(precision), 100 * float(recall), 100 * float(f1))
        for number, precision, recall, f1, n in zip(numbers, *figures, strict=True)
    }


def ranking_scores(truth: np.ndarray, values: np.ndarray) -> dict[str, float]:
    """Only the order of `values` counts."""
    from sklearn import config_context, metrics  # Slow to import, and `predict` needs none.

    if not truth.any():
        return {}
    if truth.all():
        return {"average_precision": 100.0}
    # Others that lie between the same two of the class's images are one weighted point, which
    # keeps this quick with thousands of classes.
    values = np.nan_to_num(values, nan=-np.inf)
    own = np.unique(values[truth])
    ranks = np.searchsorted(own, values) + np.searchsorted(own, values, "right")
    counts = np.bincount(2 * ranks + truth)
    ranks, truth = np.divmod(np.flatnonzero(counts), 2)
    with config_context(assume_finite=True, skip_parameter_validation=True):
        return {
            name: 100 * float(metric(truth, ranks, sample_weight=counts[counts > 0]))
            for name, metric in (
                ("roc_auc", metrics.roc_auc_score),
                ("average_precision", metrics.average_precision_score),
            )
        }


def mean_of(key: str, classes: Iterable[ClassScores]) -> float | None:
    values = [value for one in classes if (value := getattr(one, key)) is not None]
    return fmean(values) if values else None
