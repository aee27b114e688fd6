"""The ``export`` command."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from eigenstream.cli import options
from eigenstream.cli.messages import note, print_json

_INHERITED = ("n_components", "center", "standardize", "init")  # from a StreamingPCA


@dataclass(frozen=True, kw_only=True)
class ExportRequest:
    model: Annotated[
        Path | None,
        Argument(metavar="[MODEL]", help="A saved model. Without one, the tracker starts fresh."),
    ] = None
    to: Annotated[Path | None, Option(metavar="FOLDER", help="Write the library here.")] = None
    name: Annotated[str, Option(metavar="WORD", help="The prefix of its C names.")] = "tracker"
    measure: Annotated[
        bool, Option("--measure", help="Count instructions, RAM and flash in an emulator.")
    ] = False
    processor: Annotated[
        str, Option(metavar="NAME", help="Measure on cortex-m7 or cortex-m4f.")
    ] = "cortex-m7"
    json: options.Json = False

    method: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The tracker to start, fresh or from a StreamingPCA. [default: past]",
        ),
    ] = None
    minor: Annotated[bool, Option("--minor", help="Track the directions of least variance.")] = (
        False
    )
    half_life: options.HalfLife = None
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Set one of the method's own keywords."),
    ] = None
    features: Annotated[
        int | None,
        Option("-n", "--features", metavar="N", min=1, help="A fresh tracker's channels."),
    ] = None
    components: Annotated[
        int | None, Option("-k", "--components", metavar="K", min=1, help="Its components.")
    ] = None
    standardize: Annotated[
        bool | None,
        Option("--standardize/--no-standardize", help="Whether it scales each channel."),
    ] = None
    center: Annotated[
        bool | None, Option("--center/--no-center", help="Whether it centres. [default: center]")
    ] = None
    seed: Annotated[
        int | None, Option(metavar="N", min=0, help="The seed of its random start. [default: 0]")
    ] = None


@options.takes(ExportRequest)
def export(request: ExportRequest) -> None:
    """Write a model as a C library that keeps learning on a microcontroller."""
    from eigenstream.export import build, names
    from eigenstream.export.targets import emulator, toolchain

    if request.to is None and not request.measure:
        raise ValueError("Give --to FOLDER to write the library, or --measure to see its cost.")
    names.check_name(request.name)
    toolchain.processor_flags(request.processor)
    library = build(_model(request), request.name, n_features=request.features)
    result: dict[str, Any] = {"name": request.name, "description": library.description[0]}
    lines = [library.description[0]]
    if request.to is not None:
        with warnings.catch_warnings(record=True) as remarks:
            warnings.simplefilter("always")
            library.write(request.to)
        for remark in remarks:
            note(str(remark.message))
        result["header"] = request.to / "src" / f"{request.name}.h"
        lines.append(f"Wrote the library. Start at {result['header']}.")
    if request.measure:
        cost = emulator.measure(library, processor=request.processor)
        result |= cost.as_dict()
        lines += _describe(cost)
    if request.json:
        print_json(result)
    else:
        print("\n".join(lines))


def _model(request: ExportRequest) -> Any:
    import eigenstream
    from eigenstream.export.tracker import warm_start

    if request.model is None:
        if request.features is None or request.components is None:
            raise ValueError("Give a saved model, or -n and -k for a fresh tracker.")
        return _new_tracker(request, request.features)
    model = eigenstream.load(request.model)
    fixed: dict[str, Any] = {"-k": request.components, "--seed": request.seed}
    fixed |= {"--center": request.center, "--standardize": request.standardize}
    is_start = isinstance(model, eigenstream.StreamingPCA)
    keywords = [text.partition("=")[0].replace("-", "_") for text in request.settings or ()]
    fixed |= {f"--set {word}": True for word in keywords if word in _INHERITED}
    if not is_start:
        agrees = (request.method or "").lower() == type(model).__name__.lower()
        fixed |= {"--method": None if agrees else request.method, "--minor": request.minor or None}
        fixed |= {"--half-life": request.half_life, "--set": request.settings or None}
    if given := [option for option, value in fixed.items() if value is not None]:
        raise ValueError(
            f"{request.model} holds a {type(model).__name__}, which already settles "
            f"{' and '.join(given)}. Leave that out, or train again with it."
        )
    if not is_start:
        return model
    tracker = _new_tracker(request, model.n_features_in_)
    is_told = request.half_life or "forgetting_factor" in keywords
    return warm_start(model, tracker, tracker.forgetting_factor if is_told else None)


def _new_tracker(request: ExportRequest, n_features: int) -> Any:
    """The tracker that `track` would make from the same options."""
    from eigenstream.export.tracker import DEFAULT_METHOD, method_class
    from eigenstream.runtime import TrackOptions
    from eigenstream.runtime.models import new_tracker

    method = method_class(request.method or DEFAULT_METHOD).__name__
    if (request.components or 0) > n_features:
        raise ValueError(f"-k {request.components} exceeds -n {n_features}. Choose at most that.")
    parameters = options.tracker_parameters(request)
    choice = TrackOptions(sources=[], method=method, minor=request.minor, parameters=parameters)
    return new_tracker(choice, n_features)


def _describe(cost: Any) -> list[str]:
    def span(values: tuple[float, ...]) -> str:
        return " to ".join(f"{1e6 * value:,.{2 if value < 1e-5 else 0}f}" for value in values)

    lines = [
        f"Counted on an emulated {cost.processor} at -Ofast, on {cost.n_samples} made-up samples:",
        f"  instructions per update  {cost.mean_instructions:,} mean, "
        f"{cost.worst_instructions:,} worst",
        f"  RAM                      {cost.ram_bytes:,} bytes, {cost.stack_bytes:,} of them stack",
        f"  flash                    {cost.flash_bytes:,} bytes",
    ]
    estimates = [
        "Estimated for an STM32H743 at 480 MHz, not measured on hardware:",
        f"  time per update          {span(cost.seconds)} us",
        f"  energy per update        {span(cost.joules)} uJ, or "
        f"{span(cost.joules_with_peripherals)} with all peripherals",
    ]
    return lines + estimates if cost.is_estimated else lines
