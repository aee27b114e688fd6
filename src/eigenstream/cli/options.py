"""Options that several commands share."""

import csv
import inspect
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from enum import Enum, StrEnum
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, cast, get_args, get_origin

from typer import Argument, Option

from eigenstream.options import Help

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
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Set one of the method's own keywords."),
]
Seed = Annotated[int | None, Help("N", "The seed of a random start. [default: 0]", least=0)]
Center = Annotated[bool | None, Help("", "Subtract each channel's mean. [default: center]")]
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


def count_or_share(k: float | str | None) -> float | str | None:
    if k == "auto":
        return "mle"
    try:
        k = None if k is None else float(k)
    except ValueError:
        raise ValueError(f"-k {k} is not a count, a share between 0 and 1, or auto.") from None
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


def takes(
    request: type, *, is_run: bool = False, without: Sequence[str] = ()
) -> Callable[[Callable[[Any], None]], Callable[..., None]]:
    """Make a dataclass's fields a command's options, and hand the command one instance of it.

    A field that is itself a dataclass, such as the library's options, brings those of its fields
    that have a `Help`, but for those named in ``without``. Fields of one name share a flag.
    """

    def decorate(function: Callable[[Any], None]) -> Callable[..., None]:
        def command(**values: Any) -> None:
            function(_build(request, values))

        flags: dict[str, inspect.Parameter] = {}
        for flag in _flags(request, is_run):
            if flag.name not in without:
                flags.setdefault(flag.name, flag)
        command.__signature__ = inspect.Signature(list(flags.values()))  # type: ignore[attr-defined]
        command.__annotations__ = {name: flag.annotation for name, flag in flags.items()}
        command.__doc__ = function.__doc__
        return command

    return decorate


def _flags(kind: Any, is_run: bool) -> Iterator[inspect.Parameter]:
    """A class's own options first, then those that it inherits, then those of its parts."""
    ranked = [name for base in kind.__mro__ for name in inspect.get_annotations(base)]
    declared = sorted(
        inspect.signature(kind).parameters.values(), key=lambda field: ranked.index(field.name)
    )
    for field in declared:
        if (help := _help(field.annotation)) is None:
            if get_origin(field.annotation) is Annotated:  # declared for Typer, by a command
                yield field
        elif is_run or not help.runs_only:
            yield _flag(field, help)
    for field in declared:
        if is_dataclass(field.annotation):
            yield from _flags(field.annotation, is_run)


def _help(annotation: Any) -> Help | None:
    notes = getattr(annotation, "__metadata__", ())
    return next((note for note in notes if isinstance(note, Help)), None)


def _flag(field: inspect.Parameter, help: Help) -> inspect.Parameter:
    declared = get_args(field.annotation)[0]
    kinds = get_args(declared) if get_origin(declared) in (Union, UnionType) else (declared,)
    name, default = field.name.replace("_", "-"), field.default
    spellings = [help.short, f"--{name}"] if help.short else []
    kind: Any = str if str in kinds else kinds[0]
    if kind is bool:
        spellings = [f"--{name}/--no-{name}" if default is not False else f"--{name}"]
    elif get_origin(kind) is Sequence:
        kind, default = list[str], default if default is field.empty else None
    elif get_origin(kind) is Literal:
        choices = {choice: choice for choice in get_args(kind)}
        kind = cast(Any, StrEnum)(field.name, choices)
    words = re.sub(r"`(\w+)`", lambda found: "--" + found[1].replace("_", "-"), help.text)
    declare = Argument if help.is_argument else Option
    option = declare(*spellings, metavar=help.metavar or None, help=words, min=help.least)
    kind = kind | None if default is None else kind
    return field.replace(
        annotation=Annotated[kind, option], default=default, kind=field.KEYWORD_ONLY
    )


def _build(kind: Any, values: dict[str, Any]) -> Any:
    given = {}
    for field in fields(kind):
        value, help = values.get(field.name), _help(field.type)
        if is_dataclass(field.type):
            given[field.name] = _build(field.type, values)
        elif value is not None and get_origin(field.type) is Annotated:
            value = value.value if isinstance(value, Enum) else value
            given[field.name] = names(value) if help and help.commas else value
    return kind(**given)
