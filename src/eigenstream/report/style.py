"""The look that all plots share. Nothing here needs a display or changes Matplotlib's state."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

BLUE, ORANGE, GREEN, RED = "#2563a8", "#e08a1e", "#2a9d78", "#cf3f3f"
PURPLE, GREY, INK = "#7c5cb0", "#6b7685", "#1c2733"
COLOURS = [BLUE, ORANGE, GREEN, RED, PURPLE, GREY]

_STYLE: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#c5ccd6",
    "axes.grid": True,
    "axes.labelcolor": GREY,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "font.size": 9,
    "grid.color": "#e9edf2",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "savefig.dpi": 130,
    "svg.hashsalt": "eigenstream",
    "text.color": INK,
    # A column named "$ per kg in $" is text, not a formula.
    "text.parse_math": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
}


@contextmanager
def figure(width: float, height: float, path: str | Path | None = None) -> Iterator[Figure]:
    """Give a styled figure of that size in inches, and save it to ``path`` when it is drawn."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        drawing = Figure(figsize=(width, height), layout="constrained")
        yield drawing
        if path is not None:
            drawing.savefig(path)


def log_axis(axis: Axis) -> None:
    """Label a logarithmic axis in plain text; Matplotlib's own labels are formulas."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
