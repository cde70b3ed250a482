"""Colours for maps. Both scales stay apart for colour-blind readers."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw


def _colours(values: np.ndarray, scale: str) -> Image.Image:
    from matplotlib import colormaps  # Slow to import, and `predict` has no need of it.

    return Image.fromarray(colormaps[scale](values, bytes=True)[..., :3])


def _grey(picture: Image.Image) -> Image.Image:
    """Under a map, a picture's own colours would pass for the map's."""
    return picture.convert("L").convert("RGB")


def enlarge(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A map stretched over exactly the picture that the model saw. `size` is width, height."""
    return np.asarray(
        Image.fromarray(values.astype(np.float32)).resize(size, Image.Resampling.BILINEAR)
    )


def overlay(picture: Image.Image, heat: np.ndarray) -> Image.Image:
    """A map of 0 to 1, from dark purple to yellow, over its picture."""
    return Image.blend(_grey(picture), _colours(enlarge(heat, picture.size), "inferno"), 0.55)


def _factor_colours(factors: np.ndarray) -> Image.Image:
    """Blue for damped, white for unchanged, red for amplified; the largest change is darkest."""
    change = factors - 1
    return _colours(0.5 + change / (2 * max(np.abs(change).max(), 1e-6)), "RdBu_r")


def mask_overlay(picture: Image.Image, factors: np.ndarray) -> Image.Image:
    colours = _factor_colours(enlarge(factors, picture.size))
    return Image.blend(_grey(picture), colours, 0.65)


def gate_picture(
    blocks: Sequence[np.ndarray], size: tuple[int, int]
) -> tuple[Image.Image, np.ndarray]:
    """One row a block, first on top, its channels' factors sorted; and the factors that show."""
    shares = np.linspace(0.01, 0.99, size[0])
    rows = np.stack([np.quantile(factors, shares) for factors in blocks])
    return _factor_colours(rows).resize(size, Image.Resampling.NEAREST), rows


def draw_regions(picture: Image.Image, boxes: np.ndarray) -> None:
    """boxes: (K, 4) left, top, right, bottom, as shares of the picture."""
    pen = ImageDraw.Draw(picture)
    for box in boxes * np.tile(np.subtract(picture.size, 1), 2):
        pen.rectangle(box.tolist(), outline="#56B4E9", width=2)
