"""Reads a CSV file with the columns path and label, and perhaps split and group."""

import os
import unicodedata
from pathlib import Path

from timm_sattn.data.columns import Table
from timm_sattn.data.csv_file import read_rows
from timm_sattn.data.dataset import Dataset, coarser_levels
from timm_sattn.data.folders import text_of
from timm_sattn.data.options import DataOptions
from timm_sattn.data.samples import Sample
from timm_sattn.errors import SattnError
from timm_sattn.tasks.labels import clean_label


def read_table(file: Path, options: DataOptions) -> Dataset:
    table = _table(file)
    path_at, label_at = table.require("path"), table.require("label")
    if not table.lines:
        raise SattnError(f"{file} lists no images. Add a row for each image below the header.")
    paths = [Path(cell.replace("\\", "/")).as_posix() for cell in table.filled(path_at, "path")]
    labels = [clean_label(cell) for cell in table.filled(label_at, "label")]
    _check_spelling(file, set(labels))
    sides, split_columns = table.splits({path_at, label_at})
    others = {
        index: [*zip(labels, map(clean_label, cells), strict=True)]
        for index, cells in enumerate(table.columns)
        if index not in {path_at, label_at, *split_columns}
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
        for mine, theirs in ((label, first.label), (group, first.group)):
            if mine != theirs:
                raise SattnError(
                    f"{table.where(row)} calls {sample.name} {mine!r}, but line "
                    f"{table.lines[first_row]} calls it {theirs!r}. Give each image one label "
                    "and one group."
                )
        if row != first_row:
            repeated.append(sample.name)
    splits: dict[str, list[Sample]] = {}
    for (side, _), (_, sample) in found.items():
        splits.setdefault(side, []).append(sample)
    return Dataset.of(
        text_of(file.stem),
        splits,
        repeated=repeated,
        levels=coarser_levels({table.header[index]: pairs for index, pairs in others.items()}),
        options={} if group_at is None else {"group": table.header[group_at]},
    )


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
