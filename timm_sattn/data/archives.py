"""Unpacks a zip or tar file into the cache, once."""

import hashlib
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from compression.zstd import ZstdError
from pathlib import Path, PureWindowsPath

from filelock import FileLock

from timm_sattn.console import progress
from timm_sattn.data.cache import cache_folder
from timm_sattn.errors import SattnError, first_line

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
#: An archive unpacks to at most this many times its size, or to `_ANY_ARCHIVE` bytes.
MAX_GROWTH, _ANY_ARCHIVE, MAX_FILES = 100, 1 << 30, 5_000_000
_BY_HAND = "Unpack it yourself, and give the folder."
_UTF8_FLAG = 1 << 11
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, ZstdError, EOFError)


def archive_stem(file: Path) -> str | None:
    """Its name without the suffix, if it is an archive."""
    found = (s for s in SUFFIXES if file.name.lower().endswith(s) and file.is_file())
    return next((file.name[: -len(suffix)] for suffix in found), None)


def unpacked(file: Path) -> Path:
    """The folder with its files, which is named for the archive's content."""
    with file.open("rb") as stream:
        folder = cache_folder("unpacked", hashlib.file_digest(stream, "sha256").hexdigest()[:32])
    folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    aside = folder.with_suffix(".partial")
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            try:
                shutil.rmtree(aside, ignore_errors=True)
                aside.mkdir()
                (_unzip if file.suffix.lower() == ".zip" else _untar)(file, aside)
                aside.rename(folder)
            except SattnError:
                raise
            except UnicodeError as error:
                raise SattnError(f"{file} has names that are not UTF-8. {_BY_HAND}") from error
            except (*_DAMAGE, OSError, KeyError, RuntimeError) as error:  # The last: a password.
                reason = "it has a password" if "password" in str(error) else first_line(error)
                raise SattnError(
                    f"{file} cannot be unpacked ({reason}). Copy it again, or unpack it yourself."
                ) from error
            finally:
                shutil.rmtree(aside, ignore_errors=True)
    return folder


def _unzip(file: Path, folder: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        # Python writes a folder's own entry in another encoding than its files, which imply it.
        needed = (one for one in archive.infolist() if one.filename.isascii() or not one.is_dir())
        entries = ((one, one.filename, one.file_size) for one in needed)
        members = list(_within_limits(file, folder, entries))
        with progress("Unpacking", len(members)) as bar:
            for member in members:
                member.filename = _name_of(member)
                archive.extract(member, folder)
                bar.update()


def _name_of(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, and PowerShell writes backslashes."""
    # By its flag, or by an extra field that has replaced the name.
    declared = member.flag_bits & _UTF8_FLAG or member.filename != member.orig_filename
    name = member.filename if declared else member.filename.encode("cp437").decode()
    return name.replace("\\", "/")


def _untar(file: Path, folder: Path) -> None:
    with tarfile.open(file) as archive, progress("Unpacking", None) as bar:
        entries = ((one, one.name, one.size) for one in archive)
        for member in _within_limits(file, folder, entries):
            archive.extract(member, folder, set_attrs=False, filter="data")
            bar.update()


def _within_limits[Member](
    file: Path, folder: Path, entries: Iterator[tuple[Member, str, int]]
) -> Iterator[Member]:
    limit = max(_ANY_ARCHIVE, MAX_GROWTH * file.stat().st_size)
    total, room = 0, shutil.disk_usage(folder).free
    for count, (member, name, size) in enumerate(entries, 1):
        path, total = PureWindowsPath(name), total + size
        if path.anchor or ".." in path.parts:
            raise SattnError(f"{file} has the entry {name!r}, which lies outside it. Pack it anew.")
        if total > limit or count > MAX_FILES:
            raise SattnError(
                f"{file} unpacks to more than its limit of {limit / 2**30:,.1f} GiB or "
                f"{MAX_FILES:,} files. {_BY_HAND}"
            )
        if total > room:
            raise SattnError(
                f"{file} does not fit into {cache_folder()}. Set TIMM_SATTN_CACHE to a larger disk."
            )
        yield member
