"""The page about a fleet."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.dates import ConciseDateFormatter

from eigenstream.io import InputError
from eigenstream.io.arrow import from_texts
from eigenstream.io.pivot.times import DAY, Clock
from eigenstream.report.events import Entry, Event, event_blocks, evidence_section, trend_of
from eigenstream.report.fleet_summary import facts_of, watches
from eigenstream.report.page import Plot, Section, Table, svg
from eigenstream.report.plots import shortened
from eigenstream.report.style import GREY, ORANGE, PURPLE, RED, figure
from eigenstream.runtime import Outcome
from eigenstream.runtime.events import wording
from eigenstream.runtime.events.history import MAX_LISTED, notable, strength
from eigenstream.runtime.events.roster import Roster, leading

_MOST_NAMED, _MOST_LISTED = 60, 2000  # machines on the map, and in a table
_FEWEST_TOGETHER, _SHARE_TOGETHER = 3, 0.1  # machines whose events are shown as one
_AT_ONCE = 3.5  # samples
_FIRST_DAY = 1000  # an earlier time is a count of seconds, and no date
_COLOURS = {"alarm": ORANGE, "severe alarm": RED, "new regime": PURPLE, "sensor or silence": GREY}


def sections(outcome: Outcome, roster: Roster, notes: Sequence[str]) -> list[Section]:
    """A map and a list of the events, the machines in order of need, and then the evidence."""
    keys, histories = roster.ranked(), roster.histories
    facts = {name: f"{count:,}" for name, count in facts_of(outcome, roster).items()}
    if not watches(outcome):
        counts = {key: roster.samples[roster.places[key]] for key in keys[:_MOST_LISTED]}
        cells = [[shortened(k, 40), f"{n:,}", f"{roster.mean(k):.4g}"] for k, n in counts.items()]
        header = ["Machine", "Samples", "Mean residual energy"]
        table = Table("Least explained first", header, cells, _part(len(cells), len(keys)))
        return [Section("The fleet", "", facts, [table], notes)]
    if not histories:
        return [Section("The fleet", "No machine has had an event.", facts, notes=notes)]
    known = {
        event["id"]: event
        for key, history in histories.items()
        for event in history.all_events + roster.this_run[key].all_events
    }
    total = sum(history.n_events for history in histories.values())
    trends = {key: history.trends for key, history in histories.items()}
    listed = notable(list(known.values()), MAX_LISTED)
    blocks, drawn = fleet_blocks(listed, total, keys, trends, outcome.dates)
    rows = [
        [shortened(key, 40), f"{own.n_events:,}", wording.message(leading(own))]
        for key in keys[:_MOST_LISTED]
        if (own := histories.get(key))
    ]
    header = ["Machine", "Events", "The one that matters most"]
    caption = f"Those with open events come first. {_part(len(rows), len(histories))}"
    machines = Table("Machines in order of need", header, rows, caption, is_prose=True)
    return [Section("The fleet", "", facts, [*blocks, machines], notes), *evidence_section(drawn)]


def fleet_blocks(
    events: list[Event], total: int, keys: list[str], trends: dict[str, Any], dates: str | None
) -> tuple[tuple[Plot, Table], list[Plot]]:
    """A map and a table of some machines' events, and the evidence in those machines' trends."""
    spans, clock = _spans(events, Clock(order=dates or ""))
    entries = []
    for group in _together(events, spans, len(keys)):
        by_end = [events[i] for i in sorted(group, key=lambda i: spans[i, 1])]
        ranked = sorted(by_end, key=strength, reverse=True)
        traced = (trend_of(event, trends.get(event["key"], {})) for event in ranked)
        entries.append(Entry(by_end, events[group[0]], next(filter(None, traced), None)))
    table, drawn = event_blocks(entries, total, is_fleet=True)
    mapped = sorted(keys if len(keys) <= _MOST_NAMED else {event["key"] for event in events})
    return (_map(events, spans, clock, mapped), table), drawn


def _spans(events: list[Event], clock: Clock) -> tuple[np.ndarray, Clock | None]:
    """Each event's start and end: in days since 1970 if there is a clock, and else in samples."""
    texts = from_texts([event[key] or "" for event in events for key in ("start_time", "end_time")])
    with suppress(InputError):  # too few dates to tell the day from the month
        clock.settle_scattered(texts)
        if (days := clock.read(texts).reshape(-1, 2) / DAY).min() > _FIRST_DAY:
            return days, clock
    return np.array([[event["start"], event["end"]] for event in events], float), None


def _together(events: list[Event], spans: np.ndarray, n_machines: int) -> list[list[int]]:
    """The events' numbers in order of time, grouped where many machines' open at once."""
    lengths = np.array([event["end"] - event["start"] for event in events])
    steps = np.diff(spans)[lengths > 0, 0] / lengths[lengths > 0]
    reach = _AT_ONCE * np.median(steps) if len(steps) else 0

    def sort_of(index: int) -> tuple[str, bool]:
        return events[index]["kind"], events[index]["open"]

    groups: list[list[int]] = []
    for _, alike in groupby(sorted(np.argsort(spans[:, 0]).tolist(), key=sort_of), sort_of):
        order, first = list(alike), 0
        stops = np.searchsorted(spans[order, 0], spans[order, 0] + reach, "right")
        while first < len(order):
            near = order[first : stops[first]]
            least = max(_FEWEST_TOGETHER, _SHARE_TOGETHER * n_machines)
            is_many = len(near) >= least and len({events[i]["key"] for i in near}) >= least
            groups.append(near if is_many else near[:1])
            first += len(groups[-1])
    return sorted(groups, key=lambda group: (spans[group[0], 0], events[group[0]]["key"]))


def _map(events: list[Event], spans: np.ndarray, clock: Clock | None, keys: list[str]) -> Plot:
    """A line for each machine, and on it a bar for each event."""
    places, is_named = {key: row for row, key in enumerate(keys)}, len(keys) <= _MOST_NAMED
    rows = np.array([places[event["key"]] for event in events])
    sorts = np.array([_sort_of(event) for event in events])
    with figure(11, 1.1 + 0.17 * len(keys) if is_named else 4.4) as drawing:
        axes = drawing.subplots()
        for sort in (sort for sort in _COLOURS if sort in sorts):
            own = sorts == sort
            # The projecting ends keep the shortest event in sight.
            bars = axes.hlines(rows[own], spans[own, 0], spans[own, 1], _COLOURS[sort], label=sort)
            bars.set(linewidth=6 if is_named else 1, capstyle="projecting", rasterized=not is_named)
        axes.set_ylim(len(keys) - 0.3, -0.7)
        axes.set_yticks(range(len(keys) * is_named), [shortened(k, 30) for k in keys] * is_named)
        if clock is not None:
            axes.xaxis_date()
            dates = ConciseDateFormatter(axes.xaxis.get_major_locator())
            dates.formats[2] = dates.zero_formats[2] = dates.zero_formats[3] = "%d %b"
            axes.xaxis.set_major_formatter(dates)
        axes.set_xlabel(
            "each machine's sample" if clock is None else "" if clock.is_local else "UTC"
        )
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, borderaxespad=0)
        caption = f"The {len(keys):,} machines that have had events, by name." * (not is_named)
        return Plot("When, and on which machine", svg(drawing), caption)


def _sort_of(event: Event) -> str:
    if not wording.is_scored(event):
        return "sensor or silence"
    is_severe = event["kind"] == "alarm" and event["severity"] >= 2
    return "severe alarm" if is_severe else wording.kind_of(event)


def _part(shown: int, total: int) -> str:
    return f"These are the first {shown:,} of {total:,}." * (shown < total)
