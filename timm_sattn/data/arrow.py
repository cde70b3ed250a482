"""Reads data sets as the Hub stores them: Parquet files, or the `datasets` library's objects."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from timm_sattn.console import note
from timm_sattn.data.cache import cache_folder
from timm_sattn.data.cells import table_of
from timm_sattn.data.columns import Table
from timm_sattn.data.split_names import SPLIT_NAMES
from timm_sattn.errors import SattnError, first_line, some
from timm_sattn.extras import from_extra

HUB = "hf-datasets:"
PARQUET_SUFFIXES = (".parquet", ".pq")
#: Embedded images past this many bytes become files in the cache.
MEMORY_BYTES = 256 << 20
_BATCH = 256


@dataclass(frozen=True)
class _Part:
    split: str
    #: The `datasets` library's description of each column.
    features: Mapping[str, Any]
    #: Arrow's batches of rows.
    batches: Iterable[Any]


def is_parquet(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(4) == b"PAR1" or file.suffix.lower() in PARQUET_SUFFIXES


def read_parquet(root: Path, files: Sequence[Path], name: str) -> Table:
    """`root` is the one file, or the folder whose files are named for their splits."""
    parquet, arrow = from_extra("parquet", "pyarrow.parquet"), from_extra("parquet", "pyarrow")
    splits = {file: _split_of(file.relative_to(root)) for file in files}
    if any(splits.values()):
        _pass_over([file.name for file, split in splits.items() if not split])
        splits = {file: split for file, split in splits.items() if split}
    if len(sets := {file.parent for file in splits if not _split_of(Path(file.parent.name))}) > 1:
        raise SattnError(f"{root} holds several data sets. Give one, such as {min(sets)}.")

    def part(file: Path) -> _Part:
        reader = parquet.ParquetFile(file)
        notes = json.loads((reader.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = notes.get("info", {}).get("features", {})
        return _Part(splits[file] or "train", features, reader.iter_batches(_BATCH))

    try:
        table = _table(str(root), name, map(part, splits))
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise SattnError(
            f"{root} cannot be read as a Parquet file ({first_line(error)}). Copy it again."
        ) from error
    return replace(table, folder=root if root.is_dir() else root.parent)


def read_hub(data: str) -> Table:
    """`hf-datasets:OWNER/NAME`, or `hf-datasets:OWNER/NAME/CONFIG`."""
    datasets, repo = from_extra("datasets", "datasets"), data.removeprefix(HUB).split("/", 2)
    if len(repo) < 2 or not all(repo):
        raise SattnError(f"'{data}' names no data set. Write {HUB}OWNER/NAME.")
    try:
        found = datasets.load_dataset("/".join(repo[:2]), *repo[2:])
    except Exception as error:  # The library and its HTTP client raise many kinds.
        raise SattnError(
            f"Could not load {data} ({first_line(error)}). Check the name, the connection and "
            "'hf auth login', or give its Parquet files."
        ) from error
    return table_of_datasets(found, data, "/".join(repo))


def table_of_datasets(found: Any, where: str = "The Dataset", name: str = "dataset") -> Table:
    """Of a `datasets.Dataset`, or a `DatasetDict` of splits."""
    parts = dict(found) if isinstance(found, Mapping) else {"train": found}
    splits = {key: SPLIT_NAMES.get(key.lower()) for key in parts}
    _pass_over([key for key, split in splits.items() if not split])
    return _table(
        where,
        name,
        (
            _Part(split, part.features.to_dict(), part.with_format("arrow").iter(_BATCH))
            for part, split in zip(parts.values(), splits.values(), strict=True)
            if split
        ),
    )


def _pass_over(names: Sequence[str]) -> None:
    if names:
        note(f"Ignored what is not train, val or test: {some(names)}")


def _split_of(name: Path) -> str | None:
    words = re.findall("[a-z]+", name.as_posix().lower())
    return next((SPLIT_NAMES[word] for word in reversed(words) if word in SPLIT_NAMES), None)


def _table(where: str, name: str, parts: Iterable[_Part]) -> Table:
    columns: dict[str, list[Any]] = {}
    sides: list[str] = []
    store, unlabelled = _Store(), dict[str, set[int]]()
    for part in parts:
        for batch in part.batches:
            for title, values in batch.to_pydict().items():
                if names := _class_names(part.features.get(title)):
                    rows = (row for row, value in enumerate(values, len(sides)) if value == -1)
                    unlabelled.setdefault(title, set()).update(rows)
                    values = [_named(value, names, where) for value in values]
                column = columns.setdefault(title, [])
                column += [*[None] * (len(sides) - len(column)), *map(store.kept, values)]
            sides += [part.split] * len(batch)
    filled = [
        (key, values + [None] * (len(sides) - len(values))) for key, values in columns.items()
    ]
    return replace(
        table_of(where, name, filled),
        sides=sides if set(sides) != {"train"} else None,
        classes={[*columns].index(title): rows for title, rows in unlabelled.items()},
    )


def _class_names(feature: Any) -> list[str] | None:
    """Of a `ClassLabel`, or of a list of them."""
    feature = feature[0] if isinstance(feature, list) else feature or {}
    return _class_names(feature["feature"]) if "feature" in feature else feature.get("names")


def _named(value: Any, names: Sequence[str], where: str) -> Any:
    if isinstance(value, list):
        return [_named(one, names, where) for one in value]
    if value is not None and not -1 <= value < len(names):
        raise SattnError(f"{where} has the label {value}, and only {len(names)} class names.")
    return None if value in (None, -1) else names[value]


class _Store:
    """Keeps the first images in memory, and the rest in files that are named for their content."""

    def __init__(self) -> None:
        self.room = MEMORY_BYTES

    def kept(self, value: Any) -> Any:
        cell = {"bytes": value, "path": None} if isinstance(value, bytes) else value
        if not (isinstance(cell, dict) and (content := cell.get("bytes"))):
            return value
        self.room -= len(content)
        if self.room >= 0:
            return cell
        digest = hashlib.sha256(content).hexdigest()[:32]
        file = cache_folder("unpacked", digest[:2], digest)
        if not file.exists():
            cache_folder("unpacked").mkdir(parents=True, exist_ok=True, mode=0o700)
            file.parent.mkdir(exist_ok=True)
            (aside := file.with_suffix(f".{os.getpid()}")).write_bytes(content)
            aside.replace(file)
        return cell | {"bytes": file}
