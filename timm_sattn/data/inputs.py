"""The images that a user hands to a model."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from timm_sattn.data.folders import find_images, text_of
from timm_sattn.data.samples import Sample, Source
from timm_sattn.errors import SattnError

#: A file or a folder, a file's bytes, a PIL image, or uint8 pixels: (H, W) or (H, W, channels).
OneImage = str | os.PathLike | bytes | bytearray | memoryview | Image.Image | np.ndarray
AnyImages = OneImage | Iterable[OneImage]
_CHANNELS = ((), (1,), (3,), (4,))


def samples_in(images: AnyImages) -> Iterator[Sample]:
    """One at a time. An image without a file is named for its place in the list."""
    stacked = isinstance(images, np.ndarray) and images.ndim == 4
    single = not stacked and (isinstance(images, OneImage) or not isinstance(images, Iterable))
    for number, image in enumerate([images] if single else images):  # type: ignore[arg-type]
        name = f"image {number}"
        if isinstance(image, str | os.PathLike):
            path = Path(image).expanduser()
            files = find_images(path) if path.is_dir() else [path]
            yield from (Sample(file, text_of(file.name)) for file in files)
        else:
            yield Sample(source_of(image, name), name)


def source_of(image: object, name: str) -> Source:
    """Of an image in memory."""
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    return _own_copy(image) if isinstance(image, Image.Image) else _pixels(image, name)


def _own_copy(image: Image.Image) -> Image.Image:
    """It is read later and in another thread, by when its owner may have closed or changed it."""
    try:
        copy = image.copy()
    except OSError:  # Reading it again will name the cause.
        return image
    copy.tag_v2 = getattr(image, "tag_v2", {})  # type: ignore[attr-defined]
    return copy


def _pixels(image: object, name: str) -> np.ndarray:
    if not isinstance(image, np.ndarray):
        found = f"a {type(image).__name__}"
    elif image.dtype == np.uint8 and image.size and image.ndim > 1 and image.shape[2:] in _CHANNELS:
        return (image[:, :, 0] if image.shape[2:] == (1,) else image).copy()
    else:
        found = f"an array of {image.dtype} with the shape {image.shape}"
    raise SattnError(
        f"{name.capitalize()} is {found}. Give a path, a file's bytes, a PIL image, or a uint8 "
        "array of height x width, or of height x width x 3 in RGB order."
    )
