"""Turns what a user gives as DATA into a `Dataset`."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from timm_sattn.data.aircraft import find_aircraft, read_aircraft
from timm_sattn.data.archives import archive_stem, unpacked
from timm_sattn.data.cache import cache_folder
from timm_sattn.data.cifar import find_cifar, read_cifar
from timm_sattn.data.columns import Table
from timm_sattn.data.dataset import Dataset
from timm_sattn.data.folders import read_folders
from timm_sattn.data.groups import grouped_by_path, require_whole_groups
from timm_sattn.data.labelling import as_multilabel, require_whole_labels
from timm_sattn.data.locating import Locator
from timm_sattn.data.options import COLUMN_OPTIONS, LABEL_OPTIONS, Data, DataOptions, label_columns
from timm_sattn.data.origins import Origin, find_origin
from timm_sattn.data.table import read_table
from timm_sattn.errors import SattnError
from timm_sattn.tasks import SingleLabel, Strings


def open_dataset(data: Data, **options: Unpack[DataOptions]) -> Dataset:
    """A name always means the public set; `./name` is a path."""
    return open_as_before(data, {}, **options)


def open_as_before(
    data: Data, remembered: Mapping[str, Any], **options: Unpack[DataOptions]
) -> Dataset:
    """With those of the options that a model remembers of its own data that this data can take."""
    if unknown := options.keys() - DataOptions.__annotations__.keys():
        raise TypeError(f"Unexpected keyword argument '{min(unknown)}'.")
    several = options.get("multilabel") or len(label_columns(options)) > 1
    if options.get("multilabel") == "" or (several and options.get("single_label")):
        raise SattnError(
            "Give either --multilabel with its separator, such as ';', or --single-label."
        )
    if options.get("sequence") and (several or options.get("single_label")):
        raise SattnError("With --sequence, leave out --multilabel, --single-label and 0/1 columns.")
    given: Any = {key: value for key, value in options.items() if value}
    origin = find_origin(data, wants_table=bool(given.keys() & {"images", *COLUMN_OPTIONS}))
    overridden = given.keys() | (LABEL_OPTIONS if given.keys() & LABEL_OPTIONS else set())
    used = given | {
        key: value
        for key, value in remembered.items()
        if key not in overridden and _applies(key, value, origin)
    }
    dataset = _read(origin, used)
    if dataset.task == SingleLabel() and "sequence" in used:
        dataset = replace(dataset, task=Strings(), levels={})
    elif dataset.task == SingleLabel() and "multilabel" in used:
        dataset = as_multilabel(dataset, used["multilabel"])
    elif dataset.task == SingleLabel() and not (
        dataset.known or "single_label" in {**used, **dataset.options}
    ):
        require_whole_labels({sample.label for sample in dataset.samples}, origin.where)
    if (pattern := used.get("group")) and "group" not in dataset.options:
        with suppress(*[] if "group" in given else [SattnError]):
            dataset = grouped_by_path(dataset, pattern)
    require_whole_groups(dataset)
    # A model keeps these, so they name no path.
    kept = {key: value for key, value in used.items() if key != "images"}
    if "images" in given and (beside := _beside(origin, given["images"])):
        kept["images_beside"] = beside
    return replace(_naming_unpacked(dataset), options=kept)


def _applies(option: str, value: Any, origin: Origin) -> bool:
    content = origin.content
    if option == "level":
        return isinstance(content, Path) and bool(find_aircraft(content))
    if option == "images_beside":  # Another table's ids may mean the files of another folder.
        return (
            isinstance(content, Table)
            and content.name == value[0]
            and (content.folder / value[1]).exists()
        )
    if option in COLUMN_OPTIONS:
        titles = [value] if isinstance(value, str) else value
        return isinstance(content, Table) and None not in map(content.named, titles)
    return True


def _read(origin: Origin, options: Any) -> Dataset:
    content = origin.content
    aircraft = isinstance(content, Path) and find_aircraft(content)
    if "level" in options and not aircraft:
        raise SattnError(f"Only Aircraft has label levels. Leave out --level for '{origin.where}'.")
    if isinstance(content, Table):
        return read_table(content, options, _locator(origin, content, options))
    if unused := options.keys() & {"images", *COLUMN_OPTIONS}:
        flag = min(unused).replace("_", "-")
        raise SattnError(f"'{origin.where}' is no table. Give one, or leave out --{flag}.")
    if isinstance(content, Dataset):
        return content
    if aircraft:
        return read_aircraft(aircraft, options.get("level", "variant"))
    if len(archives := find_cifar(content)) > 1:
        raise SattnError(
            f"{origin.where} holds two data sets. Give one, such as {archives[0][1].name}."
        )
    return (
        read_cifar(*archives[0]) if archives else read_folders(content, origin.where, origin.name)
    )


def _locator(origin: Origin, table: Table, options: Any) -> Locator:
    if "images" in options:
        folder = _images_of(origin, table, options["images"])
    elif "images_beside" in options:
        folder = table.folder / options["images_beside"][1]
    else:
        return Locator(table.folder, search=origin.packed)
    return Locator(folder if archive_stem(folder) is None else unpacked(folder), search=True)


def _images_of(origin: Origin, table: Table, given: str | Path) -> Path:
    """From the working directory or else from the table, and in an archive the other way round."""
    places = [Path(given).expanduser(), table.folder / given]
    for place in places[::-1] if origin.packed else places:
        if place.is_dir() or archive_stem(place) is not None:
            return place
    raise SattnError(f"--images {given} is no folder and no archive. Check its path.")


def _beside(origin: Origin, given: str | Path) -> list[str] | None:
    """The table's name and its images' folder, if that lies in or next to the table's own."""
    table: Any = origin.content
    with suppress(ValueError):  # On another drive.
        path = Path(os.path.relpath(_images_of(origin, table, given), table.folder))
        if len(path.parts) < 3:
            return [table.name, path.as_posix()]
    return None


def _naming_unpacked(dataset: Dataset) -> Dataset:
    cache = f"{cache_folder('unpacked')}{os.sep}"
    splits: Any = {
        split: [replace(s, unpacked=True) if str(s).startswith(cache) else s for s in samples]
        for split, samples in dataset.splits.items()
    }
    return replace(dataset, **splits)
