"""Samples from a source that gives one reading a row or message."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from unicodedata import normalize

import numpy as np

from eigenstream.io.arrow import from_numpy, from_texts
from eigenstream.io.labels import TAG_SEPARATOR
from eigenstream.io.options import MAX_COLUMNS, InputError, nanoseconds
from eigenstream.io.pivot.rule import FOREVER, READING, Pivot
from eigenstream.io.pivot.spacing import Spacing
from eigenstream.io.pivot.tags import (
    MAX_NAME_LENGTH,
    Numbering,
    bad_qualities,
    is_bad_quality,
    is_good_word,
    needed_parts,
)
from eigenstream.io.pivot.times import NO_TIME, Clock
from eigenstream.io.read_report import counted, listed, quoted
from eigenstream.io.schema.choice import Finder, choose_channels
from eigenstream.io.schema.head import Column
from eigenstream.io.source import Block, Source

#: Machines times tags. Each takes 64 bytes.
MAX_SERIES = 4_000_000


class PivotedSource(Source):
    """The rows that `Pivot` makes of another source's readings."""

    #: Whether the readings have times of their own.
    _is_stamped: bool
    _pivot: Pivot

    def __init__(self, readings: Source) -> None:
        assert readings.long
        self._source, self._table, self.live = readings, readings.long, readings.live
        super().__init__(readings.name, readings.options, readings._context.notify, readings._stop)

    def _open(self) -> None:
        self._context.resources.callback(self._source.close)
        self.account = self._context.account = self._source.account
        self.time_name = self._source.time_name or ("time" if self.live else None)
        self._clock = Clock((self.time_name or "").lower(), order=self.options.dates or "")
        self._tags = Numbering(MAX_COLUMNS)
        self._keys = Numbering(MAX_SERIES)
        self._channel_of = np.zeros(0, np.int32)
        self._has_doubted, self._series = False, 0
        self._is_grouped: bool | None = None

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
                for _ in range(is_refused.sum()):
                    self._context.skip(f"a reading over {limits}")
                readings = readings[~is_refused]
            if not self._clock.has_dates and (is_timed := readings["time"] != NO_TIME).any():
                times, restarts = readings["time"][is_timed], self._restarts(readings[is_timed])
                readings["time"][is_timed] = self._clock.count_days(times, restarts)
        return readings

    def _restarts(self, readings: np.ndarray) -> np.ndarray:
        """Where the next tag begins, if this is a file that lists one after another."""
        tags = [TAG_SEPARATOR.join(cells[: len(self._table.tags)]) for cells in self._cells()]
        owners = np.array(Numbering(len(tags)).extend(tags))[readings["tag"]]
        series = readings["key"].astype(np.int64) << 32 | owners
        changes, self._series = np.diff(series, prepend=self._series) != 0, int(series[-1])
        if self._is_grouped is None:
            self._is_grouped = bool(not self.live and changes.mean() < 0.25)
        return changes & self._is_grouped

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
        if "" in numeric:
            self.account.left_out[""] = "readings with no tag"
        names = [name for name in dict.fromkeys(names) if name]
        reasons = {i: "no numbers" for i, name in enumerate(names) if name not in numeric}
        # Exclusions may name the table's own columns too.
        exclude = [n for n in self.options.exclude or () if n not in self.account.left_out]
        options = replace(self.options, exclude=exclude)
        finder, columns = Finder(self.name, names), list(map(Column, names))
        chosen, self.columns, left_out = choose_channels(finder, columns, reasons, {}, options)
        if len(names) == 1 and not (
            self.live or wanted or options.columns or options.long or options.every
        ):
            self.columns = self._source.columns[:1]  # a table of one sensor, with a label
        self._chosen = [names[i] for i in chosen]
        self.account.left_out |= left_out
        self.account.set_columns(self.columns)

    def _as_channels(self, readings: np.ndarray) -> np.ndarray:
        """The readings of the chosen tags, numbered as channels, with gaps for bad quality."""
        if len(self._channel_of) < len(self._tags.texts):
            self._match_tags()
            self._judge_qualities()
        channels = self._channel_of[readings["tag"]]
        readings, channels = readings.compress(channels >= 0), channels[channels >= 0]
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
        for name in names:
            is_late = name and name not in channels
            if is_late and self._context.leave_out(name, "absent from the first readings"):
                self._context.tell(f"left out the new tag {quoted(name)}; see `columns`.")

    def _judge_qualities(self) -> None:
        qualities = [cells[-1] if self._table.quality else "" for cells in self._cells()]
        name = self._table.quality or ""
        bad = bad_qualities(set(qualities), name, self.options.good)
        if bad is None:
            codes = sorted(set(qualities) - {""}, key=lambda code: (not is_good_word(code), code))
            if not self._has_doubted:
                choices = " or ".join(f"`good={code!r}`" for code in codes[:2])
                self._context.doubt(
                    f"no standard says which of the codes {listed(map(quoted, codes))} in "
                    f"{quoted(name)} mark good readings. Name those, as in {choices}, or "
                    f"pass `exclude={name!r}` to use every reading."
                )
            bad, self._has_doubted = set(filter(is_bad_quality, codes)), True
        self._is_bad = np.array([quality in bad for quality in qualities], bool)
        examples = listed(map(quoted, sorted(bad)), 4).replace("{", "{{").replace("}", "}}")
        self._bad_event = f"Readings of bad quality ({examples}), taken as gaps: {{}}."

    def _describe(self) -> str:
        origin = " and ".join(quoted(self._table.tags[part]) for part in self._parts[::-1])
        spacings = listed(map(Spacing.describe, self._pivot.spacings()), 3)
        order = f" Dates were read as {self._clock.order}." * bool(self._clock.order)
        self.account.notes.append(
            f"Pivoted {counted(len(self.columns), 'tag')} named by {origin} into {spacings}; "
            f"see `every`.{order}"
        )
        return self.account.notes[-1]

    def _new_pivot(self) -> Pivot:
        hold = nanoseconds(self.options.stale, "stale") or FOREVER * self._table.on_change
        every, events = nanoseconds(self.options.every, "every"), self.account.events
        return Pivot(len(self.columns), every or 0, self._is_stamped, hold, events)

    def _as_blocks(self, pieces: Iterable[tuple[np.ndarray, np.ndarray]]) -> Iterator[Block]:
        for values, rows in pieces:
            times, keys = self._clock.write(rows["time"]) if self.time_name else None, None
            if self.options.by:
                used, places = np.unique(rows["key"], return_inverse=True)
                keys = from_texts([self._keys.texts[key] for key in used]).take(from_numpy(places))
            yield Block(values, times, keys)
