"""Finding the rows of files that were learnt in another file, which may be a rounded copy.

Runs of rows, times or rounded readings suggest where a learnt file may lie. Only a `Comparison`,
of every channel at each of its marks and of the checksums between them, decides that it does.
An export may also put the same rows in another order or among others, as a fleet's often does.
Those are known one by one, by their labels: their times and machines.
"""

import re
from collections import Counter, deque
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from eigenstream.runtime.batch import Batch
from eigenstream.runtime.bookmark import (
    NO_LABELS,
    Bookmark,
    Marks,
    Rows,
    by_label,
    spelling_of,
    usual_digits,
)
from eigenstream.runtime.hashing import RUN, digests_of, runs_of

#: The latest files, which are also sought by their times and in rounded form.
RECENT = 8
#: Rows are learnt this many cells after they were searched, as an overlap shows only at a mark.
_LEAD_CELLS = 2**21
#: Rows that agree by chance never carry this much information.
_SURE_BITS = 48
#: The places at which one file is compared. A signal of few values suggests thousands.
_MOST_SHIFTS = 32
_FILTER_BITS = 22
#: If so many rows all differ, the next is unlikely to repeat one by chance.
_UNREPEATED = 500
#: Readings this close are the same in single precision.
_SINGLE = 2e-7


class Span(NamedTuple):
    """Rows that were learnt from the file ``known``; with a ``doubt``, they may not have been."""

    start: int
    stop: int
    known: Bookmark
    doubt: str = ""
    #: Their numbers, unless they are all from ``start`` to ``stop``.
    rows: np.ndarray | None = None


class Index:
    """The runs of rows by which learnt files are noticed, however many they are."""

    def __init__(self, files: list[Bookmark]) -> None:
        self._files = [known for known in files if known.marks]
        none = np.empty(0, np.uint64), np.empty(0, int)
        runs, rows = zip(
            *(known.marks.landmarks for known in files if known.marks), none, strict=True
        )
        owners = np.repeat(np.arange(len(runs)), list(map(len, runs)))
        order = (merged := np.concatenate(runs)).argsort(kind="stable")
        self._runs, self._places = merged[order], np.c_[owners, np.concatenate(rows)][order]
        self._filter = _filter_of(self._runs)

    def shifts(self, rows: Rows) -> Iterator[tuple[Bookmark, int]]:
        runs = runs_of(rows.recent)
        hits = np.flatnonzero(self._filter.take(_slots(runs)))
        starts, stops = (self._runs.searchsorted(runs[hits], side) for side in ("left", "right"))
        for row, start, stop in np.column_stack([hits, starts, stops])[stops > starts].tolist():
            for owner, place in self._places[start:stop].tolist():
                yield self._files[owner], rows.start + row - place


def _filter_of(hashes: np.ndarray) -> np.ndarray:
    """A table of `_slots`, which rules out most other hashes without a search."""
    table = np.zeros(1 << _FILTER_BITS, bool)
    table[_slots(hashes)] = True
    return table


def _slots(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(64 - _FILTER_BITS)).view(np.int64)


class Comparison:
    """A learnt file's marks, beside the rows that lie ``shift`` further on in another file."""

    def __init__(self, known: Bookmark, marks: Marks, shift: int, is_timed: bool) -> None:
        self._known, self._marks, self._shift, self._is_timed = known, marks, shift, is_timed
        #: Whether rows were seen to be the same that hardly would be by chance.
        self.is_likely = False
        self._first = int(marks.rows.searchsorted(-shift))
        self._stop = self._checksum = 0
        self._parts: list[tuple[np.ndarray, ...]] = []

    def add(self, rows: Rows) -> None:
        marks, shift = self._marks, self._shift
        if rows.start >= shift + self._known.rows or rows.stop <= shift:
            return
        self._stop = min(rows.stop, shift + self._known.rows)
        checksums = rows.checksums(shift, self._checksum)
        self._checksum = int(checksums[-1])
        # A line that is half written shows nothing.
        ends = [
            rows.stop - shift - rows.batch.is_unfinished,
            self._known.rows - self._known.is_unfinished,
        ]
        due = np.arange(*marks.rows.searchsorted([rows.start - shift, min(ends)]))
        own = marks.rows[due] + shift - rows.start
        old, new = marks.cells[due], rows.cells[own]
        agrees = marks.keys[due] == rows.keys[own]
        if self._is_timed and len(due):
            agrees &= marks.labels[due] == rows.labels_at(own)
        is_summed = np.ones(len(due), bool)
        if shift < 0 == rows.start:  # an export has no reading of a slow tag until its first
            is_early = np.logical_and.accumulate(np.isnan(rows.cells), axis=0)[own] & (old == old)
            new, is_summed = np.where(is_early, old, new), ~is_early.any(axis=1)
        offsets = (marks.checksums[due] - checksums[own])[is_summed]
        self._parts.append(
            (due, new, _rounds(new, old, agrees), _rounds(old, new, agrees), offsets)
        )

    def span(self) -> Span | None:
        """What the rows so far show."""
        if not any(part[2].any() or part[3].any() for part in self._parts):
            return None
        due, new, is_coarser, is_finer, offsets = map(
            np.concatenate, zip(*self._parts, strict=True)
        )
        old = self._marks.cells[due]
        agrees, coarse = (
            (is_coarser, new) if is_coarser.sum() >= is_finer.sum() else (is_finer, old)
        )
        span = Span(max(self._shift, 0), self._stop, self._known)
        rounded = ((new != old) & (old == old)).any(axis=0)
        is_summed = rounded.any() or (offsets == offsets[:1]).all()
        if not (agrees.all() and is_summed and due[0] == self._first):
            is_sure = _bits(coarse, agrees) >= _SURE_BITS
            return span._replace(doubt="but others among them differ") if is_sure else None
        # Each different reading that is exactly the same is worth at least a bit.
        if not rounded.any() and (self._is_timed or len(np.unique(new)) >= _SURE_BITS):
            return span
        # A steady channel is a rounding of any that stays near it, and so shows nothing.
        if _bits(coarse[:, rounded] if rounded.any() else coarse, agrees) >= _SURE_BITS:
            return span
        is_likely = self._is_timed or self.is_likely or _bits(coarse, agrees) >= _SURE_BITS
        return span._replace(doubt="but too few of them vary to be sure") if is_likely else None


def _is_rounding(coarse: np.ndarray, fine: np.ndarray) -> np.ndarray:
    """Whether each value is the other, to some decimals or to three digits or more."""
    with np.errstate(all="ignore"):
        error, size = np.abs(coarse - fine, dtype=float), np.abs(coarse, dtype=float)
        step = 10 ** np.ceil(np.log10(1.999 * error))
        is_round = np.abs(coarse - step * np.round(coarse / step)) <= _SINGLE * size
        is_near = (error <= _SINGLE * size) | (is_round & (step <= np.maximum(size / 100, 1)))
    return np.asarray(is_near | (coarse == fine) | ((coarse != coarse) & (fine != fine)))


def _rounds(coarse: np.ndarray, fine: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Which rows are the others, or roundings of them. Most that are not fail at once."""
    result = among & (coarse == fine).all(axis=1)
    left = np.flatnonzero(among & ~result)
    for power in range(coarse.shape[1].bit_length()):
        channels = slice(2**power - 1, 2 ** (power + 1) - 1)
        if len(left):
            left = left[_is_rounding(coarse[left, channels], fine[left, channels]).all(axis=1)]
    result[left] = True
    return np.asarray(result)


def _bits(cells: np.ndarray, agrees: np.ndarray) -> float:
    """The most information in consecutive rows that agree. A common or repeated row has little."""
    _, kinds, counts = np.unique(digests_of(cells), return_inverse=True, return_counts=True)
    bits = np.log2(len(kinds) / counts[kinds]) * (np.diff(kinds, prepend=-1) != 0)
    return float(np.bincount(np.cumsum(~agrees), bits * agrees).max())


class Search:
    """Looks for the ``known`` files in the batches of another, whose rows count from 0."""

    def __init__(self, known: list[Bookmark]) -> None:
        self._recent, self._index, self._labels = known[-RECENT:], Index(known), NO_LABELS
        self._wants_labels = any(own.marks and own.marks.every_row.size for own in self._recent)
        self._comparisons: dict[Bookmark, dict[int, Comparison]] = {}
        self._held: deque[Rows] = deque()
        self._by_last_row: dict[Bookmark, Span] = {}
        self.rows = 0
        #: A file without marks shows only at its last row.
        self.shows_early = all(known.marks for known in self._recent)

    def add(self, batch: Batch) -> int:
        """Search the next batch. Return the row before which no overlap can still come to light."""
        rows = Rows(batch, self.rows, self._held[-1].tail if self._held else None)
        if not self._held:
            self._head = rows
        self._held.append(rows)
        self.rows = rows.stop
        for comparisons in self._comparisons.values():
            for comparison in comparisons.values():
                comparison.add(rows)
        for (known, shift), _ in Counter(self._index.shifts(rows)).most_common():
            self._compare(known, shift, is_likely=True)
        for known in self._recent:
            if known.marks is None:
                self._find_last_row(known, rows)
                continue
            for shift in self._by_times(known.marks, rows) + self._by_rounding(known.marks, rows):
                self._compare(known, shift)
            for shift in self._by_first_row(known.marks, rows):
                self._compare(known, shift, is_likely=True)
        if self._wants_labels:
            self._labels = rows.every_row(self._labels)
        while (
            len(self._held) > 1
            and (rows.stop - self._held[1].start) * rows.cells.shape[1] >= _LEAD_CELLS
        ):
            self._held.popleft()
        return 0 if self._labels.size else self._held[0].start

    def spans(self) -> list[Span]:
        """The overlaps that the rows so far show."""
        spans = list(self._by_last_row.values())
        for comparisons in self._comparisons.values():
            found = sorted(
                filter(None, map(Comparison.span, comparisons.values())), key=lambda s: s[:2]
            )
            sure = [span for span in found if not span.doubt]
            if any(earlier.stop > later.start for earlier, later in pairwise(sure)):
                found = [span._replace(doubt="but they repeat themselves") for span in found]
            spans += found
        return spans

    def final_spans(self) -> list[Span]:
        """The overlaps, once the whole file has been searched."""
        spans, sharing = self.spans(), _sharing(self._labels[0], self._recent)
        labels = by_label(self._labels if sharing else NO_LABELS)
        for known, marks in sharing:
            own = [span.doubt for span in spans if span.known is known]
            shared = self._by_labels(known, by_label(marks.every_row), labels)
            # The marks allow for rounding and for a half-written line, which digests do not.
            if shared and (not shared.doubt or not own or any(own)):
                spans = [span for span in spans if span.known is not known or not span.doubt]
                spans.append(shared)
        if spans or not self.rows:
            return spans
        among = filter(self._lies_among, self._recent)
        return [Span(0, self.rows, known, "going by their times alone") for known in among]

    def _by_labels(self, known: Bookmark, old: np.ndarray, labels: np.ndarray) -> Span | None:
        """The rows with a label that a learnt file has too, if their readings agree."""
        places = np.minimum(old[0].searchsorted(labels[0]), old.shape[1] - 1)
        is_met = old[0][places] == labels[0]
        digests, rows = labels[1][is_met], np.sort(labels[2][is_met]).astype(int)
        span = Span(int(rows[0]), int(rows[-1]) + 1, known, rows=rows)
        if (agrees := old[1][places[is_met]] == digests).all():
            # Quiet rows may agree by chance, unless a machine and a date leave only one row.
            is_dated = self._head.batch.keys is not None and not self._head.spelling.isdigit()
            is_single = is_dated and (np.diff(labels[0]) > 1).all()
            return span if is_single or len(np.unique(digests)) >= RUN else None
        is_likely = agrees.mean() > 0.5 and len(np.unique(digests[agrees])) >= _SURE_BITS
        return span._replace(doubt="but others among them differ") if is_likely else None

    def _lies_among(self, known: Bookmark) -> bool:
        """Whether this file's times fall among a learnt file's, where no mark can be compared."""
        if (marks := known.marks) is not None:
            is_unseen = self.rows < marks.spacing and known not in self._comparisons
            is_alike = self._is_timed(marks) and self._head.keys[0] in marks.keys
            if not (is_unseen and is_alike):
                return False
        last = self._held[-1].batch
        own = self._head.batch.time_of(0), last.time_of(len(last) - 1)
        return any(_rises([known.first_time, time, known.last_time]) for time in own)

    def _compare(self, known: Bookmark, shift: int, is_likely: bool = False) -> None:
        comparisons, marks = self._comparisons.setdefault(known, {}), known.marks
        if marks and shift not in comparisons and len(comparisons) < _MOST_SHIFTS:
            comparisons[shift] = Comparison(known, marks, shift, self._is_timed(marks))
            for rows in self._held:
                comparisons[shift].add(rows)
        if is_likely and shift in comparisons:
            comparisons[shift].is_likely = True

    def _is_timed(self, marks: Marks) -> bool:
        """Whether times can be compared, which needs both files to spell them alike."""
        return self._head.spelling == marks.spelling != ""

    @cached_property
    def _digits(self) -> int:
        return usual_digits(self._head.cells)

    def _by_times(self, marks: Marks, rows: Rows) -> list[int]:
        """Shifts at which one of the first rows has a mark's time."""
        if rows.start >= marks.spacing or not self._is_timed(marks):
            return []
        labels = rows.labels_at(np.arange(min(rows.stop, marks.spacing) - rows.start))
        met = np.flatnonzero(np.isin(marks.labels, labels))[: _MOST_SHIFTS // 2]
        own = (marks.labels[met, None] == labels).argmax(axis=1)
        return [*(rows.start + own - marks.rows[met]).tolist()]

    def _by_first_row(self, marks: Marks, rows: Rows) -> list[int]:
        """Shifts at which the first row is a mark, among rows that otherwise never repeat."""
        if rows.start or not (is_met := (marks.cells == rows.cells[0]).all(axis=1)).any():
            return []
        samples = digests_of(marks.cells[-_UNREPEATED:]), rows.digests[:_UNREPEATED]
        is_varied = all(len(np.unique(sample)) == len(sample) for sample in samples)
        is_telling = is_varied and sum(map(len, samples)) >= _SURE_BITS
        return [-int(marks.rows[is_met][-1])] if is_telling else []

    def _by_rounding(self, marks: Marks, rows: Rows) -> list[int]:
        """Shifts at which a sample of cells agree, where one file seems to be less precise."""
        if (marks.digits, marks.cells.dtype) == (self._digits, rows.cells.dtype):
            return []
        order = slice(None, None, 1 if self._digits < marks.digits else -1)
        least = rows.start - int(marks.rows[-1]) * (rows.start < marks.spacing)
        found: list[tuple[int, int]] = []
        for start in range(least, rows.stop, 2**20):
            shifts = np.arange(start, min(start + 2**20, rows.stop))
            first, stop = (marks.rows.searchsorted(row - shifts) for row in (rows.start, rows.stop))
            kept = np.flatnonzero(stop > first)
            for probe in range(2 * RUN):
                share, channel = probe * 0.618 % 1, probe % rows.cells.shape[1]
                mark = first[kept] + ((stop[kept] - first[kept]) * share).astype(int)
                own = marks.rows[mark] + shifts[kept] - rows.start
                kept = kept[
                    _is_rounding(*(rows.cells[own, channel], marks.cells[mark, channel])[order])
                ]
            found += zip((stop - first)[kept].tolist(), shifts[kept].tolist(), strict=True)
            found = sorted(found, reverse=True)[: RUN // 4]
        return [shift for _, shift in found]

    def _find_last_row(self, known: Bookmark, rows: Rows) -> None:
        """All that a model file says of a file's end, once its marks are lost."""
        has_readings, has_time = known.last_row_in(rows)
        is_sure = has_readings & has_time
        is_same_clock = spelling_of([known.last_time]) == self._head.spelling != ""
        hits = np.flatnonzero(
            is_sure if is_sure.any() else has_time if is_same_clock else has_readings
        )
        if len(hits) and (is_sure.any() or known not in self._by_last_row):
            stop, doubt = rows.start + int(hits[0]) + 1, "going by the last of them alone"
            start = max(stop - known.rows, 0)
            self._by_last_row[known] = Span(start, stop, known, "" if is_sure.any() else doubt)


def _sharing(labels: np.ndarray, files: list[Bookmark]) -> list[tuple[Bookmark, Marks]]:
    """The files that have any of these labels. Most have none, and need not be sorted."""
    table, ordered, found = _filter_of(labels), np.sort(labels), []
    for known in files:
        if (marks := known.marks) is not None:
            likely = np.sort(marks.every_row[0][table.take(_slots(marks.every_row[0]))])
            if (ordered.searchsorted(likely, "right") > ordered.searchsorted(likely)).any():
                found.append((known, marks))
    return found


def _rises(times: list[str | None]) -> bool:
    """Whether times rise. Only numbers, and dates that start with the year, can be sorted."""
    texts = [time or "" for time in times]
    if all(re.fullmatch(r"-?\d+(\.\d*)?", text) for text in texts):
        return all(float(a) < float(b) for a, b in pairwise(texts))
    return all(re.match(r"\d{4}\D", text) for text in texts) and texts == sorted(set(texts))
