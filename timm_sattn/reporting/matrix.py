"""A confusion matrix as a PNG picture."""

import io
import warnings

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from timm_sattn.outputs import MATRIX_MARK
from timm_sattn.reporting.classes import Confusions

#: With more classes, the cells have no room for their counts.
_COUNTED, _LETTERS = 30, 24


def matrix_png(matrix: Confusions) -> bytes:
    """Blue is right. The deeper the orange, the larger the share of the row that went wrong."""
    count, worst = len(matrix.labels), max((cell[3] for cell in matrix.mistakes), default=1)
    side = 2.5 + count * (0.4 if count <= _COUNTED else 0.14)
    figure = Figure(figsize=(side, side), layout="constrained")
    axes, colours = figure.subplots(), np.ones((count, count, 4))
    for row, column, images, share in matrix.cells:
        scale, depth = ("Blues", share / 100) if row == column else ("Oranges", share / worst)
        colours[row, column] = colormaps[scale](0.08 + 0.45 * depth)
        if count <= _COUNTED:
            axes.text(column, row, str(images), ha="center", va="center", size=8)
    axes.imshow(colours)
    names = [name if len(name) <= _LETTERS else f"{name[:_LETTERS]}…" for name in matrix.labels]
    axes.set_xticks(range(count), names, rotation=90, size=8, parse_math=False)
    axes.set_yticks(range(count), names, size=8, parse_math=False)
    axes.set(xlabel="Predicted", ylabel="True")
    content = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # Of letters that the font lacks.
        figure.savefig(content, format="png", dpi=120, metadata={"Software": MATRIX_MARK})
    return content.getvalue()
