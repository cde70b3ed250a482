"""Reads class folders, with or without split folders above them."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from timm_sattn.console import note
from timm_sattn.data.dataset import Dataset
from timm_sattn.data.formats import is_image
from timm_sattn.data.samples import Sample
from timm_sattn.data.split_names import splits_among
from timm_sattn.errors import SattnError, some
from timm_sattn.outputs import is_drawing, is_output_folder
from timm_sattn.tasks import TASKS, SingleLabel
from timm_sattn.tasks.labels import clean_label

#: Written by `prepare`: the data set's name, and the labels that cannot be folder names.
MANIFEST = "dataset.json"
CLASS_MAP = "class_map.txt"
LABEL_LIST = "metadata.jsonl"
MAX_DEPTH = 100
_JUNK = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}


def text_of(name: str) -> str:
    """A file name as the same text under every locale."""
    return clean_label(os.fsencode(name).decode("utf-8", "backslashreplace"))


def entries_of(folder: Path) -> list[os.DirEntry[str]]:
    """By name, without hidden ones and those that operating systems leave."""
    with os.scandir(folder) as found:
        entries = [e for e in found if not e.name.startswith(".") and e.name.lower() not in _JUNK]
    return sorted(entries, key=lambda entry: entry.name)


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[Path, str]]:
    """Every file below a folder, with its relative name. Links are followed, but not in circles.

    A folder of our own output stands for itself, unless it is the one that was asked for.
    """
    real = folder.resolve()
    if real in above:
        return
    if len(above) > MAX_DEPTH:
        raise SattnError(f"{above[0]} has folders more than {MAX_DEPTH} deep. Flatten them.")
    entries = entries_of(folder)
    names = {entry.name for entry in entries}
    # A class folder stays one if a report was saved among its images.
    if above and is_output_folder(folder, names) and not any(is_image(folder / n) for n in names):
        yield folder, ""
        return
    for entry in entries:
        path, name = folder / entry.name, text_of(entry.name)
        if entry.is_dir():
            yield from ((file, f"{name}/{rest}") for file, rest in walk(path, (*above, real)))
        else:
            yield path, name


def _sorted_out(folder: Path) -> tuple[list[tuple[Path, str]], list[str]]:
    """The images below a folder, and the names of everything else."""
    images, others = [], []
    for path, name in walk(folder):
        if not name.endswith("/") and is_image(path) and not is_drawing(path):
            images.append((path, name))
        else:
            others.append(name)
    return images, others


def find_images(folder: Path) -> list[Path]:
    """The images below a folder. Other files are named in a note."""
    images, others = _sorted_out(folder)
    if not images:
        raise SattnError(f"{folder} holds no images. Give image files, or a folder with some.")
    if others:
        note(f"Ignored {len(others):,} in {folder}: {some(others)}")
    return [path for path, _ in images]


def _split_folders(root: object, names: Sequence[list[str]]) -> dict[str, str]:
    """The folders in `root` that are splits, each with its standard name."""
    folders = {parts[0] for parts in names if len(parts) > 1}
    splits = splits_among(sorted(folders))
    nested = any(len(parts) > 2 and parts[0] in splits for parts in names)
    # Among 'bus', 'car' and 'train', the last is a class: it holds images, not class folders.
    several = len(splits) > 1 and "train" in splits.values()
    if not (nested or several or (splits and folders == splits.keys())):
        return {}
    if len(set(splits.values())) < len(splits):
        raise SattnError(f"{root} has two folders for one split: {some(splits)}. Keep one of each.")
    if (others := sorted(folders - splits.keys())) and (
        not nested or [*splits.values()] == ["train"]
    ):
        raise SattnError(
            f"In {root}, '{next(iter(splits))}' may be a split or a class, beside {some(others)}. "
            "Use train/CLASS/image.jpg with val and test, or list the images in a CSV file."
        )
    return splits


def read_manifest(root: Path) -> dict[str, Any]:
    """What `prepare` noted in a folder. A file of that name that is not ours counts for nothing."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        return json.loads((root / MANIFEST).read_bytes())["timm_sattn"]
    return {}


def read_folders(root: Path, where: object, title: str) -> Dataset:
    """Messages call it `where`."""
    manifest = read_manifest(root)
    images, ignored = _sorted_out(root)
    ignored = [
        name
        for name in ignored
        if not (manifest and Path(name).name in (MANIFEST, CLASS_MAP, LABEL_LIST))
    ]
    names = [name.split("/") for _, name in images]
    labels, groups = manifest.get("labels", {}), manifest.get("groups", {})
    split_folders = _split_folders(where, names)
    # An archive that is unpacked into a folder of its own name gives 'seg_train/seg_train/CLASS'.
    single = {parts[0] for parts in names if len(parts) < 4 or parts[1] != parts[0]}
    splits: dict[str, list[Sample]] = {}
    for (path, name), parts in zip(images, names, strict=True):
        split = split_folders.get(parts[0]) if split_folders else "train"
        parts = parts[1 if parts[0] in single else 2 :] if split_folders else parts
        if split and len(parts) > 1:
            label, group = labels.get(parts[0], parts[0]), groups.get(name, "")
            splits.setdefault(split, []).append(Sample(path, name, label, group=group))
        else:
            ignored.append(name)
    if not splits:
        raise SattnError(
            f"{where} has no images in class folders. Lay it out as CLASS/image.jpg or "
            "train/CLASS/image.jpg, or list the images in a CSV file."
        )
    return Dataset.of(
        manifest.get("name", title),
        splits,
        known=manifest.get("known", False),
        task=TASKS[manifest.get("task", SingleLabel().kind)](),
        options={"single_label": True} if manifest else {},  # `prepare` has settled the labels.
        ignored=sorted(ignored),
        levels=manifest.get("levels", {}),
    )
