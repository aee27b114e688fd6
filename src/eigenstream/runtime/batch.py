"""Some rows of a stream."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from eigenstream.io import Source
from eigenstream.windows import Windower

_MAX_CELLS = 2**20


@dataclass(frozen=True)
class Batch:
    values: np.ndarray
    #: An Arrow array with a time for each row, or None.
    times: Any

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Batch":
        return Batch(self.values[rows], None if self.times is None else self.times[rows])

    def time_of(self, row: int) -> str | None:
        time = None if self.times is None else self.times[row]
        return str(time) if time is not None and time.is_valid else None

    def runs_backwards(self) -> bool:
        """Whether the first times keep falling. In any spelling, their text then falls too."""
        times = [self.time_of(row) or "" for row in range(min(len(self), 30))]
        steps = list(pairwise(time for time in times if time[:1].isalnum()))  # none negative
        return sum(b < a for a, b in steps) >= 10 and sum(b > a for a, b in steps) <= 2

    def samples(self, windower: Windower | None) -> "Iterator[Batch]":
        """The rows themselves, or the windows that they complete, each with its last row's time."""
        if windower is None:
            if len(self):
                yield self
            return
        # Overlapping windows are many times the size of their rows.
        step = max(1, _MAX_CELLS * windower.hop // (windower.window * self.values.shape[1]))
        for start in range(0, len(self), step):
            rows = self[start : start + step]
            windows = windower.push(rows.values)
            if len(windows):
                yield Batch(windows, None if rows.times is None else rows.times.take(windower.ends))


def batches_of(source: Source) -> Iterator[Batch]:
    return (Batch(block.values, block.times) for block in source)
