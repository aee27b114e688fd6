"""The end of a fleet's run, in words and as JSON."""

from typing import Any

from eigenstream.io.read_report import counted
from eigenstream.runtime import Outcome
from eigenstream.runtime.events import wording
from eigenstream.runtime.events.roster import Roster, leading

_PRINTED = 10  # machines


def lines(outcome: Outcome, roster: Roster) -> list[str]:
    facts, keys = facts_of(outcome, roster), roster.ranked()[:_PRINTED]
    first = f"{outcome.name}: {counted(facts['Samples'], 'sample')} of "
    first += counted(facts["Machines"], "machine")
    if not watches(outcome):
        first += f", learnt by {type(outcome.model.model).__name__}. Highest mean residual energy:"
        return [first, *(f"  {key}: {roster.mean(key):.4g}" for key in keys)]
    first += f", {facts['Samples in alarm']:,} in alarm, {counted(facts['Events'], 'event')}."
    worst = [
        f"  {key}: {wording.message(leading(roster.histories[key]))}"
        for key in keys
        if key in roster.histories
    ]
    if unready := facts["Warming up"]:
        worst.append(
            f"{counted(unready, 'machine')} did not finish the warm-up of "
            f"{outcome.model.model.warmup:,} samples, and went unscored. Give a `baseline`, or "
            "shorten `warmup`."
        )
    return [first + " Most in need of attention:" * bool(roster.histories), *worst]


def as_json(outcome: Outcome, roster: Roster) -> dict[str, Any]:
    machines = []
    for key in roster.ranked():
        place, run = roster.places[key], roster.this_run.get(key)
        entry = {"key": key, "n_samples": roster.samples[place]}
        if watches(outcome):
            entry |= {"n_alarms": roster.alarms[place], "n_events": run.n_events if run else 0}
        else:
            entry["mean_residual_energy"] = roster.mean(key)
        machines.append(entry)
    return {
        "kind": "summary",
        "n_samples": roster.samples.sum(),
        "columns": outcome.names,
        "machines": machines,
        **outcome.account.as_dict(),
    }


def watches(outcome: Outcome) -> bool:
    return hasattr(outcome.model.model, "warmup")


def facts_of(outcome: Outcome, roster: Roster) -> dict[str, int]:
    fleet = outcome.model
    facts = {"Machines": len(fleet), "Samples": int(roster.samples.sum())}
    if not watches(outcome):
        return facts
    return facts | {
        "With an open event": sum(bool(run.open_events) for run in roster.this_run.values()),
        "Events": sum(run.n_events for run in roster.this_run.values()),
        "Samples in alarm": int(roster.alarms.sum()),
        "Warming up": int((fleet.states_of(list(fleet)).age < fleet.model.warmup).sum()),
    }
