"""Bearings over time, beside the array that heard them."""

import numpy as np
from matplotlib.figure import Figure

from eigenstream.direction import Reports, WidebandMUSIC
from eigenstream.report.style import BLUE, INK, ORANGE


def draw_bearings(figure: Figure, finder: WidebandMUSIC, reports: Reports) -> None:
    """Draw a dot for each source at each time, larger with its share of the votes."""
    grid = figure.add_gridspec(3, 3)
    timeline = figure.add_subplot(grid[: 2 if finder.elevation else 3, :2])
    timeline.set(title="Bearings", ylabel="Azimuth (°)", ylim=(-8, 368), yticks=range(0, 361, 45))
    panels = [(timeline, reports.azimuth)]
    if finder.elevation:
        timeline.tick_params(labelbottom=False)
        heights = figure.add_subplot(grid[2, :2], sharex=timeline)
        lowest = 0 if finder.array.dimension == 2 and finder.array.frame[2, 2] > 0.99 else -90
        heights.set(ylabel="Elevation (°)", ylim=(lowest - 5, 95), yticks=range(lowest, 91, 45))
        panels.append((heights, reports.elevation))
    times = np.broadcast_to(reports.time[:, None], reports.azimuth.shape)
    for axes, angles in panels:
        sizes = 4 + 30 * np.nan_to_num(reports.share)
        axes.scatter(times, angles, sizes, BLUE, linewidths=0, rasterized=times.size > 5000)
    panels[-1][0].set(xlabel="Seconds", xlim=(0, reports.time[-1] + finder.interval))

    plan = figure.add_subplot(grid[:, 2], projection="polar")
    plan.set(title="Channels and sources, from +z", ylim=(0, 1), yticks=[])
    centred = finder.array.positions - finder.array.positions.mean(axis=0)
    places = centred[:, :2] @ [1, 1j] * (0.8 / finder.array.aperture)
    plan.scatter(np.angle(places), np.abs(places), 16, INK)
    for channel, place in enumerate(places[:16], 1):
        at = np.angle(place), abs(place)
        plan.annotate(str(channel), at, (4, 4), textcoords="offset points")
    overall = finder.overall().azimuth
    for azimuth in overall[np.isfinite(overall)]:
        plan.plot(np.radians([azimuth, azimuth]), [0.55, 1], color=ORANGE, linewidth=2.5)
        box = {"boxstyle": "round", "facecolor": "white", "edgecolor": ORANGE}
        plan.text(np.radians(azimuth), 0.78, f"{azimuth:.0f}°", ha="center", va="center", bbox=box)
