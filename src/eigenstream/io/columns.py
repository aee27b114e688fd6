"""Which columns are read, and as what: the user's wishes, a model's channels and the rules."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import NamedTuple

from eigenstream.io import vocabulary
from eigenstream.io.cells import Kind
from eigenstream.io.options import InputError, ReadOptions
from eigenstream.io.profile import Column
from eigenstream.io.read_report import counted, listed, quoted
from eigenstream.io.rules import COUNTER, MACHINE, TIME, reasons_against, spelt_by_parts
from eigenstream.io.stacking import (
    LongColumns,
    LongTable,
    find_machines,
    find_quality,
    find_stack,
)

#: A wider table is not taken for a long one unless it is said to be.
_MAX_LONG_WIDTH = 50


class Choice(NamedTuple):
    """Positions of the columns that are read, and the reasons against the rest."""

    #: The channels, or a long table's values.
    channels: list[int]
    names: list[str]
    clocks: list[int]
    left_out: dict[str, str]
    #: The column that holds the machine, or without ``by`` seems to.
    machine: list[int]
    #: A long table's tags, and then its quality.
    tags: list[int]
    long: LongTable | None = None


class _Finder:
    """Looks columns up by name: exactly, or else in another case and spacing."""

    def __init__(self, source: str, names: list[str]) -> None:
        self.source, self.names = source, names
        self._exact = {name: i for i, name in enumerate(names)}
        self._loose: dict[str, list[int]] = {}
        for i, name in enumerate(names):
            self._loose.setdefault(self._key(name), []).append(i)

    @staticmethod
    def _key(name: str) -> str:
        return re.sub(r"[\s_#]", "", name.casefold())

    def one(self, name: str) -> int | None:
        similar = self._loose.get(self._key(name), [])
        return self._exact.get(name, similar[0] if len(similar) == 1 else None)

    def matches(self, pattern: str) -> list[int]:
        if (index := self.one(pattern)) is not None:
            return [index]
        return [i for i, name in enumerate(self.names) if fnmatchcase(name, pattern)]

    def all(self, patterns: Sequence[str], option: str) -> list[int]:
        found: list[int] = []
        for pattern in patterns:
            if matches := self.matches(pattern):
                found += matches
            else:
                close = get_close_matches(pattern, self.names[:2000], 1)
                hint = f"Did you mean {quoted(close[0])}? " if close else ""
                raise InputError(
                    f"{self.source} has no column {quoted(pattern)} ({option}). {hint}"
                    f"Choose from {listed(map(quoted, self.names), 20)}."
                )
        return list(dict.fromkeys(found))

    def excluded(self, options: ReadOptions) -> list[int]:
        """A model picks its own columns, and ``exclude`` may have been meant for its history."""
        patterns = [p for p in options.exclude if options.expected is None or self.matches(p)]
        return self.all(patterns, "`exclude`")


def choose_columns(
    source: str, columns: list[Column], options: ReadOptions, named: bool, is_live: bool
) -> Choice:
    """Decide what each column of a table is."""
    finder = _Finder(source, [column.name for column in columns])
    reasons = reasons_against(columns)
    given_time = finder.all([options.time], "`time`")[:1] if options.time else []
    machine = finder.all([options.by], "`by`")[:1] if options.by else []
    barred = dict.fromkeys(given_time, TIME) | dict.fromkeys(machine, "names the machine")
    reasons |= barred

    def clocks(used: Sequence[int]) -> list[int]:
        taken = set(used)
        unused = {i: reason for i, reason in reasons.items() if i not in taken}
        return given_time or _find_clocks(columns, unused)

    if stack := _find_stack(finder, columns, reasons, barred, clocks(()), options, is_live):
        used = stack.tags + stack.quality + stack.values
        left_out = {
            column.name: reasons.get(i, "not the value of this long table")
            for i, column in enumerate(columns)
            if i not in used
        }
        names = [columns[i].name for i in stack.values]
        table, tags = stack.table(columns, bool(options.long)), stack.tags + stack.quality
        return Choice(stack.values, names, clocks(used), left_out, machine, tags, table)

    suspect = None if machine else find_machines(columns, reasons, clocks(()))
    if suspect is not None and columns[suspect].distinct > 1:
        is_told = options.long is not None or options.columns or options.expected
        if columns[suspect].is_called(vocabulary.ONLY_TAG) and not is_told:
            tag = columns[suspect].name
            raise InputError(
                f"{source} has a row for each {quoted(tag)}, but no one column is plainly the "
                f"value. Name both with `long`, such as {quoted(tag + ',VALUE')}."
            )
        reasons[suspect] = MACHINE
    channels, names, left_out = _choose_channels(finder, columns, reasons, barred, options, named)
    excluded = finder.excluded(options)
    if suspect is not None and suspect not in channels + excluded:
        machine = [suspect]
    return Choice(channels, names, clocks(channels), left_out, machine, [])


def choose_tags(
    source: str, names: list[str], reasons: dict[int, str], options: ReadOptions
) -> tuple[list[int], list[str], dict[str, str]]:
    """The positions and names of the tags that become channels, and why the others do not."""
    columns = [Column(name) for name in names]
    return _choose_channels(_Finder(source, names), columns, reasons, {}, options, named=True)


def _find_stack(
    finder: _Finder,
    columns: list[Column],
    reasons: dict[int, str],
    barred: dict[int, str],
    clocks: list[int],
    options: ReadOptions,
    is_live: bool,
) -> LongColumns | None:
    def matching(patterns: Sequence[str] | None) -> set[int]:
        return {i for pattern in patterns or () for i in finder.matches(pattern)}

    if options.long is not None and not options.long:
        return None
    if len(columns) > _MAX_LONG_WIDTH and not options.long:
        return None
    excluded = matching(options.exclude)
    free = [i for i in range(len(columns)) if i not in barred and i not in excluded]
    if options.long:
        *tags, value = finder.all(options.long, "`long`")
        if not tags:
            raise InputError(
                "`long` takes the tags' column and then the values', such as tag,value."
            )
        free = [i for i in free if i not in (*tags, value)]
        return LongColumns(tags, [value], find_quality(columns, free))
    stack = find_stack(columns, reasons, free, clocks, is_live)
    # To ask for the table's own columns by their names is to call them sensors.
    wanted = options.columns or options.expected or ()
    is_own = None not in map(finder.one, wanted) and (columns[0].named or len(wanted) == 1)
    return None if wanted and is_own else stack


def _choose_channels(
    finder: _Finder,
    columns: list[Column],
    reasons: dict[int, str],
    barred: dict[int, str],
    options: ReadOptions,
    named: bool,
) -> tuple[list[int], list[str], dict[str, str]]:
    source = finder.source
    barred = dict.fromkeys(finder.excluded(options), "excluded") | barred
    wanted = finder.all(options.columns or (), "`columns`")
    if wanted:
        barred = dict.fromkeys(set(range(len(columns))) - set(wanted), "not in `columns`") | barred
    candidates = wanted or [i for i in range(len(columns)) if i not in reasons]
    channels = [i for i in candidates if i not in barred]
    names = [columns[i].name for i in channels]
    if options.expected is not None:
        names = list(options.expected)
        found = [finder.one(name) for name in names]
        # Unnamed columns go by their order, unless the model has fewer or more of their numbers.
        is_nested = set(found) <= set(channels) or (None not in found and {*channels} <= {*found})
        if named or (len(channels) != len(names) and is_nested):
            channels = _match_model(finder, names, found, barred)
        elif len(channels) != len(names):
            raise InputError(
                f"{source} has {counted(len(channels), 'unnamed channel')}, but the model has "
                f"{len(names):,}. Pick the model's with `columns` or `exclude`."
            )
    used = set(channels)
    left_out = {
        column.name: reasons.get(i) or barred.get(i, "not in the model")
        for i, column in enumerate(columns)
        if i not in used
    }
    if not channels:
        details = listed(f"{quoted(name)} ({reason})" for name, reason in left_out.items())
        remedy = "Name them with `columns`."
        if any(re.search(r"[=:] ?-?\d", "".join(c.texts[:1])) for c in columns if c.obstacle):
            remedy = "Give each reading a cell of its own, with nothing but the number in it."
        raise InputError(f"{source} has no column of readings, only {details}. {remedy}")
    for i in channels:
        if columns[i].kind is Kind.TIME:
            raise InputError(
                f"{source}: column {quoted(columns[i].name)} holds times, not readings. "
                "Leave it out of `columns`."
            )
    return channels, names, left_out


def _match_model(
    finder: _Finder, names: list[str], found: list[int | None], barred: dict[int, str]
) -> list[int]:
    channels: dict[int, None] = {}
    missing = []
    for name, index in zip(names, found, strict=True):
        if index is None or index in barred or index in channels:
            missing.append(quoted(name))
        else:
            channels[index] = None
    if missing:
        raise InputError(
            f"{finder.source} lacks {listed(missing)}, which the model was trained on. It has "
            f"{listed(quoted(n) for i, n in enumerate(finder.names) if i not in barred)}. "
            "Supply the model's columns, or start a new model."
        )
    return list(channels)


def _find_clocks(columns: list[Column], reasons: dict[int, str]) -> list[int]:
    """The column to carry through; or the date and the time of day; or three parts or more."""
    times = [i for i, reason in reasons.items() if reason == TIME]
    if not times and (parts := spelt_by_parts(columns, reasons)):
        return parts
    spelt = [i for i in times if columns[i].kind is Kind.TIME]
    for date, time in pairwise(spelt):
        first, second = columns[date].texts[0], columns[time].texts[0]
        if ":" not in first and re.match(r"\d\d?:\d", second):
            return [date, time]
        if ":" not in second and re.match(r"\d\d?:\d", first):
            return [time, date]
    # Of several times, such as a batch's and each sample's own, the finest is the sample's.
    times.sort(key=lambda i: (i not in spelt, not columns[i].is_called(vocabulary.TIME)))
    finest = max(times, key=lambda i: columns[i].distinct, default=None)
    counters = [i for i, reason in reasons.items() if reason == COUNTER]
    return counters[:1] if finest is None else [finest]
