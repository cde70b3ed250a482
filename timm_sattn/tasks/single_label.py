"""Each image is of one class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from timm.task import ClassificationTask
from torch import Tensor, nn
from torch.nn import functional as F

from timm_sattn.tasks.labels import class_numbers
from timm_sattn.tasks.scores import Scores
from timm_sattn.tasks.task import Outcomes, Task


@dataclass(frozen=True, kw_only=True)
class SingleLabelScores(Scores):
    FIGURES: ClassVar = {
        "top1": ("Accuracy", "accuracy"),
        "mean_per_class": ("Mean per class", "balanced-accuracy"),
        "top5": ("Top-5", "top-5-accuracy"),
    }

    top5: float
    mean_per_class: float


class SingleLabel(Task):
    SCORES: ClassVar = SingleLabelScores
    SNIPPET: ClassVar = """probs = logits.softmax(0)
print(labels[int(probs.argmax())], float(probs.max()))"""

    kind: str = "single_label"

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

    def facts(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The guess, its probability, whether the class is among the best five, and the loss."""
        guesses = logits.argmax(1).where(logits.isfinite().all(1), -1)
        in_top5 = (logits.topk(min(5, logits.shape[1])).indices == targets[:, None]).any(1)
        losses = F.cross_entropy(logits, targets, reduction="none")
        probs = self.probabilities(logits).amax(1).nan_to_num()
        return torch.stack([guesses, probs, in_top5 & (guesses >= 0), losses], 1)

    def score(
        self, facts: Tensor, targets: Tensor, classes: Sequence[str], split: str
    ) -> tuple[Scores, Outcomes]:
        guesses, probs, in_top5, losses = facts.double().T
        outcomes = Outcomes(list(classes), targets, guesses.long(), probs.float())
        finite, right, counts = guesses >= 0, guesses == targets, torch.bincount(targets)
        recalls = (torch.bincount(targets, right.double()) / counts)[counts > 0]
        return SingleLabelScores(
            split=split,
            n=len(targets),
            top1=100 * int(right.sum()) / len(targets),
            top5=100 * int(in_top5.sum()) / len(targets),
            mean_per_class=100 * float(recalls.mean()),
            loss=float(losses[finite].mean()),
            confused=outcomes.confused(),
            non_finite=int((~finite).sum()),
        ), outcomes
