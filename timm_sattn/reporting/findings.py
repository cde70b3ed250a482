"""What an audit finds: likely wrong labels, copies, and images that belong to no class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from scipy.stats import median_abs_deviation

from timm_sattn.data.dataset import Dataset
from timm_sattn.data.marks import copy_sets
from timm_sattn.data.samples import Sample
from timm_sattn.tasks import Task
from timm_sattn.tasks.sheet import Sheet

#: An outlier's distance is this many robust deviations above the median.
_FAR = 2.5
_NEAR_COPY = 0.95


@dataclass(frozen=True)
class Finding:
    sample: Sample
    kind: Literal["label", "copy", "outlier"]
    #: From 0 to 1. It ranks, and is no probability.
    score: float
    label: str
    #: The likelier label, or the file that it is a copy of.
    suggested: str = ""

    @property
    def file(self) -> str:
        return str(self.sample)


def wrong_labels(
    samples: Sequence[Sample], logits: Sheet, task: Task, classes: Sequence[str]
) -> list[Finding]:
    """By the largest gap between a class's probability and its label."""
    targets = task.targets([sample.label for sample in samples], classes)
    _, outcomes = task.score(logits, targets, classes, "all", ranked=False)
    gaps = (
        task.probabilities(x) - task.shares(targets[at], len(classes)) for at, x in logits.rows()
    )
    scores = torch.cat([gap.abs().amax(1) for gap in gaps]).tolist()
    return [
        Finding(sample, "label", score, task.shown(sample.label), outcomes.names[guess])
        for sample, score, guess, right in zip(
            samples, scores, outcomes.guesses.tolist(), outcomes.right, strict=True
        )
        if not right
    ]


def outliers(samples: Sequence[Sample], distances: np.ndarray, task: Task) -> list[Finding]:
    spread = max(median_abs_deviation(distances, scale="normal"), 1e-3)
    far = (distances - np.median(distances)) / spread
    return [
        Finding(sample, "outlier", float(z / (z + _FAR)), task.shown(sample.label))
        for sample, z in zip(samples, far, strict=True)
        if z > _FAR
    ]


def copies(dataset: Dataset) -> list[Finding]:
    """Each image of a set, beside its first image or, for that one, beside its second."""
    found = []
    for first, *others in copy_sets(dataset.samples):
        for sample, twin in [(first, others[0]), *((other, first) for other in others)]:
            score = 1.0 if sample.id == twin.id else _NEAR_COPY
            found.append(
                Finding(sample, "copy", score, dataset.task.shown(sample.label), str(twin))
            )
    return found
