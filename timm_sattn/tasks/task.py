"""What every task owns: from labels to targets, and from logits to answers and scores."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, TypeAdapter
from torch import Tensor

from timm_sattn.tasks.scores import Scores

#: Logits, and targets or their `shares` -> the mean loss.
Criterion = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Outcomes:
    """Each image's true and predicted label, as numbers into `names`."""

    names: list[str]
    targets: Tensor
    #: -1 where the logits are not finite.
    guesses: Tensor
    #: The probability of the guess.
    probs: Tensor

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

    kind: str

    def classes_in(self, label: str) -> Sequence[str]:
        """The classes that an image's label names."""
        raise NotImplementedError

    def targets(self, labels: Sequence[str], classes: Sequence[str]) -> Tensor:
        """A row for each image, whose width does not grow with the number of classes."""
        raise NotImplementedError

    def criterion(self, smoothing: float) -> Criterion:
        raise NotImplementedError

    def probabilities(self, logits: Tensor) -> Tensor:
        raise NotImplementedError

    def facts(self, logits: Tensor, targets: Tensor) -> Tensor:
        """What `score` needs to know of a batch: (N, classes) -> (N, K), K as small as can be."""
        raise NotImplementedError

    def score(
        self, facts: Tensor, targets: Tensor, classes: Sequence[str], split: str
    ) -> tuple[Scores, Outcomes]:
        raise NotImplementedError

    @classmethod
    def read_scores(cls, stored: Mapping[str, Any]) -> Scores:
        return TypeAdapter(cls.SCORES).validate_python(stored)
