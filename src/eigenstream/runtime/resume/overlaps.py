"""Finding the rows of a file that were learnt from another, of which it may be a rounded copy.

The rows of the two are first *paired*: by their labels, which are their times and machines, or by
a shift in their numbers. Then every channel of the pairs is compared. A row without a pair is new,
and nothing that the user can say passes over it.
"""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from eigenstream.runtime.batch import Batch
from eigenstream.runtime.hashing import RUN, digests_of, runs_of
from eigenstream.runtime.resume.bookmark import Bookmark
from eigenstream.runtime.resume.endings import by_last_row, by_times
from eigenstream.runtime.resume.record import Record
from eigenstream.runtime.resume.searched import SAMPLED_ROWS, Overlap, Read, SearchedFile

#: The latest files, which are also sought by their labels and in rounded form.
RECENT = 8
#: Rows that agree by chance never carry this much information.
_SURE_BITS = 48
#: The shifts at which one file is compared. A signal of few values suggests thousands.
_MOST_SHIFTS = 4
_FILTER_BITS = 22
#: If so many rows all differ, the next is unlikely to repeat one by chance.
_UNREPEATED = 500
#: Readings this close are the same in single precision.
_SINGLE = 2e-7
#: The rows whose information is counted.
_WEIGHED_ROWS = 2**16


class Search:
    """Looks for the ``known`` files in others. ``machines`` are those of a fleet that has them."""

    def __init__(self, known: list[Bookmark], machines: Iterable[str] = ()) -> None:
        self._recent = [own for own in known[:-RECENT] if own.is_outdated] + known[-RECENT:]
        self._machines = machines
        self._records = {own: own.record for own in known if own.record}
        none = np.empty(0, np.uint64), np.empty(0, int)
        runs, rows = zip(*(own.landmarks for own in self._records.values()), none, strict=True)
        owners = np.repeat(np.arange(len(runs)), list(map(len, runs)))
        order = (merged := np.concatenate(runs)).argsort(kind="stable")
        self._runs, self._places = merged[order], np.c_[owners, np.concatenate(rows)][order]
        self._filter = np.zeros(1 << _FILTER_BITS, bool)  # rules out most runs without a search
        self._filter[_slots(self._runs)] = True

    def shows_in_parts(self, first: Batch) -> bool:
        """Whether an overlap would show in a part of this file, with no need to read it all."""
        new = Record.of(first, 0, SAMPLED_ROWS)
        return all(own.record and not _may_be_rounded(own, own.record, new) for own in self._recent)

    def find(self, read: Read) -> list[Overlap]:
        """The overlaps, with the latest files first. Rows count from the first that is read."""
        file = SearchedFile(read)
        found, is_learnt = [], np.zeros(file.record.rows, bool)
        shifts = self._shifts(file.record)
        for known in reversed(dict.fromkeys([*shifts, *self._recent])):
            if known.record is None:
                own = by_last_row(known, file, self._machines)
            else:
                is_recent = known in self._recent
                own = _Comparison(known, known.record, file, is_learnt).overlaps(
                    shifts.get(known, []), is_recent
                )
            for overlap in own:
                is_learnt[overlap.rows] |= not overlap.doubt
            found += own
        return found

    def _shifts(self, new: Record) -> dict[Bookmark, list[int]]:
        """The shifts at which the most runs of rows are those at each file's marks."""
        runs = runs_of(new.digests)
        hits = np.flatnonzero(self._filter.take(_slots(runs)))
        starts, stops = (self._runs.searchsorted(runs[hits], side) for side in ("left", "right"))
        votes = Counter(
            (owner, row + RUN - 1 - place)
            for row, start, stop in np.column_stack([hits, starts, stops])[stops > starts].tolist()
            for owner, place in self._places[start:stop].tolist()
        )
        files, shifts = list(self._records), dict[Bookmark, list[int]]()
        for owner, shift in sorted(votes, key=lambda vote: (vote[0], -votes[vote])):
            shifts.setdefault(files[owner], []).append(shift)
        return shifts


class _Comparison:
    """A learnt file beside the one that is searched, of which some rows are known to be learnt."""

    def __init__(
        self, known: Bookmark, old: Record, file: SearchedFile, is_learnt: np.ndarray
    ) -> None:
        self._known, self._old, self._file, self._new = known, old, file, file.record
        self._is_learnt, self._is_timed = is_learnt, old.spelling == file.record.spelling != ""
        #: The channels that it has readings of.
        is_read = (old.cells == old.cells).any(axis=0)
        self._channels = np.flatnonzero(is_read | (not (known.is_outdated and is_read.any())))
        #: The rows that the record has hashes of.
        self._numbers = np.arange(old.rows) if old.is_complete else old.marks

    def overlaps(self, shifts: list[int], is_recent: bool) -> list[Overlap]:
        old, new = self._old, self._new
        has_labels = old.may_share_labels(new)
        # Each machine may have its own shift, and labels need none.
        if self._file.is_fleet and self._is_timed and old.is_complete:
            return self._by_labels() if has_labels else []
        shifts = likely = shifts[:_MOST_SHIFTS] + self._first_row_shifts()
        if is_recent and _may_be_rounded(self._known, old, new):
            shifts = likely + self._rounded_shifts()
        tried = (self._by_shift(shift, shift in likely) for shift in dict.fromkeys(shifts))
        found = sorted(filter(None, tried), key=lambda overlap: overlap.rows[0])
        if any(earlier.rows[-1] >= later.rows[0] for earlier, later in pairwise(found)):
            doubt = "but they repeat themselves, or come in another order"
            found = [overlap._replace(doubt=doubt, is_paired=False) for overlap in found]
        if found and not any(overlap.doubt for overlap in found):
            return found
        if has_labels and (is_recent or (old.is_complete and self._file.is_fleet)):
            return found + self._by_labels()
        # A fleet's rows may be in any order, so that no shift finds them.
        is_hidden = self._file.is_fleet and not (found or old.has_labels_like(new))
        return (
            by_times(self._known, self._file) if is_hidden and old.shares_machines(new) else found
        )

    def _by_shift(self, shift: int, is_likely: bool) -> Overlap | None:
        """Pair each row with the one that is ``shift`` further on in the new file."""
        old, new = self._old, self._new
        places = np.arange(*self._numbers.searchsorted([-shift, new.rows - shift]))
        rows = self._numbers[places] + shift
        is_labelled = old.labels[places] == new.labels[rows] if self._is_timed else np.True_
        span = np.arange(max(shift, 0), min(shift + old.rows, new.rows))
        # The same readings at other times are new.
        if not (len(rows) and is_labelled.any()) or self._is_learnt[span].all():
            return None
        if (found := self._compare(places, rows, is_likely)) is None:
            return None
        is_paired = is_labelled.all() and (found.is_paired or not self._file.is_fleet)
        return found._replace(rows=span, is_paired=bool(is_paired))

    def _by_labels(self) -> list[Overlap]:
        """Pair the rows of the same time and machine."""
        old, new = self._old, self._new
        if not self._file.is_fleet:  # many runs have the same times, and the marks rule them out
            places, rows = _matched(old.thinned().labels, new.labels)
            places = old.marks[places] if old.is_complete else places
            if len(rows) >= _SURE_BITS and self._compare(places, rows) is None:
                return []
        # Where a label repeats, as in the hour of autumn, equal readings tell which is which.
        places, rows = _matched(old.labels + old.digests, new.labels + new.digests)
        left = np.delete(np.arange(len(old.labels)), places), np.delete(np.arange(new.rows), rows)
        more = _matched(old.labels[left[0]], new.labels[left[1]])
        places, rows = np.append(places, left[0][more[0]]), np.append(rows, left[1][more[1]])
        order = rows.argsort(kind="stable")
        if self._is_learnt[rows].all():  # also if there are none
            return [] if len(rows) or old.is_complete else by_times(self._known, self._file)
        if (found := self._compare(places[order], rows[order])) is None:
            return []
        if not old.is_complete:
            doubt = "but there are too many to know one by one"
            return [found._replace(doubt=doubt, is_paired=False)]
        # A row that differs may be a new one with the same label.
        is_single = found.doubt and all(len(np.unique(r.labels)) == r.rows for r in (old, new))
        return [found._replace(is_paired=bool(is_single or found.is_paired))]

    def _compare(
        self, places: np.ndarray, rows: np.ndarray, is_likely: bool = False
    ) -> Overlap | None:
        """What some pairs show. The result ``is_paired`` if none of them was seen to differ."""
        old, file, numbers = self._old, self._file, self._numbers[places]
        found, digests = Overlap(self._known, rows, rows), self._new.digests[rows]
        # A line that is half written shows nothing.
        is_whole = (numbers < old.rows - self._known.is_unfinished) & (
            rows < self._new.rows - file.is_unfinished
        )
        is_same = (old.digests[places] == digests) & is_whole
        if not is_whole.any():
            return found if self._is_timed else None
        if is_same[is_whole].all():
            return self._weighed(found, digests, is_likely)

        marks = old.marks.searchsorted(numbers)
        is_mark = (old.marks[marks] == numbers) & is_whole
        before, after = old.cells[marks[is_mark]], file.cells_at(rows[is_mark])
        onsets = file.onsets * (before == before).any(axis=0) * (numbers[0] > 0)
        after = np.where(rows[is_mark, None] < onsets, before, after)
        if self._known.is_outdated:
            before, after = before[:, self._channels], after[:, self._channels]
        ways = [(a, _is_rounding(a, b).all(axis=1)) for a, b in [(after, before), (before, after)]]
        coarse, agrees = max(ways, key=lambda way: way[1].sum())
        is_rounded = ((after != before) & (before == before)).any(axis=0) | self._known.is_outdated
        if agrees.all() and is_rounded.any():
            # A steady channel is a rounding of any that stays near it, and so shows nothing.
            return self._weighed(found, digests_of(coarse[:, is_rounded]), is_likely, False)
        if agrees.all() and (is_same | ~is_whole | (rows < onsets.max())).all():
            return self._weighed(found, digests, is_likely)
        is_mostly_same = is_same.mean() > 0.5 and len(np.unique(digests[is_same])) >= _SURE_BITS
        bits = max(_bits(digests, is_same), _bits(digests_of(coarse), np.asarray(agrees)))
        is_unseen = self._is_timed and not is_mark.any()
        is_unseen &= file.is_fleet or len(rows) == self._new.rows
        if bits < _SURE_BITS and not (is_mostly_same or is_unseen):
            return None
        agreeing = rows if is_unseen else np.append(rows[is_same], rows[is_mark][agrees])
        return Overlap(self._known, rows, agreeing, "but others among them differ", False)

    def _weighed(
        self, found: Overlap, digests: np.ndarray, is_likely: bool, is_exact: bool = True
    ) -> Overlap | None:
        """Pairs that all agree may do so by chance, unless they are exact and at the same times."""
        is_sure = is_exact and self._is_timed
        if is_sure or _bits(digests, np.ones(len(digests), bool)) >= _SURE_BITS:
            is_checked = self._old.is_complete or not is_exact
            return found if is_checked else found._replace(doubt="going by a sample of them")
        is_likely = is_likely or self._is_timed
        return found._replace(doubt="but too few of them vary to be sure") if is_likely else None

    def _first_row_shifts(self) -> list[int]:
        """The shift at which the first row was learnt, among rows that otherwise never repeat."""
        old, new = self._old.digests, self._new.digests
        if not len(places := np.flatnonzero(old == new[0])):
            return []
        samples = old[-_UNREPEATED:], new[:_UNREPEATED]
        is_varied = all(len(np.unique(sample)) == len(sample) for sample in samples)
        is_telling = is_varied and sum(map(len, samples)) >= _SURE_BITS
        return [-int(self._numbers[places[-1]])] if is_telling else []

    def _rounded_shifts(self) -> list[int]:
        """The shifts at which a sample of the marks' cells agree, and the most marks lie."""
        old, found = self._old, list[tuple[int, int]]()
        order = slice(None, None, 1 if self._new.digits < old.digits else -1)
        for start, cells in self._file.cells():
            stop = start + len(cells)
            # The learnt file starts in this batch, or before the new one, whose head has a mark.
            for least in range(start - (old.rows - 1) * (start < old.spacing), stop, 2**20):
                shifts = np.arange(least, min(least + 2**20, stop))
                first, last = (old.marks.searchsorted(row - shifts) for row in (start, stop))
                kept = np.flatnonzero(last > first)
                for probe in range(2 * RUN):
                    share, channel = probe * 0.618 % 1, self._channels.take(probe, mode="wrap")
                    mark = first[kept] + ((last[kept] - first[kept]) * share).astype(int)
                    own = old.marks[mark] + shifts[kept] - start
                    pair = cells[own, channel], old.cells[mark, channel]
                    kept = kept[_is_rounding(*pair[order])]
                found += zip((last - first)[kept].tolist(), shifts[kept].tolist(), strict=True)
                found = sorted(found, reverse=True)[:_MOST_SHIFTS]
        return [shift for _, shift in found]


def _may_be_rounded(known: Bookmark, old: Record, new: Record) -> bool:
    """Whether one file is less precise or has other channels, and labels cannot pair its rows."""
    if old.spelling == new.spelling != "" and (old.is_complete or not old.may_share_labels(new)):
        return False
    return known.is_outdated or (old.digits, old.cells.dtype) != (new.digits, new.cells.dtype)


def _slots(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(64 - _FILTER_BITS)).view(np.int64)


def _matched(old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places of the hashes that both have, in the order of ``new``. Repeats pair in turn."""
    if not len(old):
        return np.empty(0, int), np.empty(0, int)
    (old, old_order), (new, new_order) = _sorted(old), _sorted(new)
    found = np.minimum(old.searchsorted(new), len(old) - 1)
    places = np.empty(len(new), int)
    places[new_order] = np.where(old[found] == new, old_order[found], -1)
    return places[places >= 0], np.flatnonzero(places >= 0)


def _sorted(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hashes in rising order, of which one that repeats counts up; and their places."""
    ordered = hashes[order := hashes.argsort()]
    if (ordered[1:] == ordered[:-1]).any():
        order = hashes.argsort(kind="stable")
        ordered += (np.arange(len(order)) - ordered.searchsorted(ordered)).astype(np.uint64)
    return ordered, order


def _is_rounding(coarse: np.ndarray, fine: np.ndarray) -> np.ndarray:
    """Whether each value is the other, to some decimals or to three digits or more."""
    with np.errstate(all="ignore"):
        error, size = np.abs(coarse - fine, dtype=float), np.abs(coarse, dtype=float)
        step = 10 ** np.ceil(np.log10(1.999 * error))
        is_round = np.abs(coarse - step * np.round(coarse / step)) <= _SINGLE * size
        is_near = (error <= _SINGLE * size) | (is_round & (step <= np.maximum(size / 100, 1)))
    return np.asarray(is_near | (coarse == fine) | ((coarse != coarse) & (fine != fine)))


def _bits(digests: np.ndarray, agrees: np.ndarray) -> float:
    """The most information in consecutive rows that agree. A common or repeated row has little."""
    step = len(digests) // _WEIGHED_ROWS + 1
    _, kinds, counts = np.unique(digests[::step], return_inverse=True, return_counts=True)
    bits = np.log2(len(kinds) / counts[kinds]) * (np.diff(kinds, prepend=-1) != 0)
    return float(np.bincount(np.cumsum(~agrees[::step]), bits * agrees[::step]).max(initial=0))
