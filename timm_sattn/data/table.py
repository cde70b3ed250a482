"""Reads a CSV file with the columns path, label and, optionally, split."""

import csv
import io
import os
import unicodedata
from pathlib import Path

from timm_sattn.data.dataset import SPLIT_NAMES, Dataset, clean_label, coarser_levels
from timm_sattn.data.folders import text_of
from timm_sattn.data.images import Sample
from timm_sattn.errors import SattnError, some

_COLUMNS = {
    "path": (
        "path",
        "filepath",
        "file_path",
        "image_path",
        "file",
        "filename",
        "file_name",
        "image",
    ),
    "label": ("label", "class", "category"),
    "split": ("split", "subset", "set"),
}


def read_table(file: Path) -> Dataset:
    (_, header), *rows = _rows(file)
    columns = _columns(file, header)
    splits: dict[str, list[Sample]] = {}
    others: dict[int, list[tuple[str, str]]] = {
        index: [] for index in range(len(header)) if index not in columns.values()
    }
    seen: dict[tuple[str, str], tuple[int, str]] = {}
    for line, row in rows:
        where = f"{file}, line {line}"
        if any(row[len(header) :]):
            raise SattnError(f"{where} has more cells than the header. Quote cells with commas.")
        row += [""] * (len(header) - len(row))
        cells = {name: row[index] for name, index in columns.items()}
        if empty := [name for name, cell in cells.items() if not cell]:
            raise SattnError(f"{where} has no {empty[0]}. Fill it in, or delete the row.")
        split = SPLIT_NAMES.get(cells.get("split", "train").lower())
        if split is None:
            raise SattnError(f"{where}: unknown split {cells['split']!r}. Use train, val or test.")
        path = Path(cells["path"].replace("\\", "/")).as_posix()
        name, label = clean_label(path), clean_label(cells["label"])
        first_line, first_label = seen.setdefault((split, name), (line, label))
        if label != first_label:
            raise SattnError(
                f"{where} calls {name} {label!r}, but line {first_line} calls it "
                f"{first_label!r}. Give each image one label."
            )
        if line == first_line:
            splits.setdefault(split, []).append(Sample(_locate(file.parent, path), name, label))
            for index, pairs in others.items():
                pairs.append((label, clean_label(row[index])))
    if not splits:
        raise SattnError(f"{file} lists no images. Add a row for each image below the header.")
    _check_spelling(file, {label for _, label in seen.values()})
    levels = coarser_levels({header[index]: pairs for index, pairs in others.items()})
    return Dataset.of(text_of(file.stem), splits, levels=levels)


def _rows(file: Path) -> list[tuple[int, list[str]]]:
    """The rows that hold anything, each with its line number."""
    try:
        text = file.read_text(encoding="utf-8-sig")
        dialect = csv.Sniffer().sniff(text.lstrip().partition("\n")[0], delimiters=",;\t|")
        reader = csv.reader(
            io.StringIO(text), delimiter=dialect.delimiter, skipinitialspace=True, strict=True
        )
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except UnicodeDecodeError as error:
        raise SattnError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise SattnError(
            f"{file} cannot be read as CSV ({error}). Its first line must be a header such as "
            "'path,label,split', and every quote must be closed."
        ) from error
    return [(line, row) for line, row in rows if any(row)] or [(1, [])]


def _columns(file: Path, header: list[str]) -> dict[str, int]:
    """Where each column is. Its own name wins over the other names that it goes by."""
    titles = [title.lower().replace(" ", "_") for title in header]
    columns = {}
    for name, aliases in _COLUMNS.items():
        wanted = (name,) if name in titles else aliases
        found = [index for index, title in enumerate(titles) if title in wanted]
        if len(found) > 1:
            twins = some(header[index] for index in found)
            raise SattnError(f"{file} has several {name} columns: {twins}. Name just one '{name}'.")
        if found:
            columns[name] = found[0]
        elif name != "split":
            raise SattnError(
                f"{file} has no '{name}' column; its first row is {some(map(repr, header))}. "
                "The first row must be a header such as 'path,label,split'."
            )
    return columns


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
