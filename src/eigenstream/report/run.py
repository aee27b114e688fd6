"""The page about a run."""

import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from eigenstream.report import fleet, plots, summary
from eigenstream.report.blocks import component_blocks, timeline_block
from eigenstream.report.events import entries_of, event_blocks, evidence_section
from eigenstream.report.loadings import Loadings
from eigenstream.report.page import Section, write_page
from eigenstream.report.style import figure
from eigenstream.runtime import Outcome

_EARLIER_TRENDS = 6


def write_report(
    path: Path, title: str, sections: list[Section], credit: str = "", is_live: bool = False
) -> None:
    if is_live:
        title += f", as of {time.strftime('%Y-%m-%d %H:%M:%S %Z')}"
    footer = f"Made by eigenstream {version('eigenstream')}. {credit}"
    write_page(path, title, sections, footer, is_live)


def sections_of(outcome: Outcome, notes: Sequence[str]) -> list[Section]:
    if outcome.roster is not None:
        return fleet.sections(outcome, outcome.roster, notes)
    if summary.is_lone_tracker(outcome):
        return [tracking_section(outcome, notes)]
    return monitoring_sections(outcome, notes)


def tracking_section(outcome: Outcome, notes: Sequence[str]) -> Section:
    tracker, loadings = outcome.model, Loadings.of(outcome)
    facts = {"Samples": f"{tracker.n_samples_seen_:,}", "Channels": f"{len(outcome.names):,}"}
    facts["Components"] = f"{len(loadings.weights):,}"
    if loadings.shares is None:
        title, energy = "Minor components", "Energy along the minor components"
    else:
        title, energy = "Principal components", "Energy that the components leave unexplained"
        facts["Variance explained"] = f"{loadings.shares.sum():.1%}"
    facts["Gaps"] = f"{outcome.account.as_dict()['gaps']:,}"
    units = "standardised channels" if tracker.standardize else "the channels in their own units"
    return Section(
        title,
        f"Learnt in one pass by {type(tracker).__name__}, from {units}.",
        facts,
        [
            *component_blocks(loadings),
            timeline_block(energy, outcome.history.timeline, limited=False),
        ],
        notes,
    )


def monitoring_sections(
    outcome: Outcome, notes: Sequence[str], fault: tuple[str, int] | None = None
) -> list[Section]:
    """This run's events and their evidence, and then any earlier runs'."""
    monitor, history, run = outcome.model, outcome.history, outcome.this_run
    facts = {
        "Events": f"{run.n_events:,}",
        "Still open": f"{len(run.open_events):,}",
        "Samples in alarm": f"{run.n_alarms:,}",
        "Samples": f"{run.timeline.count:,}",
        "Channels": f"{len(outcome.names):,}",
    }
    if not monitor.ready:
        text = f"The warm-up of {monitor.warmup:,} samples has not finished: nothing was scored."
        return [Section("Alarms", text, facts, notes=notes)]
    table, trends = event_blocks(entries_of(run.all_events, history.trends), run.n_events)
    blocks = timeline_block("Score and limit", run.timeline, limited=True, fault=fault), table
    sections = [Section("This run" if run.timeline.first else "Alarms", "", facts, blocks, notes)]
    sections += evidence_section(trends)
    if run.timeline.first and history.timeline.count > run.timeline.count:
        now = {event["id"] for event in run.events}
        earlier = entries_of([e for e in history.events if e["id"] not in now], history.trends)
        table, trends = event_blocks(earlier, history.n_closed - run.n_closed, _EARLIER_TRENDS)
        whole = timeline_block("Score and limit, in all runs", history.timeline, limited=True)
        text = " ".join(summary.earlier_runs(outcome))
        sections.append(
            Section("Earlier runs", text, blocks=[whole, *[table] * bool(earlier), *trends])
        )
    return sections


def draw_tracking(outcome: Outcome, path: Path, credit: str) -> None:
    with figure(11, 6.4, path) as drawing:
        axes = drawing.subplot_mosaic("SL;TT")
        plots.draw_spectrum(axes["S"], outcome.model.explained_variance_ratio_)
        plots.draw_loadings(axes["L"], Loadings.of(outcome))
        plots.draw_timeline(axes["T"], outcome.history.timeline, limited=False)
        axes["S"].set_title("Share of the variance")
        axes["L"].set_title("Loadings")
        axes["T"].set_title("Energy that the components leave unexplained")
        drawing.supxlabel(credit, fontsize=8)
