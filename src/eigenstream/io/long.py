"""Samples from a source that gives one reading a row or message."""

import copy
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from typing import Any
from unicodedata import normalize

import numpy as np

from eigenstream.io.arrow import from_numpy, from_texts
from eigenstream.io.columns import choose_tags
from eigenstream.io.options import MAX_COLUMNS, InputError, nanoseconds
from eigenstream.io.pivot import EVENTS, FOREVER, READING, Pivot
from eigenstream.io.read_report import ReadReport, counted, listed, quoted
from eigenstream.io.sorting import BATCH, SortedReadings
from eigenstream.io.source import TAG_SEPARATOR, Block, Source
from eigenstream.io.spacing import Spacing, find_spacing
from eigenstream.io.tags import MAX_NAME_LENGTH, Numbering, bad_qualities, needed_parts
from eigenstream.io.times import NO_TIME, SECOND, Clock

#: Machines times tags. Each takes 88 bytes.
MAX_SERIES = 4_000_000
#: A live source's tags are taken as known once none is new for this long and one has been read
#: three times, or once none is new for the longer time.
_SETTLING, _LONGEST_SETTLING = 3 * SECOND, 30 * SECOND
_MAX_LATE_TAGS = 100


class NotLongError(Exception):
    """The table's first rows looked long, but it holds one sensor."""


class PivotedSource(Source):
    """The rows that `Pivot` makes of another source's readings."""

    #: Whether the readings have times of their own.
    _is_stamped: bool

    def __init__(self, readings: Source) -> None:
        assert readings.long
        self._source, self._table, self.live = readings, readings.long, readings.live
        super().__init__(readings.name, readings.options, readings._notify, readings._stop)

    def _open(self) -> None:
        self._resources.callback(self._source.close)
        self.account = self._source.account
        self.time_name = self._source.time_name or ("time" if self.live else None)
        self._clock = Clock((self.time_name or "").lower())
        self._tags = Numbering(MAX_COLUMNS)
        self._keys = Numbering(MAX_SERIES)
        self._counts = np.zeros(0, np.int64)
        self._channel_of = np.zeros(0, np.int32)

    def _readings(self, block: Block) -> np.ndarray:
        """A block as `READING` records, whose tags are not yet channels."""
        readings = np.zeros(len(block.values), READING)
        if len(readings):
            readings["value"], readings["tag"] = block.values[:, 0], self._tags.number(block.tags)
            readings["time"] = NO_TIME if block.times is None else self._clock.read(block.times)
            self._keys.limit = MAX_SERIES // max(len(self.columns or self._tags.texts), 1)
            readings["key"] = 0 if block.keys is None else self._keys.number(block.keys)
            if (is_refused := (readings["tag"] < 0) | (readings["key"] < 0)).any():
                limits = (
                    f"the limits of {MAX_COLUMNS:,} tags, {MAX_SERIES:,} tags of all machines, and "
                    f"{MAX_NAME_LENGTH:,} characters for a name"
                )
                if not self.live:
                    raise InputError(f"{self.name} is over {limits}. Check `long` and `by`.")
                self._malformed(f"{counted(int(is_refused.sum()), 'reading')} over {limits}")
                self.account.malformed += int(is_refused.sum()) - 1
                readings = readings[~is_refused]
            counts = np.bincount(readings["tag"], minlength=len(self._tags.texts))
            counts[: len(self._counts)] += self._counts
            self._counts = counts
        return readings

    def _cells(self) -> list[list[str]]:
        count = len(self._table.tags) + bool(self._table.quality)
        cells = (
            normalize("NFC", text).split(TAG_SEPARATOR, count - 1) for text in self._tags.texts
        )
        return [[cell.strip(" \t\0") for cell in tag] for tag in cells]

    def _names(self) -> list[str]:
        return [".".join(cells[part] for part in self._parts[::-1]) for cells in self._cells()]

    def _choose_tags(self, is_numeric: np.ndarray) -> None:
        """Choose the channels among the tags so far. ``is_numeric`` marks those with a number."""
        table = self._table
        self._parts = needed_parts([cells[: len(table.tags)] for cells in self._cells()])
        if len(self._parts) > 1 and table.machine in [table.tags[part] for part in self._parts]:
            self.machine_column = table.machine
        names = self._names()
        numeric = {name for name, flag in zip(names, is_numeric, strict=True) if flag}
        wanted = self.options.expected or (self.live and self.options.columns) or ()
        if not set(wanted).isdisjoint(names) or (self.live and self.options.expected):
            names += [name for name in wanted if not set(name) & set("*?[")]  # silent so far
        names = [name for name in dict.fromkeys(names) if name]
        reasons = {i: "no numbers" for i, name in enumerate(names) if name not in numeric}
        # Exclusions may name the table's own columns too.
        exclude = [name for name in self.options.exclude if name not in self.account.left_out]
        options = replace(self.options, exclude=exclude)
        chosen, self.columns, left_out = choose_tags(self.name, names, reasons, options)
        self._chosen = [names[i] for i in chosen]
        self.account.left_out |= left_out
        self.account.set_columns(self.columns)

    def _as_channels(self, readings: np.ndarray) -> np.ndarray:
        """The readings of the chosen tags, numbered as channels, with gaps for bad quality."""
        if len(self._channel_of) < len(self._tags.texts):
            self._match_tags()
        channels = self._channel_of[readings["tag"]]
        readings, channels = readings[channels >= 0], channels[channels >= 0]
        if (is_bad := self._is_bad[readings["tag"]]).any():
            readings["value"][is_bad] = np.nan
            self.account.events[self._bad_event] += int(is_bad.sum())
        readings["tag"] = channels
        return readings

    def _match_tags(self) -> None:
        names, channels = self._names(), {name: i for i, name in enumerate(self._chosen)}
        # A later tag may share its name with another's, as a second device's would.
        owners: dict[str, list[str]] = {}
        for i, cells in enumerate(self._cells()):
            tag = cells[: len(self._table.tags)]
            if owners.setdefault(names[i], tag) != tag:
                names[i] = ".".join(reversed(tag))
                self.machine_column = self.machine_column or self._table.machine
        self._channel_of = np.array([channels.get(name, -1) for name in names], np.int32)
        left_out = self.account.left_out
        late = [n for n in dict.fromkeys(names) if n and n not in channels and n not in left_out]
        for name in late[: max(len(channels) + _MAX_LATE_TAGS - len(left_out), 0)]:
            left_out[name] = "absent from the first readings"
            self._notify(f"{self.name}: left out the new tag {quoted(name)}; see `columns`.")
        qualities = [cells[-1] if self._table.quality else "" for cells in self._cells()]
        counts: Counter[str] = Counter()
        for quality, count in zip(qualities, self._counts.tolist(), strict=True):
            counts[quality] += count
        bad = bad_qualities(counts)
        self._is_bad = np.array([quality in bad for quality in qualities], bool)
        examples = listed(map(quoted, sorted(bad)), 4).replace("{", "{{").replace("}", "}}")
        self._bad_event = f"Readings of bad quality ({examples}), taken as gaps: {{}}."

    def _find_spacing(self, readings: np.ndarray) -> None:
        if not len(readings):
            self._spacing = Spacing(0)
            return
        every = nanoseconds(self.options.every, "every")
        self._spacing = find_spacing(readings, every, self._is_stamped)

    def _describe(self) -> str:
        origin = " and ".join(quoted(self._table.tags[part]) for part in self._parts[::-1])
        order = {
            None: "",
            True: " Dates were read day first.",
            False: " Dates were read month first.",
        }
        self.account.notes.append(
            f"Pivoted {counted(len(self.columns), 'tag')} named by {origin} into "
            f"{self._spacing.describe()}; see `every`.{order[self._clock.day_first]}"
        )
        return self.account.notes[-1]

    def _new_pivot(self) -> Pivot:
        hold = nanoseconds(self.options.stale, "stale") or FOREVER * self._table.on_change
        width, events = len(self.columns), self.account.events
        return Pivot(width, self._spacing, self._is_stamped, hold, events)

    def _as_blocks(self, pieces: Iterable[tuple[np.ndarray, np.ndarray]]) -> Iterator[Block]:
        for values, rows in pieces:
            times, keys = self._clock.write(rows["time"]) if self.time_name else None, None
            if self.options.by:
                used, places = np.unique(rows["key"], return_inverse=True)
                keys = from_texts([self._keys.texts[key] for key in used]).take(from_numpy(places))
            yield Block(values, times, keys)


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
            times, tags = (np.append(last[name], readings[name]) for name in ("time", "tag"))
            kinds = 3 * (np.diff(tags) != 0) + np.sign(np.diff(times)) + 1
            steps += np.bincount(kinds, minlength=6).reshape(2, 3)
            last = readings[-1:] if len(readings) else last
        self._check_is_long(steps)
        if len(orders - {None}) > 1:
            return False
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
        self._choose_tags(np.isin(tags, list(numeric)))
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
            raise NotLongError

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


class PivotedStream(PivotedSource):
    """Live readings. It is open once its tags and their spacing are known."""

    progress = None

    def _open(self) -> None:
        super()._open()
        self._stream, self._newest = self._source._blocks(), NO_TIME
        if state := (self.options.resume_state or {}).get("pivot"):
            try:
                self._restore(state)
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(
                    f"The saved place in {self.name} is damaged ({error!r}). Start a new model."
                ) from None
            return
        readings = self._first_readings()
        is_stamped = readings["time"] != NO_TIME
        self._is_stamped = 2 * int(is_stamped.sum()) > len(readings)
        if not self._is_stamped:
            self._clock = Clock(is_utc=True)
        self._choose_tags(np.ones(len(self._tags.texts), bool))
        readings = self._timed(self._as_channels(readings))
        self._find_spacing(readings)
        self._notify(f"{self.name}: {self._describe()}")
        self._pivot = self._new_pivot()
        self._pivot.add(readings)

    def _arrivals(self, block: Block) -> np.ndarray:
        readings = self._readings(block)
        readings["arrived"] = time.time_ns() // 10**6 * 10**6
        return readings

    def _first_readings(self) -> np.ndarray:
        pieces, count, names, last_news = [], 0, 0, time.monotonic_ns()
        every = nanoseconds(self.options.every, "every")
        for block in self._stream:
            if len(block.values):
                pieces.append(self._arrivals(block))
                count += len(pieces[-1])
            if len(self._tags.texts) > names or not count:
                names, last_news = len(self._tags.texts), time.monotonic_ns()
            quiet = time.monotonic_ns() - last_news
            has_repeats = self._counts.max(initial=0) >= 3 * max(len(self._keys.texts), 1)
            is_declared = every or self._table.on_change
            if count >= BATCH or quiet >= (
                _SETTLING if has_repeats or is_declared else _LONGEST_SETTLING
            ):
                break
        if not count:
            if self._stop.is_set():
                raise KeyboardInterrupt
            raise InputError(f"{self.name} ended before its first reading.")
        return np.concatenate(pieces)

    def _timed(self, readings: np.ndarray) -> np.ndarray:
        """Give a reading without a time that of its arrival, or of the stamped one before it."""
        if not self._is_stamped:
            readings["time"] = readings["arrived"]
        elif len(readings):
            times = np.append(self._newest, readings["time"])
            known = np.where(times != NO_TIME, np.arange(len(times)), 0)
            first = times[(times != NO_TIME).argmax()]
            times[0] = first if first != NO_TIME else readings["arrived"][0]
            readings["time"] = times[np.maximum.accumulate(known)][1:]
            self._newest = int(readings["time"][-1])
        return readings

    def _blocks(self) -> Iterator[Block]:
        yield from self._as_blocks(self._pivot.live_rows(time.time_ns(), is_idle=False))
        for block in self._stream:
            if len(block.values):
                self._pivot.add(self._timed(self._as_channels(self._arrivals(block))))
            rows = self._pivot.live_rows(time.time_ns(), is_idle=not len(block.values))
            blocks = self._as_blocks(rows)
            yield next(blocks, None) or self._empty_block()
            yield from blocks
        # A run that is stopped leaves its open rows to the one that resumes it.
        if not (self._stop.is_set() and self.options.checkpoint):
            yield from self._as_blocks(self._pivot.last_rows())

    @property
    def needs_checkpoint(self) -> bool:
        return self._source.needs_checkpoint

    def acknowledge(self) -> None:
        self._source.acknowledge()

    def resume_state(self) -> dict[str, Any]:
        state = self._pivot.state() | {
            "clock": asdict(self._clock),
            "spacing": self._spacing._asdict(),
            "is_stamped": self._is_stamped,
            "newest": self._newest,
            "names": self._tags.texts[:],
            "counts": self._counts.tolist(),
            "parts": self._parts,
            "chosen": self._chosen,
            "keys": self._keys.texts[:],
        }
        return (self._source.resume_state() or {}) | {"pivot": state}

    def _restore(self, state: dict[str, Any]) -> None:
        self._clock, self._spacing = Clock(**state["clock"]), Spacing(**state["spacing"])
        every = nanoseconds(self.options.every, "every")
        if every and not (self._spacing.is_grid and every == self._spacing.step):
            self._spacing = Spacing(every, True)
        self._is_stamped, self._newest = state["is_stamped"], state["newest"]
        self._tags.extend(state["names"])
        self._keys.extend(state["keys"])
        self._counts = np.array(state["counts"], np.int64)
        self._parts, self._chosen = state["parts"], state["chosen"]
        self.columns = list(self.options.expected or self._chosen)
        self.account.set_columns(self.columns)
        self._describe()
        self._pivot = self._new_pivot()
        self._pivot.restore(state, time.time_ns())
