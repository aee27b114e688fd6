"""Long tables in files."""

import copy
from collections.abc import Iterator

import numpy as np

from eigenstream.io.options import InputError, spelt_duration
from eigenstream.io.pivot.rule import READING, REPLACED
from eigenstream.io.pivot.sorting import SortedReadings
from eigenstream.io.pivot.source import PivotedSource
from eigenstream.io.pivot.times import HOUR, NO_TIME, SECOND, Clock
from eigenstream.io.read_report import ReadReport, counted, listed, quoted
from eigenstream.io.source import Block

_MINUTE = 60 * SECOND
_TIME_REMEDY = (
    "Write the times as 2024-01-31 10:00:00, or name their column with `time`. If each row is a "
    "sample, pass `long=''`."
)


class PivotedFile(PivotedSource):
    """A long table. It is read whole when opened, since its last row may name a new tag."""

    def _open(self) -> None:
        super()._open()
        self._is_stamped = self.time_name is not None
        if self.options.every and not self._is_stamped:
            raise InputError(f"{self.name} has no time column for `every`. Name it with `time`.")
        if self._is_stamped:
            self._clock.settle((block.times for block in self._source._blocks()), self.name)
        self.account.restart([])
        self._sorted = SortedReadings(self._context.resources)
        try:
            numeric = self._read_all()
        except OSError as error:
            raise self._no_room(error) from None
        self._context.check_skipped(_TIME_REMEDY)
        if not len(self._sorted):
            raise InputError(f"{self.name} has no reading with a time. {_TIME_REMEDY}")
        self._judge_qualities()
        self._choose_tags(np.isin(np.arange(len(self._tags.texts)), list(numeric)) & ~self._is_bad)
        if len(self._source.columns) > 1:  # most cells of a column for each type are no gaps
            self.account.text_cells.clear()
        self._read_report, self._is_described = copy.deepcopy(self.account), False

    def _read_all(self) -> set[int]:
        """Take in every reading, and return the tags that have had a number."""
        numeric, order, untimed = set(), _Order(), ReadReport()
        for block in self._source._blocks():
            if self._stop.is_set():
                raise KeyboardInterrupt
            readings = self._readings(block)
            self.account.rows += len(readings)
            if block.times is None:
                readings["time"] = 0
            elif (is_untimed := readings["time"] == NO_TIME).any():
                for row in np.flatnonzero(is_untimed)[:3].tolist():
                    untimed.add_malformed(
                        f"a reading at {quoted(block.times[row])}, which is no time"
                    )
                untimed.malformed += max(int(is_untimed.sum()) - 3, 0)
                readings = readings[~is_untimed]
            tags = readings["tag"][np.isfinite(readings["value"])]
            numeric.update(np.flatnonzero(np.bincount(tags)).tolist())
            self._sorted.add(readings)
            order.add(readings, self._clock)
        self.account.add_findings(untimed)
        if not self._is_stamped and 0 < order.changes < len(self._sorted) / 4:
            raise InputError(
                f"{self.name} lists one tag after another, with no time to match their readings "
                "by. Name the column of times or sample numbers with `time`."
            )
        if self._clock.midnights > 1 + len(self._sorted) / 10:
            raise InputError(f"{self.name} has times with no date, out of order. {_TIME_REMEDY}")
        if (time := order.repeated_time()) is not None and not self.options.every:
            cause = "as local time does in autumn. Export the times in UTC or with their offsets"
            if not self._clock.has_dates:
                cause = "which may be on the next day. Export the times with their dates"
            raise InputError(
                f"{self.name} goes back to {self._clock.write(np.array([time]))[0]}, {cause}, or "
                "give `every` to keep one reading of each tag for each interval."
            )
        return numeric

    def _no_room(self, error: OSError) -> InputError:
        return InputError(
            f"{self.name} could not be sorted in the temporary folder ({error}). Set TMPDIR to a "
            "folder with room for 32 bytes a reading."
        )

    def _blocks(self) -> Iterator[Block]:
        self.account.add_findings(self._read_report)
        self._pivot, done, self.is_unfinished = self._new_pivot(), 0, False
        try:
            for batch in self._sorted:
                done += len(batch)
                self.progress = done / len(self._sorted)
                self._pivot.add(readings := self._as_channels(batch))
                if len(readings) and not self._is_described:
                    self._is_described = bool(self._describe())
                yield from self._checked(self._as_blocks(self._pivot.rows()), done)
        except OSError as error:
            raise self._no_room(error) from None
        self.is_unfinished = True  # a file that grows may add to its last row
        yield from self._checked(self._as_blocks(self._pivot.last_rows()), done)

    def _checked(self, blocks: Iterator[Block], readings: int) -> Iterator[Block]:
        """Refuse to lose a whole row, or more than the odd reading, unless `every` asks for it."""
        for block in blocks:
            lost, doubled = self.account.events[REPLACED], self._pivot.has_doubled_rows
            if not self.options.every and (doubled or lost > max(3, readings // 100)):
                step = next((s.step for s in self._pivot.spacings() if s.step), SECOND)
                table, value = self._table, self._source.columns[0]
                columns = ",".join([*table.tags, *table.spare, value])
                spare = f" ({listed(map(quoted, table.spare))}?)" * bool(table.spare)
                raise InputError(
                    f"{self.name} has {counted(lost, 'reading')} or more with the tag and time of "
                    f"another. If a column tells them apart{spare}, name it with `by`, or as in "
                    f"`long={columns!r}`. If local time repeats an hour, export it with offsets. "
                    f"To keep the last of each, pass `every={spelt_duration(step)!r}`."
                )
            yield block


class _Order:
    """Tallies how tags and times move from one of a file's readings to the next."""

    def __init__(self) -> None:
        self.changes, self._last = 0, np.zeros(0, READING)
        #: For steps back in time and then forward: their count, and where one may be the clock's.
        self._counts, self._turns = [0, 0], list[int | None]([None, None])
        #: The highest numbers of a tag and of a machine. They are numbered as they first appear.
        self._highest = [0, 0]

    def add(self, readings: np.ndarray, clock: Clock) -> None:
        times, tags, keys = (np.append(self._last[n], readings[n]) for n in ("time", "tag", "key"))
        self._last = readings[-1:].copy() if len(readings) else self._last
        self.changes += int(np.count_nonzero(np.diff(tags)))
        steps, is_same = np.diff(times), (np.diff(tags) | np.diff(keys)) == 0
        if clock.is_local:
            is_suspect = _may_be_autumn(times, abs(steps), is_same)
        else:  # with no date, a step back of under an hour may be into the next day too
            is_suspect = (abs(steps) > _MINUTE) & (not clock.has_dates)
        if 4 * is_same.sum() > 3 * len(steps):  # tag after tag, and the time starts again with each
            is_suspect &= is_same
        for kind, numbers in enumerate((tags, keys)):  # and so it may with any that is new
            highest = np.maximum.accumulate(np.maximum(numbers, self._highest[kind]))
            is_suspect &= np.diff(highest) == 0
            self._highest[kind] = int(highest.max(initial=self._highest[kind]))
        for side, is_this_way in enumerate((steps < 0, steps > 0)):
            self._counts[side] += int(np.count_nonzero(is_this_way))
            if len(found := times[1:][is_this_way & is_suspect]):
                self._turns[side] = int(found[0])

    def repeated_time(self) -> int | None:
        """Where a file that is otherwise in order, one way or the other, goes over a time again."""
        back, forward = self._counts
        if 3 * back < forward:
            return self._turns[0]
        return self._turns[1] if 3 * forward < back else None


def _may_be_autumn(times: np.ndarray, steps: np.ndarray, is_same_tag: np.ndarray) -> np.ndarray:
    """Clocks go back at night, within one hour of the dial, and mostly on an autumn Sunday."""
    hours = times // HOUR
    fits = (hours[1:] == hours[:-1]) & ((hours[1:] + 1) % 24 < 5)
    # A tag that reports seldom shows only a short step, and so does a late reading on any night.
    short = np.flatnonzero(fits & (steps < HOUR // 2) & (steps > 0))
    days = times[short].astype("M8[ns]").astype("M8[D]")
    is_autumn = np.isin(days.astype("M8[M]").astype(int) % 12 + 1, (4, 10, 11))
    fits[short] = is_same_tag[short] & is_autumn & np.is_busday(days, "Sun")
    return np.asarray(fits)
