"""Which files are images, and how Pillow is asked to open them."""

import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

from PIL import Image, PngImagePlugin, TiffImagePlugin

MAX_PIXELS = 250_000_000
HEIC_SUFFIXES = {".heic", ".heif", ".hif"}
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".avif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm", ".tga", *HEIC_SUFFIXES),
}
# Named, so that a file can never reach one of Pillow's readers that runs another program.
# TGA has no signature, so it comes last.
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "JPEG2000", "PPM", "TGA"]

if find_spec("pillow_heif"):
    import_module("pillow_heif").register_heif_opener()
    FORMATS.insert(-1, "HEIF")

# Pillow's own limits would refuse a 200-megapixel phone photo, and an image generator's notes.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)
# Pillow knows 16 bits with white as zero only in the other byte order.
TiffImagePlugin.OPEN_INFO.setdefault((b"MM", 0, (1,), 1, (16,), ()), ("I;16B", "I;16B"))


def open_image(stream: BinaryIO) -> Image.Image:
    """Takes a stream, since Pillow 12.0 scrambles a turned TIFF that it maps by its path."""
    image = Image.open(stream, formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def is_image(path: Path) -> bool:
    """By its suffix or, if it has no usual one, by its content. A raw photo only opens as TIFF."""
    suffix = path.suffix.lower()
    if suffix in SUFFIXES or re.fullmatch(r"\.[a-z][a-z0-9]{0,3}", suffix) or not path.is_file():
        return suffix in SUFFIXES
    try:
        with path.open("rb") as stream:
            return open_image(stream).format != "TGA"
    except Exception as error:  # Pillow's readers raise many kinds on a foreign file.
        return isinstance(error, Image.DecompressionBombError)
