"""What a run and its model note of their data. It names no image and no path."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from timm_sattn.data.dataset import Dataset
from timm_sattn.data.samples import Sample


@dataclass(frozen=True)
class DataSummary:
    name: str
    known: bool
    #: For each split, a digest of its names, labels and file sizes. It needs no decoding.
    fingerprints: dict[str, str]
    #: For each split, a digest of its images' content, labels and groups.
    content: dict[str, str] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    #: The format version whose rules split the data and read its files.
    rules: int = 2

    @classmethod
    def of(cls, listed: Dataset, scanned: Dataset, rules: int = 2) -> DataSummary:
        return cls(
            listed.name,
            listed.known,
            {split: fingerprint(samples) for split, samples in listed.splits.items()},
            {split: content_digest(samples) for split, samples in scanned.splits.items()},
            dict(listed.options),
            rules,
        )

    def same_as(self, other: DataSummary) -> bool:
        if self.content and other.content:
            return self.content == other.content
        return self.fingerprints == other.fingerprints


def fingerprint(samples: Iterable[Sample]) -> str:
    digest = hashlib.sha256()
    for sample in samples:
        source = sample.source
        if isinstance(source, Path):
            digest.update(b"%d" % (source.stat().st_size if source.exists() else -1))
        else:
            digest.update(np.asarray(source).tobytes())
        digest.update(ascii((sample.name, sample.label)).encode())
    return digest.hexdigest()[:16]


def content_digest(samples: Iterable[Sample]) -> str:
    images = sorted((sample.id, sample.label, sample.group) for sample in samples)
    return hashlib.sha256(ascii(images).encode()).hexdigest()[:16]
