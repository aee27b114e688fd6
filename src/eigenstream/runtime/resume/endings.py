"""What the first and last rows of a learnt file show, where no others can be compared."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenstream.io.arrow import from_texts, to_integers
from eigenstream.io.pivot.times import NO_TIME, OPEN_ORDERS, Clock
from eigenstream.runtime.hashing import labels_of, words_of
from eigenstream.runtime.resume.bookmark import Bookmark, bits_of
from eigenstream.runtime.resume.record import spelling_of
from eigenstream.runtime.resume.searched import Overlap, SearchedFile


def by_last_row(known: Bookmark, file: SearchedFile, machines: Iterable[str]) -> list[Overlap]:
    """All that a model file says of a file without a record: the rows up to its last are learnt."""
    is_same_clock = spelling_of([known.last_time]) == spelling_of([file.first_time]) != ""
    names, parts = from_texts(list(machines)), []
    for batch in file.read():
        has_time, times = np.zeros(len(batch), bool), np.arange(len(batch), dtype=np.uint64)
        if known.last_time is not None and batch.times is not None:
            times = labels_of(words_of(batch.times), 0 * times)
            has_time = (_is_written_as if is_same_clock else _may_be)(batch.times, known.last_time)
        is_met = np.ones(len(batch))  # whether the model has the row's machine
        if batch.keys is not None:
            is_met = to_integers(pc.is_in(batch.keys, names))
        bits = bits_of(batch)
        parts.append((bits.sum(axis=1, dtype=np.uint64), has_time, times, is_met))
    sums, has_time, times, is_met = map(np.concatenate, zip(*parts, strict=True))
    is_sure = (has_readings := sums == known.last) & has_time
    # An open date may stand for two of the file's times.
    is_timed = is_same_clock or is_sure.any() or len(np.unique(times[has_time])) == 1
    hits = np.flatnonzero(is_sure if is_sure.any() else has_time if is_timed else has_readings)
    if not len(hits):
        return by_times(known, file)
    rows = (earlier := np.flatnonzero(is_met[: hits[0] + 1]))[-known.rows :]
    # In order of time, each time's rows lie together. Otherwise those before the last may be new.
    changes = np.count_nonzero(times[1:] != times[:-1])
    is_paired = not file.is_fleet or (is_timed and changes < len(np.unique(times)))
    doubt = "" if is_sure.any() and is_paired else "going by the last of them alone"
    sign = 2 ** (8 * bits.itemsize - 1)  # which a spreadsheet takes from -0.0
    if not doubt and len(rows) == known.rows and (int(sums[rows].sum()) - known.checksum) % sign:
        doubt, is_paired = "but others among them differ", len(earlier) == known.rows
    return [Overlap(known, rows, rows, doubt, bool(is_paired))] if len(rows) else []


def by_times(known: Bookmark, file: SearchedFile) -> list[Overlap]:
    """A file of which no row can be compared is in doubt, if its times fall among those learnt."""
    ends = known.first_time, file.first_time, known.last_time, file.last_time
    for order in OPEN_ORDERS:
        moments = [_moment(time, order) for time in ends]
        if NO_TIME not in moments and max(moments[:2]) < min(moments[2:]):
            rows = np.arange(file.record.rows)
            return [Overlap(known, rows, rows, "going by their times alone", False)]
    return []


def _is_written_as(times: pa.Array, time: str) -> np.ndarray:
    with suppress(pa.ArrowException):  # they are times of another kind
        return to_integers(pc.equal(times, from_texts([time]).cast(times.type)[0])) > 0
    return np.zeros(len(times), bool)


def _may_be(times: pa.Array, time: str) -> np.ndarray:
    """Which times are the same as this one, in either order of day and month."""
    found = np.zeros(len(times), bool)
    for order in OPEN_ORDERS:
        if (moment := _moment(time, order)) != NO_TIME:
            found |= Clock(order=order).read(times) == moment
    return found


def _moment(time: str | None, order: str) -> int:
    """A time of day alone gives none, as every day has it."""
    (moment,) = (clock := Clock(order=order)).read(from_texts([time or ""]))
    return int(moment) if clock.has_dates else NO_TIME
