"""Some rows of a stream."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenstream.fleet import encoded, grouped
from eigenstream.io import Source
from eigenstream.io.arrow import from_numpy
from eigenstream.runtime.hashing import digests_of, hashes_of, real_cells
from eigenstream.windows import Windower

_MAX_CELLS, _FLEET_CELLS = 2**20, 2**22
_MAX_KEPT_BYTES = 32 << 20


@dataclass(frozen=True)
class Batch:
    values: np.ndarray
    #: Arrow arrays with each row's time and machine, or None.
    times: Any = None
    keys: Any = None
    #: The values before guessed markers became gaps; None if that changed none.
    raw: np.ndarray | None = None
    #: Whether it ends in a file's last line, and that may be half written.
    is_unfinished: bool = False
    #: Each row's kind, as `Monitor.process` takes them; None if all are normal.
    kinds: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Batch":
        return self._each(lambda array: array[rows])

    def take(self, rows: np.ndarray) -> "Batch":
        """Some rows, by number."""
        return self._each(
            lambda a: a.take(rows, 0) if isinstance(a, np.ndarray) else a.take(from_numpy(rows))
        )

    def _each(self, pick: Callable[[Any], Any]) -> "Batch":
        parts = (self.times, self.keys, self.raw, self.kinds)
        times, keys, raw, kinds = (None if part is None else pick(part) for part in parts)
        return Batch(pick(self.values), times, keys, raw, self.is_unfinished, kinds)

    @property
    def as_written(self) -> np.ndarray:
        return self.values if self.raw is None else self.raw

    @property
    def all_kinds(self) -> np.ndarray:
        return np.zeros(len(self), np.uint8) if self.kinds is None else self.kinds

    @property
    def markers(self) -> np.ndarray:
        """Which cells were guessed to mark a lost reading; without any, it has no columns."""
        if self.raw is None:
            return np.empty((len(self), 0), bool)
        return np.asarray(np.isnan(self.values) & np.isfinite(self.raw))

    @cached_property
    def hashed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The readings as real numbers, a hash of each row's key, and one of the whole row."""
        cells = real_cells(self.as_written)
        keys = np.zeros(len(self), np.uint64) if self.keys is None else hashes_of(self.keys)
        return cells, keys, digests_of(cells) + keys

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
            rows, parts, ends = self[start : start + step], [], []
            keys, order, counts = rows.by_machine()
            for key, places in zip(keys, np.split(order, counts.cumsum()[:-1]), strict=True):
                own = rows if rows.keys is None else rows.take(places)
                if len(windows := windower.push(own.values, key)):
                    last = own.take(windower.ends)
                    parts.append(
                        Batch(windows, last.times, last.keys, own._in_windows(windows, windower))
                    )
                    ends.append(places[windower.ends])
            if len(parts) > 1:
                parts = [joined(parts).take(np.concatenate(ends).argsort())]
            yield from parts

    def by_machine(self) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The machines' keys, the order that brings each one's rows together, and their counts."""
        if self.keys is None:
            return [""], np.arange(len(self)), np.array([len(self)])
        keys, codes = encoded(self.keys)
        return keys, grouped(codes, len(keys)), np.bincount(codes)

    def _in_windows(self, windows: np.ndarray, windower: Windower) -> np.ndarray | None:
        """The windows that these rows have just completed, with the markers among them put back."""
        if self.raw is None:
            return None
        raw = windows.reshape(len(windows), -1, windower.window).copy()
        rows = windower.ends[:, None] + np.arange(1 - windower.window, 1)
        raw.transpose(0, 2, 1)[rows >= 0] = self.raw[rows[rows >= 0]]
        return raw.reshape(windows.shape)


def joined(parts: list[Batch]) -> Batch:
    times, keys = (
        None if arrays[0] is None else pa.concat_arrays(arrays)
        for arrays in ([part.times for part in parts], [part.keys for part in parts])
    )
    has_raw = any(part.raw is not None for part in parts)
    raw = np.concatenate([part.as_written for part in parts]) if has_raw else None
    return Batch(np.concatenate([part.values for part in parts]), times, keys, raw)


def batches_of(source: Source) -> Iterator[Batch]:
    """A source's rows. A fleet's file gives large batches, as each machine in one costs time."""
    waiting: list[Batch] = []
    for block in source:
        batch = Batch(block.values, block.times, block.keys, block.raw, source.is_unfinished)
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
    """A file's batches, taken by counts of rows. Going back rereads it, unless the way is short."""

    def __init__(self, source: Source) -> None:
        self.row, self._source = 0, source
        self._ahead, self._left = batches_of(source), deque[Batch]()
        self._behind, self._bytes = deque[Batch](), 0

    def take(self, count: float = np.inf) -> Iterator[Batch]:
        stop = self.row + count
        while self.row < stop:
            if (batch := self._left.popleft() if self._left else next(self._ahead, None)) is None:
                return
            if len(batch) > (wanted := stop - self.row):
                self._left.appendleft(batch[int(wanted) :])
                batch = batch[: int(wanted)]
            self.row += len(batch)
            self._behind.append(batch)
            self._bytes += batch.values.nbytes
            while self._bytes - batch.values.nbytes > _MAX_KEPT_BYTES:
                self._bytes -= self._behind.popleft().values.nbytes
            yield batch

    def peek(self) -> Batch | None:
        if (batch := next(self.take(), None)) is not None:
            self.go_to(self.row - len(batch))
        return batch

    def go_to(self, row: int) -> None:
        while self.row > row and self._behind:
            self._left.appendleft(batch := self._behind.pop())
            self.row, self._bytes = self.row - len(batch), self._bytes - batch.values.nbytes
        if self.row > row:
            self.row, self._ahead, self._left = 0, batches_of(self._source), deque()
        deque(self.take(row - self.row), maxlen=0)

    def read_from(self, row: int) -> Iterator[Batch]:
        self.go_to(row)
        return self.take()

    def rest(self) -> Iterator[Batch]:
        """The remaining batches, after which there is no going back."""
        self._behind.clear()
        return chain(self._left, self._ahead)
