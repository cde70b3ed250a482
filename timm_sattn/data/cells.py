"""Turns columns of Python values into a `Table`: a DataFrame's, Arrow's, or a pair of lists."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from timm_sattn.data.columns import Table
from timm_sattn.data.inputs import source_of
from timm_sattn.errors import SattnError
from timm_sattn.tasks import MultiLabel


def table_of_frame(frame: Any) -> Table:
    plain = frame.astype(object).where(frame.notna(), None)
    columns = [(str(title), column.tolist()) for title, column in plain.items()]
    return table_of("The DataFrame", "table", columns)


def table_of_pair(images: Iterable[Any], labels: Iterable[Any]) -> Table:
    if isinstance(images, str | os.PathLike) or isinstance(labels, str | os.PathLike):
        raise SattnError("A pair is a list of images and a list of labels. Give a path on its own.")
    if getattr(labels, "ndim", 1) > 1:
        raise SattnError("Give a label for each image, or a list of class names, and no matrix.")
    images, labels = list(images), list(labels)
    if len(images) != len(labels):
        raise SattnError(f"There are {len(images):,} images and {len(labels):,} labels. Pair them.")
    table = table_of("The pair", "images", [("image", images), ("label", labels)], pictures=[0])
    return replace(table, lines=range(len(images)))


def table_of(
    where: str, name: str, columns: Sequence[tuple[str, list[Any]]], pictures: Sequence[int] = ()
) -> Table:
    """A column holds images if `pictures` says so, or if it has more than text and numbers."""
    texts, images, lists = [], {}, set()
    for index, (_, values) in enumerate(columns):
        if index in pictures or any(map(_is_picture, values)):
            images[index] = values
            texts.append(_names(values))
        else:
            lists |= {index} if any(map(_is_list, values)) else set()
            texts.append(tuple(map(_text, values)))
    header, rows = [title for title, _ in columns], range(1, 1 + len(texts[0]) if texts else 1)
    return Table(where, name, header, rows, texts, unit="row", images=images, lists=lists)


def image_in(value: Any, name: str) -> Any:
    """A cell's image, or the text of its path. The Hub stores one as its bytes and its path."""
    if isinstance(value, Mapping):
        value = value.get("bytes") or value.get("path")
    # An image that is open and not loaded yet is its file, which also says how to decode it best.
    if isinstance(value, Image.Image) and getattr(value, "tile", None) and not value.tell():
        file = getattr(value, "filename", "")
        value = (
            Path(os.fsdecode(file)) if file and not getattr(value, "decoderconfig", ()) else value
        )
    return value if isinstance(value, str | Path) else source_of(value, name)


def _is_picture(value: object) -> bool:
    if isinstance(value, Mapping):
        return value.keys() == {"bytes", "path"}
    return isinstance(value, bytes | Image.Image) or getattr(value, "ndim", 0) > 1


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple | set) or getattr(value, "ndim", 0) == 1


def _names(images: Sequence[Any]) -> tuple[str, ...]:
    """Each image's path, with its row where the paths do not tell the images apart."""
    paths = [v.get("path") if isinstance(v, Mapping) else getattr(v, "filename", v) for v in images]
    names = [os.fspath(path) if isinstance(path, str | os.PathLike) else "" for path in paths]
    plain = all(isinstance(value, str | os.PathLike) for value in images)
    if not plain and (not all(names) or len(set(names)) < len(names)):
        width = len(str(len(names)))
        names = [f"image {row:0{width}} {name}".strip() for row, name in enumerate(names)]
    return tuple("" if image is None else name for image, name in zip(images, names, strict=True))


def _text(value: Any) -> str:
    """As a CSV file would hold it. One empty cell makes pandas turn the label 1 into 1.0."""
    if _is_list(value):
        return MultiLabel.label_of(map(_text, value))
    value = value.item() if hasattr(value, "ndim") else value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
