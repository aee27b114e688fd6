"""Long tables in files."""

import copy
from collections.abc import Iterator, Sequence

import numpy as np

from eigenstream.io.long.order import Order
from eigenstream.io.long.sorting import SortedReadings
from eigenstream.io.long.source import PivotedSource
from eigenstream.io.long.times import NO_TIME
from eigenstream.io.options import InputError
from eigenstream.io.pivot import EVENTS
from eigenstream.io.read_report import ReadReport, quoted
from eigenstream.io.source import Block


class MisjudgedError(Exception):
    """The whole table belies its first rows, and is to be read again with this ``long``."""

    def __init__(self, long: Sequence[str]) -> None:
        self.long = long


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
        day_firsts, numeric, untimed = set(), set(), ReadReport()
        order = Order(by_tag=bool(self._table.spare))
        self._counts[:] = 0
        self.account.restart([])
        for block in self._source._blocks():
            if self._stop.is_set():
                raise KeyboardInterrupt
            readings = self._readings(block)
            day_firsts.add(self._clock.day_first)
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
            order.add(readings)
        if len(day_firsts - {None}) > 1:
            return False
        self._check_the_tags(order)
        remedy = "Write the times as 2024-01-31 10:00:00, or name their column with `time`."
        self.account.add_findings(untimed)
        self._check_malformed(remedy)
        if not len(self._sorted):
            raise InputError(f"{self.name} has no reading with a time. {remedy}")
        tags = np.arange(len(self._tags.texts))
        if not self._is_stamped and order.is_grouped:
            raise InputError(
                f"{self.name} lists one tag after another, with no time to match their readings "
                "by. Name the column of times or sample numbers with `time`."
            )
        self._judge_qualities()
        self._choose_tags(np.isin(tags, list(numeric)) & ~self._is_bad)
        return True

    def _check_the_tags(self, order: Order) -> None:
        if order.is_repeated:
            raise MisjudgedError([*self._table.tags, *self._table.spare, *self._source.columns])
        in_turn = self._table.is_guess and order.is_in_turn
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
