"""The one type that every source of labelled images ends in."""

import random
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from timm_sattn.data.samples import Sample
from timm_sattn.errors import SattnError, some
from timm_sattn.tasks import SingleLabel, Task
from timm_sattn.tasks.labels import class_order

SPLITS = ("train", "val", "test")


def stratified_part(samples: Sequence[Sample], share: float) -> tuple[list[Sample], list[Sample]]:
    """The rest, and about `share` of every class, drawn by position with a fixed seed."""
    chance, chosen, classes = random.Random(0), set(), defaultdict(list)
    for sample in samples:
        classes[sample.label].append(sample)
    for group in classes.values():
        count = min(max(1, round(share * len(group))), len(group) - 1)
        chosen.update(sorted(group, key=lambda _: chance.random())[:count])
    return [s for s in samples if s not in chosen], [s for s in samples if s in chosen]


def coarser_levels(columns: Mapping[str, Iterable[tuple[str, str]]]) -> dict[str, dict[str, str]]:
    """Of columns of (label, value) pairs, those that sort the labels into fewer groups."""
    levels = {}
    for name, column in columns.items():
        pairs = set(column)
        groups = dict(sorted(pairs))
        values = set(groups.values())
        if len(pairs) == len(groups) > len(values) > 1 and all(values):
            levels[name] = groups
    return levels


@dataclass(frozen=True)
class Dataset:
    #: A name that `credits.credit_of` takes, or the name of the user's folder or file.
    name: str
    #: Images with no split of their own are in `train`.
    train: Sequence[Sample] = ()
    val: Sequence[Sample] = ()
    test: Sequence[Sample] = ()
    task: Task = field(default_factory=SingleLabel)
    #: Whether the reader recognised a public data set, so that `name` can be trusted.
    known: bool = False
    #: Whether `val` was taken out of `train`.
    held_out: bool = False
    #: Files that were passed over because they are not images or have no class.
    ignored: Sequence[str] = ()
    #: Images that a table lists more than once, and that count once.
    repeated: Sequence[str] = ()
    #: Of a table: the titles of its columns, by what they were used for.
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: Coarser labels, such as {"family": {"A318": "A320", ...}}.
    levels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    #: The `DataOptions` that it was read with.
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, splits: Mapping[str, Iterable[Sample]], **facts: Any) -> Dataset:
        """A data set in one order, however its source listed it."""
        train, val, test = (
            sorted(splits.get(split, ()), key=lambda sample: (sample.label, sample.name))
            for split in SPLITS
        )
        return cls(name, train, val, test, **facts)

    @property
    def splits(self) -> dict[str, Sequence[Sample]]:
        return {split: getattr(self, split) for split in SPLITS if getattr(self, split)}

    @property
    def samples(self) -> list[Sample]:
        return [*self.train, *self.val, *self.test]

    @cached_property
    def classes(self) -> list[str]:
        return self._classes_of(self.train)

    def _classes_of(self, samples: Iterable[Sample]) -> list[str]:
        labels = {sample.label for sample in samples}
        return class_order(name for label in labels for name in self.task.classes_in(label))

    def require_trainable(self) -> None:
        if len(self.classes) < 2:
            raise SattnError(
                f"'{self.name}' has {'one class' if self.classes else 'no images'} to train on, "
                "and training needs two classes or more. Give each class its own folder or label."
            )
        if unknown := class_order({*self._classes_of(self.samples)} - {*self.classes}):
            raise SattnError(
                f"The classes {some(map(repr, unknown))} have validation or test images but no "
                "training images. Add some, or check the spelling, or remove those classes."
            )

    def remarks(self) -> list[str]:
        """What the reader used, and what it passed over."""
        ignored, repeated = self.ignored, self.repeated
        uses = (f"{some(map(repr, titles), 12)}: {use}" for use, titles in self.columns.items())
        return [
            *[f"Columns: {'; '.join(uses)}"] * bool(self.columns),
            *[f"Ignored {len(ignored):,}: {some(ignored)}"] * bool(ignored),
            *[f"Repeated rows, used once: {len(repeated):,} ({some(repeated)})"] * bool(repeated),
        ]

    def summary(self) -> str:
        """What was found, for the user to check before training starts."""
        counts = ", ".join(f"{len(images):,} {split}" for split, images in self.splits.items())
        if groups := {sample.group for sample in self.samples} - {""}:
            counts += f", in {len(groups):,} groups"
        lines = [f"{self.name}: {len(self.classes)} classes ({some(self.classes, 12)})"]
        lines.append(f"Images: {counts}" + (" (val is held out of train)" if self.held_out else ""))
        return "\n".join(lines + self.remarks())
