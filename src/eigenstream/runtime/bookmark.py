"""How much of a file a model has learnt.

A file is known by its readings, not by its name or its bytes. So it may be renamed, grow, or be
saved again with its columns in another order, and another file may take its name.
"""

import zlib
from dataclasses import dataclass

import numpy as np

from eigenstream.runtime.batch import Batch
from eigenstream.runtime.history import Count
from eigenstream.runtime.outline import SPAN, Outline


@dataclass(eq=False)
class Bookmark:
    """The first ``rows`` rows of a file are in the model."""

    #: The file's name, without its folder.
    name: str
    rows: Count = 0
    #: A checksum of the first row and its time.
    opening: int = 0
    #: The sum of the rows' bits, which does not depend on how they were cut into batches.
    checksum: int = 0
    #: The last row's part of that sum, and its time.
    last: int = 0
    last_time: str | None = None
    #: Kept for the latest files only.
    outline: Outline | None = None

    def advance(self, batch: Batch) -> None:
        if len(batch):
            if self.rows == 0:
                self.opening, self.outline = opening(batch), Outline.start(batch)
            self.rows += len(batch)
            self.checksum = (self.checksum + _sum_of_bits(batch.signed)) % 2**64
            self.last = _sum_of_bits(batch.signed[-1:])
            self.last_time = batch.time_of(len(batch) - 1)
            if self.outline is not None:
                self.outline.extend(batch, self.rows)

    def agrees_with(self, other: "Bookmark") -> bool:
        """Whether both cover the same rows, apart from a last one that was being written."""
        difference = self.checksum - self.last - other.checksum + other.last
        return self.rows == other.rows and difference % 2**64 == 0

    def short_overlap(self, first: Batch) -> int:
        """How many of a file's first rows end this one, where that is too few for an outline."""
        times = [first.time_of(row) for row in range(min(len(first), SPAN))]
        if self.last_time is None or self.last_time not in times or len(set(times)) < len(times):
            return 0
        rows = times.index(self.last_time) + 1
        is_same = rows <= self.rows and _sum_of_bits(first.signed[rows - 1 : rows]) == self.last
        return rows * is_same


def opening(batch: Batch) -> int:
    return zlib.crc32(repr((batch.signed[0].tolist(), batch.time_of(0))).encode())


def _sum_of_bits(values: np.ndarray) -> int:
    parts = (values.real, values.imag) if np.iscomplexobj(values) else (values,)
    return sum(int(part.view(f"u{part.itemsize}").sum(dtype=np.uint64)) for part in parts) % 2**64
