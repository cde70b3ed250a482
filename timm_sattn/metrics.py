"""Scores of a classifier, from its logits. All accuracies are in percent."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class Scores:
    split: str
    n: int
    top1: float
    top5: float
    mean_per_class: float
    #: Wilson's 95% interval of `top1`.
    interval: tuple[float, float]
    loss: float
    #: The commonest mistakes, as (true label, predicted label, count).
    confused: list[tuple[str, str, int]]
    #: Images with a NaN or infinite logit. They count as wrong and stay out of `loss`.
    non_finite: int = 0


def wilson_interval(correct: float, n: int) -> tuple[float, float]:
    z = 1.959964
    centre = (correct + z**2 / 2) / (n + z**2)
    half = z * math.sqrt(correct * (n - correct) / n + z**2 / 4) / (n + z**2)
    return max(0.0, 100 * (centre - half)), min(100.0, 100 * (centre + half))


def predicted(logits: Tensor) -> Tensor:
    """Each image's class, or -1 where its logits are not finite: (N, classes) -> (N,)."""
    return logits.argmax(1).where(logits.isfinite().all(1), -1)


def score(logits: Tensor, targets: Tensor, labels: Sequence[str], split: str) -> Scores:
    logits, n = logits.double(), len(targets)
    guesses = predicted(logits)
    finite, right = guesses >= 0, guesses == targets
    in_top5 = (logits.topk(min(5, logits.shape[1])).indices == targets[:, None]).any(1) & finite
    counts = torch.bincount(targets)
    recalls = (torch.bincount(targets, right.double()) / counts)[counts > 0]
    wrong = finite & ~right
    mistakes = Counter(zip(targets[wrong].tolist(), guesses[wrong].tolist(), strict=True))
    return Scores(
        split=split,
        n=n,
        top1=100 * int(right.sum()) / n,
        top5=100 * int(in_top5.sum()) / n,
        mean_per_class=100 * float(recalls.mean()),
        interval=wilson_interval(int(right.sum()), n),
        loss=float(F.cross_entropy(logits[finite], targets[finite])),
        confused=[(labels[a], labels[b], count) for (a, b), count in mistakes.most_common(5)],
        non_finite=n - int(finite.sum()),
    )
