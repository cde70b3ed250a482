"""Reads the cells of a CSV file, and names other kinds of file for what they are."""

import csv
import io
from pathlib import Path

from timm_sattn.errors import SattnError

_UNPACK, _EXPORT = "Unpack it, and give the folder.", "Save the table as 'CSV UTF-8'."
_OTHER_FILES = {
    (".xlsx", ".xlsm", ".xls", ".xlsb"): ("an Excel workbook", _EXPORT),
    (".ods", ".numbers"): ("a spreadsheet", _EXPORT),
    (".parquet", ".pq"): ("a Parquet file", "Write its images into class folders."),
    (".zip",): ("a zip archive", _UNPACK),
    (".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar"): ("an archive", _UNPACK),
    (".jpg", ".jpeg", ".png"): ("one image", "Give a folder of class folders, or a CSV file."),
}
_SIGNATURES = {b"PK\x03\x04": ".zip", b"PAR1": ".parquet", b"\xd0\xcf\x11\xe0": ".xls"}


def read_rows(file: Path) -> list[tuple[int, list[str]]]:
    """The rows that hold anything, each with its line number."""
    _refuse_other_files(file)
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


def _refuse_other_files(file: Path) -> None:
    with file.open("rb") as stream:
        start = stream.read(256)
    signed = ".xlsx" if b"[Content_Types].xml" in start else _SIGNATURES.get(start[:4])
    for suffix in (file.suffix.lower(), signed):
        for suffixes, (kind, remedy) in _OTHER_FILES.items():
            if suffix in suffixes:
                raise SattnError(f"{file} is {kind}, which is not read as data. {remedy}")
