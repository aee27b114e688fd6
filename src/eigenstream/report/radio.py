"""A trial of the wireless network, in words and as JSON."""

from typing import Any

import numpy as np

from eigenstream.trials.options import TrialOptions
from eigenstream.trials.radio import Trial


def trial_lines(trial: Trial, options: TrialOptions) -> list[str]:
    return [*_describe(trial, options), "", *_table(trial)]


def _describe(trial: Trial, options: TrialOptions) -> list[str]:
    layout, schedule = trial.layout, trial.schedule
    reach = f"{schedule.reach:.2f} of the square's side"
    if trial.unit:
        reach = f"{schedule.reach * layout.side:.3g} {trial.unit}, in a square of side "
        reach += f"{layout.side:.3g} {trial.unit}"
    lines = [
        f"Nodes: {layout.n_nodes:,}. Layers of cells: {layout.n_layers}. "
        f"Slots for one sum: {len(schedule.slots)}. Samples: {trial.n_slots:,}.",
        f"The longest transmission spans {reach}.",
    ]
    if total := schedule.cost.power:
        busiest = int(schedule.power_by_node.argmax())
        share = schedule.power_by_node[busiest] / total
        lines.append(f"The busiest node, {trial.names[busiest]}, spends {share:.0%} of the power.")
    truth = "PCA of all the samples" if options.samples else "the true subspace"
    worst = options.components**0.5
    return [*lines, f"Errors run from 0 to {worst:.3g}, against {truth}. Costs are per slot."]


def _table(trial: Trial) -> list[str]:
    marks = sorted({trial.n_slots // parts for parts in (100, 10, 2)} - {0})
    rows = [["Scheme", *(f"Error at {mark:,}" for mark in marks), "At end"]]
    rows[0] += ["Bands", "Power", "Transmissions"]
    for label, result in trial.results.items():
        errors = [*np.interp(marks, result.slots, result.errors, left=np.nan), result.errors[-1]]
        costs = result.bandwidth, result.power, result.transmissions
        rows.append([label, *("-" if np.isnan(error) else f"{error:.4f}" for error in errors)])
        rows[-1] += [f"{cost:,.0f}" if cost >= 100 else f"{cost:.3g}" for cost in costs]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]


def trial_json(trial: Trial) -> dict[str, Any]:
    schemes = {
        label: {
            "error": result.errors[-1],
            "bandwidth": result.bandwidth,
            "power": result.power,
            "transmissions": result.transmissions,
            "period": result.period,
            "slots": result.slots,
            "errors": result.errors,
            "components": result.components_,
        }
        for label, result in trial.results.items()
    }
    return {
        "n_nodes": trial.layout.n_nodes,
        "n_samples": trial.n_slots,
        "columns": trial.names,
        "layers": trial.layout.n_layers,
        "side": trial.layout.side,
        "reach": trial.schedule.reach,
        "power_by_node": trial.schedule.power_by_node,
        "schemes": schemes,
        "input": trial.account,
    }
