"""The places that a run reads and writes, checked before any work is done."""

import glob
import os
import re
from pathlib import Path

from eigenstream.cli.options import names
from eigenstream.cli.runs.request import Request
from eigenstream.io import ReadOptions, check_output, check_table_format


def is_topic(location: str) -> bool:
    return location.lower().startswith(("mqtt://", "mqtts://"))


def checked_locations(request: Request) -> list[str]:
    """The sources to read, in order, once it is sure that no output would replace another file."""
    locations = [found for source in request.sources for found in _expand(source)]
    if len(locations) > 1:
        for location in locations:
            if location == "-" or "://" in location or Path(location).is_fifo():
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
    return locations


def read_options(request: Request, expected: list[str] | None = None) -> ReadOptions:
    return ReadOptions(
        columns=names(request.columns),
        exclude=names(request.exclude) or (),
        expected=expected,
        time=request.time,
        header=request.header,
        decimal=request.decimal,
        encoding=request.encoding,
        sheet=request.sheet,
        client_id=request.client_id,
        ca_file=request.ca_file,
        checkpoint=request.model,
    )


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
