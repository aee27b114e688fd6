from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from eigenstream.cli.options import Columns, Exclude, Json, takes


@dataclass(frozen=True, kw_only=True)
class DoaRequest:
    """The options of `doa`. Each field is one option."""

    recording: Annotated[
        str, Argument(metavar="RECORDING", help="A WAV file, or a table with --sample-rate.")
    ]
    positions: Annotated[
        Path, Option(metavar="FILE", help="A row for each channel: x, y and perhaps z, in metres.")
    ]
    sources: Annotated[
        int, Option("-k", "--sources", metavar="K", min=1, help="The most sources to report.")
    ] = 1
    elevation: Annotated[
        bool | None,
        Option("--elevation/--no-elevation", help="Seek elevation. [default: unless on a line]"),
    ] = None
    half_life: Annotated[
        float, Option(metavar="SECONDS", help="Shorter follows faster; longer is steadier.")
    ] = 0.5
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the bearings (.png, .svg or .pdf).")
    ] = None
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Write the bearings (.csv, .jsonl or .parquet).")
    ] = None
    json: Json = False

    min_frequency: Annotated[float, Option(metavar="HZ", help="The band's start.")] = 200.0
    max_frequency: Annotated[
        float | None, Option(metavar="HZ", help="Its end. [default: where aliasing starts]")
    ] = None
    speed: Annotated[float, Option(metavar="M/S", help="The speed of sound.")] = 343.0
    frame: Annotated[float, Option(metavar="SECONDS", help="The length of a frame.")] = 0.032
    sample_rate: Annotated[
        float | None, Option(metavar="HZ", help="For input that does not state its own.")
    ] = None
    columns: Columns = None
    exclude: Exclude = None
    time: Annotated[str | None, Option(metavar="NAME", help="A table's time column.")] = None
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether a row names a table's channels.")
    ] = None
    decimal: Annotated[str | None, Option(metavar="MARK", help="The tables' decimal mark.")] = None
    encoding: Annotated[str, Option(metavar="NAME", help="The tables' encoding.")] = "utf-8"
    sheet: Annotated[str | None, Option(metavar="NAME", help="The positions' sheet.")] = None

    @property
    def rows_to_stdout(self) -> bool:
        return str(self.output) == "-"


@takes(DoaRequest)
def doa(request: DoaRequest) -> None:
    """Follow the directions of sounds in a recording.

    Prints bearings in degrees: azimuth anticlockwise from +x, and elevation above the xy-plane.

    eigenstream doa recording.wav --positions mics.csv -k 2 --plot bearings.png
    """
    from eigenstream.cli.runs import listening

    listening.run(request)
