"""How much of a file a model has learnt.

A file is known by its readings, not by its name or its bytes. So it may be renamed, grow, or be
saved again with its columns in another order, and another file may take its name.
"""

import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eigenstream.runtime.batch import Batch


@dataclass
class Bookmark:
    path: str
    rows: int = 0
    #: A checksum of the first row and its time.
    opening: int = 0
    #: The sum of the rows' bits, which does not depend on how they were cut into batches.
    checksum: int = 0
    #: The last row's part of that sum. It is not compared: a logger may have been writing it.
    last: int = 0

    @classmethod
    def start(cls, location: str) -> "Bookmark":
        return cls(os.path.realpath(location))

    def advance(self, batch: Batch) -> None:
        if len(batch):
            if self.rows == 0:
                self.opening = opening(batch)
            self.rows += len(batch)
            self.checksum = (self.checksum + _sum_of_bits(batch.values)) % 2**64
            self.last = _sum_of_bits(batch.values[-1:])

    def skip(self, batches: Iterator[Batch]) -> Batch | None:
        """Read as far as this mark; return the rest of that batch, or None if the rows differ."""
        seen = Bookmark(self.path)
        for batch in batches:
            wanted = self.rows - seen.rows
            seen.advance(batch[:wanted])
            if seen.rows == self.rows:
                if (seen.checksum - seen.last - self.checksum + self.last) % 2**64:
                    return None
                self.checksum, self.last = seen.checksum, seen.last
                return batch[wanted:]
        return None


def opening(batch: Batch) -> int:
    return zlib.crc32(repr((batch.values[0].tolist(), batch.time_of(0))).encode())


def _sum_of_bits(values: np.ndarray) -> int:
    parts = (values.real, values.imag) if np.iscomplexobj(values) else (values,)
    return sum(int(part.view(f"u{part.itemsize}").sum(dtype=np.uint64)) for part in parts) % 2**64
