"""The plots of a tracker or a monitor, each drawn on the axes that it is given."""

import re
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from eigenstream.report.loadings import Loadings
from eigenstream.report.style import BLUE, GREY, INK, ORANGE, RED, log_axis
from eigenstream.runtime.events import wording
from eigenstream.runtime.events.history import Timeline, Trend

_MAX_BARS = 60
_LARGEST = 1e300  # beyond it, an axis's own arithmetic overflows
_TITLE_INCHES, _TICKS_INCHES = 0.3, 0.42
_MAX_MAP_ROWS, _MAX_MAP_COLUMNS = 12, 400
_SIGNED = LinearSegmentedColormap.from_list("signed", [ORANGE, "white", BLUE])


def draw_spectrum(axes: Axes, shares: np.ndarray) -> None:
    """Each component's share of the variance, and their running total."""
    shares = shares[:_MAX_BARS]
    numbers = np.arange(1, len(shares) + 1)
    axes.bar(numbers, shares, color=BLUE, width=0.7, label="each")
    axes.plot(numbers, shares.cumsum(), color=ORANGE, marker="o", markersize=3, label="together")
    axes.set(xlabel="component", ylim=(0, 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlim(0.4, len(shares) + 0.6)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(False, axis="x")
    axes.legend(loc="best")


def draw_loadings(axes: Axes, loadings: Loadings) -> None:
    """A map of the first components' weights; of neighbours too many to draw, the heaviest."""
    weights = loadings.real_weights[:_MAX_MAP_ROWS]
    k, n = weights.shape
    groups = np.array_split(weights, min(n, _MAX_MAP_COLUMNS), axis=1)
    cells = np.column_stack([group[range(k), np.abs(group).argmax(axis=1)] for group in groups])
    top = np.abs(cells).max() or 1.0
    image = axes.imshow(
        cells,
        cmap=_SIGNED,
        vmin=-top,
        vmax=top,
        aspect="auto",
        interpolation="none",
        extent=(-0.5, n - 0.5, k + 0.5, 0.5),
    )
    ticks = range(0, n, -(-n // 14))
    labels = [shortened(loadings.names[tick], 16) for tick in ticks]
    axes.set_xticks(ticks, labels, rotation=40, ha="right", rotation_mode="anchor", fontsize=7.5)
    axes.set_yticks(range(1, k + 1))
    axes.set_ylabel("component")
    axes.grid(False)
    axes.figure.colorbar(image, ax=axes, pad=0.02).outline.set_visible(False)


def draw_timeline(
    axes: Axes, timeline: Timeline, *, limited: bool, fault: tuple[str, int] | None = None
) -> None:
    """A score over time; with ``limited``, its limit and alarms too. ``fault`` labels a start."""
    samples, low, high, limit = timeline.arrays()
    last = timeline.first + max(timeline.count - 1, 1)
    axes.set_xlim(timeline.first, last)
    if np.any(high > 0):
        # An exact fit leaves a residual of zero, which a logarithmic axis cannot show.
        floor = high[high > 0].min() / 100
        low, high = np.maximum(low, floor), np.maximum(high, floor)
        if np.nanmax(high) > 100 * np.nanmin(low):
            axes.set_yscale("log")
            log_axis(axes.yaxis)
    if timeline.span > 1:
        axes.fill_between(samples, low, high, color=BLUE, alpha=0.25, linewidth=0)
    axes.plot(samples, high, color=BLUE, linewidth=0.9, label="score")
    if limited:
        axes.plot(samples, limit, color=INK, linewidth=1, linestyle="--", label="limit")
        _shade(axes, timeline, high > limit, RED, "alarm")
        _shade(axes, timeline, np.isnan(high), GREY, "not scored")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, borderaxespad=0)
    if fault is not None:
        text, start = fault
        axes.axvline(start, color=ORANGE)
        axes.annotate(
            text,
            (start, 0),
            xycoords=("data", "axes fraction"),
            xytext=(6, 6),
            textcoords="offset points",
            color="#9a5a08",
            fontweight="bold",
        )
    _label_time(axes, timeline)


def draw_trend(drawing: Figure, trend: Trend, event: dict[str, Any]) -> None:
    """A panel for each channel, one above another: what it read around an event's start."""
    samples = trend.first + np.arange(len(trend.times))
    evidence = {item["channel"]: item for item in event["evidence"]}
    # A blamed channel has what was expected of it, and more room.
    heights = [1.1 if expected else 0.55 for expected in trend.expected]
    height = sum(heights) + _TITLE_INCHES * len(heights) + _TICKS_INCHES
    drawing.set(figheight=height, layout_engine="none")  # which would take most of the time
    grid = {"left": 0.085, "right": 0.97, "hspace": _TITLE_INCHES / np.mean(heights)}
    grid |= {"top": 1 - _TITLE_INCHES / height, "bottom": _TICKS_INCHES / height}
    panels = drawing.subplots(len(heights), squeeze=False, height_ratios=heights, gridspec_kw=grid)
    for index, (axes, name) in enumerate(zip(panels[:, 0], trend.channels, strict=True)):
        read, expected = (
            np.array(series[index], float).clip(-_LARGEST, _LARGEST)
            for series in (trend.read, trend.expected)
        )
        if evidence.get(name, {}).get("state") in ("fast", "slow"):  # a counter, so its rate
            read = np.diff(read, prepend=np.nan)
            read, expected = np.where(read < 0, np.nan, read), np.full_like(read, np.nan)
        axes.axvspan(event["start"] - 0.5, event["end"] + 0.5, color=RED, alpha=0.1, linewidth=0)
        if is_blamed := len(expected) > 0:
            axes.plot(samples, expected, color=ORANGE, linewidth=2.4, alpha=0.6, label="expected")
        # A reading between two gaps has no line to show it.
        is_alone = np.convolve(np.isfinite(read), [1, 4, 1])[1:-1] == 4
        colour = BLUE if is_blamed else GREY
        axes.plot(samples, read, ".-", markevery=is_alone, color=colour, lw=1.1, label="read")
        axes.set(xticks=[], xlim=(samples[0] - 0.5, samples[-1] + 0.5))
        axes.locator_params("y", nbins=3 if is_blamed else 2)
        axes.ticklabel_format(axis="y", useOffset=False, scilimits=(-6, 9))
        title = shortened(name, 56) + trend.roles.get(name, "")
        if is_blamed and (item := evidence.get(name)):
            title += f" {wording.finding(item)}"
            quoted = samples[(samples >= event["start"]) & (read == item["read"])]
            if len(quoted) and item["expected"] is not None:
                ends = [item["expected"], item["read"]]
                axes.plot(quoted[[0, 0]], ends, "o-", markevery=[1], color=RED, markersize=4)
        weight = "bold" if is_blamed else "normal"
        axes.set_title(title, fontsize=9, fontweight=weight, y=1, pad=4)
    ticks = samples[(samples - event["start"]) % max(len(samples) // 6, 10) == 0]
    times = [trend.times[tick - trend.first] or f"{tick:,}" for tick in ticks]
    axes.set_xticks(ticks, [_time_label(time) for time in times], fontsize=8)
    axes.grid(False, axis="x")
    corner = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0, "borderpad": 0}
    panels[0, 0].legend(handles=panels[0, 0].lines[1::-1], ncols=2, **corner)


def _shade(axes: Axes, timeline: Timeline, marked: np.ndarray, colour: str, label: str) -> None:
    """Tint the marked spans, under a strip that stays visible for a single one."""
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)
    runs = [(timeline.first + a * timeline.span - 0.5, (b - a) * timeline.span) for a, b in edges]
    if runs:
        across: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "color": colour}
        axes.broken_barh(runs, (0, 1), alpha=0.08, linewidth=0, **across)
        axes.broken_barh(runs, (0.98, 0.02), linewidth=1, label=label, gid=label, **across)


def _label_time(axes: Axes, timeline: Timeline) -> None:
    if not any(timeline.times):
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.set_xlabel("sample")
        return
    spans = np.unique(np.linspace(0, len(timeline.times) - 1, 7).astype(int))
    labels = [_time_label(timeline.times[span] or "") for span in spans]
    axes.set_xticks(timeline.first + timeline.span * spans, labels, fontsize=8)


def _time_label(time: str) -> str:
    return re.sub(r" |(?<=\d)T(?=\d)", "\n", shortened(time, 26), count=1)


def shortened(text: str, most: int) -> str:
    """Printable text, less its middle if it is too long. Tags often differ only at the end."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"
