"""The `doa` command's work: from a recording to bearings."""

from contextlib import ExitStack

import numpy as np

from eigenstream.cli.doa import DoaRequest
from eigenstream.cli.messages import note, print_json
from eigenstream.cli.runs.locations import read_options
from eigenstream.cli.runs.pictures import check_plot
from eigenstream.cli.runs.terminal import stop_on_signals
from eigenstream.direction import Reports, WidebandMUSIC
from eigenstream.io import ReadOptions, open_sink, open_source
from eigenstream.io.microphones import read_microphones
from eigenstream.io.read_report import counted
from eigenstream.io.source import Source


def run(request: DoaRequest) -> None:
    """Print the bearings as they are found, then the sources of the whole recording."""
    inputs = [request.recording, str(request.positions)]
    if request.plot:
        check_plot(request.plot, inputs)
    if request.rows_to_stdout and request.json:
        raise ValueError("--json and --output both write to -. Give --output a file.")
    reading = read_options(request, sheet=None)  # --sheet is that of the positions
    with ExitStack() as stack:
        stop = stack.enter_context(stop_on_signals())
        source = stack.enter_context(open_source(request.recording, reading, note, stop))
        finder = _finder(request, source)
        fields = ["azimuth", "elevation", "share"] if finder.elevation else ["azimuth", "share"]
        names = ["seconds", *(f"{f}_{j + 1}" for j in range(request.sources) for f in fields)]
        sink = request.output and stack.enter_context(
            open_sink(request.output, names, inputs=inputs, live=source.live)
        )
        is_printed = not (request.json or request.output)
        if is_printed:
            print("  ".join(names))
        kept, count = [], 0
        for block in source:
            if np.isnan(block.values).any():
                raise ValueError(f"{source.name} has gaps. Give every reading of every channel.")
            reports = finder.process(block.values)
            count += len(reports.time)
            if sink:
                sink.write(_table(reports, fields), None)
            if is_printed:
                _print(_table(reports, fields), names)
            if request.json or request.plot:
                kept.append(reports)
        if not count:
            raise ValueError(
                f"{source.name} is too short. Give {2 * finder.interval:.1g} s or more."
            )
        for sentence in source.account.summary():
            note(sentence)
    _conclude(
        request, finder, Reports(*map(np.concatenate, zip(*kept, strict=True))) if kept else None
    )
    if stop.status:
        raise SystemExit(stop.status)


def _finder(request: DoaRequest, source: Source) -> WidebandMUSIC:
    reading = ReadOptions(decimal=request.decimal, encoding=request.encoding, sheet=request.sheet)
    positions = read_microphones(request.positions, reading)
    if len(positions) != len(source.columns):
        raise ValueError(
            f"{request.positions} has {counted(len(positions), 'position')}, and {source.name} has "
            f"{counted(len(source.columns), 'channel')}. Give a row for each channel, or pick the "
            "microphones' channels, such as --columns 2,3,4,5."
        )
    sample_rate = source.sample_rate if request.sample_rate is None else request.sample_rate
    if sample_rate is None:
        raise ValueError(f"{source.name} does not state its sample rate. Give --sample-rate.")
    return WidebandMUSIC(
        positions,
        sample_rate,
        request.sources,
        elevation=request.elevation,
        half_life=request.half_life,
        min_frequency=request.min_frequency,
        max_frequency=request.max_frequency,
        speed=request.speed,
        frame=request.frame,
    )


def _table(reports: Reports, fields: list[str]) -> np.ndarray:
    by_source = np.stack([getattr(reports, field) for field in fields], axis=-1)
    return np.column_stack([reports.time, *by_source.transpose(1, 0, 2)])


def _print(table: np.ndarray, names: list[str]) -> None:
    digits = [2 if name.startswith(("seconds", "share")) else 1 for name in names]
    for row in table.tolist():
        cells = (f"{x:z.{d}f}".replace("nan", "-") for x, d in zip(row, digits, strict=True))
        print("  ".join(cell.rjust(len(name)) for cell, name in zip(cells, names, strict=True)))
    print(end="", flush=True)


def _conclude(request: DoaRequest, finder: WidebandMUSIC, reports: Reports | None) -> None:
    overall = finder.overall()
    sources = [
        {"azimuth": azimuth, "elevation": elevation if finder.elevation else None, "share": share}
        for azimuth, elevation, share in zip(*overall, strict=True)
        if np.isfinite(azimuth)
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
