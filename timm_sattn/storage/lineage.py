"""What a model and its ancestors have seen, and the split that keeps clear of it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import timm

from timm_sattn.data.dataset import Dataset
from timm_sattn.data.holdout import hold_out
from timm_sattn.data.scan import Scan
from timm_sattn.data.summary import DataSummary, fingerprint
from timm_sattn.models import catalogue
from timm_sattn.models.portable import BACKBONE_ARGS, weight_files
from timm_sattn.storage import format_1
from timm_sattn.storage.model_config import Provenance
from timm_sattn.storage.model_folder import SEEN, WEIGHTS, file_of, read_config
from timm_sattn.storage.seen import Seen


def split_for_training(scan: Scan, inherited: Seen, train_on_val: bool, rules: int = 2) -> Dataset:
    """The images to learn from and to watch, in an order that follows from their content."""
    dataset = scan.whole()
    if rules == format_1.RULES:
        return format_1.split(scan.dataset, dataset, train_on_val)
    train, val = (
        sorted(samples, key=lambda sample: (sample.label, sample.id, sample.group))
        for samples in (dataset.train, dataset.val)
    )
    if train_on_val:
        return replace(dataset, train=train + val, val=())
    if val and (val := (inherited | Seen.of(train)).sift(val).unseen):
        return replace(dataset, train=train, val=val)
    sifted = inherited.sift(train)
    held = hold_out(train, dataset.task.classes_in, {*train} - {*sifted.unseen}, sifted.watched)
    train, val = [s for s in train if s not in held], [s for s in train if s in held]
    return replace(dataset, train=train, val=val, held_out=bool(val))


def own_record(provenance: Provenance, scan: Scan, rules: int = 2) -> Seen:
    """What its run sees of `scan` if no ancestor has seen anything."""
    train_on_val = provenance.recipe.get("sattn", {}).get("train_on_val", False)
    split = split_for_training(scan, Seen(), train_on_val, rules)
    return Seen.of(split.train, split.val)


def seen_by(provenance: Provenance, record: Path | None, scan: Scan) -> Seen:
    """A model's record. Without one, what can be rebuilt if `scan` is of the model's own data."""
    if seen := Seen.read(record, provenance):
        return seen
    data, first_hand = provenance.data, provenance.first_hand
    unrecorded = Seen(gaps="public" if first_hand and data and data.known else "unknown")
    if not data or fingerprint(scan.dataset.train) != data.fingerprints.get("train"):
        return unrecorded
    if provenance.trainer != "timm-sattn":
        return unrecorded | Seen.of(scan.split("train"))
    rebuilt = own_record(provenance, scan, data.rules)
    shown = first_hand and data.same_as(DataSummary.of(scan.dataset, scan.whole()))
    return rebuilt if shown else rebuilt | unrecorded


def ancestors_of(recipe: Mapping[str, Any]) -> list[str]:
    """The fine-tuned models that a run learns from. The backbones that timm ships are none."""
    args = recipe.get("model_kwargs", {})
    names = [recipe["model"], *(args.get(key) for key in BACKBONE_ARGS)]
    return [
        name
        for name in (
            *(names if recipe.get("pretrained", True) else []),
            recipe.get("kd_model_name"),
        )
        if isinstance(name, str)
        and not name.startswith(("hf-hub:timm/", "hf_hub:timm/"))
        and (name in catalogue.ENTRIES or ":" in name or not timm.is_model(name))
    ]


def inherited_by(recipe: Mapping[str, Any], scan: Scan) -> Seen:
    """All that a run's starting point has seen."""
    records = [Seen(gaps="unknown" if weight_files(recipe.get("model_kwargs", {})) else "none")]
    for name in ancestors_of(recipe):
        config = read_config(name)
        provenance = config.timm_sattn if config else Provenance()
        records.append(seen_by(provenance, file_of(name, SEEN), scan))
    return reduce(Seen.__or__, records)


def starting_weights(recipe: Mapping[str, Any]) -> list[str]:
    """A digest of each local file of weights that a run starts from."""
    files: Sequence[Path | None] = [
        *(file_of(name, WEIGHTS) for name in ancestors_of(recipe)),
        *map(Path, weight_files(recipe.get("model_kwargs", {}))),
    ]
    digests = []
    for file in files:
        if file and file.is_file():
            with file.open("rb") as stream:
                digests.append(hashlib.file_digest(stream, "sha256").hexdigest()[:16])
    return digests
