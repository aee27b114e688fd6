import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from eigenstream.cli.messages import note, print_json
from eigenstream.cli.options import Json, check_plot, takes
from eigenstream.cli.terminal import stop_on_signals
from eigenstream.io.options import ReadOptions
from eigenstream.options import Help

_FINDER_KEYWORDS = "sample_rate elevation half_life min_frequency max_frequency speed frame"


@dataclass(frozen=True, kw_only=True)
class DoaRequest:
    """The options of `doa`. Each field is one option."""

    recording: Annotated[
        str, Help("RECORDING", "A WAV file, or a table with `sample_rate`.", is_argument=True)
    ]
    positions: Annotated[
        Path, Help("FILE", "A row for each channel: x, y and perhaps z, in metres.")
    ]
    sources: Annotated[int, Help("K", "The most sources to report.", least=1, short="-k")] = 1
    elevation: Annotated[bool | None, Help("", "Seek elevation. [default: unless on a line]")] = (
        None
    )
    half_life: Annotated[float, Help("SECONDS", "Shorter follows faster; longer is steadier.")] = (
        0.5
    )
    plot: Annotated[Path | None, Help("FILE", "Draw the bearings (.png, .svg or .pdf).")] = None
    output: Annotated[
        Path | None, Help("FILE", "Write the bearings (.csv, .jsonl or .parquet).")
    ] = None
    json: Json = False
    reading: ReadOptions

    min_frequency: Annotated[float, Help("HZ", "The band's start.")] = 200.0
    max_frequency: Annotated[
        float | None, Help("HZ", "Its end. [default: where aliasing starts]")
    ] = None
    speed: Annotated[float, Help("M/S", "The speed of sound.")] = 343.0
    frame: Annotated[float, Help("SECONDS", "The length of a frame.")] = 0.032
    sample_rate: Annotated[float | None, Help("HZ", "For input that does not state its own.")] = (
        None
    )
    sheet: Annotated[str | None, Help("NAME", "The positions' sheet.")] = None

    @property
    def rows_to_stdout(self) -> bool:
        return str(self.output) == "-"


@takes(DoaRequest)
def doa(request: DoaRequest) -> None:
    """Follow the directions of sounds in a recording.

    Prints bearings in degrees: azimuth anticlockwise from +x, and elevation above the xy-plane.

    eigenstream doa recording.wav --positions mics.csv -k 2 --plot bearings.png
    """
    import numpy as np

    from eigenstream.direction import Reports
    from eigenstream.io import open_sink
    from eigenstream.runtime import Hooks
    from eigenstream.runtime.stream import open_or_stop
    from eigenstream.trials.bearings import choose_finder, follow

    inputs = [request.recording, str(request.positions)]
    check_plot(request.plot, *inputs)
    if request.rows_to_stdout and request.json:
        raise ValueError("--json and --output both write to -. Give --output a file.")
    shared = request.reading
    reading = ReadOptions(decimal=shared.decimal, encoding=shared.encoding, sheet=shared.sheet)
    keywords = {name: getattr(request, name) for name in _FINDER_KEYWORDS.split()}
    with ExitStack() as stack:
        stop = stack.enter_context(stop_on_signals())
        source = stack.enter_context(
            open_or_stop(
                request.recording, replace(shared, sheet=None), Hooks(notify=note, stop=stop)
            )
        )
        finder = choose_finder(
            source, request.positions, reading, n_sources=request.sources, **keywords
        )
        fields = ["azimuth", "elevation", "share"] if finder.elevation else ["azimuth", "share"]
        names = ["seconds", *(f"{f}_{j + 1}" for j in range(request.sources) for f in fields)]
        sink = request.output and stack.enter_context(
            open_sink(request.output, names, inputs=inputs, live=source.live)
        )
        is_printed = not (request.json or request.output)
        if is_printed:
            print("  ".join(names))
        kept = []
        for reports in follow(source, finder):
            by_source = np.stack([getattr(reports, field) for field in fields], axis=-1)
            table = np.column_stack([reports.time, *by_source.transpose(1, 0, 2)])
            if sink:
                sink.write(table, None)
            if is_printed:
                _print(table.tolist(), names)
            if request.json or request.plot:
                kept.append(reports)
        for sentence in source.account.summary():
            note(sentence)
    _conclude(
        request, finder, Reports(*map(np.concatenate, zip(*kept, strict=True))) if kept else None
    )
    if stop.status:
        raise SystemExit(stop.status)


def _print(rows: list[list[float]], names: list[str]) -> None:
    digits = [2 if name.startswith(("seconds", "share")) else 1 for name in names]
    for row in rows:
        cells = (f"{x:z.{d}f}".replace("nan", "-") for x, d in zip(row, digits, strict=True))
        print("  ".join(cell.rjust(len(name)) for cell, name in zip(cells, names, strict=True)))
    print(end="", flush=True)


def _conclude(request: DoaRequest, finder: Any, reports: Any) -> None:
    from eigenstream.io.read_report import counted

    overall = finder.overall()
    sources = [
        {"azimuth": azimuth, "elevation": elevation if finder.elevation else None, "share": share}
        for azimuth, elevation, share in zip(*overall, strict=True)
        if math.isfinite(azimuth)
    ]
    band = finder.frequencies[[0, -1]]
    if reports and request.plot:
        from eigenstream.report.direction import draw_bearings
        from eigenstream.report.style import figure

        with figure(10, 4.5, request.plot) as drawing:
            draw_bearings(drawing, finder, reports)
    if reports and request.json:
        over_time = reports._asdict() | ({} if finder.elevation else {"elevation": None})
        print_json({"sources": sources, "band": band, **over_time})
        return
    note(f"Used {counted(len(finder.frequencies), 'bin')}, {band[0]:.0f} to {band[1]:.0f} Hz.")
    if finder.array.dimension == 1:
        note("The microphones lie on a line, so a source may be at its mirror image across it.")
    tell = note if request.rows_to_stdout else print
    for source in sources:
        height = f", elevation {source['elevation']:z.0f}°" if finder.elevation else ""
        tell(f"Overall: azimuth {source['azimuth']:.1f}°{height}, {source['share']:.0%} of votes")
    if not sources:
        tell("Overall: no source stands out from the noise")
