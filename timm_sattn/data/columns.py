"""Finds out which column of a table holds what."""

from dataclasses import dataclass
from pathlib import Path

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
_YES_NO = dict.fromkeys(("true", "1", "1.0", "yes", "y"), True)
_YES_NO |= dict.fromkeys(("false", "0", "0.0", "no", "n"), False)


@dataclass(frozen=True)
class Table:
    file: Path
    header: list[str]
    #: Each row's line in the file.
    lines: list[int]
    columns: list[tuple[str, ...]]

    def where(self, row: int) -> str:
        return f"{self.file}, line {self.lines[row]}"

    def named(self, title: str) -> int | None:
        titles = [_plain(one) for one in self.header]
        return titles.index(_plain(title)) if _plain(title) in titles else None

    def find(self, role: str) -> int | None:
        """A role's own name wins over the other names that it goes by."""
        titles = [_plain(title) for title in self.header]
        wanted = (role,) if role in titles else _TITLES[role]
        found = [index for index, title in enumerate(titles) if title in wanted]
        if len(found) > 1:
            twins = some(self.header[index] for index in found)
            raise SattnError(
                f"{self.file} has several {role} columns: {twins}. Name just one '{role}'."
            )
        return found[0] if found else None

    def require(self, role: str) -> int:
        if (index := self.find(role)) is None:
            raise SattnError(
                f"{self.file} has no '{role}' column; its first row is "
                f"{some(map(repr, self.header))}. The first row must be a header such as "
                "'path,label,split'."
            )
        return index

    def require_named(self, title: str) -> int:
        if (index := self.named(title)) is None:
            raise SattnError(
                f"{self.file} has no column '{title}'. It has {some(self.header, 20)}."
            )
        return index

    def filled(self, index: int, role: str) -> tuple[str, ...]:
        if not all(cells := self.columns[index]):
            where = self.where(cells.index(""))
            raise SattnError(f"{where} has no {role}. Fill it in, or delete the row.")
        return cells

    def splits(self, used: set[int]) -> tuple[list[str], set[int]]:
        """Each row's split, and the columns that say so. None of split names is passed over."""
        named, flags = self.find("split"), self._flags(used)
        indices = [
            index
            for index, cells in enumerate(self.columns)
            if index == named or (index not in used and _holds_splits(set(cells)))
        ]
        answers = {self.header[index]: self._split_names(index) for index in indices}
        if flags:
            answers[some(self.header[index] for index in flags.values())] = self._flagged(flags)
        if len({tuple(answer) for answer in answers.values()}) > 1:
            raise SattnError(
                f"In {self.file}, the columns {some(map(repr, answers))} give different splits. "
                "Keep only the one that is meant."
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


def _plain(title: str) -> str:
    return title.lower().replace(" ", "_").replace("-", "_")


def _holds_splits(values: set[str]) -> bool:
    """Among vehicles, 'train' alone does not make a column one of splits."""
    values = values - {""}
    names = splits_among(values) if len(values) <= 8 else {}
    return len(set(names.values())) > 1 or 0 < len(values) == sum(
        v.lower() in SPLIT_NAMES for v in values
    )
