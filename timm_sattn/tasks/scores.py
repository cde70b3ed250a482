"""A score, and what kind of score it is. All accuracies are in percent."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from timm_sattn.tasks.by_class import ClassScores
from timm_sattn.tasks.confidence import effective_draws

#: Why an image is left out of a score.
REASONS = {
    "learnt": "that the model learnt from",
    "copy": "re-saved or resized from one that it learnt from",
    "group": "in a group that it learnt from",
    "unreadable": "unreadable",
}
_SPLITS = {"test": "Test", "val": "Validation", "train": "Training", "all": "Overall"}
_SPLITS |= {"folds": "Cross-validated"}
#: The figures of which less is better.
ERRORS = {"loss", "cer"}
#: The figures that need each class's ranking of all images, which takes longer.
RANKED = {"roc_auc", "average_precision", "map"}


@dataclass(frozen=True, kw_only=True)
class Scores:
    """What every task reports. Each adds figures of its own."""

    #: Each figure's field, with its title and its name on the Hub. The headline comes first.
    FIGURES: ClassVar[dict[str, tuple[str, str]]] = {}

    split: str
    n: int
    #: The share of images whose answer is wholly right, and its 95% interval.
    top1: float
    interval: tuple[float, float] = (0, 100)
    loss: float
    #: Means over `per_class`. These and the next three are missing from older runs.
    macro_precision: float | None = None
    macro_recall: float | None = None
    macro_f1: float | None = None
    roc_auc: float | None = None
    average_precision: float | None = None
    per_class: dict[str, ClassScores] = field(default_factory=dict)
    #: The expected calibration error, under the class frequencies that the model assumes.
    ece: float | None = None
    #: For each threshold of probability: the share of answers that reach it, and their precision.
    coverage: list[tuple[float, float, float]] = field(default_factory=list)
    #: The commonest mistakes, as (true label, predicted label, count).
    confused: list[tuple[str, str, int]]
    #: Images with a NaN or infinite logit. They count as wrong and stay out of `loss`.
    non_finite: int = 0
    #: How many independent groups the images form, if that is fewer than `n`.
    groups: int | None = None
    #: How many images of the split were not scored, by the keys of `REASONS`.
    left_out: dict[str, int] = field(default_factory=dict)
    #: How many of the scored images were watched in training, to choose the checkpoint.
    chose_checkpoint: int = 0
    #: Whether this is a public data set's test split, whole.
    official: bool = False
    #: How many of the scored images, or their copies, the model learnt from.
    learnt: int = 0
    #: Whether some of what the model learnt from is on no record.
    may_include_training: bool = False

    @property
    def title(self) -> str:
        return _SPLITS[self.split]

    @property
    def figures(self) -> dict[str, tuple[str, str]]:
        """Those of `FIGURES` that it has."""
        return {key: names for key, names in self.FIGURES.items() if getattr(self, key) is not None}

    def remarks(self) -> list[str]:
        """Sentences that must go wherever the figures go."""
        said = []
        if self.split == "folds":
            said.append("Each image was scored by a model of the same recipe that had not seen it.")
        if self.official:
            copies = f" Copies of training images in it: {self.learnt:,}."
            said.append("This is the official test split." + copies * bool(self.learnt))
        elif self.learnt:
            said.append(f"The model learnt from {self.learnt:,} of these images.")
        if count := self.chose_checkpoint:
            which = "These images" if count == self.n else f"{count:,} of these images"
            said.append(f"{which} also chose the checkpoint, so the score may be optimistic.")
        if self.left_out:
            parts = (f"{count:,} {REASONS[why]}" for why, count in self.left_out.items())
            said.append(f"Images left out: {'; '.join(parts)}.")
        if self.groups:
            said.append(f"The interval counts {self.groups:,} groups of related images or copies.")
        if self.may_include_training:
            said.append(
                "The score may include training images: there is no whole record of what the "
                "model learnt from."
            )
        if self.non_finite:
            said.append(f"NaN or infinite logits, counted as wrong: {self.non_finite:,}.")
        return said


def interval_of(right: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Wilson's 95% interval, over the groups' effective number of draws."""
    from scipy.stats import binomtest  # Slow to import, and `predict` has no need of it.

    draws = round(effective_draws(groups, np.ones(len(groups))))
    hits = draws * int(right.sum()) / len(right)
    # Wilson's bounds take whole counts, and grow with them.
    low, high = (
        binomtest(int(rounded(hits)), draws).proportion_ci(method="wilson")[end]
        for end, rounded in enumerate((np.floor, np.ceil))
    )
    return 100 * float(low), 100 * float(high)
