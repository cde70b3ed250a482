"""Finds out what kind of thing DATA is: a folder, a table, or a data set as it stands."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from timm_sattn.data import arrow
from timm_sattn.data.archives import archive_stem, unpacked
from timm_sattn.data.cells import table_of_frame, table_of_pair
from timm_sattn.data.columns import Table
from timm_sattn.data.csv_file import read_csv
from timm_sattn.data.dataset import Dataset
from timm_sattn.data.folders import entries_of, read_folders, text_of
from timm_sattn.data.formats import is_image
from timm_sattn.data.options import Data
from timm_sattn.data.public import NAMES, public_set
from timm_sattn.data.split_names import SPLIT_NAMES, splits_among
from timm_sattn.errors import SattnError, some, suggest


@dataclass(frozen=True)
class Origin:
    content: Path | Table | Dataset
    #: What messages call it, and the data set's name.
    where: str
    name: str = ""
    #: Whether it came out of an archive.
    packed: bool = False


def find_origin(data: Data, wants_table: bool) -> Origin:
    if not isinstance(data, str | os.PathLike):
        table = _in_memory(data)
        return Origin(table, table.file)
    where, path = os.fspath(data), Path(data).expanduser()
    if isinstance(data, str) and data in NAMES:
        return Origin(public_set(data), where, data)
    if where.startswith(arrow.HUB):
        return Origin(arrow.read_hub(where), where)
    if (stem := archive_stem(path)) is not None:
        return _in_archive(path, text_of(stem), wants_table)
    if path.is_file():
        return Origin(_read_file(path), where)
    if path.is_dir():
        name = text_of(path.resolve().name)
        return Origin(_parquet_below(path, name) or path, where, name)
    raise SattnError(
        f"'{data}' is not a folder, a table, an archive or one of {', '.join(NAMES)}."
        + suggest(where, NAMES)
    )


def _in_memory(data: object) -> Table:
    """By what it can do, since pandas and `datasets` are slow to import, and may be missing."""
    if hasattr(data, "with_format"):
        return arrow.table_of_datasets(data)
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return table_of_frame(data)
    if (
        isinstance(data, tuple | list)
        and len(data) == 2
        and all(hasattr(x, "__iter__") for x in data)
    ):
        return table_of_pair(*data)
    raise SattnError(
        f"A {type(data).__name__} is no data set. Give a path, a pandas DataFrame, a "
        "datasets.Dataset, or the pair (images, labels)."
    )


def _read_file(file: Path) -> Table:
    if arrow.is_parquet(file):
        return arrow.read_parquet(file, [file], text_of(file.stem))
    return read_csv(file)


def _parquet_below(folder: Path, name: str) -> Table | None:
    """The Hub keeps a data set's files up to two folders down. Image files win over them."""
    files, folders = [], [folder]
    for _ in range(3):
        paths = []
        for path in (Path(entry) for one in folders for entry in entries_of(one)):
            if path.parent != folder and is_image(path):
                return None
            paths.append(path)
        files += [path for path in paths if path.suffix.lower() in arrow.PARQUET_SUFFIXES]
        folders = [path for path in paths if path.is_dir()]
    table = arrow.read_parquet(folder, files, name) if files and not folders else None
    return table if table and table.images else None


def _in_archive(file: Path, name: str, wants_table: bool) -> Origin:
    root = unpacked(file)
    while inner := _wrapped(root):
        root = inner
    origin = Origin(_parquet_below(root, name) or root, str(file), name, packed=True)
    if isinstance(origin.content, Table) or not (tables := _tables_in(root)):
        return origin
    with suppress(SattnError):
        if not wants_table and len(read_folders(root, file, name).classes) > 1:
            return origin
    # Beside Kaggle's table of labels lie those of the test images, and a sample submission.
    tables = [table for table in tables if "submission" not in table.name.lower()] or tables
    words = [table for table in tables if table.stem.lower().startswith(("train", "label"))]
    if len(tables := words or tables) > 1:
        raise SattnError(
            f"{file} has several tables: {some(table.name for table in tables)}. Unpack it, and "
            "give one."
        )
    table = replace(_read_file(tables[0]), file=f"{tables[0].name} in {file}", name=name)
    return replace(origin, content=table)


def _tables_in(folder: Path) -> list[Path]:
    suffixes = (".csv", ".tsv", *arrow.PARQUET_SUFFIXES)
    return [Path(entry) for entry in entries_of(folder) if entry.name.lower().endswith(suffixes)]


def _wrapped(folder: Path) -> Path | None:
    """The one folder that an archive has put everything into. A class or a split is none."""
    folders = [Path(entry) for entry in entries_of(folder) if entry.is_dir(follow_symlinks=False)]
    if len(folders) != 1 or _tables_in(folder) or folders[0].name.lower() in SPLIT_NAMES:
        return None
    inner = [entry.name for entry in entries_of(folders[0]) if entry.is_dir()]
    is_split = splits_among([folders[0].name]) and not splits_among(inner)
    return folders[0] if (inner or _tables_in(folders[0])) and not is_split else None
