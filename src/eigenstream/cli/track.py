from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Annotated

from typer import Option

from eigenstream.cli.options import (
    COMPONENTS,
    HalfLife,
    given,
    takes,
    tracker_parameters,
)
from eigenstream.cli.streaming import (
    StreamRequest,
    run_command,
)
from eigenstream.runtime.options import TrackOptions


class Missing(StrEnum):
    fill = "fill"
    skip = "skip"


@dataclass(frozen=True, kw_only=True)
class TrackRequest(StreamRequest):
    components: Annotated[
        str | None,
        Option("-k", "--components", metavar="K", help=f"{COMPONENTS} Or auto. [default: 5]"),
    ] = None
    options: TrackOptions
    half_life: HalfLife = None
    standardize: Annotated[
        bool | None,
        Option("--standardize", help="Scale each channel to variance 1, for mixed units."),
    ] = None
    center: Annotated[
        bool | None,
        Option("--center/--no-center", help="Subtract each channel's mean. [default: center]"),
    ] = None
    missing: Annotated[
        Missing | None, Option(help="Fill gaps, or skip their rows. [default: fill]")
    ] = None
    seed: Annotated[
        int | None, Option(metavar="N", min=0, help="The seed of a random start. [default: 0]")
    ] = None
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Set one of the method's own keywords."),
    ] = None


@takes(TrackRequest, is_run=True)
def track(request: TrackRequest) -> None:
    """Learn the leading components of files or a live stream.

    It reads in one pass and in fixed memory. For example:

    eigenstream track plant.csv -k 5 --standardize --report plant.html
    """
    from eigenstream import runtime

    parameters = tracker_parameters(request) | given(missing=request.missing)
    run_command(request, replace(request.options, parameters=parameters), runtime.track)
