from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from eigenstream.cli.messages import note, print_json, printable
from eigenstream.cli.options import (
    HalfLife,
    Json,
    check_plot,
    fill,
    forgetting_factor,
    names,
    takes,
)
from eigenstream.io.options import ReadOptions


@dataclass(frozen=True, kw_only=True)
class NetworkRequest:
    """The options of `network`. Each field is one option."""

    samples: Annotated[
        str | None,
        Argument(metavar="[FILE]", help="Samples, a column for each node. [default: synthetic]"),
    ] = None
    positions: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="A row for each node: x and y, or latitude and longitude. [default: a grid]",
        ),
    ] = None
    nodes: Annotated[
        int | None, Option(metavar="N", min=1, help="Nodes of a synthetic network. [default: 64]")
    ] = None
    slots: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Samples to run for. [default: the file, or 3000]"),
    ] = None
    components: Annotated[
        int, Option("-k", "--components", metavar="K", min=1, help="How many components.")
    ] = 1
    scheme: Annotated[
        list[str] | None,
        Option(
            metavar="NAMES",
            help="hierarchical, gossip, naive, centralized (the default four), memory, kempe.",
        ),
    ] = None
    plot: Annotated[
        Path | None,
        Option(metavar="FILE", help="Draw the cells, errors and costs (.png, .svg or .pdf)."),
    ] = None
    json: Json = False
    reading: ReadOptions

    half_duplex: Annotated[
        bool, Option("--half-duplex", help="Radios cannot listen while they send.")
    ] = False
    pack_bands: Annotated[
        bool, Option("--pack-bands", help="Use as few bands as greedy colouring finds.")
    ] = False
    loss: Annotated[
        float, Option(metavar="SHARE", help="The chance of missing a packet, such as 0.2.")
    ] = 0.0
    attempts: Annotated[
        int, Option(metavar="N", min=1, help="Send a packet that is missed up to this many times.")
    ] = 3
    dead: Annotated[
        list[str] | None,
        Option(metavar="NODE[@SLOT]", help="Nodes that die, by name or by number from 1."),
    ] = None
    bits: Annotated[
        int | None, Option(metavar="N", help="Round each number on the air to 6 to 32 bits.")
    ] = None
    gossip_rounds: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Gossip exchanges per sample. [default: nodes squared]"),
    ] = None

    learning_rate: Annotated[
        float | None,
        Option(metavar="STEP", help="Use Oja's rule, as in the paper, and not the step-free one."),
    ] = None
    step_offset: Annotated[
        float | None, Option(metavar="T0", help="Let the step decay like STEP / (slot + T0).")
    ] = None
    half_life: HalfLife = None
    center: Annotated[
        bool, Option("--center/--no-center", help="Each node subtracts its mean.")
    ] = True
    complex: Annotated[bool, Option("--complex", help="Make complex synthetic data.")] = False
    seed: Annotated[int, Option(metavar="N", min=0, help="The seed of all that is random.")] = 0

    sheet: Annotated[str | None, Option(metavar="NAME", help="The samples' sheet.")] = None


@takes(NetworkRequest)
def network(request: NetworkRequest) -> None:
    """Simulate tracking across a wireless sensor network.

    Compares each scheme's error and radio cost, on your samples or on synthetic ones:

    eigenstream network --nodes 100 -k 2 --half-duplex --loss 0.2 --plot network.png
    """
    from eigenstream.report.radio import trial_json, trial_lines
    from eigenstream.trials.radio import TrialOptions, run_trial

    check_plot(request.plot, request.samples, request.positions)
    options = fill(
        TrialOptions,
        request,
        scheme=names(request.scheme) or (),
        dead=names(request.dead) or (),
        forgetting_factor=forgetting_factor(request.half_life),
    )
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
