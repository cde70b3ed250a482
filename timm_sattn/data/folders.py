"""Reads class folders, with or without split folders above them."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from timm_sattn.data.dataset import SPLIT_NAMES, Dataset, clean_label
from timm_sattn.data.images import SUFFIXES, Sample
from timm_sattn.errors import SattnError, some

#: Written by `prepare`: the data set's name, and the labels that cannot be folder names.
MANIFEST = "dataset.json"
CLASS_MAP = "class_map.txt"
_JUNK = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}


def text_of(name: str) -> str:
    """A file name as the same text under every locale."""
    return clean_label(os.fsencode(name).decode("utf-8", "backslashreplace"))


def _entries(folder: Path | str) -> list[os.DirEntry]:
    with os.scandir(folder) as entries:
        kept = [e for e in entries if not e.name.startswith(".") and e.name.lower() not in _JUNK]
    return sorted(kept, key=lambda entry: entry.name)


def _is_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[tuple[Path, str]]:
    """Every file below a folder, with its relative name. Links are followed, but not in circles."""
    real = folder.resolve()
    if real in above:
        return
    for entry in _entries(folder):
        path, name = folder / entry.name, text_of(entry.name)
        if entry.is_dir():
            yield from ((file, f"{name}/{rest}") for file, rest in walk(path, above | {real}))
        else:
            yield path, name


def find_images(folder: Path) -> list[Path]:
    return [path for path, name in walk(folder) if _is_image(name)]


def gather_images(paths: str | Path | Sequence[str | Path]) -> list[Path]:
    """The files that a user named, and the images below the folders."""
    files = []
    for given in [paths] if isinstance(paths, str | Path) else paths:
        path = Path(given).expanduser()
        if not (found := find_images(path) if path.is_dir() else [path]):
            raise SattnError(f"{path} holds no images. Give image files, or a folder with some.")
        files += found
    if not files:
        raise SattnError("No images were given.")
    return files


def _split_folders(root: Path) -> dict[str, str]:
    """The folders in `root` that are splits, each with its standard name."""
    folders = [entry for entry in _entries(root) if entry.is_dir()]
    named = [entry for entry in folders if text_of(entry.name).lower() in SPLIT_NAMES]
    # Among 'bus', 'car' and 'train', the last is a class: it holds images, not class folders.
    if len(named) < len(folders) and not any(e.is_dir() for f in named for e in _entries(f.path)):
        return {}
    splits = {text_of(entry.name): SPLIT_NAMES[text_of(entry.name).lower()] for entry in named}
    if len(set(splits.values())) < len(splits):
        raise SattnError(f"{root} has two folders for one split: {some(splits)}. Keep one of each.")
    if splits and len(named) < len(folders) and set(splits.values()) == {"train"}:
        others = [e.name for e in folders if e not in named and find_images(Path(e.path))]
        if others:
            raise SattnError(
                f"In {root}, '{named[0].name}' may be a split or a class, beside {some(others)}. "
                "Name the other splits val and test, or list the images in a CSV file."
            )
    return splits


def read_manifest(root: Path) -> dict[str, Any]:
    """What `prepare` noted in a folder. A file of that name that is not ours counts for nothing."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        return json.loads((root / MANIFEST).read_bytes())["timm_sattn"]
    return {}


def read_folders(root: Path) -> Dataset:
    manifest = read_manifest(root)
    labels, split_folders = manifest.get("labels", {}), _split_folders(root)
    splits: dict[str, list[Sample]] = {}
    ignored = []
    for path, name in walk(root):
        parts = name.split("/")
        split = split_folders.get(parts.pop(0)) if split_folders else "train"
        if split and len(parts) > 1 and _is_image(name):
            sample = Sample(path, name, labels.get(parts[0], parts[0]))
            splits.setdefault(split, []).append(sample)
        elif not (manifest and name in (MANIFEST, CLASS_MAP)):
            ignored.append(name)
    if not splits:
        raise SattnError(
            f"{root} has no images in class folders. Lay it out as CLASS/image.jpg or "
            "train/CLASS/image.jpg, or list the images in a CSV file."
        )
    name = manifest.get("name", text_of(root.resolve().name))
    return Dataset.of(name, splits, manifest.get("known", False), ignored, manifest.get("levels"))
