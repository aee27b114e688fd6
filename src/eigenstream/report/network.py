"""Plots of the wireless simulation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from eigenstream.network import Layout, Schedule, Simulation
from eigenstream.report.style import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, RED, log_axis

_COLOURS = {
    "hierarchical": BLUE,
    "gossip": ORANGE,
    "naive": GREEN,
    "centralized": GREY,
    "memory": RED,
    "kempe": INK,
    "slot-indexed": PURPLE,
}
_COSTS = {"bandwidth": "Bands", "power": "Power", "transmissions": "Transmissions"}


def draw_trial(
    figure: Figure,
    layout: Layout,
    schedule: Schedule,
    results: Mapping[str, Simulation],
    dead: Sequence[int] = (),
) -> None:
    """The cells and each scheme's error, over its costs. A label starts with a scheme's name."""
    rows = figure.add_gridspec(2, 1, height_ratios=[2.1, 1])
    top, bottom = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])
    cells, errors = top.subplots(1, 2, width_ratios=[1, 1.35])
    draw_cells(cells, layout, schedule, dead)
    for label, result in results.items():
        errors.loglog(result.slots, result.errors.clip(1e-16), **line_style(label))
    errors.set(title="Subspace error", xlabel="Slot", ylim=(min(errors.get_ylim()[0], 0.1), None))
    errors.legend()
    log_axis(errors.xaxis)
    log_axis(errors.yaxis)

    panels = bottom.subplots(1, 3, sharey=True)
    for axes, (cost, title) in zip(panels, _COSTS.items(), strict=True):
        values = [getattr(result, cost) for result in results.values()]
        bars = axes.barh(list(results), values, 0.65, color=list(map(scheme_colour, results)))
        axes.bar_label(bars, [f"{v:,.0f}" if v >= 100 else f"{v:.3g}" for v in values], padding=3)
        axes.set_title(f"{title} per slot")
        axes.grid(False, axis="y")
        if min(values) > 0:
            axes.set(xscale="log", xlim=(min(values) / 10, max(values) * 6))
            log_axis(axes.xaxis)
    panels[0].invert_yaxis()


def draw_cells(axes: Axes, layout: Layout, schedule: Schedule, dead: Sequence[int] = ()) -> None:
    """The nodes in their nested cells, with rings on the senders of the last four slots."""
    for layer in range(1, layout.n_layers + 1):
        edges = np.linspace(0, 1, layout.cells_across(layer) + 1)
        lines = [line for at in edges for line in ([(at, 0), (at, 1)], [(0, at), (1, at)])]
        height = layer / layout.n_layers
        style = {"linewidths": 0.2 + 1.6 * height**3, "alpha": 0.25 + 0.6 * height}
        axes.add_collection(LineCollection(lines, colors=GREY, **style))
    x, y = layout.positions.T
    size = float(np.clip(1500 / layout.n_nodes, 0.6, 16))
    axes.scatter(x, y, s=size, color=INK, linewidths=0, zorder=3)
    last_first = reversed(list(enumerate(schedule.slots, 1))[1:])
    for (number, slot), colour in zip(last_first, (BLUE, GREEN, ORANGE, PURPLE), strict=False):
        height = number / len(schedule.slots)
        axes.scatter(
            x[slot.senders],
            y[slot.senders],
            s=3 * size + 220 * height**4,
            facecolors="none",
            edgecolors=colour,
            linewidths=0.3 + 1.3 * height**2,
            zorder=4,
            label=f"sends in slot {number}",
        )
    if len(dead):
        axes.scatter(x[list(dead)], y[list(dead)], marker="x", color=RED, zorder=5, label="dies")
    axes.set(title="Cells and relays", aspect="equal", xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    axes.set_axis_off()
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper left", bbox_to_anchor=(0, 0), ncols=3, markerscale=0.6)


def line_style(label: str) -> dict[str, Any]:
    """Good schemes lie on top of each other, so the baselines are wider and lie beneath."""
    width = {"centralized": 5.0, "gossip": 2.8}.get(label, 1.3)
    return {
        "label": label,
        "color": scheme_colour(label),
        "linestyle": "-" if label in _COLOURS else "--",
        "linewidth": width,
        "alpha": 0.45 if label == "centralized" else 1,
        "zorder": 8 - width,
    }


def scheme_colour(label: str) -> str:
    return _COLOURS[label.split()[0]]
