from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Annotated

from typer import Option

from eigenstream.cli.messages import note, print_json, printable, with_flags
from eigenstream.cli.options import (
    COMPONENTS,
    HalfLife,
    given,
    takes,
    tracker_parameters,
)
from eigenstream.cli.streaming import (
    StreamRequest,
    at_the_terminal,
    name_files,
    results_file,
    run_fleet,
)
from eigenstream.runtime.options import TrackOptions


class Missing(StrEnum):
    fill = "fill"
    skip = "skip"


@dataclass(frozen=True, kw_only=True)
class TrackRequest(StreamRequest):
    components: Annotated[
        float | None,
        Option("-k", "--components", metavar="K", help=f"{COMPONENTS} [default: 5]"),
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
    from eigenstream.report import summary

    parameters = tracker_parameters(request) | given(missing=request.missing)
    options = replace(request.options, parameters=parameters, timeline=request.report is not None)

    def write_page(outcome: runtime.Outcome, is_live: bool) -> None:
        if request.report:
            from eigenstream.report.run import tracking_section, write_report

            notes = list(map(with_flags, summary.tracking_remarks(outcome)))
            section = tracking_section(outcome, notes)
            write_report(request.report, outcome.name, [section], is_live=is_live)

    if options.reading.by:
        run_fleet(request, options, runtime.track)
        return
    with at_the_terminal(request, options, write_page) as hooks:
        outcome = runtime.track(options, hooks)
    if request.json:
        print_json(summary.tracking_json(outcome))
    else:
        print(
            printable("\n".join(summary.tracking_lines(outcome))),
            file=results_file(options),
            flush=True,
        )
    for remark in summary.tracking_remarks(outcome):
        note(remark)
    write_page(outcome, False)
    name_files(request, options)
