"""Options that several commands share."""

import csv
import inspect
from collections.abc import Callable
from typing import Annotated, Any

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


def takes(request: type) -> Callable[[Callable[[Any], None]], Callable[..., None]]:
    """Make a dataclass's fields a command's options, and hand the command one instance of it."""

    def decorate(function: Callable[[Any], None]) -> Callable[..., None]:
        def command(**values: Any) -> None:
            function(request(**values))

        # The command's own options come before those that it inherits.
        fields = inspect.signature(request).parameters.values()
        ordered = sorted(fields, key=lambda field: field.name not in request.__annotations__)
        command.__signature__ = inspect.Signature(ordered)  # type: ignore[attr-defined]
        command.__annotations__ = {field.name: field.annotation for field in ordered}
        command.__doc__ = function.__doc__
        return command

    return decorate
