"""The one way from a file to pixels: upright, 8-bit RGB."""

import hashlib
import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from timm_sattn.data import formats
from timm_sattn.data.depth import FULL_BYTE, Reading, Values, on_ground, to_bytes
from timm_sattn.data.samples import Sample
from timm_sattn.errors import SattnError, first_line

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_WHITE_IS_ZERO = 0


class ImageError(SattnError):
    """One image cannot be read."""


@dataclass(frozen=True)
class Picture:
    """A decoded, upright image, with the values that its file holds."""

    sample: Sample
    #: An RGB image, or an array if the samples are wider than a byte.
    colours: Image.Image | np.ndarray
    alpha: Image.Image | None
    inverted: bool
    #: Where the picture lies, without its banner and the padding that reduced decoding adds.
    box: tuple[float, float, float, float]
    #: How many times smaller than its file it was decoded.
    reduction: float
    info: dict[Any, Any]
    #: Of a JPEG file, if that was asked for: its pixels depend on how it is decoded.
    file_digest: bytes | None

    @cached_property
    def values(self) -> Values:
        if isinstance(self.colours, np.ndarray):
            kind: Any = "real" if self.colours.dtype.kind == "f" else "integer"
            return Values(kind, float(self.colours.min()), float(self.colours.max()))
        levels = self.colours.getcolors(8) or [(0, (255,))]
        is_mask = max(max(colour) for _, colour in levels) == 1  # type: ignore[arg-type]
        return Values("uint8", 0, 1 if is_mask else 255)

    def digest(self) -> bytes:
        """Of the content alone: no name and no `Reading` changes it."""
        if self.file_digest:
            return self.file_digest
        colours = self.colours
        if isinstance(colours, np.ndarray):
            digest = hashlib.sha256(colours.astype("<f4").tobytes() + bytes([self.inverted]))
        else:
            digest = hashlib.sha256(colours.tobytes())
        digest.update(b"%d" % self.box[2] + (self.alpha.tobytes() if self.alpha else b""))
        return digest.digest()

    def rgb(self, reading: Reading) -> Image.Image:
        """With the banner still on."""
        image, scale = self.colours, reading.range_for(self.values)
        if isinstance(image, np.ndarray) or scale != FULL_BYTE:
            with _blaming(self.sample):
                image = Image.fromarray(to_bytes(np.asarray(image), scale)).convert("RGB")
        image = ImageOps.invert(image) if self.inverted else image
        return on_ground(image, self.alpha, reading) if self.alpha else image

    def without_banner(self, rgb: Image.Image) -> Image.Image:
        rows = math.ceil(self.sample.banner / self.reduction)
        return rgb.crop((0, 0, rgb.width, rgb.height - rows)) if rows else rgb


def read_image(
    sample: Sample,
    at_least: tuple[int, int] | None = None,
    aligned: bool = False,
    reading: Reading | None = None,
) -> Image.Image:
    """Decode an image. With `at_least`, a JPEG may come smaller, down to that height and width.

    If `aligned`, only by a factor that divides its sides, so that no part of it shifts.
    """
    picture = read_picture(sample, at_least, aligned)
    return picture.without_banner(picture.rgb(reading or Reading()))


def read_picture(
    sample: Sample,
    at_least: tuple[int, int] | None = None,
    aligned: bool = False,
    hashed: bool = False,
) -> Picture:
    source = sample.source
    with _blaming(sample):
        if isinstance(source, np.ndarray):
            return _decode(sample, Image.fromarray(source))
        if isinstance(source, Image.Image):
            return _decode(sample, source)
        with _stream(source) as stream:
            image, digest = formats.open_image(stream), None
            if hashed and image.format in ("JPEG", "MPO"):
                stream.seek(0)
                digest = hashlib.file_digest(stream, "sha256").digest()
            extent = _reduce(image, sample.banner, at_least, aligned) if at_least else None
            return _decode(sample, image, extent, digest, _low_bytes(image, stream))


def size_of(sample: Sample) -> tuple[int, int]:
    """Its upright height and width, from a file's header alone."""
    source = sample.source
    if isinstance(source, np.ndarray | Image.Image):
        return read_image(sample).size[::-1]
    with _blaming(sample), _stream(source) as stream:
        image = formats.open_image(stream)
        # A TIFF gives its upright size, and a PNG would be decoded in search of late EXIF.
        turned = "exif" in image.info and image.format != "TIFF" and orientation_of(image) > 4
        height, width = image.size if turned else image.size[::-1]
        return max(1, height - sample.banner), width


def _stream(source: Path | bytes) -> io.BytesIO | io.BufferedReader:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def orientation_of(image: Image.Image) -> int:
    """A damaged EXIF block costs at most the orientation."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Pillow's EXIF reader raises many kinds.
        return 1


def _reduce(
    image: Image.Image, banner: int, at_least: tuple[int, int], aligned: bool
) -> tuple[float, float, float] | None:
    """Ask a JPEG to decode smaller. Returns its exact width and height then, and the factor."""
    width, height = image.size
    if image.format not in ("JPEG", "MPO") or min(width, height) < 2 * min(at_least):
        return None
    least_width, least_height = at_least if orientation_of(image) > 4 else at_least[::-1]
    most = math.gcd(width, height, banner, 8) if aligned else 8
    wanted = max(least_width, width // most), max(least_height, height // most)
    drafted = image.draft(None, wanted)
    return (*drafted[1][2:], round(width / drafted[1][2])) if drafted else None


def _low_bytes(image: Any, stream: BinaryIO) -> Image.Image | None:
    """Pillow keeps the high byte of 16-bit colour. In the other byte order, it keeps the low."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return None
    args = image.tile[0].args
    found = re.fullmatch(r"(RGB[AX]?;16)([BLN])", args if isinstance(args, str) else args[0])
    if not found:
        return None
    mode = found[1] + ("L" if found[2] == "B" else "B")
    low: Any = formats.open_image(stream)
    low.tile = [
        tile._replace(args=mode if isinstance(args, str) else (mode, *tile.args[1:]))
        for tile in low.tile
    ]
    low.load()
    return low


def _decode(
    sample: Sample,
    image: Image.Image,
    extent: tuple[float, float, float] | None = None,
    digest: bytes | None = None,
    low: Image.Image | None = None,
) -> Picture:
    image.load()  # A TIFF turns itself upright here.
    info, tags, orientation = image.info, getattr(image, "tag_v2", {}), orientation_of(image)
    width, height, reduction = extent or (*image.size, 1)
    if orientation in _TURNS:
        image = image.transpose(_TURNS[orientation])
        low = low and low.transpose(_TURNS[orientation])
        width, height = (height, width) if orientation > 4 else (width, height)
    left = image.width - width if orientation in (2, 3, 6, 7) else 0
    top = image.height - height if orientation in (3, 4, 7, 8) else 0
    box = left, top, left + width, top + height - sample.banner / reduction

    colours: Image.Image | np.ndarray
    alpha, inverted = None, False
    if image.mode.startswith("I") or image.mode == "F":
        colours = np.nan_to_num(np.asarray(image), posinf=0, neginf=0)
        inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
    else:
        if image.has_transparency_data:
            image = image.convert("RGBA")
            alpha = image.getchannel("A")
            alpha = None if alpha.getextrema() == (255, 255) else alpha
        colours = image if image.mode == "RGB" else image.convert("RGB")
        if low:
            colours = np.asarray(colours, np.uint16) * 256 + np.asarray(low)[:, :, :3]
    return Picture(sample, colours, alpha, inverted, box, reduction, info, digest)


@contextmanager
def _blaming(sample: Sample) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Pillow's readers raise many kinds on a damaged file.
        raise ImageError(f"{sample}: {_explain(error, sample.source)}") from error


def _explain(error: Exception, source: object) -> str:
    if isinstance(error, FileNotFoundError):
        return "no such file."
    if isinstance(error, Image.DecompressionBombError):
        return f"over the limit of {formats.MAX_PIXELS // 10**6} megapixels. Scale it down."
    if not isinstance(error, UnidentifiedImageError):
        return f"cannot be decoded ({first_line(error)}). Replace or remove it."
    if not isinstance(source, Path):
        return "not an image."
    if source.suffix.lower() in formats.HEIC_SUFFIXES and "HEIF" not in formats.FORMATS:
        return "HEIC needs the extra 'heic': pip install pillow-heif."
    return f"{'not an image' if source.stat().st_size else 'empty file'}. Replace or remove it."
