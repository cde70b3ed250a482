"""What every task owns: from labels to targets, and from logits to answers and scores."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, TypeAdapter
from timm.task import ClassificationTask
from torch import Tensor, nn

from timm_sattn.tasks.scores import Scores

_CELLS_IN_MEMORY = 1 << 25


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

    kind: str = ""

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

    def decisions(self, logits: Tensor) -> list[list[int]]:
        """The classes that the model holds each image to have."""
        raise NotImplementedError

    def tuned(self, validate: Callable[[], tuple[Tensor, Tensor]]) -> Self:
        """With whatever it chooses on validation images, whose facts and targets it can ask for."""
        return self

    def facts(self, logits: Tensor, targets: Tensor) -> Tensor:
        """What `score` needs to know of a batch: (N, classes) -> (N, K), K as small as can be."""
        raise NotImplementedError

    def gather(self, batches: Iterable[Tensor], targets: Tensor) -> Tensor:
        """The facts of all batches of logits. Many are kept in a temporary file."""
        sheet, done = torch.empty(0), 0
        for logits in batches:
            facts = self.facts(logits.float(), targets[done:][: len(logits)])
            if not done:
                sheet = _sheet(len(targets), facts.shape[1])
            sheet[done : done + len(facts)] = facts
            done += len(facts)
        return sheet

    def score(
        self, facts: Tensor, targets: Tensor, classes: Sequence[str], split: str
    ) -> tuple[Scores, Outcomes]:
        raise NotImplementedError

    @classmethod
    def read_scores(cls, stored: Mapping[str, Any]) -> Scores:
        return TypeAdapter(cls.SCORES).validate_python(stored)


def _sheet(rows: int, columns: int) -> Tensor:
    if rows * columns <= _CELLS_IN_MEMORY:
        return torch.empty(rows, columns)
    with tempfile.TemporaryFile() as file:
        return torch.from_numpy(np.memmap(file, np.float32, "w+", shape=(rows, columns)))
