from dataclasses import dataclass, replace
from typing import Annotated

from typer import Option

from eigenstream.cli.options import COMPONENTS, count, count_or_share, given, names, takes, text
from eigenstream.cli.streaming import StreamRequest, run_command
from eigenstream.runtime.options import MonitorOptions


@dataclass(frozen=True, kw_only=True)
class MonitorRequest(StreamRequest):
    options: MonitorOptions
    threshold: Annotated[
        float | None,
        text("SIGMAS", "The limit's height above the usual; lower is more alarms. [default: 3]"),
    ] = None
    warmup: Annotated[
        int | None, count("SAMPLES", "Normal running to learn before scoring. [default: 400]")
    ] = None
    smoothing: Annotated[
        int | None, count("SAMPLES", "How long weak evidence is averaged. [default: 10]")
    ] = None
    memory: Annotated[
        int | None, count("SAMPLES", "How long normal is remembered. [default: 20000]")
    ] = None
    relearn_after: Annotated[
        str | None,
        text(
            "SAMPLES",
            "An alarm this long is the new normal; 0 for never. With auto, only a state that comes "
            "and goes is, and none after --baseline. [default: auto]",
        ),
    ] = None
    inputs: Annotated[
        list[str] | None,
        text("NAMES", "Channels that explain the others and are never blamed, such as weather."),
    ] = None
    max_regimes: Annotated[
        int | None, count("N", "The operating regimes to remember. [default: 4]")
    ] = None
    components: Annotated[
        float | None,
        Option("-k", "--components", metavar="K", help=f"{COMPONENTS} [default: 0.95]"),
    ] = None


@takes(MonitorRequest, is_run=True)
def monitor(request: MonitorRequest) -> None:
    """Tell when a stream goes wrong, and in which channels.

    It learns what is normal from the start of the stream, or from --baseline, and then prints each
    event as a line of JSON. For example:

    eigenstream monitor mqtt://localhost/pump --model pump.npz --resume
    """
    from eigenstream import runtime

    parameters = given(
        n_components=count_or_share(request.components),
        threshold=request.threshold,
        warmup=request.warmup,
        smoothing=request.smoothing,
        memory=request.memory,
        max_regimes=request.max_regimes,
        inputs=names(request.inputs),
    )
    if request.relearn_after is not None:
        parameters["relearn_after"] = _relearn_after(request.relearn_after)
    run_command(request, replace(request.options, parameters=parameters), runtime.monitor)


def _relearn_after(given: str) -> int | str | None:
    if given.isdecimal():
        return int(given) or None
    if given != "auto":
        raise ValueError(f"--relearn-after {given} is not valid. Give a count of samples, or auto.")
    return given
