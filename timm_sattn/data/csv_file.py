"""Reads a CSV file, and names other kinds of file for what they are."""

import csv
import io
import re
from pathlib import Path

from timm_sattn.data.columns import Table
from timm_sattn.data.folders import text_of
from timm_sattn.errors import SattnError

_UNPACK, _EXPORT = "Unpack it, and give the folder.", "Save the table as 'CSV UTF-8'."
_OTHER_FILES = {
    (".xlsx", ".xlsm", ".xls", ".xlsb"): ("an Excel workbook", _EXPORT),
    (".ods", ".numbers"): ("a spreadsheet", _EXPORT),
    (".zip",): ("a zip archive without its suffix", "End its name in .zip."),
    (".gz", ".bz2", ".xz", ".zst", ".7z", ".rar"): ("an archive that is no zip or tar", _UNPACK),
    (".jpg", ".jpeg", ".png"): ("one image", "Give a folder of class folders, or a CSV file."),
}
_SIGNATURES = {b"PK\x03\x04": ".zip", b"\xd0\xcf\x11\xe0": ".xls"}


def read_csv(file: Path) -> Table:
    (_, header), *rows = _rows(file)
    width = len(header)
    for line, row in rows:
        if any(row[width:]):
            raise SattnError(
                f"{file}, line {line} has more cells than the header. Quote cells with commas."
            )
    columns = zip(*((row + [""] * width)[:width] for _, row in rows), strict=True)
    lines, name = [line for line, _ in rows], text_of(file.stem)
    return Table(str(file), name, header, lines, list(columns), folder=file.parent)


def _rows(file: Path) -> list[tuple[int, list[str]]]:
    """The rows that hold anything, each with its line number."""
    _refuse_other_files(file)
    try:
        text = file.read_text(encoding="utf-8-sig")
        text = re.sub(r"\Asep=.(?=\n)", "", text)  # A line that tells Excel the delimiter.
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


def _refuse_other_files(file: Path) -> None:
    with file.open("rb") as stream:
        start = stream.read(256)
    signed = ".xlsx" if b"[Content_Types].xml" in start else _SIGNATURES.get(start[:4])
    for suffix in (file.suffix.lower(), signed):
        for suffixes, (kind, remedy) in _OTHER_FILES.items():
            if suffix in suffixes:
                raise SattnError(f"{file} is {kind}, which is not read as data. {remedy}")
