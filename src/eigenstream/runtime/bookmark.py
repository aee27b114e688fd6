"""How much of a file a model has learnt.

A file is known by its readings, not by its name or its bytes. So it may be renamed, grow, or be
saved again with its columns in another order, and another file may take its name.
"""

import io
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenstream.io.arrow import as_texts, from_numpy, from_texts, to_integers
from eigenstream.runtime.batch import Batch
from eigenstream.runtime.hashing import RUN, hashes_of, labels_of, real_cells, runs_of
from eigenstream.runtime.history import Count

#: A file keeps at most so many rows, and so many cells, as marks.
MAX_MARKS, _MAX_CELLS = 8192, 2**17
_SAMPLED_CELLS = 251
_ARRAYS = ("rows", "cells", "keys", "labels", "runs", "checksums")
#: The most rows and cells of a file whose every row is known by its label; and of a fleet's file.
LABELLED, FLEET_LABELLED = (2**17, 2**21), (2**20, 2**24)
NO_LABELS = np.empty((2, 0), np.uint64)


class Rows:
    """A batch in the form in which files are compared. It follows the rows of ``before``."""

    def __init__(self, batch: Batch, start: int = 0, before: np.ndarray | None = None) -> None:
        self.batch, self.start, self.stop = batch, start, start + len(batch)
        self.cells, self.keys, self.digests = batch.hashed
        self.recent = np.append(
            np.zeros(RUN - 1, np.uint64) if before is None else before, self.digests
        )

    @property
    def tail(self) -> np.ndarray:
        """The next batch's ``before``."""
        return self.recent[1 - RUN :].copy()

    def labels_at(self, rows: np.ndarray) -> np.ndarray:
        times, keys = self.batch.times, self.keys[rows]
        return keys if times is None else labels_of(times.take(from_numpy(rows)), keys)

    @cached_property
    def spelling(self) -> str:
        """That of the texts which labels hash."""
        times = self.batch.times
        return "" if times is None else spelling_of(as_texts(times[:RUN]).to_pylist())

    def every_row(self, earlier: np.ndarray) -> np.ndarray:
        """The label and digest of each row so far; of none if the file is untimed or too long."""
        rows, cells = LABELLED if self.batch.keys is None else FLEET_LABELLED
        is_short = self.stop <= min(rows, cells // self.cells.shape[1])
        if self.batch.times is None or not is_short or earlier.shape[1] < self.start:
            return NO_LABELS
        return np.hstack([earlier, [self.batch.labels, self.digests]])

    def checksums(self, shift: int, before: int) -> np.ndarray:
        """Running sums that depend on each row's number in a file that starts ``shift`` later."""
        odd = np.arange(2 * (self.start - shift) + 1, 2 * (self.stop - shift), 2).view(np.uint64)
        odd *= self.digests
        odd[:1] += np.uint64(before)
        return np.cumsum(odd, out=odd)


@dataclass(frozen=True, eq=False)
class Marks:
    """Every so many rows of a file and its last ones, in all channels. They are not shared."""

    spacing: int
    #: How the file spells its times. Those of another spelling cannot be compared.
    spelling: str
    rows: np.ndarray
    cells: np.ndarray
    keys: np.ndarray
    #: A hash of the time and the key.
    labels: np.ndarray
    #: The hash of the run that ends at each; 0 where too few of its rows differ to identify it.
    runs: np.ndarray
    #: Of all the rows up to each.
    checksums: np.ndarray
    #: See `Rows.every_row`.
    every_row: np.ndarray

    def thinned(self, most: int) -> "Marks":
        length, spacing = int(self.rows[-1]) + 1, self.spacing
        while length > most * spacing:
            spacing *= 2
        kept = np.flatnonzero((self.rows % spacing == 0) | (self.rows >= length - min(RUN, most)))
        arrays: Any = {name: getattr(self, name).take(kept, 0) for name in _ARRAYS}
        return replace(self, spacing=spacing, **arrays)

    @classmethod
    def of(cls, rows: Rows, checksums: np.ndarray, earlier: "Marks | None") -> "Marks":
        most = min(max(_MAX_CELLS // rows.cells.shape[1], 1), MAX_MARKS)
        spacing = 1 << ((rows.stop - 1) // most).bit_length()
        count, last = len(checksums), max(len(checksums) - min(RUN, most), 0)
        own = np.append(np.arange(-rows.start % spacing, last, spacing), np.arange(last, count))
        digests = rows.recent[own + np.arange(RUN)[:, None]]
        is_lively = (digests[1:] != digests[:-1]).sum(axis=0) >= RUN // 2
        runs = runs_of(digests)[0] * (is_lively & (own + rows.start >= RUN - 1))
        cells, keys, labels = rows.cells.take(own, 0), rows.keys[own], rows.labels_at(own)
        values = own + rows.start, cells, keys, labels, runs, checksums[own]
        arrays = dict(zip(_ARRAYS, values, strict=True))
        if earlier is not None:
            arrays = {key: np.concatenate([getattr(earlier, key), arrays[key]]) for key in arrays}
        spelling = earlier.spelling if earlier and earlier.spelling else rows.spelling
        every_row = rows.every_row(earlier.every_row if earlier else NO_LABELS)
        return cls(spacing, spelling, every_row=every_row, **arrays).thinned(most)

    @cached_property
    def digits(self) -> int:
        return usual_digits(self.cells)

    @cached_property
    def landmarks(self) -> tuple[np.ndarray, np.ndarray]:
        """The runs by which the file is noticed, and their rows. One that repeats is of no use."""
        chosen = np.flatnonzero((self.rows % RUN == 0) | (self.rows == self.rows[-1]))
        runs, firsts, counts = np.unique(self.runs[chosen], True, return_counts=True)
        is_single = (counts == 1) & (runs != 0)
        return runs[is_single], self.rows[chosen[firsts[is_single]]]

    def pack(self) -> bytes:
        np.savez(packed := io.BytesIO(), *(getattr(self, field.name) for field in fields(self)))
        return packed.getvalue()

    @classmethod
    def unpack(cls, packed: bytes) -> "Marks":
        spacing, spelling, *arrays = np.load(io.BytesIO(packed)).values()
        return cls(int(spacing), str(spelling), *arrays)


def spelling_of(times: Iterable[str | None]) -> str:
    """The first time's punctuation, and the most decimals in any."""
    if not (texts := list(filter(None, times))):
        return ""
    decimals = max(len(re.sub(r".*[.,](\d+)\D*$|.*", r"\1", text)) for text in texts)
    return re.sub(r"^-|[.,]\d+$|[^\W_]", "", texts[0]) + str(decimals)


def by_label(labels: np.ndarray) -> np.ndarray:
    """Labels in rising order, their digests and their rows. A label that repeats counts up."""
    ordered = labels[0][order := labels[0].argsort()]
    if (ordered[1:] == ordered[:-1]).any():  # coarse times, or the hour that repeats in autumn
        order = labels[0].argsort(kind="stable")
        ordered += (np.arange(len(order)) - ordered.searchsorted(ordered)).astype(np.uint64)
    return np.stack([ordered, labels[1][order], order.astype(np.uint64)])


def usual_digits(cells: np.ndarray) -> int:
    """The significant digits of the longer readings in a sample, which rounding cuts."""
    picks = np.arange(_SAMPLED_CELLS)
    sample = cells[picks * 7919 % len(cells), picks % cells.shape[1]].tolist()
    most = np.finfo(cells.dtype).precision - 1
    digits = sorted(len(f"{abs(x):.{most}e}"[: most + 2].rstrip("0")) for x in sample if x == x)
    return digits[len(digits) * 19 // 20] if digits else 0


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
    #: A checksum of all rows but the last, in their order.
    order: int | None = None
    #: Whether the last row came from a line that may have been half written.
    is_unfinished: bool = False

    def __post_init__(self) -> None:
        self.marks: Marks | None = None
        self._tail: np.ndarray | None = None

    @property
    def identity(self) -> str:
        return f"{self.opening}-{self.rows}-{self.order}-{self.last}"

    def advance(self, batch: Batch) -> None:
        """Take the next rows, of a bookmark that this run began."""
        rows = Rows(batch, self.rows, self._tail)
        before = 0 if self.marks is None else int(self.marks.checksums[-1])
        checksums = rows.checksums(0, before)
        self.marks, self._tail = Marks.of(rows, checksums, self.marks), rows.tail
        if not self.rows:
            self.opening, self.first_time = opening(batch), batch.time_of(0)
        self.rows, self.order = rows.stop, int(checksums[-2]) if len(batch) > 1 else before
        sums = _with_keys(batch.values, rows.keys if batch.keys is not None else None)
        self.checksum = (self.checksum + _sum_of_bits(sums)) % 2**64
        self.last, self.last_time = _sum_of_bits(sums[-1:]), batch.time_of(len(batch) - 1)
        self.is_unfinished = batch.is_unfinished

    def agrees_with(self, known: "Bookmark") -> bool:
        """Whether both cover the same rows, apart from a last one that was being written."""
        difference = self.checksum - self.last - known.checksum + known.last
        is_same = difference % 2**64 == 0 if known.order is None else self.order == known.order
        # An export's last row may be the average of an interval that had not ended.
        is_lone = self.marks is not None and not self.marks.keys[-1]
        may_be_revised = is_lone and self.last_time is not None and self.rows > RUN
        ends_alike = self.last_time == known.last_time and (
            self.last == known.last or may_be_revised
        )
        return self.rows == known.rows and is_same and (ends_alike or known.is_unfinished)

    def last_row_in(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Which of some rows have the readings of the last one learnt, and which have its time."""
        values = _with_keys(rows.batch.values, None if rows.batch.keys is None else rows.keys)
        has_time = np.zeros(len(values), bool)
        if self.last_time is not None and (times := rows.batch.times) is not None:
            with suppress(pa.ArrowException):  # they are times of another kind
                last = from_texts([self.last_time]).cast(times.type)[0]
                has_time = to_integers(pc.equal(times, last)) > 0
        return _bits(values).sum(axis=1, dtype=np.uint64) == self.last, has_time


def opening(batch: Batch) -> int:
    first = _with_keys(batch.values[:1], None if batch.keys is None else hashes_of(batch.keys[:1]))
    return zlib.crc32(repr((first[0].tolist(), batch.time_of(0))).encode())


def _with_keys(values: np.ndarray, keys: np.ndarray | None) -> np.ndarray:
    """Values in which machines that read alike differ."""
    return values if keys is None else values + (keys % 2**20).astype(float)[:, None]


def _bits(values: np.ndarray) -> np.ndarray:
    cells = real_cells(values)
    return cells.view(f"u{cells.itemsize}")


def _sum_of_bits(values: np.ndarray) -> int:
    return int(_bits(values).sum(dtype=np.uint64))
