"""How much of a file a model has learnt.

A file is known by its readings, not by its name or its bytes. So it may be renamed, grow, or be
saved again with its columns in another order, and another file may take its name.
"""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from eigenstream.runtime.batch import Batch
from eigenstream.runtime.events.history import Count
from eigenstream.runtime.hashing import RUN, hashes_of, real_cells
from eigenstream.runtime.resume.record import Record

#: The most rows that are known one by one, at 12 bytes each.
MOST_HASHED = 2**24


@dataclass(eq=False)
class Bookmark:
    """The first ``rows`` rows of a file are in the model."""

    #: The file's name, without its folder.
    name: str
    rows: Count = 0
    #: A checksum of the first row and its time.
    opening: int = 0
    #: The sum of the rows' bits, the last row's part of that sum, and its time.
    checksum: int = 0
    last: int = 0
    last_time: str | None = None
    #: The time of the first row; in format 2, of an early one.
    first_time: str | None = None
    #: A checksum of all rows but the last, in their order. None where only their sum is known.
    order: int | None = None
    #: Whether the last row came from a line that may have been half written.
    is_unfinished: bool = False
    #: Whether the model has other channels now, so that the checksums tell nothing.
    is_outdated: bool = False

    def __post_init__(self) -> None:
        self._parts: list[Record] = []
        self._all_in_order = 0

    @property
    def record(self) -> Record | None:
        """None if the hidden file that held it is lost."""
        if len(self._parts) > 1:
            self._parts = [Record.joined(self._parts)]
        return self._parts[0] if self._parts else None

    def keep(self, record: Record) -> None:
        self._parts = [record]

    @property
    def identity(self) -> str:
        return f"{self.opening}-{self.rows}-{self.order}-{self.last}"

    def advance(self, batch: Batch) -> None:
        """Take the next rows, of a bookmark that this run began."""
        if not self.rows:
            self.opening, self.first_time = opening(batch), batch.time_of(0)
        start, self.rows = self.rows, self.rows + len(batch)
        self._parts = [*self._parts, Record.of(batch, start)]
        if self.rows > MOST_HASHED:
            self._parts = [Record.joined([part.thinned() for part in self._parts])]
        weighted = np.arange(2 * start + 1, 2 * self.rows, 2, dtype=np.uint64) * batch.hashed[2]
        self.order = (self._all_in_order + int(weighted[:-1].sum())) % 2**64
        self._all_in_order = self.order + int(weighted[-1])
        bits = bits_of(batch)
        self.checksum = (self.checksum + int(bits.sum(dtype=np.uint64))) % 2**64
        self.last, self.last_time = int(bits[-1].sum(dtype=np.uint64)), batch.time_of(-1)
        self.is_unfinished = batch.is_unfinished

    def change_channels(self, origins: list[int | None]) -> None:
        """Keep the marks' readings for the channels as they are now, given their old places."""
        self.is_outdated = True
        # The record is then stored under a new name, and a crash leaves the old model its own.
        self.opening = zlib.crc32(repr(origins).encode(), self.opening)
        if (record := self.record) is not None:
            cells = np.pad(record.cells, ((0, 0), (0, 1)), constant_values=np.nan)
            self.keep(replace(record, cells=cells[:, [-1 if i is None else i for i in origins]]))

    def agrees_with(self, known: "Bookmark", is_fleet: bool) -> bool:
        """Whether both cover the same rows, apart from a last one that was being written."""
        difference = self.checksum - self.last - known.checksum + known.last
        is_same = difference % 2**64 == 0 if known.order is None else self.order == known.order
        # An export's last row may be the average of an interval that had not ended.
        may_be_revised = not is_fleet and self.last_time is not None and self.rows > RUN
        ends_alike = self.last_time == known.last_time and (
            self.last == known.last or may_be_revised
        )
        return self.rows == known.rows and is_same and (ends_alike or known.is_unfinished)


def opening(batch: Batch) -> int:
    first = _with_keys(batch.values[:1], None if batch.keys is None else hashes_of(batch.keys[:1]))
    return zlib.crc32(repr((first[0].tolist(), batch.time_of(0))).encode())


def bits_of(batch: Batch) -> np.ndarray:
    """The whole numbers that `Bookmark.checksum` adds up."""
    cells = real_cells(_with_keys(batch.values, None if batch.keys is None else batch.hashed[1]))
    return cells.view(f"u{cells.itemsize}")


def _with_keys(values: np.ndarray, keys: np.ndarray | None) -> np.ndarray:
    """Values in which machines that read alike differ."""
    return values if keys is None else values + (keys % 2**20).astype(float)[:, None]
