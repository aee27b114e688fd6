"""The page about a run."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from eigenstream.report import plots
from eigenstream.report.blocks import component_blocks, event_block, timeline_block
from eigenstream.report.loadings import Loadings
from eigenstream.report.page import Section, write_page
from eigenstream.report.style import figure
from eigenstream.runtime import Outcome


def write_report(path: Path, title: str, sections: list[Section], credit: str = "") -> None:
    write_page(path, title, sections, f"Made by eigenstream {version('eigenstream')}. {credit}")


def tracking_section(outcome: Outcome, notes: Sequence[str]) -> Section:
    tracker, loadings = outcome.model, Loadings.of(outcome)
    facts = _sizes(outcome) | {"Components": f"{len(loadings.weights):,}"}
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


def monitoring_section(
    outcome: Outcome, notes: Sequence[str], fault: tuple[str, int] | None = None
) -> Section:
    monitor, history = outcome.model, outcome.history
    if not monitor.ready:
        text = f"The warm-up of {monitor.warmup:,} samples has not finished: nothing was scored."
        return Section("Alarms", text, _sizes(outcome), notes=notes)
    facts = _sizes(outcome) | {
        "Components": f"{monitor.n_components_:,}",
        "Events": f"{outcome.n_events:,}",
        "Samples in alarm": f"{monitor.n_alarms_:,}",
    }
    return Section(
        "Alarms",
        "Each sample is scored against what was normal before it. The components show how the "
        "channels' prediction errors normally move together.",
        facts,
        [
            timeline_block("Score and limit", history.timeline, limited=True, fault=fault),
            event_block(outcome.this_run.all_events, outcome.n_events),
            *component_blocks(Loadings.of(outcome)),
        ],
        notes,
    )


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


def _sizes(outcome: Outcome) -> dict[str, str]:
    return {"Samples": f"{outcome.model.n_samples_seen_:,}", "Channels": f"{len(outcome.names):,}"}
