"""What the order of a whole file's readings says about its tags."""

import numpy as np

from eigenstream.io.pivot import READING


class Order:
    """Tallies how time moves from one reading to the next, and ``by_tag`` within each tag."""

    def __init__(self, by_tag: bool) -> None:
        self._by_tag = by_tag
        # Steps back, none and forward in time: within a run of one tag, and between runs.
        self._steps = np.zeros((2, 3), int)
        self._last = self._last_of_each = np.zeros(0, READING)
        self._forward = self._back = 0.0

    def add(self, readings: np.ndarray) -> None:
        """Take the next readings."""
        times, tags = (np.append(self._last[name], readings[name]) for name in ("time", "tag"))
        kinds = 3 * (np.diff(tags) != 0) + np.sign(np.diff(times)) + 1
        self._steps += np.bincount(kinds, minlength=6).reshape(2, 3)
        self._last = readings[-1:] if len(readings) else self._last
        if self._by_tag:
            readings = np.concatenate([self._last_of_each, readings])
            series = readings["key"].astype(np.int64) << 32 | readings["tag"]
            order = np.argsort(series, kind="stable")
            is_last = np.diff(series[order], append=-1) != 0
            steps = np.diff(readings["time"][order].astype(float))[~is_last[:-1]]
            self._forward += steps[steps > 0].sum()
            self._back -= steps[steps < 0].sum()
            self._last_of_each = readings[order[is_last]]

    @property
    def is_grouped(self) -> bool:
        """Whether the tag changes, but seldom."""
        return bool(0 < self._steps[1].sum() < self._steps.sum() / 4)

    @property
    def is_in_turn(self) -> bool:
        """Whether tags follow one another in time, as a label on one sensor's rows does."""
        within, between = self._steps
        onward = between[0 if within[0] > within[2] else 2]
        return self.is_grouped and bool(2 * onward > between.sum())

    @property
    def is_repeated(self) -> bool:
        """Whether tags go over the same time again, as two series under one name do."""
        return min(self._forward, self._back) > max(self._forward, self._back) / 3
