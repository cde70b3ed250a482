"""Draws a model's glimpses: their numbered path, and what it read at each."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from timm_sattn.reporting.grid import CELL_PX, fit, font, shorten

_COLOUR, _LINE = "#56B4E9", 14


def path_picture(seen: Image.Image, boxes: np.ndarray) -> Image.Image:
    """boxes: (K, 4) left, top, right, bottom, as shares of the picture."""
    picture = fit(seen)
    pen, boxes = ImageDraw.Draw(picture), boxes * np.tile(picture.size, 2)
    pen.line(((boxes[:, :2] + boxes[:, 2:]) / 2).ravel().tolist(), "#E69F00", 2)
    for box in boxes.tolist():
        pen.rectangle(box, outline=_COLOUR)
    for number, box in enumerate(boxes, 1):
        corner = (box[:2] + 2).clip(0, np.subtract(picture.size, _LINE)).tolist()
        pen.text(corner, str(number), "white", font(size=11), stroke_width=2, stroke_fill="black")
    return picture


def readings_picture(seen: Image.Image, boxes: np.ndarray, readings: Sequence[str]) -> Image.Image:
    """Each glimpse's sharp patch, above its number and its reading."""
    across = max(3, math.ceil(math.sqrt(1.5 * len(boxes))))
    side = CELL_PX // across
    picture = Image.new("RGB", (CELL_PX, math.ceil(len(boxes) / across) * (side + _LINE)), "white")
    pen, small = ImageDraw.Draw(picture), font(size=11)
    for number, (box, reading) in enumerate(
        zip(boxes * np.tile(seen.size, 2), readings, strict=True)
    ):
        left, top = number % across * side, number // across * (side + _LINE)
        patch = seen.crop(box.tolist()).resize((side - 2, side - 2), Image.Resampling.NEAREST)
        picture.paste(patch, (left, top))
        pen.text(
            (left, top + side - 2), shorten(f"{number + 1}: {reading}", small, side), "black", small
        )
    return picture
