"""Finds out which column of a table holds what."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from timm_sattn.data.split_names import SPLIT_NAMES, splits_among
from timm_sattn.errors import SattnError, some

_TITLES = {
    "path": (
        *("path", "filepath", "file_path", "image_path"),
        *("file", "filename", "file_name", "image"),
    ),
    "label": ("label", "class", "category"),
    "split": ("split", "subset", "set", "partition"),
    "group": ("group",),
}
#: What Kaggle's tables call them. These count only where no usual title is.
_OTHER_TITLES = {
    "path": ("image_id", "image_name", "img", "id_code", "id"),
    "label": ("labels", "target"),
}
_YES_NO = dict.fromkeys(("true", "1", "1.0", "yes", "y"), True)
_YES_NO |= dict.fromkeys(("false", "0", "0.0", "no", "n"), False)


@dataclass(frozen=True)
class Table:
    #: What messages call it, and the data set's name.
    file: str
    name: str
    header: list[str]
    #: Each row's number, in `unit`s.
    lines: Sequence[int]
    columns: list[tuple[str, ...]]
    unit: str = "line"
    #: Where its relative paths start.
    folder: Path = Path()
    #: The values of the columns that hold images. Their cells are the images' names.
    images: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    #: The columns that hold lists.
    lists: Collection[int] = ()
    #: The columns that are declared to hold classes, each with its rows that withhold one.
    classes: Mapping[int, Collection[int]] = field(default_factory=dict)
    #: Each row's split, if its file says so.
    sides: list[str] | None = None

    def where(self, row: int) -> str:
        return f"{self.file}, {self.unit} {self.lines[row]}"

    def named(self, title: str) -> int | None:
        found = [at for at, one in enumerate(self.header) if one == title] or [
            at for at, one in enumerate(self.header) if _plain(one) == _plain(title)
        ]
        if len(found) > 1:
            raise SattnError(f"{self.file} has several columns '{title}'. Rename all but one.")
        return found[0] if found else None

    def find(self, role: str, taken: Collection[int] = ()) -> int | None:
        """A role's own name wins over the other names that it goes by, and those over a type."""
        titles = {at: _plain(title) for at, title in enumerate(self.header) if at not in taken}

        def titled(*wanted: str) -> list[int]:
            return [index for index, title in titles.items() if title in wanted]

        found = titled(role) or titled(*_TITLES[role])
        if role == "path" and (pictures := [index for index in self.images if index in titles]):
            found = [index for index in titled(*_TITLES[role]) if index in pictures] or pictures
        elif role == "label":
            found = found or [index for index in self.classes if index in titles]
        found = next(filter(None, [found, *map(titled, _OTHER_TITLES.get(role, ()))]), [])
        if len(found) > 1:
            twins = some(self.header[index] for index in found)
            raise SattnError(
                f"{self.file} has several {role} columns: {twins}. Choose one with {_flag(role)}."
            )
        return found[0] if found else None

    def require(self, role: str, taken: Collection[int] = ()) -> int:
        if (index := self.find(role, taken)) is None:
            raise SattnError(
                f"{self.file} has no '{role}' column; its header is "
                f"{some(map(repr, self.header), 20)}. Name one with {_flag(role)}, or start with "
                "a header such as 'path,label,split'."
            )
        return index

    def require_named(self, title: str) -> int:
        if (index := self.named(title)) is None:
            raise SattnError(
                f"{self.file} has no column '{title}'. It has {some(self.header, 20)}."
            )
        return index

    def filled(self, index: int, role: str) -> tuple[str, ...]:
        withheld = self.classes.get(index, ())
        for row, cell in enumerate(self.columns[index]):
            if not cell and row not in withheld:
                raise SattnError(f"{self.where(row)} has no {role}. Fill it in, or delete the row.")
        return self.columns[index]

    def splits(self, used: set[int], asked: int | None) -> tuple[list[str], set[int]]:
        """Each row's split, and the columns that say so. None of split names is passed over."""
        if asked is not None:
            flags = self._flags(set(range(len(self.header))) - {asked})
            return self._flagged(flags) if flags else self._split_names(asked), {asked}
        named, flags = self.find("split", used), self._flags(used)
        indices = [
            index
            for index, cells in enumerate(self.columns)
            if index == named or (index not in used and _holds_splits(set(cells)))
        ]
        answers = {self.header[index]: self._split_names(index) for index in indices}
        if self.sides:
            answers["the files' names"] = self.sides
        if flags:
            answers[some(self.header[index] for index in flags.values())] = self._flagged(flags)
        if len({tuple(answer) for answer in answers.values()}) > 1:
            raise SattnError(
                f"In {self.file}, the columns {some(map(repr, answers))} give different splits. "
                "Choose one with --split-column."
            )
        return next(iter(answers.values()), ["train"] * len(self.lines)), {
            *indices,
            *flags.values(),
        }

    def _split_names(self, index: int) -> list[str]:
        cells = self.filled(index, "split")
        names = splits_among(set(cells))
        for row, cell in enumerate(cells):
            if cell not in names:
                raise SattnError(
                    f"{self.where(row)}: unknown split {cell!r} in the column "
                    f"'{self.header[index]}'. Use train, val or test."
                )
        return [names[cell] for cell in cells]

    def _flags(self, used: set[int]) -> dict[str, int]:
        """Columns such as fastai's `is_valid`, by the split that they mean."""
        words = {index: _plain(title).split("_") for index, title in enumerate(self.header)}
        return {
            SPLIT_NAMES[parts[1]]: index
            for index, parts in words.items()
            if index not in used and len(parts) > 1 and parts[0] == "is" and parts[1] in SPLIT_NAMES
        }

    def _flagged(self, flags: dict[str, int]) -> list[str]:
        splits = ["test" if "train" in flags else "train"] * len(self.lines)
        for split, index in sorted(flags.items(), key=lambda flag: flag[0] != "train"):
            splits = [
                split if yes else old for yes, old in zip(self.yes_no(index), splits, strict=True)
            ]
        return splits

    def yes_no(self, index: int) -> list[bool]:
        cells = self.filled(index, self.header[index])
        for row, cell in enumerate(cells):
            if cell.lower() not in _YES_NO:
                raise SattnError(
                    f"{self.where(row)}: {self.header[index]} is {cell!r}. Use 1 or 0."
                )
        return [_YES_NO[cell.lower()] for cell in cells]


def _flag(role: str) -> str:
    return "--group" if role == "group" else f"--{role}-column"


def _plain(title: str) -> str:
    return title.lower().replace(" ", "_").replace("-", "_")


def _holds_splits(values: set[str]) -> bool:
    """Among vehicles, 'train' alone does not make a column one of splits."""
    values = values - {""}
    names = splits_among(values) if len(values) <= 8 else {}
    return len(set(names.values())) > 1 or 0 < len(values) == sum(
        v.lower() in SPLIT_NAMES for v in values
    )
