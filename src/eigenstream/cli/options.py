"""Options that several commands share."""

from typing import Annotated

from typer import Option

Columns = Annotated[
    list[str] | None,
    Option(metavar="NAMES", help="Use only these columns, separated by commas."),
]
Exclude = Annotated[
    list[str] | None,
    Option(metavar="NAMES", help="Leave out these columns, separated by commas."),
]
HalfLife = Annotated[
    float | None,
    Option(metavar="SAMPLES", help="Follow drift: a sample's weight halves after this many more."),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def names(values: list[str] | None) -> list[str] | None:
    """Split each value at its commas, as in a CSV header: quotes protect a comma in a name."""
    import csv

    if not values:
        return None
    return [name for row in csv.reader(values, skipinitialspace=True) for name in row]


def forgetting_factor(half_life: float | None) -> float:
    """The weight left to the past at each sample."""
    if half_life is None:
        return 1.0
    if not half_life >= 1:
        raise ValueError(f"--half-life {half_life:g} is too short. Give 1 sample or more.")
    return float(0.5 ** (1 / half_life))
