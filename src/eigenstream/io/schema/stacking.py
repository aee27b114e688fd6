"""Tables that stack their sensors (time, tag, value), or several machines, in the same columns."""

import re
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import NamedTuple

from eigenstream.io.schema import vocabulary
from eigenstream.io.schema.cells import Kind
from eigenstream.io.schema.head import Column
from eigenstream.io.schema.roles import COUNTER, IDENTIFIER, MACHINE, TIME

Times = Sequence[Hashable]


class Stack(NamedTuple):
    """The positions of a long table's columns. The most telling tag comes first."""

    tags: list[int]
    values: list[int]
    quality: list[int]


def find_quality(columns: Sequence[Column], free: Sequence[int]) -> list[int]:
    """The column that holds a long table's quality, if one does."""
    found = [i for i in free if columns[i].is_called(vocabulary.QUALITY)]
    found = [i for i in found if columns[i].is_whole or columns[i].kind is not Kind.NUMBER]
    others = (i for i in reversed(free) if not columns[i].is_called(vocabulary.VALUE))
    found = found or [i for i in others if columns[i].is_mostly_good]
    found.sort(key=lambda i: (not columns[i].is_mostly_good, "status" in columns[i].words))
    return found[:1]


def find_stack(
    columns: Sequence[Column], reasons: dict[int, str], free: list[int], times: Times, is_live: bool
) -> Stack | None:
    """A long table's columns, if their names say so, or text tells one column's readings apart."""
    quality = find_quality(columns, free)
    free = [i for i in free if i not in quality and reasons.get(i) != TIME]
    values = [i for i in free if columns[i].is_called(vocabulary.VALUE)]
    values = [i for i in values if columns[i].kind is not Kind.TEXT] or values[:1]
    is_named = bool(values)
    tags = [i for i in free if i not in values and _is_a_tag(columns[i], times, is_named)]
    tags.sort(key=lambda i: (names_machines(columns[i]), columns[i].kind is not Kind.TEXT))
    sensors = [i for i in free if i not in reasons and i not in tags]
    values = values or sensors or [i for i in free if columns[i].words == "state"]
    if tags and not values:  # the first tag may be a count
        values = [i for i in free if i not in tags and reasons.get(i) == COUNTER]
    if not values or (len(values) > 1 and (not is_named or _overlap(columns, values))):
        return None
    is_alone = set(sensors) <= set(values)
    texts = [i for i in free if i not in values + tags and _is_filled_text(columns[i])]
    if not tags:
        tags = [i for i in texts if is_alone and _tells_apart(columns[i], times, is_named)][:1]
        return Stack(tags, values, quality) if tags else None

    tagged = list(zip(times, *(columns[i].texts for i in tags), strict=False))
    is_influx = columns[tags[0]].name == "_field"  # all its other text is part of the tag
    more = [i for i in texts if is_influx or columns[i].is_called(vocabulary.PLACE)]
    more += [i for i in texts if i not in more and _splits(columns[i], tagged)][:1]
    tag = columns[tags[0]]
    is_one = all(columns[i].distinct == 1 for i in tags + more)
    if is_one and len(set(times)) < 0.75 * len(times) and not tag.is_called(vocabulary.ONLY_TAG):
        return None  # one labelled sensor, which is read more often than its clock ticks
    is_borne_out = any(_tells_apart(columns[i], times, is_named) for i in tags + more)
    is_plain = is_borne_out or not tag.is_called(vocabulary.VAGUE)
    if not is_alone:  # "v" may be a voltage, and the tag may be the machine
        is_long = is_plain and is_named and len(columns[values[0]].words) > 1
        is_long = is_long and not (is_live or names_machines(tag))
    elif is_named:
        is_long = is_plain or tag.words != "type"  # which may be a recipe's
    else:
        is_long = is_borne_out or (is_plain and bool(times) and not is_live)
    return Stack(tags + more, values, quality) if is_long else None


def find_machines(columns: Sequence[Column], reasons: dict[int, str], times: Times) -> int | None:
    """The column of a wide table that holds several machines, or by its name may come to."""
    found = []
    for i, reason in reasons.items():
        column = columns[i]
        is_text = column.kind is Kind.TEXT and reason != TIME
        if reason == MACHINE or (is_text and names_machines(column)):
            found.append(i)
        elif is_text or reason == IDENTIFIER or column.words == "id":
            is_id = column.is_called(vocabulary.ID)
            found += [i] * (_splits(column, times) or (is_id and _alternates(column)))
    return max(found, key=lambda i: columns[i].distinct, default=None)


def takes_turns(column: Column, times: Times) -> bool:
    """Whether the same few whole numbers come once at each time, as numbered tags do."""
    is_round = column.distinct * len(set(times)) <= 1.2 * len(times) and len(set(times)) > 4
    return column.is_whole and is_round and _splits(column, times)


def names_machines(column: Column) -> bool:
    """Whether a column's name says that it holds machines."""
    # "unit" is more often kg or bar, and "sensor id" a tag, when it is text.
    is_tag = column.is_called(vocabulary.TAG) and column.kind is Kind.TEXT
    is_measure = column.words == "unit" and not re.search(r"\d", "".join(column.texts[:1]))
    return column.is_called(vocabulary.MACHINE) and not (is_tag or is_measure)


def _is_a_tag(column: Column, times: Times, has_value: bool) -> bool:
    is_tag, is_machine = column.is_called(vocabulary.TAG), names_machines(column)
    # The first rows of a table of very many tags may all differ.
    repeats = 2 * column.distinct <= len(column.cells) + 1
    if column.kind is Kind.TEXT and column.distinct and (is_tag or is_machine):
        return repeats or column.words not in ("id", "key") or _splits(column, times)
    is_numbered = is_machine or (is_tag and column.is_called(vocabulary.NUMBERED))
    is_numbered |= has_value and column.is_called(vocabulary.NUMBERED_TAG)
    if not (column.is_whole and (is_tag or is_numbered)):
        return False
    return (is_numbered and repeats) or _splits(column, times)


def _tells_apart(column: Column, times: Times, has_value: bool) -> bool:
    """Whether the first rows already show several series, which this column tells apart."""
    is_headless = not (times or column.named)
    return _splits(column, times) or ((has_value or is_headless) and _alternates(column))


def _splits(column: Column, times: Times) -> bool:
    """Whether many times occur more than once, but hardly any twice with one of its values."""
    if not times or len(set(times)) > 0.75 * len(times):
        return False
    pairs = set(zip(column.texts, times, strict=True))
    has_groups = column.distinct < len(times) or len(set(times)) <= 2
    return has_groups and len(pairs) >= 0.9 * len(times)


def _alternates(column: Column) -> bool:
    changes = sum(a != b for a, b in pairwise(column.texts))
    return 3 * changes >= len(column.texts) >= 2 * column.distinct > 2


def _is_filled_text(column: Column) -> bool:
    return column.kind is Kind.TEXT and 10 * column.texts.count("") <= len(column.texts)


def _overlap(columns: Sequence[Column], values: list[int]) -> bool:
    """Whether a row has two values, unlike a table with a column for each type of value."""
    return sum(len(columns[i].numbers) for i in values) > len(columns[values[0]].cells)
