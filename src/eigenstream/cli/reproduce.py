from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from eigenstream.cli.messages import note, printable


class Part(StrEnum):
    convergence = "convergence"
    speed = "speed"
    microcontroller = "microcontroller"
    network = "network"
    comparison = "comparison"


def reproduce(
    output: Annotated[Path, Option(metavar="FILE", help="Where to write the page.")] = Path(
        "reproduction.html"
    ),
    only: Annotated[
        list[Part] | None, Option(help="Run this part alone. Repeat it for several.")
    ] = None,
    trials: Annotated[
        int,
        Option(min=1, max=10_000, help="For Figure 3 and Table II; the comparison takes a tenth."),
    ] = 100,
) -> None:
    """Run both papers' experiments, and write a page with their figures beside ours."""
    from eigenstream.papers.reproduction import write_reproduction

    write_reproduction(output, [part for part in Part if part in (only or Part)], trials, note)
    print(printable(f"Wrote {output}."))
