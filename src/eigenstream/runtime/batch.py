"""Some rows of a stream."""

import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenstream.io import Source
from eigenstream.windows import Windower

_MAX_CELLS, _FLEET_CELLS = 2**20, 2**22
_MAX_KEPT_BYTES = 32 << 20


@dataclass(frozen=True)
class Batch:
    values: np.ndarray
    #: An Arrow array with a time for each row, or None.
    times: Any
    #: Whether it ends in a file's last line, and that may be half written.
    is_unfinished: bool = False
    #: An Arrow array with each row's machine, or None.
    keys: Any = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Batch":
        times = None if self.times is None else self.times[rows]
        keys = None if self.keys is None else self.keys[rows]
        return Batch(self.values[rows], times, self.is_unfinished, keys)

    def take(self, rows: np.ndarray) -> "Batch":
        """Some of a fleet's rows, by number."""
        times = None if self.times is None else self.times.take(rows)
        return Batch(self.values.take(rows, 0), times, self.is_unfinished, self.keys.take(rows))

    @cached_property
    def signed(self) -> np.ndarray:
        """The values by which rows are recognised, in which machines that read alike differ."""
        if self.keys is None:
            return self.values
        keys = self.keys.dictionary_encode(null_encoding="encode")
        offsets = [zlib.crc32(str(key).encode()) % 2**20 for key in keys.dictionary.to_pylist()]
        return np.asarray(self.values + np.array(offsets, float)[keys.indices.to_numpy(), None])

    def after(self, earlier: "Batch | None") -> "Batch":
        """The rows of ``earlier``, and then these."""
        return self if earlier is None else joined([earlier, self])

    def time_of(self, row: int) -> str | None:
        time = None if self.times is None else self.times[row]
        return str(time) if time is not None and time.is_valid else None

    def runs_backwards(self) -> bool:
        """Whether the first times keep falling. In any spelling, their text then falls too."""
        rows: Any = range(len(self))
        if self.keys is not None and len(self):
            rows = pc.indices_nonzero(pc.equal(self.keys, self.keys[0]))[:30].to_pylist()
        times = [self.time_of(row) or "" for row in rows[:30]]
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


def joined(parts: list[Batch]) -> Batch:
    times, keys = (
        None if arrays[0] is None else pa.concat_arrays(arrays)
        for arrays in ([part.times for part in parts], [part.keys for part in parts])
    )
    return Batch(np.concatenate([part.values for part in parts]), times, keys=keys)


def batches_of(source: Source) -> Iterator[Batch]:
    """A source's rows. A fleet's file gives large batches, as each machine in one costs time."""
    waiting: list[Batch] = []
    for block in source:
        batch = Batch(block.values, block.times, source.is_unfinished, block.keys)
        if source.machine_column and not source.live:
            raise ValueError(several_machines(source))
        if waiting and (batch.is_unfinished or sum(b.values.size for b in waiting) > _FLEET_CELLS):
            yield joined(waiting)
            waiting = []
        if batch.keys is None or source.live or batch.is_unfinished:
            yield batch
        else:
            waiting.append(batch)
    if waiting:
        yield joined(waiting)


def several_machines(source: Source) -> str:
    column = source.machine_column
    merged = "" if source.live else f", or `exclude={column!r}` to take them as one"
    return (
        f"{source.name} holds several machines, which {column!r} tells apart. Add `by={column!r}` "
        f"for a model of each{merged}."
    )


class Cursor:
    """Batches, taken by counts of rows."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        self.row = 0
        self._batches = iter(batches)
        self._left: list[Batch] = []

    def take(self, count: int) -> Iterator[Batch]:
        stop = self.row + count
        while self.row < stop and (batch := next(iter(self), None)) is not None:
            if len(batch) > stop - self.row:
                batch, self._left = batch[: stop - self.row], [batch[stop - self.row :]]
            self.row += len(batch)
            yield batch

    def __iter__(self) -> Iterator[Batch]:
        left, self._left = self._left, []
        return chain(left, self._batches)


class Replay:
    """A file's batches from row ``start`` on, as often as asked: from memory, if they are few."""

    def __init__(
        self, source: Source, start: int = 0, ahead: Iterator[Batch] | None = None
    ) -> None:
        self._source, self._start = source, start
        self._ahead = ahead or batches_of(source)
        self._kept: list[Batch] | None = []

    def first(self) -> Batch | None:
        return next(filter(len, self), None)

    def __iter__(self) -> Iterator[Batch]:
        kept = self._rewind()
        yield from kept
        size = sum(batch.values.nbytes for batch in kept)
        for batch in self._ahead:
            size += batch.values.nbytes
            kept.append(batch)
            if size > _MAX_KEPT_BYTES and len(kept) > 1:
                kept, self._kept = [], None
            yield batch

    def for_the_last_time(self) -> Iterator[Batch]:
        return chain(self._rewind(), self._ahead)

    def _rewind(self) -> list[Batch]:
        if self._kept is None:
            cursor = Cursor(batches_of(self._source))
            deque(cursor.take(self._start), maxlen=0)
            self._ahead, self._kept = iter(cursor), []
        return self._kept
