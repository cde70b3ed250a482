"""The one way from a file to pixels: upright, 8-bit RGB, on white."""

import math
import shutil
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile, get_sampling

from timm_sattn.errors import SattnError, first_line

MAX_PIXELS = 250_000_000
HEIC_SUFFIXES = {".heic", ".heif"}
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".avif", ".jp2", ".ppm", ".pgm", *HEIC_SUFFIXES),
}
# Named, so that a file can never reach one of Pillow's readers that runs another program.
_FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "JPEG2000", "PPM"]

if find_spec("pillow_heif"):
    import_module("pillow_heif").register_heif_opener()
    _FORMATS.append("HEIF")

# Pillow's own limit would refuse a 200-megapixel phone photo.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class ImageError(SattnError):
    """One image cannot be read."""


@dataclass(frozen=True, eq=False, slots=True)
class Sample:
    """An image, as a file or as uint8 pixels, and what is known of it."""

    source: Path | np.ndarray
    #: The same wherever the data set lies, such as a path relative to its root.
    name: str = ""
    label: str = ""
    #: Rows of pixels at the bottom that are no part of the picture.
    banner: int = 0


def read_image(
    sample: Sample, at_least: tuple[int, int] | None = None, aligned: bool = False
) -> Image.Image:
    """Decode an image. With `at_least`, a JPEG may come smaller, down to that height and width.

    If `aligned`, only by a factor that divides its sides, so that no part of it shifts.
    """
    if isinstance(sample.source, np.ndarray):
        return Image.fromarray(sample.source).convert("RGB")
    try:
        with Image.open(sample.source, formats=_FORMATS) as image:
            width, height = image.size
            if width * height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if at_least:
                sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
                least_width, least_height = at_least if sideways else at_least[::-1]
                most = math.gcd(width, height, sample.banner, 8) if aligned else 8
                image.draft(
                    None, (max(least_width, width // most), max(least_height, height // most))
                )
            banner = -(-sample.banner * image.height // height)
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            rgb = _to_rgb(image)
        return rgb.crop((0, 0, rgb.width, rgb.height - banner)) if banner else rgb
    except Exception as error:  # Pillow's readers raise many kinds on a damaged file.
        raise ImageError(f"{sample.source}: {_explain(error, sample.source)}") from error


def copy_as_plain(sample: Sample, stem: Path) -> None:
    """Write a file in which any plain reader finds the same picture as `read_image` does."""
    image = read_image(sample)
    image.info.clear()
    if isinstance(sample.source, Path):
        with Image.open(sample.source) as source:
            upright = source.getexif().get(ExifTags.Base.Orientation, 1) == 1
            plain = upright and source.mode in ("RGB", "L") and not source.has_transparency_data
        if plain and not sample.banner and source.format in ("JPEG", "PNG"):
            shutil.copyfile(sample.source, stem.with_suffix(f".{source.format.lower()}"))
            return
        if plain and isinstance(source, JpegImageFile):
            # The same tables on the same blocks lose next to nothing, and PNG is slow to decode.
            tables: dict = {"qtables": source.quantization, "subsampling": get_sampling(source)}
            image.convert(source.mode).save(stem.with_suffix(".jpeg"), **tables)
            return
    image.save(stem.with_suffix(".png"), compress_level=1)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips these to 0..255 instead of scaling them.
        values = np.asarray(image) / (1 if image.mode == "F" else 65535)
        if not 0 <= values.min() <= values.max() <= 1:
            raise ValueError("its 32-bit values have no standard range")
        image = Image.fromarray((values * 255).round().astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _explain(error: Exception, path: Path) -> str:
    if isinstance(error, FileNotFoundError):
        return "no such file."
    if isinstance(error, Image.DecompressionBombError):
        return f"over the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down."
    if not isinstance(error, UnidentifiedImageError):
        return f"cannot be decoded ({first_line(error)}). Replace or remove it."
    if path.suffix.lower() in HEIC_SUFFIXES and "HEIF" not in _FORMATS:
        return "HEIC needs the extra 'heic': pip install pillow-heif."
    return f"{'not an image' if path.stat().st_size else 'empty file'}. Replace or remove it."
