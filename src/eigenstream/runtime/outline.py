"""Recognising a file's rows in another file, without keeping them.

An outline holds means of 16 rows, at a bounded number of places. Rounding moves such a mean by at
most half a step, so a search finds it again in a file that was saved with fewer decimals. Each
match votes for a shift between the two files, and one with enough votes is the overlap.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenstream.io.arrow import from_texts, to_matrix
from eigenstream.runtime.batch import Batch
from eigenstream.runtime.history import Count

#: Pairs are merged four times over, unevenly, so that rows in another order have another mean.
_MERGES = (0.4142135, 0.5772156, 0.4342944, 0.5235987)
SPAN = 2 ** len(_MERGES)
_MAX_CHANNELS, _MAX_MARKS = 8, 128
#: Marks at the very end, where a short overlap lies.
_LAST_MARKS = 4
#: A mark that matches more often than this tells nothing, and would fill memory.
_MAX_MATCHES = 10_000
#: The evidence that an overlap needs, and what a mark that fails to match takes from it.
_SURE_BITS, _MISS_BITS = 24, 5


@dataclass
class Mark:
    """The mean of the rows before row ``end``, and the time of the last."""

    end: Count
    means: list[float]
    time: str | None


@dataclass
class Outline:
    channels: list[Count]
    #: The resolution with which each was written.
    steps: list[float]
    #: How times are spelt. Those of another spelling cannot be compared.
    spelling: str | None
    spacing: Annotated[int, msgspec.Meta(ge=SPAN)] = SPAN
    marks: list[Mark] = field(default_factory=list)

    def __post_init__(self) -> None:
        if {len(self.steps), *(len(mark.means) for mark in self.marks)} != {len(self.channels)}:
            raise ValueError("the lists of an outline differ in length")
        self._held: Batch | None = None

    @classmethod
    def start(cls, first: Batch) -> "Outline":
        # The noisiest channels tell files apart best: a programmed ramp is the same in all.
        rises = np.diff(_filled(first.values[:256]), axis=0) > 0
        # All that are plainly noisy rank alike, so that files share a first channel to search.
        turns = np.minimum((rises[1:] != rises[:-1]).sum(axis=0), len(rises) // 2)
        channels = np.argsort(-turns, kind="stable")[:_MAX_CHANNELS].tolist()
        return cls(channels, _steps(first, channels).tolist(), _spelling(first))

    def extend(self, batch: Batch, end: int) -> None:
        """Take the next rows, which bring the file to ``end`` of them."""
        rows = batch.after(self._held)
        self._held = rows[-_LAST_MARKS * SPAN :]
        wanted = self.thin(end, _MAX_MARKS)
        ends = np.array(sorted(wanted - {mark.end for mark in self.marks}), int)
        local = ends - (end - len(rows))
        windows = rows.signed[local[:, None] + np.arange(-SPAN, 0)[:, None, None], self.channels]
        means = _means(_filled(windows))[0].tolist()
        times = [rows.time_of(row - 1) for row in local.tolist()]
        self.marks += map(Mark, ends.tolist(), means, times)

    def thin(self, end: int, most: int) -> set[int]:
        """Keep at most so many evenly spaced marks, and the last ones. Return where they belong."""
        while end > most * self.spacing:
            self.spacing *= 2
        last = range(end, max(end - _LAST_MARKS * SPAN, SPAN - 1), -SPAN)
        wanted = {*range(self.spacing, end + 1, self.spacing), *last}
        self.marks = [mark for mark in self.marks if mark.end in wanted]
        return wanted


class Overlap(NamedTuple):
    #: Where the outlined file's first row falls in the searched one; negative if before its start.
    shift: int
    #: Whether some marks that should match do not.
    is_edited: bool


class Stretch:
    """Rows that end at row ``end`` of a file, with the work that all searches of them share."""

    def __init__(self, rows: Batch, end: int, times: pa.Array) -> None:
        self.rows, self.end = rows, end
        #: The places of the means whose last row has one of ``times``.
        self.timely = np.empty(0, int)
        if len(times) and len(rows) >= SPAN:
            self.timely = np.flatnonzero(_number(rows.times[SPAN - 1 :], times) >= 0)
        self._means: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def near(self, channel: int, keys: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
        """The places where a channel's mean is within reach of a key, and the means there."""
        if channel not in self._means:
            means = _means(_filled(self.rows.signed[:, channel]))
            self._means[channel] = means, np.sort(means)
        means, ordered = self._means[channel]
        is_hit = ordered.searchsorted(keys - reach) < ordered.searchsorted(keys + reach, "right")
        if not is_hit.any():
            return np.empty(0, int), np.empty(0)
        known = np.append(np.sort(keys[is_hit]), np.inf)
        near = np.flatnonzero(known[np.searchsorted(known[:-1], means - reach)] <= means + reach)
        return near, means[near]


def stretches(batches: Iterable[Batch], searches: "list[Search]") -> Iterator[Stretch]:
    """Each batch, after the rows before it that its first means need."""
    times = from_texts([time for search in searches if search.is_timed for time in search.times])
    held, end = None, 0
    for batch in batches:
        rows = batch.after(held)
        held, end = rows[1 - SPAN :], end + len(batch)
        yield Stretch(rows, end, times)


class Search:
    """Looks for an outline in the batches of a file whose first one is ``first``."""

    def __init__(self, outline: Outline, first: Batch) -> None:
        self._outline, marks = outline, outline.marks
        self._ends = np.array([mark.end for mark in marks])
        self._means = np.array([mark.means for mark in marks])
        steps = _steps(first, outline.channels)
        self._tolerance = np.where(steps == outline.steps, 0, 0.501 * (steps + outline.steps))
        self.is_rounded = bool(self._tolerance.any())
        self.is_timed = outline.spelling is not None and outline.spelling == _spelling(first)
        self.times = [mark.time or "" for mark in marks]
        if self.is_timed:
            self._times = from_texts(self.times)
            self._keys = _number(self._times, self._times)
        else:
            self._keys = self._means[:, 0]
        self.rows = 0
        self._counts = np.zeros(len(marks), int)
        #: For each match: its mark, its shift and its squared error.
        self._votes = [(np.empty(0, int), np.empty(0, int), np.empty(0))]

    def add(self, stretch: Stretch) -> None:
        rows, self.rows = stretch.rows, stretch.end
        if len(rows) < SPAN or (self.is_timed and not len(stretch.timely)):
            return
        # One column, of times if possible, picks the few rows that need a closer look.
        channels = self._outline.channels
        if self.is_timed:
            keys, reach = _number(rows.times[SPAN - 1 :].take(stretch.timely), self._times), 0
            near, keys = stretch.timely[keys >= 0], keys[keys >= 0]
        else:
            near, keys = stretch.near(channels[0], self._keys, reach := self._tolerance[0])
        if not len(near):
            return
        if len(near) * SPAN < len(rows):
            windows = rows.signed[near[:, None] + np.arange(SPAN)[:, None, None], channels]
            means = _means(_filled(windows))[0]
        else:
            means = _means(_filled(rows.signed[:, channels]))[near]
        shifts = near + self.rows - len(rows) + SPAN
        for mark in np.flatnonzero(self._counts <= _MAX_MATCHES):
            close = np.flatnonzero(np.abs(keys - self._keys[mark]) <= reach)
            errors = np.abs(means[close] - self._means[mark])
            fits = (errors <= self._tolerance).all(axis=1)
            if count := int(fits.sum()):
                self._counts[mark] += count
                errors = ((errors[fits] / (self._tolerance + 1e-300)) ** 2).sum(axis=1)
                votes = np.full(count, mark), shifts[close[fits]] - self._ends[mark], errors
                self._votes.append(votes)

    def overlap(self) -> Overlap | None:
        """The overlap that the rows so far show."""
        marks, shifts, errors = map(np.concatenate, zip(*self._votes, strict=True))
        is_rare = self._counts <= _MAX_MATCHES
        if not (kept := is_rare[marks]).any():
            return None
        marks, (shifts, votes) = marks[kept], np.unique(shifts[kept], return_inverse=True)
        # A match is worth more the rarer it is. Marks that look alike count as one, or any two
        # plateaus would fit. A copy from the first row on is likelier, and needs less.
        distances = np.abs(self._means - self._means[:, None])
        alike, equal = ((distances <= k * self._tolerance).all(axis=2).sum(axis=1) for k in (2, 0))
        worth = np.log2(self.rows / self._counts[marks])
        worth /= np.where(shifts[votes] == 0, equal[marks], alike[marks])
        ends, hits = np.sort(self._ends[is_rare]), np.bincount(votes)
        due = np.searchsorted(ends, self.rows - shifts, "right")
        misses = due - np.searchsorted(ends, SPAN - shifts) - hits
        is_sure = np.bincount(votes, worth) - _MISS_BITS * misses >= _SURE_BITS
        whole = np.flatnonzero((misses == 0) & (is_sure | self.is_timed))
        if not len(whole):
            return Overlap(int(shifts[is_sure.argmax()]), True) if is_sure.any() else None
        errors = (np.bincount(votes, errors[kept]) / hits)[whole]
        shifts, least = shifts[whole], errors.min()
        best = shifts[errors.argmin()]
        # Several shifts fit a signal that repeats itself, and its rows are new.
        rivals = (errors == least) | ((errors <= 2 * least) & (abs(shifts - best) > 2 * SPAN))
        return Overlap(int(best), False) if rivals.sum() == 1 else None

    @property
    def is_hopeless(self) -> bool:
        """Whether enough rows have gone by to show that the file does not start in the outline."""
        return self.rows > (_LAST_MARKS + 1) * self._outline.spacing and self.overlap() is None


def _number(times: pa.Array, known: pa.Array) -> np.ndarray:
    """Each time's place among the known ones, or NaN."""
    places = pc.index_in(times.cast(pa.string()), known).cast(pa.float64())
    return to_matrix(pa.RecordBatch.from_arrays([places], ["place"]))[:, 0]


def _filled(readings: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(readings), 0, readings.real).astype(float, copy=False)


def _means(values: np.ndarray) -> np.ndarray:
    """The weighted mean of every `SPAN` consecutive rows."""
    for power, share in enumerate(_MERGES):
        values = share * values[: -(2**power)] + (1 - share) * values[2**power :]
    return values


def _steps(first: Batch, channels: list[int]) -> np.ndarray:
    """Each channel's last decimal place, judged by its largest readings; 0 if none varies."""
    steps, varies = [], False
    for column in first.values[:4096, channels].real.T:
        largest = np.unique(np.abs(column[np.isfinite(column)]))[-SPAN:]
        numbers = [Decimal(repr(x)).normalize() for x in largest.tolist()]
        # With so many significant digits, a reading of 1.791 has fewer decimals than 0.9336.
        places = [numbers[-1].adjusted() + 1 - len(x.as_tuple().digits) for x in numbers]
        # A few round numbers, such as set points, do not show that tens were dropped.
        place = min(places if len(places) == SPAN else [0, *places])
        steps.append(max(10.0**place, 4 * float(np.spacing(largest.max(initial=0)))))
        varies |= len(largest) > 1
    return np.array(steps) * varies


def _spelling(first: Batch) -> str | None:
    """The first time's punctuation, and the most decimals in any of the first few."""
    times = [time for row in range(min(len(first), SPAN)) if (time := first.time_of(row))]
    if not times:
        return None
    decimals = max(len(re.sub(r".*[.,](\d+)\D*$|.*", r"\1", time)) for time in times)
    return re.sub(r"^-|[.,]\d+$|[^\W_]", "", times[0]) + str(decimals)
