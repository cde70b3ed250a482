"""Scores a classifier on labelled images."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import Tensor

from timm_sattn.data.dataset import targets_of
from timm_sattn.data.decoding import report_unreadable
from timm_sattn.data.images import Sample
from timm_sattn.errors import SattnError
from timm_sattn.inference.classifier import Classifier
from timm_sattn.metrics import Scores, score


@dataclass(frozen=True)
class Scored:
    samples: Sequence[Sample]
    logits: Tensor
    targets: Tensor
    scores: Scores


def score_samples(
    classifier: Classifier, samples: Sequence[Sample], split: str, skip_bad: bool = False
) -> Scored:
    targets = targets_of(samples, _names(classifier, samples))
    rows, parts = [], []
    errors: list[str] = []
    for batch, part in classifier.logits(samples):
        rows += batch.rows
        errors += batch.errors.values()
        parts.append(part)
    report_unreadable(errors, skip_bad)
    if not rows:
        raise SattnError(f"No image of the {split} split can be read. Check the paths.")
    logits, targets = torch.cat(parts), targets[rows]
    scores = score(logits, targets, classifier.labels, split)
    return Scored([samples[row] for row in rows], logits, targets, scores)


def _names(classifier: Classifier, samples: Sequence[Sample]) -> list[str]:
    """The model's labels. ImageNet's folders go by WordNet ids instead."""
    subset = infer_imagenet_subset({"num_classes": len(classifier.labels)})
    if subset and "label_names" not in classifier.config:
        ids = ImageNetInfo(subset).label_names()
        if samples[0].label in ids:
            return list(ids)
    return classifier.labels
