"""From the head of a source to its `Schema`, or to a refusal that gives the option to pass."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from eigenstream.io.options import InputError, ReadOptions
from eigenstream.io.read_report import listed, quoted
from eigenstream.io.schema import roles, stacking, vocabulary
from eigenstream.io.schema.cells import Kind, find_decimal_mark
from eigenstream.io.schema.choice import Finder, choose_channels
from eigenstream.io.schema.head import Column
from eigenstream.io.schema.stacking import Stack

#: A wider table is not taken for a long one unless it is said to be.
_MAX_LONG_WIDTH = 50


class LongTable(NamedTuple):
    """How a source that gives one reading a row names them."""

    #: The names of the columns that say whose reading it is, the most telling first.
    tags: Sequence[str]
    quality: str | None = None
    #: The one of ``tags`` that may name machines.
    machine: str | None = None
    #: Whether tags report only changes and announce their loss, and so never go stale.
    on_change: bool = False
    #: Other columns of text, which may prove to be part of the tag further down.
    spare: Sequence[str] = ()


class Schema(NamedTuple):
    """What each column of a source is, by position."""

    #: The names of all the columns.
    fields: list[str]
    #: The channels, or a long table's values, and what they are called.
    channels: Sequence[int]
    names: list[str]
    time_name: str | None
    #: The reason for each of the other columns.
    left_out: dict[str, str]
    #: Left-out columns that later rows may show to be a "machine", a "tag" or a "sensor".
    watched: dict[int, str]
    named: bool = True
    decimal: str | None = None
    #: The channels, counted among themselves, that hold words such as ON and OFF.
    switches: Collection[int] = ()
    clocks: Sequence[int] = ()
    machine: Sequence[int] = ()
    #: Without `by`, a column in which the head already shows several machines.
    machine_name: str | None = None
    #: A long table's tags, and then its quality.
    tags: Sequence[int] = ()
    long: LongTable | None = None

    @property
    def labels(self) -> list[int]:
        """The columns that are read as text, in the order in which a reader gives them."""
        return [*self.clocks, *self.machine, *self.tags, *self.watched]


def guess(source: str, columns: list[Column], options: ReadOptions, is_live: bool) -> Schema:
    """Decide what each column of a table is."""
    finder = Finder(source, [column.name for column in columns])
    is_told = bool(options.columns or options.expected)
    reasons = roles.reasons_against(columns, seeks_time=options.time is None)
    if options.time is None and not is_told:
        _refuse_clock(source, [columns[i].name for i in roles.unexplained_clock(columns, reasons)])
    given = finder.times(options.time) if options.time else []
    machine = finder.all([options.by], "`by`")[:1] if options.by else []
    barred = dict.fromkeys(given, roles.TIME) | dict.fromkeys(machine, "names the machine")
    reasons |= barred
    clocks = given or _find_clocks(columns, reasons)
    times = list(zip(*(columns[i].texts for i in clocks), strict=True))
    excluded = {i for pattern in options.exclude or () for i in finder.matches(pattern)}
    free = [i for i in range(len(columns)) if i not in barred and i not in excluded]

    long, tags, suspect = None, [], None
    if stack := _find_stack(finder, columns, reasons, free, times, options, is_live):
        channels, tags = stack.values, stack.tags + stack.quality
        names, long = [columns[i].name for i in channels], _long_table(columns, stack, free)
        unused = [i for i in range(len(columns)) if i not in channels + tags]
        left_out = {
            columns[i].name: reasons.get(i, "not the value of this long table") for i in unused
        }
    else:
        suspect = None if machine else stacking.find_machines(columns, reasons, times)
        if suspect is not None and columns[suspect].distinct > 1:
            reasons[suspect] = roles.MACHINE
        channels, names, left_out = choose_channels(finder, columns, reasons, barred, options)
        if not is_told and options.long is None:
            _refuse_tags(source, columns, channels, suspect, times)

    used = {*channels, *tags}
    clocks = given or _find_clocks(columns, {i: r for i, r in reasons.items() if i not in used})
    watched = {}
    if not (long or is_told):
        texts = [i for i in free if columns[i].kind is Kind.TEXT and i not in clocks]
        watched = {i: "sensor" for i in texts if columns[i].may_be_a_sensor}
        if len(channels) == 1 and clocks and options.long is None and not (is_live or machine):
            watched = dict.fromkeys(texts, "tag")
    machine_name = None
    if suspect in free and suspect not in used:
        watched[suspect] = "machine"
        machine_name = columns[suspect].name if columns[suspect].distinct > 1 else None
    clock_names = [columns[i].name for i in clocks if columns[i].named]
    time_name = " ".join(clock_names) if 0 < len(clock_names) < 3 else "time"
    # A model's sensor may say OFF for a while, and that is no reading of zero.
    chosen = [columns[i] for i in channels]
    switches = [c.is_switch and (options.columns or c.distinct > 1) for c in chosen]
    return Schema(
        fields=finder.names,
        channels=channels,
        names=names,
        left_out=left_out,
        decimal=options.decimal or find_decimal_mark(cell for c in chosen for cell in c.cells),
        switches={n for n, is_switch in enumerate(switches) if is_switch and not long},
        time_name=time_name if clocks else None,
        clocks=clocks,
        machine=machine,
        machine_name=machine_name,
        named=any(column.named for column in columns),
        tags=tags,
        long=long,
        watched=watched,
    )


def _find_stack(
    finder: Finder,
    columns: list[Column],
    reasons: dict[int, str],
    free: list[int],
    times: stacking.Times,
    options: ReadOptions,
    is_live: bool,
) -> Stack | None:
    if options.long:
        *tags, value = finder.all(options.long, "`long`")
        if not tags:
            raise InputError(
                "`long` takes the tags' column and then the values', such as tag,value."
            )
        others = [i for i in free if i not in (*tags, value)]
        return Stack(tags, [value], stacking.find_quality(columns, others))
    # To ask for the table's own columns by their names is to call them sensors.
    wanted = options.columns or options.expected or ()
    is_own = None not in map(finder.one, wanted) and (columns[0].named or len(wanted) == 1)
    if options.long is not None or len(columns) > _MAX_LONG_WIDTH or (wanted and is_own):
        return None
    return stacking.find_stack(columns, reasons, free, times, is_live)


def _long_table(columns: list[Column], stack: Stack, free: list[int]) -> LongTable:
    tags = [columns[i] for i in stack.tags]
    others = [columns[i] for i in free if i not in (*stack.tags, *stack.values, *stack.quality)]
    return LongTable(
        [tag.name for tag in tags],
        quality=next((columns[i].name for i in stack.quality), None),
        machine=next((tag.name for tag in tags if stacking.names_machines(tag)), None),
        spare=[column.name for column in others if column.kind is Kind.TEXT],
    )


def _refuse_clock(source: str, names: list[str]) -> None:
    if names:
        raise InputError(
            f"{source} has no time column by name, but the numbers in {listed(map(quoted, names))} "
            f"look like a clock's. Pass `time={','.join(names)!r}` if they are, or `time=''` if "
            "they are readings."
        )


def _refuse_tags(
    source: str,
    columns: list[Column],
    channels: list[int],
    suspect: int | None,
    times: stacking.Times,
) -> None:
    """Refuse a table that has a row for each tag, though it cannot be pivoted unasked."""
    pairs = [channels, channels[::-1]] if len(channels) == 2 else []
    pairs = [pair for pair in pairs if stacking.takes_turns(columns[pair[0]], times)]
    if suspect is not None and columns[suspect].is_called(vocabulary.ONLY_TAG):
        pairs.append([suspect, channels[0]])
    if pairs:
        tag, value = (columns[i].name for i in pairs[0])
        raise InputError(
            f"{source} seems to have a row for each {quoted(tag)}. Name the columns of tags and of "
            f"values, as in `long={f'{tag},{value}'!r}`, or pass `long=''` if each row is a sample."
        )


def _find_clocks(columns: list[Column], reasons: dict[int, str]) -> list[int]:
    """The column to carry through; or the date and the time of day; or three parts or more."""
    times, parts, counters = (
        sorted(i for i, reason in reasons.items() if reason == role)
        for role in (roles.TIME, roles.DATE_PART, roles.COUNTER)
    )
    if not times:
        return roles.spelt_by_parts(columns, parts) or counters[:1]
    spelt = [i for i in times if columns[i].kind is Kind.TIME]
    for pair in pairwise(spelt):
        for date, time in (pair, pair[::-1]):
            if ":" not in columns[date].texts[0] and re.match(r"\d\d?:\d", columns[time].texts[0]):
                return [date, time]
    # Of several times, such as a batch's and each sample's own, the finest is the sample's.
    times.sort(key=lambda i: (i not in spelt, not columns[i].is_called(vocabulary.TIME)))
    return [max(times, key=lambda i: columns[i].distinct)]
