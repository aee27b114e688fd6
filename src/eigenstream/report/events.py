"""A monitor's events on the page: a table of them all, and the evidence for the notable ones."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from markupsafe import Markup

from eigenstream.io.read_report import counted
from eigenstream.report import plots
from eigenstream.report.page import Cell, Folded, Link, Plot, Section, Table, svg
from eigenstream.report.style import figure
from eigenstream.runtime.events import wording
from eigenstream.runtime.events.history import MAX_TRENDS, Trend, event_name, notable, strength

SEVERITY = (
    "Severity is 1 at the limit, and grows as a logarithm: near 1 is slight, and 2 is far off."
)

Event = dict[str, Any]


class Entry(NamedTuple):
    """A line of the table: one event, or those that opened on many machines at once."""

    #: In order of their ends; `first` is the one that began first.
    events: list[Event]
    first: Event
    #: Of those that have a trend, the strongest, with it.
    traced: tuple[Event, Trend] | None


def trend_of(event: Event, trends: dict[str, Trend]) -> tuple[Event, Trend] | None:
    trend = trends.get(event_name(event["kind"], event["start"]))
    return None if trend is None else (event, trend)


def entries_of(events: list[Event], trends: dict[str, Trend]) -> list[Entry]:
    """A line for each of one machine's events."""
    ordered = sorted(events, key=lambda event: event["start"])
    return [Entry([event], event, trend_of(event, trends)) for event in ordered]


def event_blocks(
    entries: list[Entry], total: int, most: int = MAX_TRENDS, is_fleet: bool = False
) -> tuple[Table, list[Plot]]:
    """A table of entries, which come in order of time, and the trends of the ``most`` notable."""
    entries = sorted(entries, key=lambda entry: not entry.events[0]["open"])
    shown = set(map(id, notable([entry.traced[0] for entry in entries if entry.traced], most)))
    rows, drawn = [], []
    for events, first, traced in entries:
        last, worst = events[-1], max(events, key=strength)
        kind: Cell = wording.kind_of(worst).capitalize()
        if traced and id(traced[0]) in shown:
            drawn.append(_evidence(*traced, is_fleet))
            kind = Link(str(kind), drawn[-1].anchor)
        whose, what = first.get("key", ""), f"{wording.findings(worst)}. {wording.ending(worst)}"
        told: Cell = what
        length = counted(worst["end"] - worst["start"] + 1, "sample")
        length = wording.duration(worst["seconds"]) if worst.get("seconds") else length
        if len(events) > 1:
            whose, length = f"{len({event['key'] for event in events}):,} machines", ""
            each = sorted(f"{event['key']}: {wording.message(event)}" for event in events)
            told = Folded(f"The worst is {worst['key']}: {what}", each)
        start = wording.moment(first, "start")
        end = "still open" if last["open"] else wording.moment(last, "end")
        severity = f"{worst['severity']:.1f}" * wording.is_scored(worst)
        rows.append([start, end, length, *[whose] * is_fleet, kind, severity, told])
    caption = f"Open events come first, then the rest in order of time. {SEVERITY}"
    if total > (count := sum(len(entry.events) for entry in entries)):
        caption += f" These are the strongest and the latest {count:,} of {total:,}."
    machine = ["Machine"] * is_fleet
    header = ["Start", "End", "Length", *machine, "Event", "Severity", "What was wrong"]
    return Table(counted(count, "event"), header, rows, caption * bool(rows), is_prose=True), drawn


def evidence_section(plots: Sequence[Plot]) -> list[Section]:
    text = (
        "For the strongest and the latest events: the blamed channels beside what the others "
        "implied, and below them the inputs and the channels that they are compared with. The "
        "event is tinted, and a red pin goes from the quoted expectation to its reading."
    )
    return [Section("Evidence", text, blocks=plots)] if plots else []


def _evidence(event: Event, trend: Trend, is_fleet: bool) -> Plot:
    end = min(event["end"], trend.first + len(trend.times))
    visible = {"start": event["start"], "end": end, "evidence": event["evidence"]}
    title = f"{wording.kind_of(event).capitalize()} {wording.span_of(event)}"
    name = event_name(event["kind"], event["start"]).replace(" ", "-")
    return Plot(
        f"{event['key']}: {title}" if is_fleet else title,
        _drawn(msgspec.json.encode([visible, trend])),
        wording.ending(event),
        anchor=event["id"] if is_fleet else name,
    )


@lru_cache(2 * MAX_TRENDS)  # a live run's page is drawn again and again
def _drawn(content: bytes) -> Markup:
    event, trend = msgspec.json.decode(content, type=tuple[Event, Trend])
    with figure(11, 1) as drawing:
        plots.draw_trend(drawing, trend, event)
        return svg(drawing)
