"""Plots of the second paper's experiments."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from eigenstream.papers.network import Convergence, Resources
from eigenstream.report.network import line_style, scheme_colour
from eigenstream.report.style import GREEN, RED, log_axis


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
        axes.axhline(limit, color=scheme_colour(name), linestyle=":", linewidth=1)
    axes.set_title("Slot × error with a decaying step, from the true vector (dotted: theory)")


def draw_figure_2(figure: Figure, convergence: Convergence) -> None:
    """t·e under a constant step, as in the paper, and beside it the error itself."""
    scaled, plain = figure.subplots(1, 2)
    _draw_scaled_errors(scaled, convergence)
    for name, errors in convergence.errors.items():
        plain.semilogy(convergence.slots, errors, **line_style(name))
    log_axis(plain.yaxis)
    scaled.set_title("Slot × error with a constant step")
    plain.set(title="Error", xlabel="Slot")


def _draw_scaled_errors(axes: Axes, convergence: Convergence) -> None:
    for name, errors in convergence.errors.items():
        axes.plot(convergence.slots, convergence.slots * errors, **line_style(name))
    axes.set(xlabel="Slot", ylim=(0, None))
    axes.legend()
