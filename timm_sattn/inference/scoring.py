"""Scores a classifier on the images that it has not learnt from, and says what the score is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from timm_sattn.console import note
from timm_sattn.data.decoding import report_unreadable
from timm_sattn.data.holdout import hold_out
from timm_sattn.data.marks import bundles
from timm_sattn.data.samples import Sample
from timm_sattn.data.scan import Scan
from timm_sattn.inference.classifier import Classifier
from timm_sattn.storage.seen import Seen
from timm_sattn.tasks import Scores
from timm_sattn.tasks.scores import interval_of
from timm_sattn.tasks.sheet import Sheet
from timm_sattn.tasks.task import Outcomes


@dataclass(frozen=True)
class Evaluation:
    """Scores, with the images behind them."""

    scores: Scores
    samples: Sequence[Sample]
    logits: Sheet
    outcomes: Outcomes
    #: (N,) a number that related images share.
    groups: np.ndarray


def score_unseen(classifier: Classifier, seen: Seen, scan: Scan) -> Evaluation | None:
    """The test split, or else the validation split, or else the rest: the first with new images."""
    for name in ("test", "val", "all"):
        if name == "all" or name in scan.dataset.splits:
            if scored := score_split(classifier, seen, scan, name):
                return scored
            if name != "all":
                note(f"The model learnt from all {name} images, or from copies of them.")
    return None


def score_split(classifier: Classifier, seen: Seen, scan: Scan, name: str) -> Evaluation | None:
    """None if nothing is left to score. `all` is what has no split of its own."""
    dataset = scan.dataset
    source = name if name in dataset.splits else "train"
    samples = scan.split(source)
    sifted = seen.sift(samples)
    kept, left_out = sifted.unseen, sifted.left_out
    official = name == "test" and dataset.known and 2 * len(kept) > len(samples)
    if name in ("train", "val") and samples and not dataset.val:
        held = set(kept) if left_out or sifted.watched else hold_out(kept, dataset.task.classes_in)
        samples = [sample for sample in samples if (sample in held) == (name == "val")]
        kept = [sample for sample in kept if (sample in held) == (name == "val")]
    learnt = 0
    if official or name == "train":
        kept, left_out, learnt = samples, {}, len(samples) - len(kept)
    if not kept:
        return None
    watched = sum(sample in sifted.watched for sample in kept)
    held_out = name == "all" and sum(left_out.values()) > len(kept)
    name, skipped = "val" if held_out or 2 * watched > len(kept) else name, scan.unreadable[source]
    return evaluation(
        classifier,
        kept,
        logits_of(classifier, kept),
        name,
        left_out=left_out | ({"unreadable": skipped} if skipped else {}),
        chose_checkpoint=watched,
        official=official and name == "test" and not skipped,
        learnt=learnt,
        grouped=not official,
        may_include_training=seen.gaps == "unknown" or (seen.gaps == "public" and not official),
    )


def evaluation(
    classifier: Classifier,
    samples: Sequence[Sample],
    logits: Sheet,
    split: str,
    grouped: bool = True,
    **facts: Any,
) -> Evaluation:
    """`facts` are the fields of `Scores` that say what kind of score it is."""
    targets = targets_of(classifier, samples)
    scores, outcomes = classifier.task.score(logits, targets, classifier.labels, split)
    groups = bundles(samples) if grouped else np.arange(len(samples))
    count = len(np.unique(groups))
    scores = replace(
        scores,
        interval=interval_of(outcomes.right, groups),
        groups=count if count < len(samples) else None,
        **facts,
    )
    return Evaluation(scores, samples, logits, outcomes, groups)


def targets_of(classifier: Classifier, samples: Sequence[Sample]) -> Tensor:
    task, labels = classifier.task, [sample.label for sample in samples]
    names = classifier.config.class_names
    by_name = {name for label in {*labels} for name in task.classes_in(label)} <= set(names)
    return task.targets(labels, names if by_name else classifier.labels)


def logits_of(classifier: Classifier, samples: Sequence[Sample]) -> Sheet:
    targets_of(classifier, samples)  # An unknown class is an error before the long pass.

    def batches() -> Iterator[Tensor]:
        for _, batch, logits in classifier.outputs(samples):
            report_unreadable(list(batch.errors.values()))
            yield logits

    return Sheet(batches())
