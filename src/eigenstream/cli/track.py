from dataclasses import dataclass, replace
from typing import Annotated, Literal

from typer import Option

from eigenstream.cli import options as shared
from eigenstream.cli.options import COMPONENTS, given, takes, tracker_parameters
from eigenstream.cli.streaming import StreamRequest, run_command
from eigenstream.options import Help
from eigenstream.runtime.options import TrackOptions


@dataclass(frozen=True, kw_only=True)
class TrackRequest(StreamRequest):
    components: Annotated[
        str | None, Help("K", f"{COMPONENTS} Or auto. [default: 5]", short="-k")
    ] = None
    options: TrackOptions
    half_life: shared.HalfLife = None
    standardize: Annotated[
        bool | None,
        Option("--standardize", help="Scale each channel to variance 1, for mixed units."),
    ] = None
    center: shared.Center = None
    missing: Annotated[
        Literal["fill", "skip"] | None, Help("", "Fill gaps, or skip their rows. [default: fill]")
    ] = None
    seed: shared.Seed = None
    settings: shared.Settings = None


@takes(TrackRequest, is_run=True)
def track(request: TrackRequest) -> None:
    """Learn the leading components of files or a live stream.

    It reads in one pass and in fixed memory. For example:

    eigenstream track plant.csv -k 5 --standardize --report plant.html
    """
    from eigenstream import runtime

    parameters = tracker_parameters(request) | given(missing=request.missing)
    run_command(request, replace(request.options, parameters=parameters), runtime.track)
