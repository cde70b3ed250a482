"""`prepare`: any data source as the folders and class map that timm's `train.py` reads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from timm_sattn.console import note, progress
from timm_sattn.data.decoding import in_batches, parallel_map, report_unreadable, worker_count
from timm_sattn.data.folders import CLASS_MAP, MANIFEST
from timm_sattn.data.images import ImageError, Sample, copy_as_plain
from timm_sattn.data.sources import open_dataset
from timm_sattn.storage.atomic import require_empty, write_bytes, write_json, written_aside


@dataclass(frozen=True)
class Prepared:
    folder: Path
    classes: list[str]
    #: What to add to `python train.py -c RECIPE`.
    flags: list[str]


def prepare(
    data: str | Path,
    out: str | Path,
    *,
    train_on_val: bool = False,
    level: str | None = None,
    skip_bad: bool = False,
) -> Prepared:
    """Write `train`, `val` and `test`, split as our trainer would, with upright RGB images."""
    out = Path(out).expanduser()
    require_empty(out)
    dataset = open_dataset(data, level).for_training(train_on_val)
    note(dataset.summary())
    # Numbered, since labels may hold a slash, or differ only in case.
    digits = len(str(len(dataset.classes)))
    folders = {
        label: f"{index:0{digits}}_{re.sub(r'[^A-Za-z0-9-]+', '_', label)[:80]}"
        for index, label in enumerate(dataset.classes)
    }
    with written_aside(out) as aside:
        jobs = [
            (sample, aside / split / folders[sample.label] / f"{row:07}")
            for split, samples in dataset.splits.items()
            for row, sample in enumerate(samples)
        ]
        errors = []
        with progress("Writing images", len(jobs)) as bar:
            workers = worker_count([sample for sample, _ in jobs])
            for results in parallel_map(_copy, in_batches(jobs, 32), workers):
                errors += [error for error in results if error]
                bar.update(len(results))
        report_unreadable(errors, skip_bad)
        write_bytes(aside / CLASS_MAP, "".join(f"{name}\n" for name in folders.values()).encode())
        labels = {folder: label for label, folder in folders.items()}
        manifest = {"name": dataset.name, "known": dataset.known, "labels": labels}
        write_json(aside / MANIFEST, {"timm_sattn": manifest | {"levels": dataset.levels}})
    flags = ["--data-dir", str(out), "--class-map", str(out / CLASS_MAP)]
    # Without its folder, train.py would validate on everything, the test split included.
    flags += ["--num-classes", str(len(folders)), "--val-split", "val" if dataset.val else ""]
    return Prepared(out, dataset.classes, flags)


def _copy(jobs: Sequence[tuple[Sample, Path]]) -> list[str | None]:
    results: list[str | None] = []
    for sample, stem in jobs:
        stem.parent.mkdir(parents=True, exist_ok=True)
        try:
            copy_as_plain(sample, stem)
            results.append(None)
        except ImageError as error:
            results.append(str(error))
    return results
