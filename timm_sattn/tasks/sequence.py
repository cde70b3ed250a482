"""Each image shows a string. Its characters are the classes, and one more logit means its end."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from timm.task import ClassificationTask
from torch import Tensor, nn
from torch.nn import functional as F

from timm_sattn.errors import SattnError
from timm_sattn.tasks.by_class import ClassScores, counted_scores
from timm_sattn.tasks.labels import class_numbers
from timm_sattn.tasks.scores import Scores
from timm_sattn.tasks.sheet import Sheet
from timm_sattn.tasks.task import Outcomes, Task

MAX_LENGTH = 64


@dataclass(frozen=True, kw_only=True)
class StringScores(Scores):
    FIGURES: ClassVar = {
        "top1": ("Accuracy", "accuracy"),
        "cer": ("Character error rate", "cer"),
    }

    #: The edits that would mend all answers, in percent of the labels' characters.
    cer: float


class _SymbolLoss(nn.Module):
    """The cross-entropy, summed over a string's places. Those past its end have no shares."""

    def __init__(self, smoothing: float) -> None:
        super().__init__()
        self.smoothing = smoothing

    def forward(self, logits: Tensor, shares: Tensor) -> Tensor:
        shares = shares.lerp(shares.mean(-1, keepdim=True), self.smoothing)
        return -(shares * logits.float().log_softmax(-1)).sum() / len(logits)


class Strings(Task):
    """Logits are (N, max_length, classes + 1)."""

    SCORES: ClassVar = StringScores
    SNIPPET: ClassVar = """# The last logit of each place ends the string.
numbers = [*logits.argmax(1).tolist(), len(labels)]
print("".join(labels[n] for n in numbers[: numbers.index(len(labels))]))"""
    FLAT: ClassVar = False
    OPTIONS: ClassVar = {"sequence": True}

    kind: str = "sequence"
    max_length: int = MAX_LENGTH

    def length_of(self, labels: Iterable[str]) -> int:
        longest = max(labels, key=len)
        self._require_room(longest)
        return len(longest)

    def for_model(self, max_length: int | None) -> Self:
        if not max_length:
            raise SattnError("This model gives one answer for an image. For strings, take dram.")
        return self.model_copy(update={"max_length": max_length})

    def _require_room(self, label: str) -> None:
        if len(label) > self.max_length:
            raise SattnError(
                f"The label {label[:80]!r} has {len(label):,} symbols, and the model reads "
                f"{self.max_length} at most. Remove it, or train with a larger "
                f"model_kwargs.max_length, up to {MAX_LENGTH}."
            )

    def shown(self, label: str) -> str:
        return label

    def classes_in(self, label: str) -> Sequence[str]:
        return list(label)

    def targets(self, labels: Sequence[str], classes: Sequence[str]) -> Tensor:
        """Each symbol's number, then the end's if there is room, then -1."""
        self._require_room(max(labels, key=len, default=""))
        numbers, width = class_numbers("".join(labels), classes), self.max_length
        rows = [[*map(numbers.get, label), len(classes), *[-1] * width][:width] for label in labels]
        return torch.tensor(rows, dtype=torch.long).view(-1, width)

    def shares(self, targets: Tensor, classes: int) -> Tensor:
        return F.one_hot(targets + 1, classes + 2)[:, :, 1:].float()

    def training_task(self, model: nn.Module, smoothing: float) -> ClassificationTask:
        return ClassificationTask(model, _SymbolLoss(smoothing), verbose=False)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def most_answers(self, classes: int, topk: int | None) -> int:
        return 1

    def _read(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The likeliest symbols in the form of targets, and the probability of them all."""
        probs, numbers = self.probabilities(logits).max(2)
        ends = (numbers == logits.shape[2] - 1).long()
        used = ends.cumsum(1) == ends
        return numbers.where(used, -1), probs.where(used, 1).prod(1).nan_to_num()

    def confidence(self, logits: Tensor) -> Tensor:
        return self._read(logits)[1]

    def decisions(self, logits: Tensor) -> list[list[int]]:
        return [
            [n for n in row if 0 <= n < logits.shape[2] - 1]
            for row in self._read(logits)[0].tolist()
        ]

    def named_answers(
        self, logits: Tensor, labels: Sequence[str], topk: int | None
    ) -> list[tuple[list[str], list[float]]]:
        pairs = zip(self.decisions(logits), self.confidence(logits).tolist(), strict=True)
        return [(["".join(labels[n] for n in numbers)], [prob]) for numbers, prob in pairs]

    def score(
        self,
        logits: Sheet,
        targets: Tensor,
        classes: Sequence[str],
        split: str,
        ranked: bool = True,
    ) -> tuple[Scores, Outcomes]:
        def facts(block: Tensor, own: Tensor) -> tuple[Tensor, ...]:
            losses = F.cross_entropy(block.transpose(1, 2), own, ignore_index=-1, reduction="none")
            return *self._read(block), losses.sum(1), block.isfinite().flatten(1).all(1)

        def spelt(rows: Tensor) -> list[str]:
            return ["".join(symbols[n] for n in row) for row in rows.tolist()]

        parts = [facts(block, targets[rows]) for rows, block in logits.rows()]
        read, probs, losses, finite = map(torch.cat, zip(*parts, strict=True))
        symbols, read = [*classes, ""], read.where(finite[:, None], -1)
        truths, guesses = spelt(targets), spelt(read)
        numbers = {text: n for n, text in enumerate(sorted({*truths, *guesses}))}
        # A symbol counts as found where it stands in its own place.
        per_class = {
            classes[number]: ClassScores(*figures)
            for number, figures in counted_scores(targets.flatten(), read.flatten()).items()
            if 0 <= number < len(classes)
        }
        outcomes = Outcomes(
            [text or "(none)" for text in numbers],
            torch.tensor([numbers[text] for text in truths]),
            torch.tensor([numbers[text] for text in guesses]).where(finite, -1),
            probs,
            {name: one.f1 for name, one in per_class.items() if one.n},
        )
        edits = sum(_edits(a, b) for a, b in zip(truths, guesses, strict=True) if a != b)
        return StringScores(
            split=split,
            cer=100 * edits / sum(map(len, truths)),
            loss=float(losses[finite].mean()),
            **self._shared_scores(outcomes, targets, per_class),
        ), outcomes


def _edits(first: str, second: str) -> int:
    """Levenshtein's distance."""
    row = list(range(len(second) + 1))
    for number, one in enumerate(first, 1):
        above, row = row, [number]
        for place, other in enumerate(second):
            row.append(min(above[place] + (one != other), above[place + 1] + 1, row[place] + 1))
    return row[-1]
