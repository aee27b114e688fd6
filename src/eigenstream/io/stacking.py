"""Tables that stack their sensors (time, tag, value), or several machines, in the same columns."""

import re
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import NamedTuple

from eigenstream.io import vocabulary
from eigenstream.io.cells import Kind
from eigenstream.io.profile import Column
from eigenstream.io.rules import COUNTER, MACHINE, TIME


class LongTable(NamedTuple):
    """How a source that gives one reading a row names them."""

    #: The names of the columns that say whose reading it is, the most telling first.
    tags: Sequence[str]
    quality: str | None = None
    #: The one of ``tags`` that may name machines.
    machine: str | None = None
    #: Whether tags report only changes and announce their loss, and so never go stale.
    on_change: bool = False
    #: Whether no name says that these are tags, so that the whole table must bear it out.
    is_guess: bool = False
    #: Whether other columns look like sensors, which they are if there is only one tag.
    has_sensors: bool = False
    #: Other columns of text, which may prove to be part of the tag further down.
    spare: Sequence[str] = ()


class LongColumns(NamedTuple):
    """The positions of a long table's columns."""

    tags: list[int]
    values: list[int]
    quality: list[int]
    has_sensors: bool = False
    spare: Sequence[int] = ()

    def table(self, columns: Sequence[Column], is_given: bool) -> LongTable:
        """Its description."""
        tags = [columns[i] for i in self.tags]
        machine = next((c.name for c in tags if _names_machines(c)), None)
        quality = columns[self.quality[0]].name if self.quality else None
        # A "type", or a "name" beside other sensors, may be a label, such as a recipe's.
        tag = tags[0]
        may_label = tag.words == "type" or (self.has_sensors and tag.is_called(vocabulary.VAGUE))
        is_guess = not (is_given or machine or (tag.is_called(vocabulary.TAG) and not may_label))
        spare = [columns[i].name for i in self.spare]
        names = [column.name for column in tags]
        return LongTable(names, quality, machine, False, is_guess, self.has_sensors, spare)


def find_quality(columns: Sequence[Column], free: Sequence[int]) -> list[int]:
    """The column that holds a long table's quality, if one does."""
    found = [i for i in free if columns[i].is_called(vocabulary.QUALITY)]
    found = [i for i in found if columns[i].is_whole or columns[i].kind is not Kind.NUMBER]
    others = (i for i in reversed(free) if not columns[i].is_called(vocabulary.VALUE))
    found = found or [i for i in others if columns[i].is_mostly_good]
    found.sort(key=lambda i: (not columns[i].is_mostly_good, "status" in columns[i].words))
    return found[:1]


def find_stack(
    columns: Sequence[Column],
    reasons: dict[int, str],
    free: Sequence[int],
    clocks: Sequence[int],
    is_live: bool,
) -> LongColumns | None:
    """The tag, value and quality among the ``free`` columns, if the table seems to be long."""
    quality = find_quality(columns, free)
    free = [i for i in free if i not in quality and reasons.get(i) != TIME]
    times = _times(columns, clocks)
    texts = [i for i in free if columns[i].kind is Kind.TEXT and _is_filled(columns[i])]
    values = [i for i in free if columns[i].is_called(vocabulary.VALUE)]
    values = [i for i in values if columns[i].kind is not Kind.TEXT] or values[:1]
    named = [i for i in free if i not in values and _names_tags(columns[i], times, values)]
    named = [i for i in named if reasons.get(i) != COUNTER or columns[i].is_called(vocabulary.TAG)]
    sensors = [i for i in free if i not in reasons and i not in named]
    has_value_name = bool(values)
    values = values or sensors or [i for i in free if columns[i].words == "state"]
    if named and not values:  # the first tag may be a count
        values = [i for i in free if i not in named and reasons.get(i) == COUNTER]
    if not values or (len(values) > 1 and (not has_value_name or _overlap(columns, values))):
        return None
    named.sort(key=lambda i: (_names_machines(columns[i]), columns[i].kind is not Kind.TEXT))
    texts = [i for i in texts if i not in values and i not in named]
    is_alone = set(sensors) <= set(values)
    if named:
        primary = columns[named[0]]
        if not is_alone:  # "v" may be a voltage, and the tag may be the machine
            is_long = has_value_name and len(columns[values[0]].words) > 1 and not is_live
            is_long = is_long and not _names_machines(primary)
        elif has_value_name or _splits(primary, times):
            is_long = True
        else:
            is_sure = _is_grouped(primary, times) or not primary.is_called(vocabulary.VAGUE)
            is_long = is_sure and bool(times) and not is_live
        tagged = list(zip(times, *(columns[i].texts for i in named), strict=False))
        more = [i for i in texts if columns[i].is_called(vocabulary.PLACE)]
        more += [i for i in texts if i not in more and _splits(columns[i], tagged)][:1]
        spare = [i for i in texts if i not in more and len(values) == 1]
        spare = [i for i in spare if _is_grouped(columns[i], times) and not _alternates(columns[i])]
        return LongColumns(named + more, values, quality, not is_alone, spare) if is_long else None
    if not is_alone:
        return None
    if not times:
        tags = [i for i in texts if not columns[i].named and _goes_round(columns[i])]
        return LongColumns(tags[:1], values, quality) if tags else None
    # No name says which column holds the tags. One that is constant may yet change.
    tags = [i for i in texts if _splits(columns[i], times)]
    tags += [i for i in free if i not in values and _takes_turns(columns[i], times)]
    if has_value_name and not tags:
        tags = [i for i in texts if _alternates(columns[i])]
    if not tags and not is_live:
        tags = [i for i in texts if _is_grouped(columns[i], times)]
    return LongColumns(tags[:1], values, quality) if tags else None


def find_machines(
    columns: Sequence[Column], reasons: dict[int, str], clocks: Sequence[int]
) -> int | None:
    """The column of a wide table that holds several machines, or by its name may come to."""
    times = _times(columns, clocks)
    found = []
    for i, reason in reasons.items():
        column = columns[i]
        if reason == MACHINE or (column.kind is Kind.TEXT and _names_machines(column)):
            found.append(i)
        elif (column.kind is Kind.TEXT or column.words == "id") and i not in clocks:
            found += [i] * _splits(column, times)
    return max(found, key=lambda i: columns[i].distinct, default=None)


def _times(columns: Sequence[Column], clocks: Sequence[int]) -> list[tuple[str, ...]]:
    return list(zip(*(columns[i].texts for i in clocks), strict=True))


def _names_machines(column: Column) -> bool:
    # "unit" is more often kg or bar, and "sensor id" a tag, when it is text.
    is_tag = column.is_called(vocabulary.TAG) and column.kind is Kind.TEXT
    is_measure = column.words == "unit" and not re.search(r"\d", "".join(column.texts[:1]))
    return column.is_called(vocabulary.MACHINE) and not (is_tag or is_measure)


def _names_tags(column: Column, times: list[tuple[str, ...]], values: list[int]) -> bool:
    if _takes_turns(column, times):
        return True
    if values and column.is_whole and column.is_called(vocabulary.NUMBERED_TAG):
        return 2 * column.distinct <= len(column.cells) + 1
    if not (column.is_called(vocabulary.TAG) or _names_machines(column)):
        return False
    is_identifier = column.kind is Kind.TEXT or (
        column.is_whole
        and (
            _names_machines(column)
            or re.search(
                r"(id|index|no|tag|ch|channel|point|item|series|address|register)$", column.words
            )
        )
    )
    # The first rows of a table of very many tags may all differ.
    repeats = 2 * column.distinct <= len(column.cells) + 1 or _splits(column, times)
    may_repeat = column.kind is Kind.TEXT and column.words not in ("id", "key")
    if is_identifier:
        return repeats or may_repeat
    return column.is_whole and _splits(column, times) and column.distinct <= len(set(times))


def _splits(column: Column, times: Sequence[Hashable]) -> bool:
    """Whether many times occur more than once, but hardly any twice with one of its values."""
    if not times or len(set(times)) > 0.75 * len(times):
        return False
    pairs = set(zip(column.texts, times, strict=True))
    has_groups = column.distinct < len(times) or len(set(times)) <= 2
    return has_groups and len(pairs) >= 0.9 * len(times)


def _takes_turns(column: Column, times: list[tuple[str, ...]]) -> bool:
    """Whether the same few whole numbers come once at each time, and are not its milliseconds."""
    if not column.is_whole or not _splits(column, times):
        return False
    if column.numbers.min() == 0 and 500 <= column.numbers.max() < 1000:
        return False
    return column.distinct * len(set(times)) <= 1.2 * len(times) and len(set(times)) > 4


def _alternates(column: Column) -> bool:
    changes = sum(a != b for a, b in pairwise(column.texts))
    return 2 * changes >= len(column.texts) >= 2 * column.distinct


def _goes_round(column: Column) -> bool:
    """Whether its few texts come again and again in one order."""
    texts, period = column.texts, column.distinct
    repeats = sum(a == b for a, b in zip(texts, texts[period:], strict=False))
    return 1 < period <= len(texts) / 3 and repeats >= 0.9 * (len(texts) - period)


def _is_grouped(column: Column, times: list[tuple[str, ...]]) -> bool:
    """Whether it is constant so far, or the time goes back where it changes."""

    def order(time: tuple[str, ...]) -> list[tuple[int, str]]:
        return [(len(text.partition(".")[0]), text) for text in time]  # 9.5 comes before 10

    rows = pairwise(zip(column.texts, times, strict=False))
    restarts = (a != b and order(later) < order(earlier) for (a, earlier), (b, later) in rows)
    return column.distinct == 1 or any(restarts)


def _is_filled(column: Column) -> bool:
    return 10 * column.texts.count("") <= len(column.texts)


def _overlap(columns: Sequence[Column], values: list[int]) -> bool:
    """Whether a row has two values, unlike a table with a column for each type of value."""
    return sum(len(columns[i].numbers) for i in values) > len(columns[values[0]].cells)
