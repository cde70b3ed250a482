"""`audit`: what is probably wrong in a data set, with no training run."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from timm_sattn import hardware
from timm_sattn.console import note
from timm_sattn.data.dataset import Dataset
from timm_sattn.data.options import Data, DataOptions
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.data.scan import Scan
from timm_sattn.data.sources import open_dataset
from timm_sattn.outputs import PAGE_MARK, output_file
from timm_sattn.reporting.audit_page import render_audit
from timm_sattn.reporting.findings import Finding, copies, outliers, wrong_labels
from timm_sattn.reporting.spreadsheet import csv_text
from timm_sattn.storage.atomic import write_text
from timm_sattn.storage.model_folder import timm_name
from timm_sattn.training.closed_form import HeadFitter
from timm_sattn.training.defaults import shaped
from timm_sattn.training.images import ImagePool
from timm_sattn.training.recipe import PROBE_BACKBONE, make_recipe
from timm_sattn.training.second_opinion import second_opinion
from timm_sattn.training.start import load_start
from timm_sattn.training.step import precision_of

_COLUMNS = ("file", "kind", "score", "label", "suggested")
#: The input's side is four times the images', within these.
_SIDES = (64, 176)


def audit(
    data: Data,
    out: str | Path | None = None,
    *,
    csv: str | Path | None = None,
    model: str | Path | None = None,
    img_size: int | None = None,
    skip_bad: bool = False,
    device: str | None = None,
    **options: Unpack[DataOptions],
) -> list[Finding]:
    """The findings in all splits, the likeliest first. `out` is their page, and `csv` a table."""
    page = out and output_file(out, PAGE_MARK, ".html", ".htm")
    table = csv and output_file(csv, ",".join(_COLUMNS), ".csv", flag="--csv")
    listed = open_dataset(data, **options)
    note(listed.summary())
    together = replace(listed, train=listed.samples, val=(), test=())
    together.require_trainable()
    pool = ImagePool(Scan(together, skip_bad), hardware.pick_device(device))

    settings = {"model": timm_name(model or PROBE_BACKBONE), "img_size": img_size, "no_aug": True}
    recipe = make_recipe(settings | {"sattn": {"probe": "only"}}, "The flags")
    probe = load_start(recipe, together).model
    cfg: Any = probe.pretrained_cfg
    side = np.clip(4 * math.sqrt(np.median(pool.sizes.prod(axis=1))), *_SIDES)
    size = (img_size, img_size) if img_size else shaped(side, pool.sizes)
    size = cfg["input_size"][1:] if cfg.get("fixed_input_size") else size
    whole = {"input_size": (cfg["input_size"][0], *size), "crop_pct": 1.0, "crop_mode": "squash"}
    form = pool.read(recipe, Preprocessing.of(cfg, **whole, interpolation="bicubic"))
    scanned = pool.scan.whole()
    samples = sorted(scanned.train, key=lambda sample: (sample.label, sample.id))
    task, classes = scanned.task, scanned.classes
    fitter = HeadFitter(pool.training(replace(scanned, train=samples)), task, len(classes))
    opinion = second_opinion(probe, fitter, form, precision_of(recipe, pool.device))

    samples = [samples[row] for row in opinion.rows.tolist()]
    dataset = _in_its_splits(listed, scanned)
    findings = [
        *wrong_labels(samples, opinion.logits, task, classes),
        *copies(dataset),
        *outliers(samples, opinion.distances.numpy(), task),
    ]
    findings.sort(key=lambda finding: -finding.score)
    if table:
        rows = ([getattr(finding, key) for key in _COLUMNS] for finding in findings)
        write_text(table, csv_text([_COLUMNS, *rows]))
    if page:
        write_text(page, render_audit(dataset, findings, form.reading))
    return findings


def _in_its_splits(listed: Dataset, scanned: Dataset) -> Dataset:
    marks = {(sample.name, id(sample.source)): sample.mark for sample in scanned.train}
    splits: Any = {
        split: [
            replace(s, mark=mark) for s in samples if (mark := marks.get((s.name, id(s.source))))
        ]
        for split, samples in listed.splits.items()
    }
    return replace(listed, **splits)
