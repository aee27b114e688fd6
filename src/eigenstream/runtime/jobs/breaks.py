"""Rows that follow missing ones. A counter's step across such a break is not its rate."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from eigenstream.fleet import Fleet
from eigenstream.kernels.monitor_rows import AFTER_BREAK
from eigenstream.runtime.batch import Batch
from eigenstream.runtime.stopwatch import Stopwatch

#: A break is this many times as long as the longer of the two steps before it.
_BREAK = 1.5
_FEW_ROWS = 20  # which are quicker to take one by one, as a live source gives them
_UNKNOWN = (math.nan,) * 3


def mark_breaks(
    batch: Batch, stopwatch: Stopwatch, latest: dict[str, list[float]], model: Any = None
) -> Batch:
    """The batch with those rows' ``kinds``. ``latest`` keeps each machine's last three times.

    A large batch's times are slow to read, so it is left alone if ``model`` can have no counter.
    """
    if batch.times is None:
        return batch
    if len(batch) <= _FEW_ROWS:
        rows = [row for row in range(len(batch)) if _follows_break(batch, row, stopwatch, latest)]
    else:
        rows = _rows_after_breaks(batch, stopwatch, latest, model)
    if not rows:
        return batch
    kinds = batch.all_kinds.copy()
    kinds[rows] += AFTER_BREAK
    return replace(batch, kinds=kinds)


def _follows_break(
    batch: Batch, row: int, stopwatch: Stopwatch, latest: dict[str, list[float]]
) -> bool:
    key = "" if batch.keys is None else str(batch.keys[row])
    if (time := stopwatch.seconds_at(batch.time_of(row))) is None:
        return False
    a, b, c = [*_UNKNOWN, *latest.get(key, ())][-3:]
    latest[key] = [*latest.get(key, ()), time][-3:]
    return time - c > _BREAK * max(b - a, c - b)


def _rows_after_breaks(
    batch: Batch, stopwatch: Stopwatch, latest: dict[str, list[float]], model: Any
) -> list[int]:
    keys, order, counts = batch.by_machine()
    if model is not None and not _may_have_counter(model, keys):
        for key in keys:
            latest.pop(key, None)
        return []
    # Each machine's times, after the three that it had before.
    earlier = [[*_UNKNOWN, *latest.get(key, ())][-3:] for key in keys]
    starts = np.repeat(counts.cumsum() - counts, 3)
    times = np.insert(stopwatch.seconds_of(batch)[order], starts, np.ravel(earlier))
    lasts = times[(counts + 3).cumsum()[:, None] - [3, 2, 1]].tolist()
    latest |= {key: [t for t in last if t == t] for key, last in zip(keys, lasts, strict=True)}
    own = np.arange(len(batch)) + np.repeat(3 * np.arange(1, len(keys) + 1), counts)
    steps = np.diff(times, prepend=np.nan)
    return list(order[steps[own] > _BREAK * np.maximum(steps[own - 1], steps[own - 2])])


def _may_have_counter(model: Any, keys: list[str]) -> bool:
    """Whether these machines have one, or may find one in a warm-up."""
    if not isinstance(model, Fleet):
        return bool(not model.ready or model.state.meters.is_counter.any())
    if not model.state.places.keys() >= set(keys):
        return True
    states = model.states_of(keys)
    return bool(states.meters.is_counter.any() or states.age.min() < model.model.warmup)
