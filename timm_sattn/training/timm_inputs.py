"""Which images a run of timm's `train.py` learnt from, and which chose its checkpoint."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from timm.data import create_dataset

from timm_sattn.data.dataset import Dataset
from timm_sattn.data.folders import read_manifest
from timm_sattn.data.samples import Sample
from timm_sattn.data.scan import Scan
from timm_sattn.storage.lineage import inherited_by
from timm_sattn.storage.seen import Seen

_OTHER_WEIGHTS = ("initial_checkpoint", "pretrained_path")
_FOLDERS = ("", "folder", "torch/folder", "torch/image_folder")
_CIFAR = ("torch/cifar10", "torch/cifar100")


def seen_by_train_py(args: Mapping[str, Any], scan: Scan, data: Path) -> Seen:
    """From the folders that it read. Where those are gone, nothing is claimed to be unseen."""
    seen = inherited_by({"pretrained": False, **args}, scan)
    if any(args.get(key) for key in _OTHER_WEIGHTS):
        seen = replace(seen, gaps="unknown")
    splits = args.get("train_split", "train"), args.get("val_split", "validation")
    if args.get("dataset") in _CIFAR:
        parts = ("train" if split.startswith("train") else "test" for split in splits if split)
        return seen | Seen.of(*map(scan.split, parts))
    reader, _, place = args.get("dataset", "").partition("/")
    given = place if reader == "hfds" else args.get("data_dir") or args.get("data")
    moved = [data] if read_manifest(data) else []
    root = next((f for f in [*map(Path, filter(None, [given])), *moved] if f.is_dir()), None)
    if root and (read_manifest(root) or args.get("dataset", "") in _FOLDERS):
        train, val = (_listed(root, split) if split else [] for split in splits)
        if train:
            read = Scan(Dataset(root.name, train, val), True, scan.reading)
            found = Seen.of(read.split("train"), read.split("val"))
            # Another folder of that name, or one that has changed, shows nothing.
            if 2 * len(found.sift(scan.split("train")).unseen) <= len(scan.split("train")):
                return seen | found
    return seen | Seen.of(scan.split("train"), scan.split("val")) | Seen(gaps="unknown")


def _listed(root: Path, split: str) -> list[Sample]:
    """timm reads the whole root, test images and all, where a split has no folder."""
    try:
        files = create_dataset("", str(root), split).filenames(absolute=True)
    except RuntimeError, ValueError:
        return []
    return [Sample(Path(file)) for file in files]
