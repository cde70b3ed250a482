"""Decides whether a label is one class or several, as the user says, and never by a guess."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from timm_sattn.data.dataset import Dataset
from timm_sattn.errors import SattnError
from timm_sattn.tasks import MultiLabel


def as_multilabel(dataset: Dataset, separator: str) -> Dataset:
    """For class folders, whose names are the labels."""
    splits = {
        split: [replace(s, label=MultiLabel.label_of(s.label.split(separator))) for s in samples]
        for split, samples in dataset.splits.items()
    }
    return replace(dataset, task=MultiLabel(), levels={}, **splits)  # type: ignore[arg-type]


def require_whole_labels(labels: Collection[str], where: object) -> None:
    """`cat;fox` beside `cat` and `fox`, or beside `cat;owl`, probably means two classes."""
    for separator in ";|,+ ":
        parts = {label: {*re.split(rf"\s*[{separator}]\s*", label)} - {""} for label in labels}
        uses = Counter(part for names in parts.values() for part in names)
        for label, names in sorted(parts.items()):
            shared = separator in ";|" and any(uses[name] > 1 for name in names)
            if len(names) > 1 and (shared or all(name in labels for name in names)):
                raise SattnError(
                    f"{where} has the label {label!r}, which may be several classes. If so, add "
                    f"--multilabel '{separator}'. If it is one class, add --single-label."
                )
