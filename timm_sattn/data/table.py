"""Reads a CSV file with the columns path and label, and perhaps split and group."""

import os
import unicodedata
from dataclasses import replace
from itertools import compress
from pathlib import Path

from timm_sattn.data.columns import Table
from timm_sattn.data.csv_file import read_rows
from timm_sattn.data.dataset import Dataset, coarser_levels
from timm_sattn.data.folders import text_of
from timm_sattn.data.options import DataOptions
from timm_sattn.data.samples import Sample
from timm_sattn.errors import SattnError
from timm_sattn.tasks import MultiLabel, SingleLabel
from timm_sattn.tasks.labels import clean_label


def read_table(file: Path, options: DataOptions) -> Dataset:
    table = _table(file)
    path_at, named = table.require("path"), options.get("label_column") or ()
    titles = [named] if isinstance(named, str) else named
    label_at = [*map(table.require_named, titles)] or [table.require("label")]
    if not table.lines:
        raise SattnError(f"{file} lists no images. Add a row for each image below the header.")
    paths = [Path(cell.replace("\\", "/")).as_posix() for cell in table.filled(path_at, "path")]
    separator = options.get("multilabel")
    task = MultiLabel() if separator or len(label_at) > 1 else SingleLabel()
    labels = _labels(table, label_at, separator)
    _check_spelling(file, {name for label in set(labels) for name in task.classes_in(label)})
    sides, split_columns = table.splits({path_at, *label_at})
    others = {
        index: [*zip(labels, map(clean_label, cells), strict=True)]
        for index, cells in enumerate(table.columns)
        if index not in {path_at, *label_at, *split_columns}
    }
    asked = options.get("group")
    group_at = table.named(asked) if asked else table.find("group")
    if not asked and group_at in others and len({*others[group_at]}) == len({*labels}):
        group_at = None  # Constant within each label: a coarser label, and no group.
    groups = [""] * len(paths) if group_at is None else map(clean_label, table.columns[group_at])

    found: dict[tuple[str, str], tuple[int, Sample]] = {}
    repeated = []
    for row, (side, path, label, group) in enumerate(
        zip(sides, paths, labels, groups, strict=True)
    ):
        sample = Sample(_locate(file.parent, path), clean_label(path), label, group=group)
        first_row, first = found.setdefault((side, sample.name), (row, sample))
        if row != first_row and separator:
            label = MultiLabel.label_of([*task.classes_in(first.label), *task.classes_in(label)])
            found[side, sample.name] = first_row, replace(first, label=label)
        elif label != first.label:
            raise SattnError(
                f"{table.where(row)} calls {sample.name} {task.shown(label)!r}, but line "
                f"{table.lines[first_row]} calls it {task.shown(first.label)!r}. Give each image "
                "one label or, if both hold, add --multilabel ';'."
            )
        if group != first.group:
            raise SattnError(
                f"{table.where(row)} puts {sample.name} into a second group. Keep one."
            )
        if row != first_row and label == first.label:
            repeated.append(sample.name)
    splits: dict[str, list[Sample]] = {}
    for (side, _), (_, sample) in found.items():
        splits.setdefault(side, []).append(sample)
    columns = {table.header[index]: pairs for index, pairs in others.items()}
    return Dataset.of(
        text_of(file.stem),
        splits,
        repeated=repeated,
        task=task,
        levels=coarser_levels(columns) if task == SingleLabel() else {},
        options={} if group_at is None else {"group": table.header[group_at]},
    )


def _labels(table: Table, columns: list[int], separator: str | None) -> list[str]:
    if len(columns) > 1:
        titles = [table.header[index] for index in columns]
        rows = zip(*map(table.yes_no, columns), strict=True)
        return [MultiLabel.label_of(compress(titles, row)) for row in rows]
    if separator:  # An empty cell is an image with none of the classes.
        return [MultiLabel.label_of(cell.split(separator)) for cell in table.columns[columns[0]]]
    return [clean_label(cell) for cell in table.filled(columns[0], "label")]


def _table(file: Path) -> Table:
    (_, header), *rows = read_rows(file)
    width = len(header)
    for line, row in rows:
        if any(row[width:]):
            raise SattnError(
                f"{file}, line {line} has more cells than the header. Quote cells with commas."
            )
    columns = zip(*((row + [""] * width)[:width] for _, row in rows), strict=True)
    return Table(file, header, [line for line, _ in rows], list(columns))


def _check_spelling(file: Path, labels: set[str]) -> None:
    """'Cat' beside 'cat' is probably a slip, where 'A' beside 'a' is probably an alphabet."""
    spellings: dict[str, str] = {}
    for label in sorted(labels):
        first = spellings.setdefault(" ".join(label.casefold().split()), label)
        if first != label and len(label) > 1:
            raise SattnError(
                f"{file} has the labels {first!r} and {label!r}. Spell them alike if they are one "
                "class, or rename one if they are two."
            )


def _locate(folder: Path, path: str) -> Path:
    """macOS stores accents apart from their letters, and spreadsheets store them together."""
    if path.isascii():
        return folder / path
    spellings = (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
    paths = [folder / os.fsdecode(spelling.encode()) for spelling in spellings]
    return next((candidate for candidate in paths if candidate.exists()), paths[0])
