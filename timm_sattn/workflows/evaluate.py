"""`eval`: a model's accuracy on labelled images."""

from pathlib import Path
from typing import Unpack

from timm_sattn.console import note
from timm_sattn.data.options import DataOptions
from timm_sattn.data.split_names import SPLIT_NAMES
from timm_sattn.errors import SattnError
from timm_sattn.inference.scoring import score_split, score_unseen
from timm_sattn.storage.lineage import seen_by
from timm_sattn.tasks import Scores
from timm_sattn.workflows.load import load, scan_for


def evaluate(
    model: str | Path,
    data: str | Path,
    *,
    split: str | None = None,
    skip_bad: bool = False,
    device: str | None = None,
    **options: Unpack[DataOptions],
) -> Scores:
    """Score the test split, or else the validation split, or else every image.

    Images that the model or an ancestor learnt from are left out, and counted.
    """
    classifier = load(model, device)
    scan = scan_for(classifier.config, data, skip_bad, options)
    dataset, name = scan.dataset, split and SPLIT_NAMES.get(split.lower())
    if split and name not in dataset.splits and not (name == "val" and dataset.train):
        raise SattnError(
            f"'{dataset.name}' has no {split} split: it has {', '.join(dataset.splits)}."
        )
    for remark in dataset.remarks():
        note(remark)
    seen = seen_by(classifier.config.timm_sattn, classifier.record, scan)
    scored = (
        score_split(classifier, seen, scan, name) if name else score_unseen(classifier, seen, scan)
    )
    if not scored:
        raise SattnError(
            f"No image of '{dataset.name}' is left to score: the model learnt from all that can "
            "be read, or from their copies or groups. Give other images, or ask for --split train."
        )
    return scored.scores
