"""Learning curves, as SVG."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from timm_sattn.reporting.comparison import Group

# Okabe and Ito's colours. Each line has a marker of its own too.
_COLOURS = ("#444444", "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9")
_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼"}
_LOSSES = {"val_loss": "Validation loss", "train_loss": "Training loss"}


def titles(group: Group) -> dict[str, str]:
    """The keys of a run's history that are drawn."""
    key, (title, _) = next(iter(group.scores[0].FIGURES.items()))
    return {f"val_{key}": f"Validation {title.lower()}, %", **_LOSSES}


def style(index: int) -> tuple[str, str, str]:
    """A group's colour, its marker in matplotlib, and that marker as a character."""
    return _COLOURS[index % len(_COLOURS)], *list(_MARKERS.items())[index % len(_MARKERS)]


def curve_svg(groups: Sequence[Group], key: str) -> bytes | None:
    """Each group's mean, in a band of one standard deviation. It holds none of the user's text."""
    figure = Figure(figsize=(4.2, 3))
    axes = figure.add_axes((0.13, 0.16, 0.84, 0.81))
    for index, group in enumerate(groups):
        histories = [[row[key] for row in run.history if key in row] for run in group.runs]
        # Runs that stopped early drop out of the later epochs.
        epochs = range(max(map(len, histories)))
        columns = [[h[epoch] for h in histories if epoch < len(h)] for epoch in epochs]
        if not columns:
            continue
        mean = np.array([np.mean(column) for column in columns])
        band = np.array([np.std(c, ddof=1) if len(c) > 1 else 0 for c in columns])
        colour, marker, _ = style(index)
        x = np.arange(1, len(mean) + 1)
        axes.plot(x, mean, color=colour, marker=marker, markersize=4, markevery=1 + len(x) // 20)
        axes.fill_between(x, mean - band, mean + band, color=colour, alpha=0.18, linewidth=0)
    if not axes.lines:
        return None
    axes.set_xlabel("Epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    svg = io.BytesIO()
    with rc_context({"svg.hashsalt": "timm-sattn"}):
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator")))
    return svg.getvalue()
