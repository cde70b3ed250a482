"""What every task owns: from labels to targets, and from logits to answers and scores."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, TypeAdapter
from timm.task import ClassificationTask
from torch import Tensor, nn

from timm_sattn.errors import SattnError
from timm_sattn.tasks.by_class import ClassScores, mean_of
from timm_sattn.tasks.confidence import Calibration, calibration_error, coverage_curve
from timm_sattn.tasks.scores import Scores
from timm_sattn.tasks.sheet import Sheet

#: Classes are uneven if one has this many times the images of another.
_UNEVEN = 1.5


@dataclass(frozen=True)
class Outcomes:
    """Each image's true and predicted label, as numbers into `names`."""

    names: list[str]
    targets: Tensor
    #: -1 where the logits are not finite.
    guesses: Tensor
    #: The probability of the guess.
    probs: Tensor
    #: A figure for each class, where `names` are not the classes.
    by_class: dict[str, float] | None = None

    @property
    def right(self) -> np.ndarray:
        return (self.guesses == self.targets).numpy()

    def confused(self) -> list[tuple[str, str, int]]:
        wrong = (self.guesses != self.targets) & (self.guesses >= 0)
        pairs = Counter(
            zip(self.targets[wrong].tolist(), self.guesses[wrong].tolist(), strict=True)
        )
        return [(self.names[a], self.names[b], count) for (a, b), count in pairs.most_common(5)]


class Task(BaseModel):
    """It is stored in the model folder, fields and all. `classes` are in the logits' order."""

    model_config = ConfigDict(frozen=True)
    SCORES: ClassVar[type[Scores]]
    #: The model card's lines that turn `logits` into a printed answer, given `labels`.
    SNIPPET: ClassVar[str]
    #: What `train.py` needs beyond class folders, which it otherwise takes its labels from.
    TRAIN_PY_TASK: ClassVar[str | None] = None
    #: Whether there is one logit for each class, as a fitted head, a teacher and `train.py` need.
    FLAT: ClassVar[bool] = True
    #: The options of DATA that always go with it.
    OPTIONS: ClassVar[dict[str, Any]] = {}

    kind: str = ""
    calibration: Calibration | None = None

    def length_of(self, labels: Iterable[str]) -> int | None:
        """The `max_length` that a new model needs for these labels, if it needs one."""
        return None

    def for_model(self, max_length: int | None) -> Self:
        """As a model with that `max_length` carries it out. An error if it cannot."""
        if max_length:
            raise SattnError("This model reads strings. Add --sequence, or take another model.")
        return self

    def shown(self, label: str) -> str:
        return ", ".join(self.classes_in(label))

    def classes_in(self, label: str) -> Sequence[str]:
        """The classes that an image's label names."""
        raise NotImplementedError

    def targets(self, labels: Sequence[str], classes: Sequence[str]) -> Tensor:
        """A row for each image, whose width does not grow with the number of classes."""
        raise NotImplementedError

    def shares(self, targets: Tensor, classes: int) -> Tensor:
        """(N, classes) floats, which the loss takes, and which can be mixed."""
        raise NotImplementedError

    def balance(self, targets: Tensor) -> Tensor:
        """A weight for each image, with a mean of 1, under which all classes count alike."""
        return torch.ones(len(targets))

    def is_uneven(self, targets: Tensor) -> bool:
        weights = self.balance(targets)
        return bool(weights.max() >= _UNEVEN * weights.min())

    def trained_on(self, targets: Tensor, classes: int, balanced: bool) -> Self:
        """With a note of the class frequencies that its probabilities then assume."""
        return self

    def weights(self, targets: Tensor) -> Tensor:
        """A weight for each image, with a mean of 1, that brings about those frequencies."""
        return torch.ones(len(targets))

    def assumption(self, classes: Sequence[str]) -> str:
        """Those frequencies, in words."""
        return "classes are as common as in training"

    def training_task(self, model: nn.Module, smoothing: float) -> ClassificationTask:
        """timm's pair of a forward pass and its loss."""
        raise NotImplementedError

    def divergence(self, logits: Tensor, teachers: Tensor) -> Tensor:
        """The loss of distillation."""
        raise NotImplementedError

    def probabilities(self, logits: Tensor) -> Tensor:
        raise NotImplementedError

    def most_answers(self, classes: int, topk: int | None) -> int:
        raise NotImplementedError

    def answers(self, logits: Tensor, topk: int | None) -> list[tuple[list[int], list[float]]]:
        """Each image's classes and their probabilities, the likeliest first."""
        probs, numbers = self.probabilities(logits).topk(self.most_answers(logits.shape[1], topk))
        return list(zip(numbers.tolist(), probs.tolist(), strict=True))

    def named_answers(
        self, logits: Tensor, labels: Sequence[str], topk: int | None
    ) -> list[tuple[list[str], list[float]]]:
        return [
            ([labels[n] for n in numbers], probs) for numbers, probs in self.answers(logits, topk)
        ]

    def decisions(self, logits: Tensor) -> list[list[int]]:
        """The classes that the model holds each image to have."""
        raise NotImplementedError

    def confidence(self, logits: Tensor) -> Tensor:
        """The probability that each image's decisions are wholly right."""
        raise NotImplementedError

    def tuned(self, validate: Callable[[], Sheet], targets: Tensor) -> Self:
        """With whatever it chooses on validation images, whose logits it can ask for."""
        return self

    def untuned(self) -> Self:
        return self

    def score(
        self,
        logits: Sheet,
        targets: Tensor,
        classes: Sequence[str],
        split: str,
        ranked: bool = True,
    ) -> tuple[Scores, Outcomes]:
        """Unless `ranked`, it may leave out the figures of `scores.RANKED`."""
        raise NotImplementedError

    def _shared_scores(
        self, outcomes: Outcomes, targets: Tensor, per_class: dict[str, ClassScores]
    ) -> dict[str, Any]:
        """The fields of `Scores` that all tasks compute alike."""
        probs, right, classes = outcomes.probs.double().numpy(), outcomes.right, per_class.values()
        return {
            "n": len(right),
            "top1": 100 * int(right.sum()) / len(right),
            "confused": outcomes.confused(),
            "non_finite": int((outcomes.guesses < 0).sum()),
            "per_class": per_class,
            **{f"macro_{k}": mean_of(k, classes) or 0.0 for k in ("precision", "recall", "f1")},
            **{key: mean_of(key, classes) for key in ("roc_auc", "average_precision")},
            "ece": calibration_error(probs, right, self.weights(targets).double().numpy()),
            "coverage": coverage_curve(probs, right),
        }

    @classmethod
    def read_scores(cls, stored: Mapping[str, Any]) -> Scores:
        return TypeAdapter(cls.SCORES).validate_python(stored)
