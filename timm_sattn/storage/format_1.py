"""All that differs in what format version 1 stored. Nothing else knows of that version."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import PurePath
from typing import Any

from timm_sattn.data.dataset import Dataset, stratified_part
from timm_sattn.data.depth import Reading
from timm_sattn.data.samples import Sample
from timm_sattn.data.summary import DataSummary, fingerprint
from timm_sattn.models import catalogue

RULES = 1
READING = Reading(uint8=(0, 255), integer=(0, 65535), real=(0, 1), ground="white")
#: The metadata of a checkpoint, which had no checksum.
CHECKPOINT_KEYS = {"format", "sattn"}
# A run noted only its model's name.
_ATTENTION = ("streamlined", "cbam", "eca", "seres", "bilinear", "racnn", "barm", "multigrain")
_UNREAD_SUFFIXES = {".hif", ".pbm", ".pnm", ".tga", ""}


def upgrade_provenance(old: Mapping[str, Any]) -> dict[str, Any]:
    """The block `timm_sattn` of a model's config."""
    new = {**old, "format": 2, "reading": asdict(READING)}
    if "data" not in old:
        return new
    # A local ancestor left no name. One on the Hub left its own, which is not timm's.
    from_backbone = not old["recipe"].get("pretrained", True) or (
        old["base_model"] or ""
    ).startswith("timm/")
    first_hand = from_backbone and old.get("trainer") == "timm-sattn"
    metrics = {split: _scores(one, first_hand) for split, one in old.get("metrics", {}).items()}
    data = old["data"] | {"rules": RULES}
    return new | {"first_hand": first_hand, "data": data, "metrics": metrics}


def upgrade_run(old: Mapping[str, Any]) -> dict[str, Any]:
    model = old["recipe"]["model"]
    first_hand = ":" not in model and model not in catalogue.ENTRIES
    return {
        **old,
        "data": old["data"] | {"rules": RULES},
        "recipe": in_effect(old["recipe"]),
        "scores": old["scores"] and _scores(old["scores"], first_hand),
        "task": "single_label",
        "attention": any(word in model for word in _ATTENTION),
        "finished": old["kept_epoch"] is not None,
    }


def in_effect(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """With the keys that did not exist, as they were in effect."""
    extras = {"head": "random", "balance": "none", "calibrate": False}
    return {"crop_mode": "center", **recipe, "sattn": extras | recipe.get("sattn", {})}


def _scores(old: Mapping[str, Any], first_hand: bool) -> dict[str, Any]:
    chose = old["n"] if old["split"] == "val" else 0
    return {**old, "chose_checkpoint": chose, "may_include_training": not first_hand}


def as_listed(dataset: Dataset, data: DataSummary) -> Dataset | None:
    """The data as it was listed then, if it is the same: fewer formats, fewer split columns."""
    read = {
        split: [s for s in samples if PurePath(s.name).suffix.lower() not in _UNREAD_SUFFIXES]
        for split, samples in dataset.splits.items()
    }
    for splits in (dataset.splits, read, Dataset.of("", {"train": dataset.samples}).splits):
        if {name: fingerprint(samples) for name, samples in splits.items()} == data.fingerprints:
            return replace(dataset, **{"val": (), "test": (), **splits})  # type: ignore[arg-type]
    return None


def split(listed: Dataset, scanned: Dataset, train_on_val: bool) -> Dataset:
    """The hold-out was drawn by position in the list, before any file was read."""
    if train_on_val:
        return replace(scanned, train=[*scanned.train, *scanned.val], val=())
    if listed.val:
        return scanned
    held = {s.name for s in stratified_part(listed.train, min(0.1, 2000 / len(listed.train)))[1]}

    def side(is_held: bool) -> Sequence[Sample]:
        return [sample for sample in scanned.train if (sample.name in held) == is_held]

    return replace(scanned, train=side(False), val=side(True), held_out=bool(held))


def checkpoint_parts(tensors: Mapping[str, Any], optimizer: Mapping[str, Any]) -> dict[str, Any]:
    """The state dicts in a `last.safetensors`. `optimizer` is a fresh one's, for its groups."""
    weights, state = {}, defaultdict[int, dict](dict)
    for key, value in tensors.items():
        match key.split("/"):
            case ["model", name]:
                weights[name] = value
            case ["optimizer", index, name]:
                state[int(index)][name] = value
    return {"model": weights, "optimizer": {**optimizer, "state": dict(state)}}
