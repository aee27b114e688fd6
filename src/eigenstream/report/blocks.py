"""The parts of the page that `track` and `monitor` write."""

from eigenstream.report import plots
from eigenstream.report.loadings import Loadings
from eigenstream.report.page import Bars, Cards, Plot, svg
from eigenstream.report.style import figure
from eigenstream.runtime.events.history import Timeline

_MAX_CARDS = 6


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
            loadings.leading(index, 5),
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
    with figure(11, 2.4) as drawing:
        plots.draw_timeline(drawing.subplots(), timeline, limited=limited, fault=fault)
        return Plot(title, svg(drawing), caption)
