"""Copies an image into a file that needs no special care."""

import shutil
from pathlib import Path

from PIL.JpegImagePlugin import JpegImageFile, get_sampling

from timm_sattn.data.depth import FULL_BYTE, Reading
from timm_sattn.data.formats import open_image
from timm_sattn.data.images import orientation_of, read_picture
from timm_sattn.data.samples import Sample


def copy_as_plain(sample: Sample, stem: Path, reading: Reading) -> Path:
    """Write a file in which any plain reader finds the same picture as `read_image` does."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    picture = read_picture(sample)
    image = picture.without_banner(picture.rgb(reading))
    texts = sum(len(value) for value in picture.info.values() if isinstance(value, str))
    image.info = {}
    unscaled = picture.values.kind == "uint8" and reading.range_for(picture.values) == FULL_BYTE
    if isinstance(sample.source, Path) and unscaled and texts < 2**20:
        with sample.source.open("rb") as stream:
            source = open_image(stream)
            plain = orientation_of(source) == 1 and source.mode in ("RGB", "L")
        plain = plain and not source.has_transparency_data
        if plain and not sample.banner and source.format in ("JPEG", "PNG"):
            return shutil.copyfile(sample.source, stem.with_suffix(f".{source.format.lower()}"))
        if plain and isinstance(source, JpegImageFile):
            # The same tables on the same blocks lose next to nothing, and PNG is slow to decode.
            tables: dict = {"qtables": source.quantization, "subsampling": get_sampling(source)}
            image.convert(source.mode).save(file := stem.with_suffix(".jpeg"), **tables)
            return file
    image.save(file := stem.with_suffix(".png"), compress_level=1)
    return file
