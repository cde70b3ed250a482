"""The record of the images that a model has seen. Only it says whether an image is new to one."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, get_args

import numpy as np
from safetensors.numpy import load, save

from timm_sattn.data.marks import MARK, copy_pairs, marks_of
from timm_sattn.data.samples import Sample
from timm_sattn.storage.atomic import write_bytes
from timm_sattn.storage.model_config import Gaps, Provenance


class Role(IntEnum):
    """What an image was to a model. The highest counts."""

    NEW = 0
    #: It helped to choose a checkpoint.
    WATCHED = 1
    #: In the group of an image that was learnt from, a near copy of one, or that image itself.
    GROUP = 2
    COPY = 3
    LEARNT = 4


@dataclass(frozen=True)
class Sifted:
    """Images to score, apart from those that the model learnt from."""

    unseen: list[Sample]
    watched: set[Sample]
    #: Counts, by the keys of `scores.REASONS`.
    left_out: dict[str, int]


@dataclass(frozen=True, eq=False)
class Seen:
    #: One for each distinct image, in the order of their ids.
    marks: np.ndarray = field(default_factory=lambda: np.empty(0, MARK))
    roles: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint8))
    gaps: Gaps = "none"

    @classmethod
    def of(cls, learnt: Sequence[Sample], watched: Sequence[Sample] = ()) -> Seen:
        roles = np.repeat(np.uint8([Role.LEARNT, Role.WATCHED]), [len(learnt), len(watched)])
        return cls() | cls(marks_of([*learnt, *watched]), roles)

    def __or__(self, other: Seen) -> Seen:
        marks = np.concatenate([self.marks, other.marks])
        roles = np.concatenate([self.roles, other.roles])
        highest_first = np.argsort(~roles, kind="stable")
        rows = highest_first[np.unique(marks["id"][highest_first], return_index=True)[1]]
        return Seen(marks[rows], roles[rows], max(self.gaps, other.gaps, key=get_args(Gaps).index))

    def roles_of(self, samples: Sequence[Sample]) -> np.ndarray:
        count = len(self.marks)
        if not count:
            return np.zeros(len(samples), np.uint8)
        numbers, pairs = copy_pairs(np.concatenate([self.marks, marks_of(samples)]))
        exact = np.zeros(numbers.max() + 1, np.uint8)
        exact[numbers[:count]] = self.roles
        near = exact.copy()
        for one, other in (pairs.T, pairs.T[::-1]):
            np.maximum.at(near, one, np.minimum(exact[other], Role.COPY.value))
        roles = near[numbers[count:]]
        groups = {s.group for s, role in zip(samples, roles, strict=True) if role > Role.GROUP}
        mates = np.array([s.group != "" and s.group in groups for s in samples], np.uint8)
        return np.maximum(roles, Role.GROUP.value * mates)

    def sift(self, samples: Sequence[Sample]) -> Sifted:
        roles = self.roles_of(samples).tolist()
        pairs = list(zip(samples, roles, strict=True))
        counts = sorted(Counter(roles).items(), reverse=True)
        return Sifted(
            [sample for sample, role in pairs if role <= Role.WATCHED],
            {sample for sample, role in pairs if role == Role.WATCHED},
            {Role(role).name.lower(): count for role, count in counts if role > Role.WATCHED},
        )

    @property
    def facts(self) -> dict[str, Any]:
        """What a model's `Provenance` notes of its record."""
        return {"record": _digest(self._content()), "gaps": self.gaps}

    def same_as(self, other: Seen) -> bool:
        """Sketches do not count, since a JPEG's varies with the size that it was decoded at."""
        ids = np.array_equal(self.marks["id"], other.marks["id"])
        return ids and np.array_equal(self.roles, other.roles) and self.gaps == other.gaps

    def save(self, file: Path) -> None:
        write_bytes(file, self._content())

    def _content(self) -> bytes:
        marks = self.marks.view(np.uint8).reshape(-1, MARK.itemsize)
        return save({"seen": np.column_stack([marks, self.roles])})

    @classmethod
    def read(cls, file: Path | None, provenance: Provenance) -> Seen | None:
        """None if the file is missing, damaged, or another model's."""
        content = file.read_bytes() if file and file.is_file() else b""
        if _digest(content) != provenance.record:
            return None
        rows = load(content)["seen"]
        return cls(rows[:, :-1].copy().view(MARK)[:, 0], rows[:, -1], provenance.gaps)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
