"""The one type that every source of labelled images ends in."""

import hashlib
import random
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import torch

from timm_sattn.data.images import Sample
from timm_sattn.errors import SattnError, some

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
HELD_OUT_SHARE, HELD_OUT_MOST = 0.1, 2000


def clean_label(text: str) -> str:
    """One spelling for labels that look the same."""
    return unicodedata.normalize("NFC", re.sub("[\0\u200b\ufeff]", "", text)).strip()


def class_order(labels: Iterable[str]) -> list[str]:
    """Numbers by value, then letters regardless of case, then code points: 1, 2, 10, a, B, 犬."""

    def key(label: str) -> tuple[list[str | int], str]:
        parts = re.split(r"([0-9]+)", label.casefold())
        return [int(part) if odd % 2 else part for odd, part in enumerate(parts)], label

    return sorted(set(labels), key=key)


def by_class(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.label].append(sample)
    return groups


def stratified_part(samples: Sequence[Sample], share: float) -> tuple[list[Sample], list[Sample]]:
    """The rest, and about `share` of every class. A class keeps at least one image in the rest.

    The seed is fixed, so that all runs, `eval` and `prepare` agree on the part.
    """
    chance, chosen = random.Random(0), set()
    for group in by_class(samples).values():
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


def targets_of(samples: Sequence[Sample], labels: Sequence[str]) -> torch.Tensor:
    """Class numbers, by name, through a model's own list of labels."""
    index = {clean_label(label): number for number, label in enumerate(labels)}
    if unknown := class_order({sample.label for sample in samples} - index.keys()):
        raise SattnError(
            f"The model does not know the classes {some(map(repr, unknown))}; it has "
            f"{some(map(repr, labels))}. Rename or remove them, or train on them."
        )
    return torch.tensor([index[sample.label] for sample in samples], dtype=torch.long)


@dataclass(frozen=True)
class Dataset:
    #: A name that `credits.credit_of` takes, or the name of the user's folder or file.
    name: str
    #: Images with no split of their own are in `train`.
    train: Sequence[Sample] = ()
    val: Sequence[Sample] = ()
    test: Sequence[Sample] = ()
    #: Whether the reader recognised a public data set, so that `name` can be trusted.
    known: bool = False
    held_out: bool = False
    #: Files that were passed over because they are not images or have no class.
    ignored: Sequence[str] = ()
    #: Coarser labels, such as {"family": {"A318": "A320", ...}}.
    levels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        name: str,
        splits: Mapping[str, Iterable[Sample]],
        known: bool = False,
        ignored: Sequence[str] = (),
        levels: Mapping[str, Mapping[str, str]] | None = None,
    ) -> "Dataset":
        """A data set in one order, however its source listed it."""
        train, val, test = (
            sorted(splits.get(split, ()), key=lambda sample: (sample.label, sample.name))
            for split in SPLITS
        )
        return cls(name, train, val, test, known=known, ignored=ignored, levels=levels or {})

    @property
    def splits(self) -> dict[str, Sequence[Sample]]:
        return {split: getattr(self, split) for split in SPLITS if getattr(self, split)}

    @cached_property
    def classes(self) -> list[str]:
        return class_order(sample.label for sample in self.train)

    def for_training(self, train_on_val: bool = False) -> "Dataset":
        """Check that a model can learn this, and hold out a validation split if there is none."""
        if len(self.classes) < 2:
            raise SattnError(
                f"'{self.name}' has {'one class' if self.classes else 'no images'} to train on, "
                "and training needs two classes or more. Give each class its own folder or label."
            )
        others = {sample.label for sample in (*self.val, *self.test)}
        if unknown := class_order(others - set(self.classes)):
            raise SattnError(
                f"The classes {some(map(repr, unknown))} have validation or test images but no "
                "training images. Add some, or check the spelling, or remove those classes."
            )
        if train_on_val:
            return replace(self, train=[*self.train, *self.val], val=())
        if self.val:
            return self
        share = min(HELD_OUT_SHARE, HELD_OUT_MOST / len(self.train))
        train, val = stratified_part(self.train, share)
        return replace(self, train=train, val=val, held_out=bool(val))

    def without(self, unwanted: Collection[Sample]) -> "Dataset":
        train, val, test = ([s for s in getattr(self, k) if s not in unwanted] for k in SPLITS)
        return replace(self, train=train, val=val, test=test)

    def summary(self) -> str:
        """What was found, for the user to check before training starts."""
        counts = ", ".join(f"{len(images):,} {split}" for split, images in self.splits.items())
        lines = [f"{self.name}: {len(self.classes)} classes ({some(self.classes, 12)})"]
        lines.append(f"Images: {counts}" + (" (val is held out of train)" if self.held_out else ""))
        if self.ignored:
            lines.append(f"Ignored {len(self.ignored):,}: {some(self.ignored)}")
        return "\n".join(lines)


def fingerprint(samples: Iterable[Sample]) -> str:
    """Tells lists of images apart without decoding them, wherever they lie on disk."""
    digest = hashlib.sha256()
    for sample in samples:
        source = sample.source
        if isinstance(source, Path):
            digest.update(b"%d" % (source.stat().st_size if source.exists() else -1))
        else:
            digest.update(source.tobytes())
        digest.update(ascii((sample.name, sample.label)).encode())
    return digest.hexdigest()[:16]
