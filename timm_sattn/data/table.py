"""Reads a table's rows as labelled images, perhaps with a split and a group."""

from dataclasses import replace
from itertools import compress
from pathlib import Path

from timm_sattn.data.cells import image_in
from timm_sattn.data.columns import Table
from timm_sattn.data.dataset import Dataset, coarser_levels
from timm_sattn.data.locating import Locator
from timm_sattn.data.options import DataOptions, label_columns
from timm_sattn.data.samples import Sample, Source
from timm_sattn.errors import SattnError, some
from timm_sattn.tasks import MultiLabel, SingleLabel
from timm_sattn.tasks.labels import clean_label


def read_table(table: Table, options: DataOptions, locate: Locator) -> Dataset:
    label_at = [*map(table.require_named, label_columns(options))]
    path_at, split_at = (
        table.require_named(title) if title else None
        for title in (options.get("path_column"), options.get("split_column"))
    )
    asked = options.get("group")
    group_at = table.named(asked) if asked else None
    taken = {index for index in (*label_at, path_at, split_at, group_at) if index is not None}
    path_at = table.require("path", taken) if path_at is None else path_at
    label_at = label_at or [table.require("label", {*taken, path_at})]
    if not table.lines:
        raise SattnError(f"{table.file} lists no images. Add a row for each image.")
    if len({path_at, split_at, *label_at}) < 2 + len(label_at):
        raise SattnError(f"The flags give one column of {table.file} two uses. Check them.")
    paths = [Path(cell.replace("\\", "/")).as_posix() for cell in table.filled(path_at, "path")]
    separator, listed = options.get("multilabel"), label_at[0] in table.lists
    task = MultiLabel() if separator or listed or len(label_at) > 1 else SingleLabel()
    labels = [*table.columns[label_at[0]]] if listed else _labels(table, label_at, separator)
    if not options.get("sequence"):
        _check_spelling(
            table, {name for label in set(labels) for name in task.classes_in(label)} - {""}
        )
    sides, split_columns = table.splits({path_at, *label_at}, split_at)
    others = {
        index: [*zip(labels, map(clean_label, cells), strict=True)]
        for index, cells in enumerate(table.columns)
        if index not in {path_at, *label_at, *split_columns, *table.images}
    }
    group_at = group_at if asked else table.find("group", {path_at, *label_at, *split_columns})
    if not asked and group_at in others and len({*others[group_at]}) == len({*labels}):
        group_at = None  # Constant within each label: a coarser label, and no group.
    groups = [""] * len(paths) if group_at is None else map(clean_label, table.columns[group_at])

    found: dict[tuple[str, str], tuple[int, Sample]] = {}
    repeated, unlabelled = [], table.classes.get(label_at[0], ())
    for row, (side, path, label, group) in enumerate(
        zip(sides, paths, labels, groups, strict=True)
    ):
        if row in unlabelled:
            continue
        source = _source(table, path_at, row, path, locate)
        sample = Sample(source, clean_label(path), label, group=group)
        first_row, first = found.setdefault((side, sample.name), (row, sample))
        if row != first_row and separator:
            label = MultiLabel.label_of([*task.classes_in(first.label), *task.classes_in(label)])
            found[side, sample.name] = first_row, replace(first, label=label)
        elif label != first.label:
            raise SattnError(
                f"{table.where(row)} calls {sample.name} {task.shown(label)!r}, but {table.unit} "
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
    _require_some_files(table, [sample for _, sample in found.values()])
    uses = {"images": [path_at], "labels": label_at, "split": sorted(split_columns)}
    uses["groups"] = [] if group_at is None else [group_at]
    uses["not used"] = sorted({*range(len(table.header))}.difference(*uses.values()))
    titles = {
        use: [table.header[at] for at in own if table.header[at]] for use, own in uses.items()
    }
    return Dataset.of(
        table.name,
        splits,
        ignored=[f"{paths[row]} (no label)" for row in sorted(unlabelled)],
        repeated=repeated,
        columns={use: own for use, own in titles.items() if own},
        task=task,
        levels=coarser_levels(columns) if task == SingleLabel() else {},
        options={} if group_at is None else {"group": table.header[group_at]},
    )


def _source(table: Table, index: int, row: int, path: str, locate: Locator) -> Source:
    if index not in table.images:
        return locate(path)
    image = image_in(table.images[index][row], path)
    return locate(image.replace("\\", "/")) if isinstance(image, str) else image


def _require_some_files(table: Table, samples: list[Sample]) -> None:
    """A few missing files are named when the images are read. Here the folder is wrong."""
    if len(samples) > 3 and not any(
        not isinstance(s.source, Path) or s.source.exists() for s in samples
    ):
        raise SattnError(
            f"No image that {table.file} lists is there: {some(samples, 2)}. Name their folder "
            "with --images, or their column with --path-column."
        )


def _labels(table: Table, columns: list[int], separator: str | None) -> list[str]:
    if len(columns) > 1:
        titles = [table.header[index] for index in columns]
        rows = zip(*map(table.yes_no, columns), strict=True)
        return [MultiLabel.label_of(compress(titles, row)) for row in rows]
    if separator:  # An empty cell is an image with none of the classes.
        return [MultiLabel.label_of(cell.split(separator)) for cell in table.columns[columns[0]]]
    return [clean_label(cell) for cell in table.filled(columns[0], "label")]


def _check_spelling(table: Table, labels: set[str]) -> None:
    """'Cat' beside 'cat' is probably a slip, where 'A' beside 'a' is probably an alphabet."""
    spellings: dict[str, str] = {}
    for label in sorted(labels):
        first = spellings.setdefault(" ".join(label.casefold().split()), label)
        if first != label and len(label) > 1:
            raise SattnError(
                f"{table.file} has the labels {first!r} and {label!r}. Spell them alike if "
                "they are one class, or rename one if they are two."
            )
