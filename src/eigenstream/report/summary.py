"""The end of a run, in words and as JSON."""

from typing import Any

import numpy as np

from eigenstream.io.read_report import counted
from eigenstream.report import fleet_summary
from eigenstream.report.loadings import Loadings
from eigenstream.runtime import Outcome
from eigenstream.runtime.events import wording
from eigenstream.runtime.events.history import notable

_MAX_COMPONENTS_PRINTED, _MAX_EVENTS_PRINTED = 20, 10


def is_lone_tracker(outcome: Outcome) -> bool:
    return outcome.roster is None and not hasattr(outcome.model, "warmup")


def lines(outcome: Outcome) -> list[str]:
    if outcome.roster is not None:
        return fleet_summary.lines(outcome, outcome.roster)
    return tracking_lines(outcome) if is_lone_tracker(outcome) else monitoring_lines(outcome)


def as_json(outcome: Outcome) -> dict[str, Any]:
    if outcome.roster is not None:
        return fleet_summary.as_json(outcome, outcome.roster)
    return tracking_json(outcome) if is_lone_tracker(outcome) else monitoring_json(outcome)


def remarks(outcome: Outcome) -> list[str]:
    tracker, remarks = outcome.model, outcome.account.summary()
    if not is_lone_tracker(outcome):
        return remarks
    remarks += _gap_policy(outcome) + _scale_advice(tracker, outcome.names)
    if not tracker.is_minor and not tracker.explained_variance_.any():
        remarks.append("No channel varies, so the components mean nothing.")
    return remarks


def tracking_lines(outcome: Outcome) -> list[str]:
    loadings = Loadings.of(outcome)
    shares, k = loadings.shares, len(loadings.weights)
    lines = [
        f"{outcome.name}: {counted(outcome.model.n_samples_seen_, 'sample')} of "
        f"{counted(len(outcome.names), 'channel')}, learnt by {type(outcome.model).__name__}.",
        "",
        "Minor component  Leading columns"
        if shares is None
        else "Component  Variance  Together  Leading columns",
    ]
    for index in range(min(k, _MAX_COMPONENTS_PRINTED)):
        leading = ", ".join(f"{name} {weight:+.2f}" for name, weight in loadings.leading(index, 4))
        start = f"{index + 1:>15}"
        if shares is not None:
            start = f"{index + 1:>9}  {shares[index]:>8.1%}  {shares[: index + 1].sum():>8.1%}"
        lines.append(f"{start}  {leading}")
    if k > _MAX_COMPONENTS_PRINTED:
        total = "" if shares is None else f", together {shares.sum():.1%}"
        lines.append(f"... {k:,} components in all{total}. The JSON lists them.")
    if shares is None:
        lines += ["", f"The variance along them is {k * outcome.variances.noise_variance:.4g}."]
    return [*lines, ""]


def monitoring_lines(outcome: Outcome) -> list[str]:
    monitor, run = outcome.model, outcome.this_run
    seen = f"{outcome.name}: {counted(run.timeline.count, 'sample')}"
    if not monitor.ready:
        return [
            f"{seen}, too few to finish the warm-up of {monitor.warmup:,}, so none was scored. "
            "Give more, or shorten it with `warmup`."
        ]
    lines = [f"{seen}, {run.n_alarms:,} in alarm, {counted(run.n_events, 'event')}."]
    if run.n_events > _MAX_EVENTS_PRINTED:
        lines[0] += " The strongest and the latest:"
    lines += [f"  {wording.message(e)}" for e in notable(run.all_events, _MAX_EVENTS_PRINTED)]
    return lines + earlier_runs(outcome)


def earlier_runs(outcome: Outcome) -> list[str]:
    """A sentence on a resumed monitor's whole life."""
    if not outcome.this_run.timeline.first:
        return []
    total = _totals(outcome)
    return [
        f"With earlier runs: {counted(total['n_samples'], 'sample')}, {total['n_alarms']:,} in "
        f"alarm, {counted(total['n_events'], 'event')}."
    ]


def _totals(outcome: Outcome) -> dict[str, int]:
    monitor, history = outcome.model, outcome.history
    return {
        "n_samples": monitor.n_samples_seen_,
        "n_alarms": monitor.n_alarms_,
        # The model knows of no silence, and the history of no run outside the runtime.
        "n_events": max(monitor.n_events_, history.n_closed) + len(history.open_events),
        "n_regimes": monitor.n_regimes_,
    }


def tracking_json(outcome: Outcome) -> dict[str, Any]:
    tracker = outcome.model
    minor = tracker.is_minor
    return {
        "method": type(tracker).__name__,
        "subspace": "minor" if minor else "principal",
        "n_samples": tracker.n_samples_seen_,
        "columns": outcome.names,
        **outcome.variances._asdict(),
        "components": tracker.components_,
        "mean": tracker.mean_,
        "scale": tracker.scale_,
        "missing": tracker.missing,
        **outcome.account.as_dict(),
    }


def monitoring_json(outcome: Outcome) -> dict[str, Any]:
    run = outcome.this_run
    return {
        "kind": "summary",
        "n_samples": run.timeline.count,
        "columns": outcome.names,
        "ready": outcome.model.ready,
        "n_alarms": run.n_alarms,
        "n_events": run.n_events,
        "n_regimes": run.n_regimes,
        "total": _totals(outcome),
        **outcome.account.as_dict(),
    }


def _gap_policy(outcome: Outcome) -> list[str]:
    if not outcome.account.gaps_by_column:
        return []
    if outcome.model.missing == "skip":
        return ["Samples with gaps were skipped."]
    return ["The gaps were filled from the rest of their samples; wholly empty ones were skipped."]


def _scale_advice(tracker: Any, names: list[str]) -> list[str]:
    """Point to `standardize=True` when a few columns hold nearly all the variance."""
    if tracker.standardize or len(names) < 2:
        return []
    if hasattr(tracker, "var_"):
        variances = tracker.var_
        shares = variances / (variances.sum() or 1)
    elif tracker.is_minor:
        return []
    else:
        # What the components hold of each column: a lower bound.
        shares = tracker.explained_variance_ratio_ @ np.abs(tracker.components_) ** 2
    order = np.argsort(-shares)[: min(3, max(1, len(names) // 4))]
    together = shares[order].cumsum()
    enough = np.flatnonzero(together >= 0.9)
    if not len(enough):
        return []
    few = ", ".join(names[index] for index in order[: enough[0] + 1])
    return [
        f"{together[enough[0]]:.1%} of the variance is in {few} alone. If the columns have "
        "different units, add `standardize=True`."
    ]
