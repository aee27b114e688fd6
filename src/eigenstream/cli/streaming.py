"""What `track`, `monitor` and `check` share: their options, and their ties to the terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from eigenstream.cli.messages import note, print_json, printable, with_flags
from eigenstream.cli.options import COMPONENTS, Json, count, count_or_share, given, names, text
from eigenstream.cli.terminal import progress_bar, stop_on_signals


@dataclass(frozen=True, kw_only=True)
class StreamRequest:
    """An option that is None takes its value from a resumed model, or else its default."""

    report: Annotated[Path | None, text("FILE", "Write a self-contained HTML page.")] = None
    json: Json = False


@dataclass(frozen=True, kw_only=True)
class MonitorSettings(StreamRequest):
    """The flags that are a monitor's parameters."""

    threshold: Annotated[
        float | None,
        text("SIGMAS", "The limit's height above the usual; lower is more alarms. [default: 3]"),
    ] = None
    warmup: Annotated[
        str | None,
        text("SPAN", "The samples, or the time (7d), to learn before scoring. [default: 400]"),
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
            "SPAN",
            "An alarm this long (500, 2h) is the new normal; 0 for never. With auto, only a state "
            "that comes and goes is, and none after --baseline. [default: auto]",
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

    @property
    def parameters(self) -> dict[str, Any]:
        """Those that were given. A span that is no count stays text, for the run to read."""
        parameters = given(
            n_components=count_or_share(self.components),
            threshold=self.threshold,
            smoothing=self.smoothing,
            memory=self.memory,
            max_regimes=self.max_regimes,
            inputs=names(self.inputs),
        )
        for name, span in given(warmup=self.warmup, relearn_after=self.relearn_after).items():
            parameters[name] = int(span) if span.isdecimal() else span
        if parameters.get("relearn_after") == 0:
            parameters["relearn_after"] = None
        return parameters


@contextmanager
def at_the_terminal(
    request: StreamRequest,
    options: Any,
    write_page: Callable[[Any, bool], None],
) -> Iterator[Any]:
    """Check what the command itself will write, and give the run its hooks.

    ``write_page`` takes an outcome, and whether the run is still going.
    """
    from eigenstream.report.refreshing import refreshing
    from eigenstream.runtime import Hooks
    from eigenstream.runtime.locations import check_outputs, expand

    own = {"json": "-" if request.json else None, "report": request.report}
    inputs = [*options.sources, *(getattr(options, "baseline", None) or [])]
    inputs += filter(None, [getattr(options, "periods", None)])
    check_outputs(own | options.outputs(), expand(inputs) if request.report else [])
    if (page := request.report) is not None:
        if str(page) == "-":
            raise ValueError("--report cannot go to standard output. Give the name of a file.")
        is_other = page.suffix.lower() not in (".html", ".htm") and page.is_file()
        if is_other and page.stat().st_size and not options.overwrite:
            raise ValueError(
                f"--report {page} exists, and is not a page. Choose another name, or add "
                "--overwrite."
            )
    has_bar = results_file(options) is sys.stdout
    with (
        stop_on_signals(options.engine == "local") as stop,
        progress_bar(has_bar) as progress,
        refreshing(lambda outcome: write_page(outcome, True), note) as refresh,
    ):
        yield Hooks(
            notify=note,
            progress=progress,
            on_event=lambda event: print_json(event, results_file(options)),
            on_checkpoint=refresh if request.report else lambda outcome: None,
            stop=stop,
        )


def run_command(request: StreamRequest, options: Any, run: Callable[..., Any]) -> None:
    """Run `track` or `monitor`, and show the outcome."""
    from eigenstream.report import summary

    options = replace(options, timeline=request.report is not None)

    def write_page(outcome: Any, is_live: bool) -> None:
        if request.report:
            from eigenstream.report.run import sections_of, write_report

            page = sections_of(outcome, list(map(with_flags, summary.remarks(outcome))))
            write_report(request.report, outcome.name, page, is_live=is_live)

    with at_the_terminal(request, options, write_page) as hooks:
        outcome = run(options, hooks)
    if request.json:
        print_json(summary.as_json(outcome))
    if not summary.is_lone_tracker(outcome):
        note("\n".join(summary.lines(outcome)))
    elif not request.json:  # its components are the result
        print(printable("\n".join(summary.lines(outcome))), file=results_file(options), flush=True)
    for remark in summary.remarks(outcome):
        note(remark)
    write_page(outcome, False)
    paths = [*options.outputs().values(), request.report]
    if written := [str(path) for path in paths if path not in (None, "-")]:
        note(f"Wrote {', '.join(written)}.")


def results_file(options: Any) -> Any:
    """Standard output, unless a table takes it."""
    return sys.stderr if "-" in options.outputs().values() else sys.stdout
