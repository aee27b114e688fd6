"""A monitor's events on the page: a table, and the evidence for the notable ones."""

from functools import lru_cache
from typing import Any

import msgspec
from markupsafe import Markup

from eigenstream.report import plots
from eigenstream.report.page import Link, Plot, Table, svg
from eigenstream.report.style import figure
from eigenstream.runtime import wording
from eigenstream.runtime.history import MAX_TRENDS, Trend, event_name, notable, strength


def event_blocks(
    events: list[dict[str, Any]],
    total: int,
    trends: dict[str, Trend],
    most: int = MAX_TRENDS,
    prefix: str = "",
) -> tuple[Table, list[Plot]]:
    """A table of events, which are the notable ones of ``total``, and the trends of ``most``."""
    # In order of time, weak ones would hide the one that matters.
    events = sorted(events, key=strength, reverse=True)
    caption = "Open events come first, then the severe and long." if events else "None."
    if total > len(events):
        caption += f" These are {len(events):,} of {total:,} events."
    traced = [event for event in events if _name(event) in trends]
    shown = {_name(event) for event in notable(traced, most)}
    rows, drawn = [], []
    for event in events:
        kind = wording.kind_of(event).capitalize()
        anchor = prefix + _name(event).replace(" ", "-")
        if is_shown := _name(event) in shown:
            title = f"{kind} {wording.span_of(event)}"
            image = _drawn(msgspec.json.encode([_visible(event, trends), trends[_name(event)]]))
            drawn.append(Plot(title, image, wording.ending(event), anchor=anchor))
        end = event["end_time"] or f"{event['end']:,}"
        rows.append(
            [
                Link(kind, anchor) if is_shown else kind,
                event["start_time"] or f"{event['start']:,}",
                "still open" if event["open"] else end,
                f"{event['end'] - event['start'] + 1:,}" * (event["kind"] != "silence"),
                f"{event['severity']:,.3g} × limit" * wording.is_scored(event),
                f"{wording.findings(event)}. {wording.ending(event)}",
            ]
        )
    header = ["Event", "Start", "End", "Samples", "Peak", "What was wrong"]
    return Table("Events", header, rows, caption), drawn


def _name(event: dict[str, Any]) -> str:
    return event_name(event["kind"], event["start"])


def _visible(event: dict[str, Any], trends: dict[str, Trend]) -> dict[str, Any]:
    """What the picture shows of an event."""
    trend = trends[_name(event)]
    end = min(event["end"], trend.first + len(trend.times))
    return {"start": event["start"], "end": end, "evidence": event["evidence"]}


@lru_cache(2 * MAX_TRENDS)  # a live run's page is drawn again and again
def _drawn(content: bytes) -> Markup:
    event, trend = msgspec.json.decode(content, type=tuple[dict[str, Any], Trend])
    with figure(11, 2.2) as drawing:
        plots.draw_trend(drawing, trend, event)
        return svg(drawing)
