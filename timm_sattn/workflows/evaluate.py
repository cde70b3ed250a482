"""`eval`: a model's accuracy on labelled images."""

from collections.abc import Iterator
from pathlib import Path
from typing import Unpack

from timm_sattn.console import note
from timm_sattn.data.options import Data, DataOptions
from timm_sattn.data.split_names import SPLIT_NAMES
from timm_sattn.errors import SattnError
from timm_sattn.inference.scoring import Evaluation, score_split, score_unseen
from timm_sattn.outputs import MATRIX_MARK, output_file
from timm_sattn.reporting.spreadsheet import csv_text
from timm_sattn.storage.atomic import write_bytes, write_text
from timm_sattn.storage.lineage import seen_by
from timm_sattn.tasks import Scores
from timm_sattn.workflows.load import load, scan_for

_COLUMNS = ("file", "label", "predicted", "prob", "correct")


def evaluate(
    model: str | Path,
    data: Data,
    *,
    split: str | None = None,
    csv: str | Path | None = None,
    confusion: str | Path | None = None,
    skip_bad: bool = False,
    device: str | None = None,
    **options: Unpack[DataOptions],
) -> Scores:
    """Score the test split, or else the validation split, or else every image.

    Images that the model or an ancestor learnt from are left out, and counted. `csv` gets a row
    for each scored image, and `confusion` a picture of the matrix.
    """
    table = csv and output_file(csv, ",".join(_COLUMNS), ".csv", flag="--csv")
    picture = confusion and output_file(confusion, MATRIX_MARK, ".png", flag="--confusion")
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
    if table:
        write_text(table, csv_text([_COLUMNS, *_rows(scored)]))
    if picture:
        # Matplotlib is slow to import.
        from timm_sattn.reporting.classes import confusions
        from timm_sattn.reporting.matrix import matrix_png

        write_bytes(picture, matrix_png(confusions([scored.outcomes])))
    return scored.scores


def _rows(scored: Evaluation) -> Iterator[tuple[object, ...]]:
    outcomes, names = scored.outcomes, [*scored.outcomes.names, ""]  # Overflowed logits guess -1.
    columns = outcomes.targets.tolist(), outcomes.guesses.tolist(), outcomes.probs.tolist()
    for sample, truth, guess, prob in zip(scored.samples, *columns, strict=True):
        yield sample, names[truth], names[guess], prob, int(truth == guess)
