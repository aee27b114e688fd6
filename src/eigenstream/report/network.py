"""Plots of the wireless simulation and of the experiments on it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from eigenstream.network import Layout, Schedule, Simulation
from eigenstream.network.experiments import Convergence, Resources
from eigenstream.report.style import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, RED, log_axis

_COLOURS = {
    "hierarchical": BLUE,
    "gossip": ORANGE,
    "naive": GREEN,
    "centralized": GREY,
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
        errors.loglog(result.slots, result.errors.clip(1e-16), **_line(label))
    errors.set(title="Subspace error", xlabel="Slot", ylim=(min(errors.get_ylim()[0], 0.1), None))
    errors.legend()
    log_axis(errors.xaxis)
    log_axis(errors.yaxis)

    panels = bottom.subplots(1, 3, sharey=True)
    for axes, (cost, title) in zip(panels, _COSTS.items(), strict=True):
        values = [getattr(result, cost) for result in results.values()]
        bars = axes.barh(list(results), values, 0.65, color=list(map(_colour, results)))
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


def draw_theorem_1(figure: Figure, resources: Resources) -> None:
    """Bands and power against the number of nodes. On this axis, log N is a straight line."""
    bands, power = figure.subplots(1, 2)
    sizes = resources.n_nodes
    bands.plot(sizes, resources.bandwidth, "o-", label="repeating pattern")
    bands.plot(sizes, resources.packed_bandwidth, "o-", color=GREEN, label="greedy colouring")
    power.plot(sizes, resources.power, "o-", label="power = radius²")
    power.plot(sizes, resources.printed_law_power, "o:", c=RED, label="radius = power², as printed")
    power.set_ylim(0, 4 * resources.power.max())
    bands.set_ylim(bottom=0)
    for axes, title in ((bands, "Bands per slot"), (power, "Power per slot")):
        axes.set(title=title, xlabel="Nodes", xscale="log", xticks=sizes)
        log_axis(axes.xaxis)
        axes.minorticks_off()
        axes.legend()


def draw_theorem_2(figure: Figure, convergence: Convergence) -> None:
    """t·e under a decaying step, with the limits that theory gives as dotted lines."""
    axes = figure.subplots()
    _draw_scaled_errors(axes, convergence)
    for name, limit in convergence.limits.items():
        axes.axhline(limit, color=_colour(name), linestyle=":", linewidth=1)
    axes.set_title("Slot × error with a decaying step, from the true vector (dotted: theory)")


def draw_figure_2(figure: Figure, convergence: Convergence) -> None:
    """t·e under a constant step, as in the paper, and beside it the error itself."""
    scaled, plain = figure.subplots(1, 2)
    _draw_scaled_errors(scaled, convergence)
    for name, errors in convergence.errors.items():
        plain.semilogy(convergence.slots, errors, **_line(name))
    log_axis(plain.yaxis)
    scaled.set_title("Slot × error with a constant step")
    plain.set(title="Error", xlabel="Slot")


def _draw_scaled_errors(axes: Axes, convergence: Convergence) -> None:
    for name, errors in convergence.errors.items():
        axes.plot(convergence.slots, convergence.slots * errors, **_line(name))
    axes.set(xlabel="Slot", ylim=(0, None))
    axes.legend()


def _line(label: str) -> dict[str, Any]:
    """Good schemes lie on top of each other, so the baselines are wider and lie beneath."""
    width = {"centralized": 5.0, "gossip": 2.8}.get(label, 1.3)
    return {
        "label": label,
        "color": _colour(label),
        "linestyle": "-" if label in _COLOURS else "--",
        "linewidth": width,
        "alpha": 0.45 if label == "centralized" else 1,
        "zorder": 8 - width,
    }


def _colour(label: str) -> str:
    return _COLOURS[label.split()[0]]
