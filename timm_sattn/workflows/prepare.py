"""`prepare`: any data source as the folders and class map that timm's `train.py` reads."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Unpack

from timm_sattn.console import note, progress
from timm_sattn.data.conflicts import conflicts_in
from timm_sattn.data.dataset import Dataset
from timm_sattn.data.decoding import in_batches, parallel_map, worker_count
from timm_sattn.data.depth import Reading
from timm_sattn.data.folders import CLASS_MAP, LABEL_LIST, MANIFEST
from timm_sattn.data.options import Data, DataOptions
from timm_sattn.data.plain_copy import copy_as_plain
from timm_sattn.data.samples import Sample
from timm_sattn.data.scan import Scan
from timm_sattn.data.sources import open_dataset
from timm_sattn.errors import SattnError
from timm_sattn.storage.atomic import require_empty, write_bytes, write_json, written_aside
from timm_sattn.storage.lineage import split_for_training
from timm_sattn.storage.seen import Seen


@dataclass(frozen=True)
class Prepared:
    folder: Path
    classes: list[str]
    #: What to add to `python train.py -c RECIPE`.
    flags: list[str]


def prepare(
    data: Data,
    out: str | Path,
    *,
    train_on_val: bool = False,
    skip_bad: bool = False,
    **options: Unpack[DataOptions],
) -> Prepared:
    """Write `train`, `val` and `test`, split as our trainer would, with upright RGB images."""
    out = Path(out).expanduser()
    require_empty(out)
    scan = Scan(open_dataset(data, **options), skip_bad)
    scan.dataset.require_trainable()
    if not scan.dataset.task.FLAT:
        raise SattnError("timm's train.py has no such task. Use 'timm-sattn train' for this data.")
    dataset = split_for_training(scan, Seen(), train_on_val)
    note("\n".join([dataset.summary(), *conflicts_in(scan.whole())]))
    task, classes = dataset.task, dataset.classes
    # Numbered, since labels may hold a slash, or differ only in case.
    names = classes + sorted({sample.label for sample in dataset.samples} - set(classes))
    folders = {
        label: f"{index:0{len(str(len(names)))}}_{re.sub(r'[^A-Za-z0-9-]+', '_', label)[:80]}"
        for index, label in enumerate(names)
    }
    with written_aside(out) as aside:
        jobs = [
            (sample, aside / split / folders[sample.label] / f"{row:07}")
            for split, samples in dataset.splits.items()
            for row, sample in enumerate(samples)
        ]
        with progress("Writing images", len(jobs)) as bar:
            copy, files = partial(_copy, scan.reading), []
            for written in parallel_map(copy, in_batches(jobs, 32), worker_count(dataset.samples)):
                files += [file.relative_to(aside).as_posix() for file in written]
                bar.update(len(written))
        groups = {file: s.group for file, (s, _) in zip(files, jobs, strict=True) if s.group}
        write_bytes(aside / CLASS_MAP, "".join(f"{folders[name]}\n" for name in classes).encode())
        labels = {folder: label for label, folder in folders.items()}
        manifest = {"name": dataset.name, "known": dataset.known, "labels": labels}
        manifest |= {"levels": dataset.levels, "groups": groups, "task": task.kind}
        write_json(aside / MANIFEST, {"timm_sattn": manifest})
        if task.TRAIN_PY_TASK:
            _list_labels(
                aside, dict(zip(files, (sample for sample, _ in jobs), strict=True)), dataset
            )
    flags, val = ["--data-dir", str(out), "--class-map", str(out / CLASS_MAP)], "val"
    if task.TRAIN_PY_TASK:
        flags, val = (
            ["--dataset", f"hfds/{out.resolve()}", "--task", task.TRAIN_PY_TASK],
            "validation",
        )
    # Without its folder, train.py would validate on everything, the test split included.
    flags += ["--num-classes", str(len(classes)), "--val-split", val if dataset.val else ""]
    return Prepared(out, classes, flags)


def _list_labels(root: Path, files: dict[str, Sample], dataset: Dataset) -> None:
    """Each image's class numbers, where the `datasets` library looks for them."""
    numbers = {name: number for number, name in enumerate(dataset.classes)}
    for file, sample in files.items():
        split, _, name = file.partition("/")
        label = [numbers[one] for one in dataset.task.classes_in(sample.label)]
        with (root / split / LABEL_LIST).open("a", encoding="utf-8") as lines:
            print(json.dumps({"file_name": name, "label": label}), file=lines)


def _copy(reading: Reading, jobs: Sequence[tuple[Sample, Path]]) -> list[Path]:
    return [copy_as_plain(sample, stem, reading) for sample, stem in jobs]
