"""Rows that follow missing ones. A counter's step across such a break is not its rate."""

import math
from dataclasses import replace

import numpy as np

from eigenstream.fleet import encoded, grouped
from eigenstream.kernels.monitor.loop import AFTER_BREAK
from eigenstream.runtime.batch import Batch
from eigenstream.runtime.stopwatch import Stopwatch

#: A break is this many times as long as the longer of the two steps before it.
_BREAK = 1.5
_UNKNOWN = (math.nan,) * 3


def mark_breaks(batch: Batch, stopwatch: Stopwatch, latest: dict[str, list[float]]) -> Batch:
    """The batch with those rows' ``kinds``. ``latest`` keeps each machine's last three times."""
    if batch.times is None:
        return batch
    keys, order, counts = [""], np.arange(len(batch)), np.array([len(batch)])
    if batch.keys is not None:
        keys, codes = encoded(batch.keys)
        order, counts = grouped(codes, len(keys)), np.bincount(codes)
    # Each machine's times, after those that it had before.
    earlier = [[*_UNKNOWN, *latest.get(key, ())][-3:] for key in keys]
    starts = np.repeat(counts.cumsum() - counts, 3)
    times = np.insert(stopwatch.seconds_of(batch)[order], starts, np.ravel(earlier))
    own = np.arange(len(batch)) + np.repeat(3 * np.arange(1, len(keys) + 1), counts)
    steps = np.diff(times, prepend=np.nan)
    is_break = steps[own] > _BREAK * np.maximum(steps[own - 1], steps[own - 2])
    for key, last in zip(
        keys, times[(counts + 3).cumsum()[:, None] - [3, 2, 1]].tolist(), strict=True
    ):
        latest[key] = [time for time in last if time == time]
    if not is_break.any():
        return batch
    kinds = np.zeros(len(batch), np.uint8) if batch.kinds is None else batch.kinds.copy()
    kinds[order[is_break]] += AFTER_BREAK
    return replace(batch, kinds=kinds)
