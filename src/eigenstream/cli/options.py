"""Options that several commands share."""

import csv
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Option

from eigenstream.io.options import ReadOptions

Options = TypeVar("Options")

COMPONENTS = "How many components, or a share of the variance such as 0.9."
_PICTURES = (".png", ".svg", ".pdf")
#: A tracker's keywords that --set leaves to their own options.
_WITH_OPTIONS = "n_components forgetting_factor standardize center missing random_state subspace"


def text(metavar: str, help: str) -> object:
    return Option(metavar=metavar, help=help)


def count(metavar: str, help: str) -> object:
    return Option(metavar=metavar, help=help, min=1)


HalfLife = Annotated[
    float | None, text("SAMPLES", "Follow drift: a sample's weight halves after this many more.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The options of every command that reads a table. Each is a field of `ReadOptions`."""

    columns: Annotated[
        list[str] | None, text("NAMES", "Use only these columns, separated by commas.")
    ] = None
    exclude: Annotated[
        list[str] | None, text("NAMES", "Leave out these columns, separated by commas.")
    ] = None
    time: Annotated[str | None, text("NAME", "The time column, if it is not recognised.")] = None
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether a row names the columns.")
    ] = None
    decimal: Annotated[str | None, text("MARK", "The decimal mark, if it is ambiguous.")] = None
    encoding: Annotated[str, text("NAME", "The encoding of text.")] = "utf-8"
    sheet: Annotated[str | None, text("NAME", "The sheet of a workbook.")] = None
    long: Annotated[
        str | None, text("TAG,VALUE", "A long table's columns, if they are not recognised.")
    ] = None
    every: Annotated[
        str | None, text("TIME", "The spacing of rows made from single readings, such as 10s.")
    ] = None
    stale: Annotated[
        str | None, text("TIME", "How long a tag's last value is held. [default: found per tag]")
    ] = None
    na_values: Annotated[
        str | None, text("LIST", "The markers of a lost reading, in place of -9999 and the like.")
    ] = None

    def read_options(self, **others: Any) -> ReadOptions:
        lists = {"columns": names(self.columns), "exclude": names(self.exclude) or ()}
        return fill(ReadOptions, self, **lists | others)


def fill(kind: type[Options], request: Any, **others: Any) -> Options:
    """The library's options: ``others``, and those of a command's that have the same names."""
    known = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in vars(request).items() if name in known} | others)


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


def count_or_share(k: float | None) -> float | None:
    if k is None or 0 < k < 1:
        return k
    if not (k >= 1 and float(k).is_integer()):
        raise ValueError(f"-k {k:g} is neither a count, from 1, nor a share between 0 and 1.")
    return int(k)


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def tracker_parameters(request: Any) -> dict[str, Any]:
    """The keywords that the options of `track` or `export` give a tracker."""
    half_life = request.half_life
    return given(
        n_components=count_or_share(request.components),
        forgetting_factor=None if half_life is None else forgetting_factor(half_life),
        standardize=request.standardize,
        center=request.center,
        random_state=request.seed,
    ) | dict(map(_setting, request.settings or ()))


def _setting(setting: str) -> tuple[str, Any]:
    name, equals, value = setting.partition("=")
    name = name.replace("-", "_")
    if not equals or name in _WITH_OPTIONS.split():
        raise ValueError(
            f"--set {setting} is not NAME=VALUE with a keyword that has no option of its own."
        )
    try:
        return name, json.loads(value.lower())
    except ValueError:
        return name, value


def check_plot(path: Path | None, *inputs: str | Path | None) -> None:
    """Refuse, before any work is done, a --plot that cannot be drawn."""
    from eigenstream.io import check_output

    if path is not None:
        if path.suffix.lower() not in _PICTURES:
            raise ValueError(f"--plot {path} must end in {', '.join(_PICTURES)}.")
        check_output(path, filter(None, inputs))


def takes(request: type) -> Callable[[Callable[[Any], None]], Callable[..., None]]:
    """Make a dataclass's fields a command's options, and hand the command one instance of it."""

    def decorate(function: Callable[[Any], None]) -> Callable[..., None]:
        def command(**values: Any) -> None:
            function(request(**values))

        # A command's own options come first, and then those of each class that it inherits.
        ranked = [name for kind in request.__mro__ for name in inspect.get_annotations(kind)]
        parameters = inspect.signature(request).parameters.values()
        ordered = sorted(parameters, key=lambda field: ranked.index(field.name))
        command.__signature__ = inspect.Signature(ordered)  # type: ignore[attr-defined]
        command.__annotations__ = {field.name: field.annotation for field in ordered}
        command.__doc__ = function.__doc__
        return command

    return decorate
