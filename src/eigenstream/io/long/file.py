"""Long tables in files."""

import copy
from collections.abc import Iterator, Sequence

import numpy as np

from eigenstream.io.long.sorting import SortedReadings
from eigenstream.io.long.source import PivotedSource
from eigenstream.io.long.times import NO_TIME
from eigenstream.io.options import InputError
from eigenstream.io.pivot import EVENTS, READING
from eigenstream.io.read_report import ReadReport, quoted
from eigenstream.io.source import Block


class MisjudgedError(Exception):
    """The whole table belies its first rows, and is to be read again with this ``long``."""

    def __init__(self, long: Sequence[str]) -> None:
        self.long = long


class _Travel:
    """How far the tags' times go forward and back, in the order of the file."""

    def __init__(self) -> None:
        self._last, self._forward, self._back = np.zeros(0, READING), 0.0, 0.0

    def add(self, readings: np.ndarray) -> None:
        readings = np.concatenate([self._last, readings])
        series = readings["key"].astype(np.int64) << 32 | readings["tag"]
        order = np.argsort(series, kind="stable")
        is_last = np.diff(series[order], append=-1) != 0
        steps = np.diff(readings["time"][order].astype(float))[~is_last[:-1]]
        self._forward += steps[steps > 0].sum()
        self._back -= steps[steps < 0].sum()
        self._last = readings[order[is_last]]

    @property
    def is_repeated(self) -> bool:
        """Whether tags go over the same time again, as two series under one name do."""
        return min(self._forward, self._back) > max(self._forward, self._back) / 3


class PivotedFile(PivotedSource):
    """A long table. It is read whole when opened, since its last row may name a new tag."""

    def _open(self) -> None:
        super()._open()
        self._is_stamped = self.time_name is not None
        if self.options.every and not self._is_stamped:
            raise InputError(f"{self.name} has no time column for `every`. Name it with `time`.")
        try:
            while not self._read_all():
                self._sorted.close()
        except OSError as error:
            raise self._no_room(error) from None
        if len(self._source.columns) > 1:  # most cells of a column for each type are no gaps
            self.account.text_cells.clear()
        self._read_report = copy.deepcopy(self.account)

    def _read_all(self) -> bool:
        """Read the table, and say whether its dates were read in one order of day and month."""
        self._sorted = SortedReadings()
        self._resources.callback(self._sorted.close)
        orders, numeric, untimed = set(), set(), ReadReport()
        # Steps back, none and forward in time: within a tag, and from one tag to the next.
        steps, last = np.zeros((2, 3), int), np.zeros(0, READING)
        travel = _Travel()
        self._counts[:] = 0
        self.account.restart([])
        for block in self._source._blocks():
            if self._stop.is_set():
                raise KeyboardInterrupt
            readings = self._readings(block)
            orders.add(self._clock.day_first)
            self.account.rows += len(readings)
            if block.times is not None and (is_untimed := readings["time"] == NO_TIME).any():
                for row in np.flatnonzero(is_untimed)[:3].tolist():
                    untimed.add_malformed(
                        f"a reading at {quoted(block.times[row])}, which is no time"
                    )
                untimed.malformed += max(int(is_untimed.sum()) - 3, 0)
                readings = readings[~is_untimed]
            elif not self._is_stamped:
                readings["time"] = 0
            numeric.update(np.unique(readings["tag"][np.isfinite(readings["value"])]).tolist())
            self._sorted.add(readings)
            if self._table.spare:
                travel.add(readings)
            times, tags = (np.append(last[name], readings[name]) for name in ("time", "tag"))
            kinds = 3 * (np.diff(tags) != 0) + np.sign(np.diff(times)) + 1
            steps += np.bincount(kinds, minlength=6).reshape(2, 3)
            last = readings[-1:] if len(readings) else last
        if len(orders - {None}) > 1:
            return False
        if travel.is_repeated:
            raise MisjudgedError([*self._table.tags, *self._table.spare, *self._source.columns])
        self._check_is_long(steps)
        remedy = "Write the times as 2024-01-31 10:00:00, or name their column with `time`."
        self.account.add_findings(untimed)
        self._check_malformed(remedy)
        if not len(self._sorted):
            raise InputError(f"{self.name} has no reading with a time. {remedy}")
        tags = np.arange(len(self._tags.texts))
        if not self._is_stamped and 0 < steps[1].sum() < len(self._sorted) // 4:
            raise InputError(
                f"{self.name} lists one tag after another, with no time to match their readings "
                "by. Name the column of times or sample numbers with `time`."
            )
        self._judge_qualities()
        self._choose_tags(np.isin(tags, list(numeric)) & ~self._is_bad)
        return True

    def _check_is_long(self, steps: np.ndarray) -> None:
        # Tags that follow one another in time are a label on one sensor's rows.
        within, between = steps
        onward = between[0 if within[0] > within[2] else 2]
        in_turn = self._table.is_guess and steps.sum() / 4 > between.sum() < 2 * onward
        is_asked_for = self.options.long or self.options.expected or self.options.every
        is_one = len({tuple(cells[: len(self._table.tags)]) for cells in self._cells()}) == 1
        is_one = is_one and (self._table.has_sensors or not self._table.quality)
        if (in_turn or is_one) and not is_asked_for:
            raise MisjudgedError(())

    def _no_room(self, error: OSError) -> InputError:
        return InputError(
            f"{self.name} could not be sorted in the temporary folder ({error}). Set TMPDIR to a "
            "folder with room for 50 bytes a reading."
        )

    def _blocks(self) -> Iterator[Block]:
        self.account.add_findings(self._read_report)
        pivot, done, self.is_unfinished = None, 0, False
        try:
            for batch in self._sorted:
                done += len(batch)
                self.progress = done / len(self._sorted)
                if not len(readings := self._as_channels(batch)):
                    continue
                if pivot is None:
                    is_first_pass = not hasattr(self, "_spacing")
                    self._find_spacing(readings)
                    if is_first_pass:
                        self._describe()
                    pivot = self._new_pivot()
                pivot.add(readings)
                for block in self._as_blocks(pivot.rows()):
                    self._check_conflicts(done)
                    yield block
        except OSError as error:
            raise self._no_room(error) from None
        self._check_conflicts(done)
        self.is_unfinished = True  # a file that grows may add to its last row
        yield from self._as_blocks(pivot.last_rows() if pivot else ())

    def _check_conflicts(self, readings: int) -> None:
        conflicts = self.account.events[EVENTS[2]]
        if not self.options.every and conflicts > max(3, readings // 4):
            raise InputError(
                f"{self.name} has {conflicts:,} readings with the tag and time of another. If a "
                "column tells them apart, name it with `by`, or with the tag's and the value's in "
                "`long`. To keep only the last in each interval, give `every`."
            )
