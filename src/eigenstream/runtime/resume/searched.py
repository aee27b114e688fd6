"""The file in which learnt rows are sought, and what is found there."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from eigenstream.runtime.batch import Batch
from eigenstream.runtime.resume.bookmark import Bookmark
from eigenstream.runtime.resume.record import Record

#: The rows from which a file's precision is told.
SAMPLED_ROWS = 128

#: Reads a file's rows, each time from the same one.
Read = Callable[[], Iterable[Batch]]


class Overlap(NamedTuple):
    """Rows that were learnt from the file ``known``; with a ``doubt``, they may not have been."""

    known: Bookmark
    rows: np.ndarray
    #: Those that were seen to agree.
    agreeing: np.ndarray
    doubt: str = ""
    #: Whether each has a learnt row in its place, so that none that is new lies among them.
    is_paired: bool = True


class SearchedFile:
    """A file's record, with the means to read its rows again."""

    def __init__(self, read: Read) -> None:
        self.read, parts = read, list[Record]()
        for batch in read():
            if not parts:
                self.first_time = batch.time_of(0)
                # An export has no reading of a slow tag until its first.
                is_read = batch.hashed[0] == batch.hashed[0]
                self.onsets = np.where(is_read.any(axis=0), is_read.argmax(axis=0), len(batch))
            parts.append(Record.of(batch, parts[-1].rows if parts else 0, SAMPLED_ROWS))
        self.record, self.is_fleet = Record.joined(parts), batch.keys is not None
        self.is_unfinished, self.last_time = batch.is_unfinished, batch.time_of(-1)

    def cells(self) -> Iterator[tuple[int, np.ndarray]]:
        start = 0
        for batch in self.read():
            yield start, batch.hashed[0]
            start += len(batch)

    def cells_at(self, rows: np.ndarray) -> np.ndarray:
        """The readings in some rows, which are in order."""
        pieces = (
            cells[rows[slice(*rows.searchsorted([start, start + len(cells)]))] - start]
            for start, cells in self.cells()
        )
        return np.concatenate(list(pieces))
