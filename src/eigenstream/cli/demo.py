from pathlib import Path
from typing import Annotated

from typer import Option


def demo(
    output: Annotated[
        Path, Option(metavar="FOLDER", help="Where to leave the picture and the report.")
    ] = Path("eigenstream-demo"),
) -> None:
    """Track a real plant's 108 tags, and catch a fault in a simulated plant."""
    from eigenstream.cli.runs.tour import tour

    tour(output)
