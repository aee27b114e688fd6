"""The parts of the page that `track` and `monitor` write."""

from typing import Any

from eigenstream.report import plots
from eigenstream.report.loadings import Loadings
from eigenstream.report.page import Bars, Cards, Plot, Table, svg
from eigenstream.report.style import figure
from eigenstream.runtime.history import Timeline, strength

_MAX_CARDS = 6
_EVENTS_IN_VIEW = 6


def component_blocks(loadings: Loadings) -> list[Plot | Cards]:
    """The spectrum, the map of loadings, and each component's leading channels."""
    shares = loadings.shares
    blocks: list[Plot | Cards] = []
    if shares is not None:
        with figure(5.4, 2.7) as drawing:
            plots.draw_spectrum(drawing.subplots(), shares)
            blocks.append(Plot("Spectrum: share of the variance", svg(drawing), half=True))
    with figure(11 if shares is None else 5.4, 2.7) as drawing:
        plots.draw_loadings(drawing.subplots(), loadings)
        blocks.append(Plot("Loadings", svg(drawing), half=True))
    cards = [
        Bars(
            [(name, weight, f"{weight:+.2f}") for name, weight in loadings.leading(index, 5)],
            f"Component {index + 1}",
            "" if shares is None else f"{shares[index]:.1%} of the variance",
        )
        for index in range(min(len(loadings.weights), _MAX_CARDS))
    ]
    return [*blocks, Cards("Leading channels", cards)]


def timeline_block(
    title: str, timeline: Timeline, *, limited: bool, fault: tuple[str, int] | None = None
) -> Plot:
    """A score over time."""
    caption = ""
    if timeline.span > 1:
        caption = (
            f"The line is the worst of every {timeline.span:,} samples, so that a single one "
            "still shows. The band reaches down to the lowest."
        )
    with figure(11, 2.8) as drawing:
        plots.draw_timeline(drawing.subplots(), timeline, limited=limited, fault=fault)
        return Plot(title, svg(drawing), caption)


def event_block(events: list[dict[str, Any]], total: int) -> Table:
    """A table of events, which are the strongest of ``total``."""
    header = ["Event", "Start", "End", "Samples", "Peak", "Channels most responsible"]
    caption = "" if events else "None."
    if len(events) > _EVENTS_IN_VIEW:  # in order of time, weak ones would hide the one that matters
        events, caption = sorted(events, key=strength, reverse=True), "The strongest come first."
    if total > len(events):
        caption += f" These are {len(events):,} of {total:,} events."
    return Table("Events", header, [_event_row(event) for event in events], caption)


def _event_row(event: dict[str, Any]) -> list[str | Bars]:
    blamed = list(zip(event["channels"], event["shares"], strict=True))[:3]
    return [
        event["kind"].replace("_", " ") + (", still open" if event["open"] else ""),
        event["start_time"] or f"{event['start']:,}",
        event["end_time"] or f"{event['end']:,}",
        f"{event['end'] - event['start'] + 1:,}",
        f"{event['severity']:,.4g} × limit",
        Bars([(name, share, f"{share:.0%}") for name, share in blamed]),
    ]
