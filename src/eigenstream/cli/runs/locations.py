"""The places that a run reads and writes, checked before any work is done."""

import glob
import os
import re
from dataclasses import fields
from pathlib import Path
from typing import Any

from eigenstream.cli.options import names
from eigenstream.cli.runs.request import Request
from eigenstream.io import ReadOptions, check_output, check_table_format, table_heading

_RESULTS = re.compile(r"residual_energy|alarm.{1,12}t2")


def is_topic(location: str) -> bool:
    return location.lower().startswith(("mqtt://", "mqtts://"))


def checked_locations(request: Request) -> list[str]:
    """The sources to read, in order, once it is sure that no output would replace another file."""
    locations = [found for source in request.sources for found in _expand(source)]
    if len(locations) > 1:
        for location in locations:
            if _is_live(location):
                raise ValueError("Standard input, a pipe or a topic must be the only source.")
            os.stat(location)
    taken = {"-": "--json"} if request.json else {}
    for option, path in request.outputs().items():
        if path is None:
            continue
        place = "-" if path == "-" else os.path.realpath(path)
        if place in taken:
            raise ValueError(
                f"{taken[place]} and {option} both write to {path}. Give each its own."
            )
        taken[place] = option
        if option != "--model" and Path(path).suffix == ".npz":
            raise ValueError(f"{option} {path} names a model file. Did you mean --model?")
        if isinstance(path, Path) and str(path) == "-":
            raise ValueError(f"{option} cannot go to standard output. Give the name of a file.")
        if isinstance(path, str):
            check_table_format(path)
        if path != "-":
            check_output(path, inputs=locations)
            if not request.overwrite and os.path.isfile(path) and os.path.getsize(path):
                _check_replaceable(request, option, Path(path), locations)
    return locations


def _check_replaceable(request: Request, option: str, path: Path, locations: list[str]) -> None:
    """Only results that can be made again go unasked. `--output *.csv` names a file of readings."""
    if option == "--report" and path.suffix.lower() not in (".html", ".htm"):
        cause = "is not a page"
    elif option == "--output" and not _RESULTS.search(table_heading(path)):
        cause = "does not hold the scores of an earlier run"
    elif option == "--filled" and not request.resume:
        cause = "may hold readings"
    elif option == "--output" and _is_live(locations[0]) and not request.resume:
        cause = "a live source's rows do not come again, so only --resume continues it"
    else:
        return
    raise ValueError(
        f"{option} {path} exists, and {cause}. Choose another name, or add --overwrite."
    )


def read_options(request: Any, **others: Any) -> ReadOptions:
    """Those of a command's options that say how to read a source."""
    known = {field.name for field in fields(ReadOptions)}
    given = {name: value for name, value in vars(request).items() if name in known}
    given |= {"columns": names(request.columns), "exclude": names(request.exclude) or ()}
    return ReadOptions(**given | {"checkpoint": getattr(request, "model", None)} | others)


def _is_live(location: str) -> bool:
    return location == "-" or "://" in location or Path(location).is_fifo()


def _expand(source: str) -> list[str]:
    if "://" in source or os.path.exists(source) or not re.search(r"[*?[]", source):
        return [source]
    files = [path for path in glob.glob(source, recursive=True) if not os.path.isdir(path)]
    if not files:
        raise ValueError(f"No file matches {source}.")
    return sorted(files, key=_natural_order)


def _natural_order(path: str) -> list[str | int]:
    """Put log2 before log10."""
    parts = re.split(r"([0-9]+)", path)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
