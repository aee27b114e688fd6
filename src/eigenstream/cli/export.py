"""The ``export`` command."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from eigenstream.cli import options
from eigenstream.cli.exporting import DeviceModel, device_model, device_position
from eigenstream.cli.messages import note, print_json
from eigenstream.cli.options import count, text
from eigenstream.options import Help

MOST_MEASURED = 2000  # samples of --data, since the emulator is slow


@dataclass(frozen=True, kw_only=True)
class ExportRequest(DeviceModel):
    model: Annotated[
        Path | None,
        Argument(metavar="[MODEL]", help="A saved model. Without one, it starts fresh."),
    ] = None
    to: Annotated[Path | None, Option(metavar="FOLDER", help="Write the library here.")] = None
    name: Annotated[str, Option(metavar="WORD", help="The prefix of its C names.")] = "tracker"
    measure: Annotated[
        bool, Option("--measure", help="Count instructions, RAM and flash in an emulator.")
    ] = False
    processor: Annotated[
        str, text("NAME", "cortex-m0+, -m4f, -m7, -m33 or -m55; rv32imac or rv32imafc.")
    ] = "cortex-m7"
    optimise: Annotated[
        Literal["s", "2", "fast"], Help("", "Measure at -Os, -O2 or -Ofast.", short="-O")
    ] = "fast"
    data: Annotated[str | None, text("FILE", "Measure on these readings.")] = None
    voltage: Annotated[float, text("VOLTS", "The supply, for the estimate of energy.")] = 1.8
    json: options.Json = False

    gain: Annotated[
        str | None, text("NUMBERS", "Take an ADC's counts, each worth this; one, or one a signal.")
    ] = None
    offset: Annotated[str | None, text("NUMBERS", "The reading that a count of 0 stands for.")] = (
        None
    )
    covariance: Annotated[
        bool,
        Option("--covariance/--no-covariance", help="Keep what an import needs for components."),
    ] = True
    error: Annotated[
        float | None, text("SHARE", "The link's RMS error, over the signal's. [default: 0.1]")
    ] = None
    packet_size: Annotated[int | None, count("BYTES", "Its largest packet. [default: 51]")] = None
    repeat_every: Annotated[
        int | None, count("N", "Windows between further pieces of its basis. [default: 64]")
    ] = None


@options.takes(ExportRequest)
def export(request: ExportRequest) -> None:
    """Write a model as a C library that keeps learning on a microcontroller."""
    from eigenstream.export import build, names
    from eigenstream.export.targets import emulator, toolchain
    from eigenstream.link import Encoder
    from eigenstream.windows import Windower

    measures = request.measure or request.data is not None
    if request.to is None and not measures:
        raise ValueError("Give --to FOLDER to write the library, or --measure to see its cost.")
    names.check_name(request.name)
    toolchain.find_processor(request.processor)
    model = device_model(request, request.model)
    position = device_position(request, request.model)
    windower = position.windower or Windower(1)
    inputs: dict[str, Any] = {
        "window": windower.window,
        "hop": windower.hop,
        "n_features": request.features,
    }
    link = options.given(
        error=request.error, packet_size=request.packet_size, repeat_every=request.repeat_every
    )
    if request.link and windower.bands:
        raise ValueError("A link sends whole windows. Use a model without `bands`.")
    if request.link:
        model = Encoder(model, **link, **inputs)
    elif link:
        raise ValueError(f"`{next(iter(link))}` is a setting of the radio link. Add --link.")
    inputs |= {
        "bands": windower.bands,
        "gain": _numbers("--gain", request.gain),
        "offset": _numbers("--offset", request.offset),
    }
    library = build(model, request.name, covariance=request.covariance, **inputs)
    result: dict[str, Any] = {"name": request.name, "description": library.description[0]}
    result |= {f"estimated_{part}_bytes": x for part, x in library.footprint._asdict().items()}
    lines = [library.description[0], *library.description[2:], str(library.footprint)]
    if request.to is not None:
        with warnings.catch_warnings(record=True) as remarks:
            warnings.simplefilter("always")
            library.write(request.to)
        for remark in remarks:
            note(str(remark.message))
        result["header"] = request.to / "src" / f"{request.name}.h"
        lines.append(f"Wrote the library. Start at {result['header']}.")
    if measures:
        samples = None if request.data is None else _read(request.data, position, library)
        level = f"-O{request.optimise}"
        cost = emulator.measure(library, samples, request.processor, level, voltage=request.voltage)
        result |= cost.as_dict()
        lines += _describe(
            cost, level, "made-up samples" if samples is None else f"samples of {request.data}"
        )
    if request.json:
        print_json(result)
    else:
        print("\n".join(lines), flush=True)
    if library.advice:
        remedy = "`max_regimes=1`" if request.model else "--set max_regimes=1"
        note(library.advice.replace("`max_regimes=1`", remedy))


def _numbers(option: str, given: str | None) -> list[float] | None:
    try:
        return None if given is None else [float(part) for part in given.split(",")]
    except ValueError:
        raise ValueError(f"{option} {given} is not numbers, separated by commas.") from None


def _read(path: str, position: Any, library: Any) -> Any:
    """A file's first samples."""
    import numpy as np

    from eigenstream.io import ReadOptions, open_source
    from eigenstream.windows import Windower

    windower, rows = position.windower or Windower(1), list[Any]()
    named = None if library.inputs.has_windows else list(library.channels) or None
    with open_source(path, ReadOptions(expected=position.columns or named)) as source:
        for block in source:
            for start in range(0, len(block.values), MOST_MEASURED):
                rows += list(windower.push(block.values[start : start + MOST_MEASURED]))
                if len(rows) >= MOST_MEASURED:
                    return np.array(rows[:MOST_MEASURED])
    return np.array(rows)


def _describe(cost: Any, level: str, samples: str) -> list[str]:
    def span(values: tuple[float, ...]) -> str:
        return " to ".join(f"{1e6 * value:,.{2 if value < 1e-5 else 0}f}" for value in values)

    lines = [
        f"Counted on an emulated {cost.processor} at {level}, on {cost.n_samples:,} {samples}:",
        f"  instructions per update  {cost.mean_instructions:,} mean, "
        f"{cost.worst_instructions:,} worst",
        *(f"    worst on {name:<18}{most:,}" for name, most in cost.worst_by_input.items()),
        f"  RAM                      {cost.ram_bytes:,} bytes, {cost.stack_bytes:,} of them stack",
        f"  flash                    {cost.flash_bytes:,} bytes",
        f"  saved state              {cost.saved_bytes:,} bytes",
    ]
    estimates = [
        f"Estimated for an STM32H743 at 480 MHz and {cost.voltage:g} V, not measured on hardware:",
        f"  time per update          {span(cost.seconds)} us",
        f"  energy per update        {span(cost.joules)} uJ, or "
        f"{span(cost.joules_with_peripherals)} with all peripherals",
    ]
    return lines + estimates if cost.is_estimated else lines
