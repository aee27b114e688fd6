"""The options of `track` and `monitor`. Each field is one option."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from eigenstream import METHODS
from eigenstream.cli.options import Columns, Exclude, HalfLife, Json

_COMPONENTS = "How many components, or a share of the variance such as 0.9."


class Engine(StrEnum):
    local = "local"
    dask = "dask"
    mpi = "mpi"


class Missing(StrEnum):
    fill = "fill"
    skip = "skip"


def _text(metavar: str, help: str) -> object:
    return Option(metavar=metavar, help=help)


def _count(metavar: str, help: str) -> object:
    return Option(metavar=metavar, help=help, min=1)


@dataclass(frozen=True, kw_only=True)
class Request:
    """What both commands take."""

    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE...",
            help="Files or patterns (CSV, JSON Lines, Parquet, NPY, xlsx, WAV), read as one "
            "stream; or - for standard input; or mqtt[s]://[user@]host[:port]/topic.",
        ),
    ]
    output: Annotated[
        str | None,
        _text("FILE", "Write each row's scores (.csv, .jsonl, .parquet; - for standard output)."),
    ] = None
    report: Annotated[Path | None, _text("FILE", "Write a self-contained HTML page.")] = None
    json: Json = False

    model: Annotated[
        Path | None, _text("FILE", "Save the model here: periodically, when stopped, at the end.")
    ] = None
    resume: Annotated[bool, Option("--resume", help="Carry on from --model.")] = False
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace an existing --model, or any other output.")
    ] = False
    checkpoint_every: Annotated[
        float, Option(metavar="SECONDS", min=0, help="The time between saves of --model.")
    ] = 30.0

    columns: Columns = None
    exclude: Exclude = None
    window: Annotated[int | None, _count("ROWS", "Make each sample of this many rows.")] = None
    hop: Annotated[
        int | None, _count("ROWS", "Rows from one window to the next. [default: --window]")
    ] = None
    time: Annotated[str | None, _text("NAME", "The time column, if it is not recognised.")] = None
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether a row names the columns.")
    ] = None
    decimal: Annotated[str | None, _text("MARK", "The decimal mark, if it is ambiguous.")] = None
    encoding: Annotated[str, _text("NAME", "The encoding of text.")] = "utf-8"
    sheet: Annotated[str | None, _text("NAME", "The sheet of a workbook.")] = None
    client_id: Annotated[str | None, _text("ID", "The name of the MQTT session.")] = None
    ca_file: Annotated[
        str | None, _text("FILE", "The certificates to trust for mqtts://. [default: the system's]")
    ] = None

    def outputs(self) -> dict[str, str | Path | None]:
        """The files to write, by their option."""
        return {"--model": self.model, "--output": self.output, "--report": self.report}

    @property
    def rows_to_stdout(self) -> bool:
        """Whether standard output is taken by a table."""
        return "-" in self.outputs().values()


@dataclass(frozen=True, kw_only=True)
class TrackRequest(Request):
    """An option that is None takes its value from a resumed model, or else its default."""

    components: Annotated[
        float | None,
        Option("-k", "--components", metavar="K", help=f"{_COMPONENTS} [default: 5]"),
    ] = None
    method: Annotated[
        str | None, _text("NAME", f"{', '.join(METHODS)}. [default: streamingpca]")
    ] = None
    minor: Annotated[
        bool, Option("--minor", help="Track the directions of least variance instead.")
    ] = False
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
    filled: Annotated[
        str | None, _text("FILE", "Write the stream, with each gap filled from the rows before.")
    ] = None
    engine: Annotated[
        Engine, Option(help="dask shares out many files, and mpi the columns of an NPY file.")
    ] = Engine.local
    scheduler: Annotated[
        str | None, _text("ADDRESS", "A Dask scheduler. [default: a cluster on this machine]")
    ] = None

    def outputs(self) -> dict[str, str | Path | None]:
        return {**super().outputs(), "--filled": self.filled}


@dataclass(frozen=True, kw_only=True)
class MonitorRequest(Request):
    """An option that is None takes its value from a resumed model, or else Monitor's default."""

    threshold: Annotated[
        float | None,
        _text("SIGMAS", "The limit's height above the usual; lower is more alarms. [default: 3]"),
    ] = None
    warmup: Annotated[
        int | None, _count("SAMPLES", "Normal running to learn before scoring. [default: 400]")
    ] = None
    smoothing: Annotated[
        int | None, _count("SAMPLES", "How long weak evidence is averaged. [default: 10]")
    ] = None
    memory: Annotated[
        int | None, _count("SAMPLES", "How long normal is remembered. [default: 5000]")
    ] = None
    relearn_after: Annotated[
        int | None,
        _text("SAMPLES", "An alarm this long is the new normal; 0 for never. [default: 1000]"),
    ] = None
    components: Annotated[
        float | None,
        Option("-k", "--components", metavar="K", help=f"{_COMPONENTS} [default: 0.95]"),
    ] = None
    publish: Annotated[
        str | None, _text("URL", "Also send events to mqtt[s]://[user@]host[:port]/topic.")
    ] = None
