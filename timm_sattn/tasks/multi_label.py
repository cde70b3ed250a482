"""Each image shows any number of the classes, or none."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from timm.task import ClassificationTask, MultiLabelClassificationTask
from torch import Tensor, nn
from torch.nn import functional as F

from timm_sattn.tasks.by_class import ClassScores, ranking_scores
from timm_sattn.tasks.labels import class_numbers, class_order, clean_label
from timm_sattn.tasks.scores import Scores
from timm_sattn.tasks.sheet import Sheet
from timm_sattn.tasks.task import Outcomes, Task

# Between the classes of one label. It is ASCII's unit separator, which no class name holds.
_BETWEEN = "\x1f"
_THRESHOLDS = torch.linspace(0.02, 0.98, 49)
#: With this many validation images, a class's own best threshold weighs as much as the common one.
_ENOUGH = 20


@dataclass(frozen=True, kw_only=True)
class MultiLabelScores(Scores):
    FIGURES: ClassVar = {
        "map": ("Mean average precision", "map"),
        "macro_f1": ("Macro F1", "macro-f1"),
        "micro_f1": ("Micro F1", "micro-f1"),
        "top1": ("Exact match", "accuracy"),
        "roc_auc": ("ROC AUC", "roc-auc"),
    }

    #: The means are over the classes that the scored images have.
    map: float
    micro_f1: float


class MultiLabel(Task):
    SCORES: ClassVar = MultiLabelScores
    SNIPPET: ClassVar = """thresholds = torch.tensor({thresholds})
print([labels[int(n)] for n in (logits.sigmoid() >= thresholds).nonzero()])"""
    TRAIN_PY_TASK: ClassVar = "multilabel"

    kind: str = "multilabel"
    #: The probability from which a class is given: one for each, or one for all.
    thresholds: tuple[float, ...] = (0.5,)

    @staticmethod
    def label_of(classes: Iterable[str]) -> str:
        return _BETWEEN.join(class_order(filter(None, map(clean_label, classes))))

    def classes_in(self, label: str) -> Sequence[str]:
        return label.split(_BETWEEN) if label else ()

    def targets(self, labels: Sequence[str], classes: Sequence[str]) -> Tensor:
        """Each image's class numbers, filled up with -1."""
        names = [self.classes_in(label) for label in labels]
        numbers = class_numbers((name for row in names for name in row), classes)
        width = max([1, *map(len, names)])
        rows = [[numbers[name] for name in row] + [-1] * (width - len(row)) for row in names]
        return torch.tensor(rows, dtype=torch.long).view(-1, width)

    def shares(self, targets: Tensor, classes: int) -> Tensor:
        return (
            targets.new_zeros(len(targets), classes + 1).scatter_(1, targets + 1, 1)[:, 1:].float()
        )

    def training_task(self, model: nn.Module, smoothing: float) -> ClassificationTask:
        options = {"smoothing": smoothing}
        return MultiLabelClassificationTask(model, criterion_kwargs=options, verbose=False)

    def divergence(self, logits: Tensor, teachers: Tensor) -> Tensor:
        cross, own = (
            F.binary_cross_entropy_with_logits(x, teachers.sigmoid()) for x in (logits, teachers)
        )
        return cross - own

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def most_answers(self, classes: int, topk: int | None) -> int:
        return min(classes, topk or classes)

    def answers(self, logits: Tensor, topk: int | None) -> list[tuple[list[int], list[float]]]:
        """Only the classes that reach their thresholds."""
        given = self._given(logits)
        ranked = super().answers(logits.where(given, -torch.inf), topk)
        counts = given.sum(1).tolist()
        return [
            (numbers[:n], probs[:n]) for (numbers, probs), n in zip(ranked, counts, strict=True)
        ]

    def decisions(self, logits: Tensor) -> list[list[int]]:
        return [sorted(numbers) for numbers, _ in self.answers(logits, None)]

    def _given(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() >= logits.new_tensor(self.thresholds)

    def confidence(self, logits: Tensor) -> Tensor:
        return logits.where(self._given(logits), -logits).sigmoid().prod(1).nan_to_num()

    def _blocks(self, sheet: Sheet, targets: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for rows, logits in sheet.rows():
            yield logits, self.shares(targets[rows], sheet.width).bool()

    def tuned(self, validate: Callable[[], Sheet], targets: Tensor) -> Self:
        """The thresholds with the best F1. A rare class leans on the best one for all classes."""
        sheet = validate()
        counts = torch.zeros(3, len(_THRESHOLDS), sheet.width)
        for logits, truth in self._blocks(sheet, targets):
            probs = logits.sigmoid()
            for row, threshold in enumerate(_THRESHOLDS):
                counts[:, row] += _counts(probs >= threshold, truth)
        # Of equally good thresholds, the nearest to a half.
        nearness = -1e-6 * (_THRESHOLDS - 0.5).abs()
        common = _THRESHOLDS[(_f1(counts.sum(2)) + nearness).argmax()]
        own = _THRESHOLDS[(_f1(counts) + nearness[:, None]).argmax(0)]
        positives = counts[2, 0]
        thresholds = common.lerp(own, positives / (positives + _ENOUGH))
        return self.model_copy(
            update={"thresholds": tuple(round(t, 3) for t in thresholds.tolist())}
        )

    def untuned(self) -> Self:
        return type(self)()

    def score(
        self,
        logits: Sheet,
        targets: Tensor,
        classes: Sequence[str],
        split: str,
        ranked: bool = True,
    ) -> tuple[Scores, Outcomes]:
        counts, loss, sets, probs = torch.zeros(3, len(classes)).double(), 0.0, [], []
        numbers: dict[tuple[int, ...], int] = {}

        def numbered(rows: Tensor) -> Tensor:
            keys = (tuple(np.flatnonzero(row).tolist()) for row in rows.numpy())
            return torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys])

        for block, truth in self._blocks(logits, targets):
            finite = block.isfinite().all(1)
            given = self._given(block) & finite[:, None]
            counts += _counts(given, truth)
            losses = F.binary_cross_entropy_with_logits(block, truth.float(), reduction="none")
            loss += float(losses[finite].mean(1).double().sum())
            sets.append(torch.stack([numbered(truth), numbered(given).where(finite, -1)]))
            probs.append(self.confidence(block))
        truths, guesses = torch.cat(sets, 1)
        figures = 100 * torch.stack([*(counts[0] / counts[1:].clamp(min=1)), _f1(counts)], 1)
        per_class = {
            classes[n]: ClassScores(
                int(counts[2, n]),
                *figures[n].tolist(),
                **ranking_scores((targets == n).any(1).numpy(), column.numpy()),
            )
            for n, column in enumerate(logits.columns())
            if counts[2, n]
        }
        outcomes = Outcomes(
            [", ".join(classes[n] for n in key) or "(none)" for key in numbers],
            truths,
            guesses,
            torch.cat(probs),
            {name: one.f1 for name, one in per_class.items()},
        )
        shared = self._shared_scores(outcomes, targets, per_class)
        finite_count = len(targets) - shared["non_finite"]
        return MultiLabelScores(
            split=split,
            map=shared["average_precision"] or 0.0,
            micro_f1=100 * float(_f1(counts.sum(1))),
            loss=loss / finite_count if finite_count else float("nan"),
            **shared,
        ), outcomes


def _counts(given: Tensor, truth: Tensor) -> Tensor:
    """For each class: how often it was rightly given, given at all, and true."""
    return torch.stack([(given & truth).sum(0), given.sum(0), truth.sum(0)])


def _f1(counts: Tensor) -> Tensor:
    return 2 * counts[0] / (counts[1] + counts[2]).clamp(min=1)
