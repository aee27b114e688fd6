"""How far apart each machine's rows are."""

from typing import NamedTuple

import numpy as np

from eigenstream.io.options import spelt_duration

#: Intervals this near their median count as regular, and counts of scans as equal.
_TOLERANCE = 0.25
#: A spacing this near a round one is taken to be that one, measured with jitter.
_ROUNDING = 0.05
_ROUND_SECONDS = np.array([1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1800, 3600, 86_400])
_ROUND = np.concatenate(
    [np.outer([10**6, 10**7, 10**8], [1, 2, 5]).ravel(), _ROUND_SECONDS * 10**9]
)


class Spacing(NamedTuple):
    """Rows on a grid, or a row for each scan of the tags. Times are in nanoseconds."""

    #: The step of the grid, or else the usual time between scans (0 if unknown).
    step: int
    is_grid: bool = False
    #: Rows stand at ``offset`` plus multiples of the step, and take readings from ``lead`` before.
    offset: int = 0
    lead: int = 0
    #: A longer silence than this ends a scan.
    pause: int = 0

    def describe(self) -> str:
        """The spacing in words."""
        if self.is_grid:
            return f"a row every {spelt_duration(self.step)}"
        usual = f", about every {spelt_duration(self.step)}" if self.step else ""
        return f"a row for each scan of the tags{usual}"


def find_spacings(
    readings: np.ndarray, every: int | None, is_stamped: bool
) -> list[tuple[np.ndarray, Spacing | None]]:
    """The machines of these readings, in groups of one pace, and the spacing if they show one."""
    if every:
        grid = _grid(readings["time"], every) if is_stamped else Spacing(every, True)
        return [(np.unique(readings["key"]), grid)]
    series = readings["key"].astype(np.int64) << 32 | readings["tag"]
    order = np.lexsort((readings["time"], series))
    times, keys = readings["time"][order], readings["key"][order]
    is_first = np.diff(series[order], prepend=-1) != 0
    intervals = np.where(is_first, 0, np.diff(times, prepend=0))
    # A machine's pace is the geometric mean of its intervals, to within the tolerance.
    logs = np.bincount(keys, np.log(np.maximum(intervals, 1))) / np.log(1 + _TOLERANCE)
    paces = np.round(logs / np.maximum(np.bincount(keys, intervals > 0), 1))[keys]
    groups = (paces == pace for pace in np.unique(paces))
    return [
        (np.unique(keys[g]), _spacing(times[g], keys[g], intervals[g], is_first[g], is_stamped))
        for g in groups
    ]


def _spacing(
    times: np.ndarray,
    keys: np.ndarray,
    intervals: np.ndarray,
    is_first: np.ndarray,
    is_stamped: bool,
) -> Spacing | None:
    if not len(intervals := intervals[intervals > 0]):
        return None
    short, low, median = np.quantile(intervals, [0.1, 0.25, 0.5], method="lower")
    is_regular = np.mean(abs(intervals - median) <= _TOLERANCE * median) > 1 - _TOLERANCE
    # Tags that report changes, or at several rates, need rows as close as their short intervals.
    step = _rounded(median if is_regular else low if low < 2 * short else short)
    if not is_stamped:
        return Spacing(step, pause=step // 2)

    # Readings come in scans if pauses divide them into as many groups as the busiest tag has.
    starts, busiest = np.flatnonzero(is_first), np.zeros(keys[-1] + 1, int)
    np.maximum.at(busiest, keys[starts], np.diff(starts, append=len(times)))
    silences, is_next_key = np.diff(times[np.lexsort((times, keys))]), np.diff(keys) > 0
    for pause in (0, step // 3):
        scans = 1 + np.count_nonzero((silences > pause) | is_next_key)
        if abs(scans / busiest.sum() - 1) <= _TOLERANCE:
            return Spacing(step, pause=pause)
    return _grid(times, step)


def _rounded(step: int) -> int:
    nearest = _ROUND[abs(_ROUND - step).argmin()]
    return int(nearest if abs(nearest - step) <= _ROUNDING * step else float(f"{step:.3g}"))


def _grid(times: np.ndarray, step: int) -> Spacing:
    """Multiples of the step, unless readings cluster: a cluster is not cut in two."""
    phases = np.unique(times % step)
    silences = np.diff(phases, append=phases[0] + step)
    silence, first = int(silences.max()), int(phases[(silences.argmax() + 1) % len(phases)])
    to_multiple = -first % step
    if 2 * silence <= step:
        return Spacing(step, True, pause=step // 3)
    if to_multiple <= step - silence:
        return Spacing(step, True, 0, to_multiple + silence // 2, step // 3)
    return Spacing(step, True, first, silence // 2, step // 3)
