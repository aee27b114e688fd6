from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from eigenstream.cli.messages import note, print_json, printable
from eigenstream.cli.options import HalfLife, Json, check_plot, forgetting_factor, takes, text
from eigenstream.trials.options import TrialOptions


@dataclass(frozen=True, kw_only=True)
class NetworkRequest:
    plot: Annotated[
        Path | None, text("FILE", "Draw the cells, errors and costs (.png, .svg or .pdf).")
    ] = None
    json: Json = False
    half_life: HalfLife = None
    options: TrialOptions


@takes(NetworkRequest)
def network(request: NetworkRequest) -> None:
    """Simulate tracking across a wireless sensor network.

    Compares each scheme's error and radio cost, on your samples or on synthetic ones:

    eigenstream network --nodes 100 -k 2 --half-duplex --loss 0.2 --plot network.png
    """
    from eigenstream.report.radio import trial_json, trial_lines
    from eigenstream.trials.radio import run_trial

    check_plot(request.plot, request.options.samples, request.options.positions)
    options = replace(request.options, forgetting_factor=forgetting_factor(request.half_life))
    trial = run_trial(options, note)
    if request.json:
        print_json(trial_json(trial))
    else:
        print(printable("\n".join(trial_lines(trial, options))))
    if request.plot is None:
        if not request.json:
            note("Add --plot network.png for a picture of the cells, the errors and the costs.")
        return

    from eigenstream.report.network import draw_trial
    from eigenstream.report.style import figure

    with figure(11, 7, request.plot) as drawing:
        draw_trial(drawing, trial.layout, trial.schedule, trial.results, list(trial.faults.dead))
    note(f"Wrote {request.plot}.")
