"""A group's results class by class: accuracy, confusions and its worst mistakes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from statistics import fmean

import numpy as np
from PIL import Image

from timm_sattn.heatmaps import overlay
from timm_sattn.reporting.comparison import Group
from timm_sattn.reporting.grid import fit
from timm_sattn.storage.image_results import ImageResults
from timm_sattn.tasks.task import Outcomes

#: With more classes than this, the matrix shows those with the most mistakes.
MATRIX_CLASSES = 100


@dataclass(frozen=True)
class Confusions:
    labels: list[str]
    #: Row (true), column (predicted), images over all seeds, and their percentage of the row.
    cells: list[tuple[int, int, int, float]]

    @property
    def mistakes(self) -> list[tuple[int, int, int, float]]:
        """The cells off the diagonal, largest share first."""
        return sorted((cell for cell in self.cells if cell[0] != cell[1]), key=lambda c: -c[3])


@dataclass(frozen=True)
class Mistake:
    truth: str
    guess: str
    prob: float
    pictures: list[Image.Image]


def class_accuracy(group: Group) -> dict[str, float]:
    """Percent, over all seeds, for the classes that have scored images."""
    if tables := [one.by_class for one in group.results if one.by_class is not None]:
        return {name: float(np.mean([table[name] for table in tables])) for name in tables[0]}
    targets, labels = group.results[0].targets.numpy(), group.results[0].names
    counts, right = np.bincount(targets), np.bincount(targets, group.right.mean(0))
    return {labels[k]: 100 * right[k] / counts[k] for k in np.flatnonzero(counts)}


def class_figures(group: Group) -> dict[str, list[float | None]]:
    """The fields of each class's `ClassScores`, as means over the seeds. The lowest F1 is first."""
    rows = defaultdict(list)
    for scores in group.scores:
        for name, one in scores.per_class.items():
            rows[name].append(astuple(one))
    return {
        name: [None if None in column else fmean(column) for column in zip(*seeds, strict=True)]
        for name, seeds in sorted(rows.items(), key=lambda item: item[1][0][3])
    }


def confusions(results: Sequence[ImageResults | Outcomes]) -> Confusions:
    labels = list(dict.fromkeys(name for one in results for name in one.names))
    numbers, pairs = (
        {name: number for number, name in enumerate(labels)},
        Counter[tuple[int, int]](),
    )
    for one in results:
        common = np.array([*(numbers[name] for name in one.names), -1])
        pairs.update(map(tuple, common[np.stack([one.targets, one.guesses], 1)].tolist()))
    totals, trouble = np.zeros(len(labels)), np.zeros(len(labels))
    for (truth, guess), count in pairs.items():
        totals[truth] += count
        if guess not in (truth, -1):
            trouble[[truth, guess]] += count
    shown = sorted(np.argsort(-trouble, kind="stable")[:MATRIX_CLASSES].tolist())
    place = {number: at for at, number in enumerate(shown)}
    cells = [
        (place[truth], place[guess], count, 100 * count / float(totals[truth]))
        for (truth, guess), count in sorted(pairs.items())
        if truth in place and guess in place
    ]
    return Confusions([labels[number] for number in shown], cells)


def mistakes(group: Group) -> list[Mistake]:
    """The first seed's most confident mistakes, each with its map if the model has maps."""
    one, labels = group.results[0], group.results[0].names
    found = []
    for row, thumbnail, heat in zip(one.mistakes, one.thumbnails, one.heat, strict=True):
        picture = fit(Image.fromarray(thumbnail.numpy()))
        pictures = [picture, overlay(picture, heat.numpy())] if heat.any() else [picture]
        truth, guess = labels[one.targets[row]], labels[one.guesses[row]]
        found.append(Mistake(truth, guess, float(one.probs[row]), pictures))
    return found
