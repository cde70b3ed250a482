"""Each image is of one class."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import ClassVar, Self

import torch
from timm.task import ClassificationTask
from torch import Tensor, nn
from torch.nn import functional as F

from timm_sattn.errors import some
from timm_sattn.tasks.by_class import ClassScores, counted_scores, ranking_scores
from timm_sattn.tasks.labels import class_numbers
from timm_sattn.tasks.scores import Scores
from timm_sattn.tasks.sheet import Sheet
from timm_sattn.tasks.task import Outcomes, Task


@dataclass(frozen=True, kw_only=True)
class SingleLabelScores(Scores):
    FIGURES: ClassVar = {
        "top1": ("Accuracy", "accuracy"),
        "mean_per_class": ("Mean per class", "balanced-accuracy"),
        "top5": ("Top-5", "top-5-accuracy"),
        "macro_f1": ("Macro F1", "macro-f1"),
        "roc_auc": ("ROC AUC", "roc-auc"),
        "average_precision": ("Average precision", "average-precision"),
    }

    top5: float
    mean_per_class: float


class SingleLabel(Task):
    SCORES: ClassVar = SingleLabelScores
    SNIPPET: ClassVar = """probs = logits.softmax(0)
print(labels[int(probs.argmax())], float(probs.max()))"""

    kind: str = "single_label"
    #: Each class's share that the probabilities assume. None is all alike.
    frequencies: tuple[float, ...] | None = None

    def classes_in(self, label: str) -> Sequence[str]:
        return (label,)

    def targets(self, labels: Sequence[str], classes: Sequence[str]) -> Tensor:
        numbers = class_numbers(labels, classes)
        return torch.tensor([numbers[label] for label in labels], dtype=torch.long)

    def shares(self, targets: Tensor, classes: int) -> Tensor:
        return targets.new_zeros(len(targets), classes).scatter_(1, targets[:, None], 1).float()

    def balance(self, targets: Tensor) -> Tensor:
        weights = 1 / torch.bincount(targets)[targets]
        return weights / weights.mean()

    def trained_on(self, targets: Tensor, classes: int, balanced: bool) -> Self:
        shares = (torch.bincount(targets, minlength=classes).double() / len(targets)).tolist()
        alike = balanced or not self.is_uneven(targets)
        return self.model_copy(update={"frequencies": None if alike else tuple(shares)})

    def weights(self, targets: Tensor) -> Tensor:
        weights = self.balance(targets)
        if self.frequencies:
            weights *= torch.tensor(self.frequencies)[targets]
        return weights / weights.mean()

    def assumption(self, classes: Sequence[str]) -> str:
        if not self.frequencies:
            return "all classes are equally common"
        shares = (
            f"{name} {100 * f:.3g}%" for name, f in zip(classes, self.frequencies, strict=True)
        )
        return f"{super().assumption(classes)} ({some(shares, 20)})"

    def training_task(self, model: nn.Module, smoothing: float) -> ClassificationTask:
        criterion = nn.CrossEntropyLoss(label_smoothing=smoothing)
        return ClassificationTask(model, criterion, verbose=False)

    def divergence(self, logits: Tensor, teachers: Tensor) -> Tensor:
        ours, theirs = logits.log_softmax(1), teachers.log_softmax(1)
        return F.kl_div(ours, theirs, reduction="batchmean", log_target=True)

    def decisions(self, logits: Tensor) -> list[list[int]]:
        return logits.argmax(1, keepdim=True).tolist()

    def most_answers(self, classes: int, topk: int | None) -> int:
        return min(classes, topk or 5)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def confidence(self, logits: Tensor) -> Tensor:
        return self.probabilities(logits).amax(1).nan_to_num()

    def score(
        self,
        logits: Sheet,
        targets: Tensor,
        classes: Sequence[str],
        split: str,
        ranked: bool = True,
    ) -> tuple[Scores, Outcomes]:
        facts = [self._facts(block, targets[rows]) for rows, block in logits.rows()]
        guesses, probs, in_top5, losses, totals = map(torch.cat, zip(*facts, strict=True))
        outcomes = Outcomes(list(classes), targets, guesses, probs)
        rankings = {
            number: ranking_scores((targets == number).numpy(), (column - totals).numpy())
            for number, column in enumerate(logits.columns() if ranked else ())
        }
        per_class = {
            classes[number]: ClassScores(n, precision, recall, f1, **rankings.get(number, {}))
            for number, (n, precision, recall, f1) in counted_scores(targets, guesses).items()
        }
        return SingleLabelScores(
            split=split,
            top5=100 * int(in_top5.sum()) / len(targets),
            mean_per_class=fmean(one.recall for one in per_class.values() if one.n),
            loss=float(losses[guesses >= 0].mean()),
            **self._shared_scores(outcomes, targets, per_class),
        ), outcomes

    def _facts(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
        """The guess, its probability, whether the class is in the best five, the loss, log Z."""
        guesses = logits.argmax(1).where(logits.isfinite().all(1), -1)
        in_top5 = (logits.topk(min(5, logits.shape[1])).indices == targets[:, None]).any(1)
        totals = logits.double().logsumexp(1)
        losses = totals - logits.gather(1, targets[:, None])[:, 0]
        return guesses, self.confidence(logits), in_top5 & (guesses >= 0), losses, totals
