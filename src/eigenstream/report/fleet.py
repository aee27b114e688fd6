"""The page about a fleet."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.colors import BoundaryNorm, ListedColormap

from eigenstream.report.events import event_blocks
from eigenstream.report.fleet_summary import facts_of, watches
from eigenstream.report.page import Link, Plot, Section, Table, svg
from eigenstream.report.style import ORANGE, RED, figure
from eigenstream.runtime import Outcome, wording
from eigenstream.runtime.roster import STRIP_CELLS, Roster, leading

#: Machines that are named beside their strips, given a section, and listed.
_NAMED, _DETAILED, _LISTED = 30, 50, 2000
_MOST_STRIPS, _TRENDS_EACH, _MOST_TRENDS = 300, 2, 24
_LONGEST_NAME = 40
_SHADES = {1e-30: "#dbe7f5", 0.8: "#a9c6e8", 1: ORANGE, 2: RED, 5: "#7a1717"}


def sections(outcome: Outcome, roster: Roster, notes: Sequence[str]) -> list[Section]:
    """The machines in order of need, a strip of each, and then the evidence of the first few."""
    keys = roster.ranked()
    facts = {name: f"{count:,}" for name, count in facts_of(outcome, roster).items()}
    if not watches(outcome):
        cells = [
            [_short(key), f"{roster.samples[roster.places[key]]:,}", f"{roster.mean(key):.4g}"]
            for key in keys[:_LISTED]
        ]
        header = ["Machine", "Samples", "Mean residual energy"]
        table = Table("Least explained first", header, cells, _part(len(cells), len(keys)))
        return [Section("The fleet", "", facts, [table], notes)]
    eventful = keys[: len(roster.histories)]
    rows: list[list[str | Link]] = []
    for rank, key in enumerate(eventful[:_LISTED]):
        history, name = roster.histories[key], _short(key)
        event = leading(history)
        state = wording.kind_of(event).capitalize() if event["open"] else "No open event"
        label = Link(name, f"machine-{rank}") if rank < _DETAILED else name
        rows.append([label, state, f"{history.n_events:,}", _short(wording.message(event), 400)])
    caption = "Open events come first, then new regimes, then those that were severe and long. "
    caption = caption + _part(len(rows), len(eventful)) if rows else "None has had an event."
    header = ["Machine", "Now", "Events", "The one that matters most"]
    blocks: list[Any] = [Table("Machines with events", header, rows, caption)]
    blocks.append(_strips(roster, keys[:_NAMED]))
    if len(keys) > _NAMED:
        blocks.append(_strips(roster, keys))
    page, trends_left = [Section("The fleet", "", facts, blocks, notes)], _MOST_TRENDS
    for rank, key in enumerate(eventful[:_DETAILED]):
        history, anchor = roster.histories[key], f"machine-{rank}"
        trends = history.trends if trends_left > 0 else {}
        table, drawn = event_blocks(
            history.all_events, history.n_events, trends, _TRENDS_EACH, f"{anchor}-"
        )
        page.append(
            Section(f"Machine {_short(key, 200)}", blocks=[replace(table, anchor=anchor), *drawn])
        )
        trends_left -= len(drawn)
    return page


def _strips(roster: Roster, keys: list[str]) -> Plot:
    """Each machine's severity, from its first sample of this run to its last."""
    places = np.array([roster.places[key] for key in keys])
    lengths = np.maximum(roster.samples[places] - 1, 0) >> roster.doublings[places]
    cells = np.arange(STRIP_CELLS) * (lengths[:, None] + 1) // STRIP_CELLS
    each = -(-len(keys) // _MOST_STRIPS)
    image = np.maximum.reduceat(roster.strips[places[:, None], cells], range(0, len(keys), each))
    is_named = len(keys) <= _NAMED
    with figure(11, 1.1 + 0.16 * len(keys) if is_named else 4.4) as drawing:
        axes = drawing.subplots()
        shown = axes.imshow(
            image,
            ListedColormap(list(_SHADES.values())[:-1]).with_extremes(
                under="white", over=_SHADES[5]
            ),
            BoundaryNorm(list(_SHADES), len(_SHADES) - 1),
            aspect="auto",
            interpolation="none",
            extent=(0, 1, len(keys) + 0.5, 0.5),
        )
        axes.grid(False)
        axes.set_xticks([0, 1], ["First sample", "Latest sample"])
        if is_named:
            axes.set_yticks(range(1, len(keys) + 1), map(_short, keys))
        else:
            axes.set_ylabel("Rank")
        drawing.colorbar(shown, label="× limit", extend="max", format="%.1f", pad=0.01)
        title = (
            "The first in rank" if is_named and len(keys) < len(roster.places) else "All machines"
        )
        caption = "Each row is one machine" if each == 1 else f"Each row is the worst of {each:,}"
        return Plot(title, svg(drawing), f"{caption}, over this run. White was not scored.")


def _part(shown: int, total: int) -> str:
    return f"These are the first {shown:,} of {total:,}." * (shown < total)


def _short(text: str, most: int = _LONGEST_NAME) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}"
