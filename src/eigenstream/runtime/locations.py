"""The places that a run reads and writes, checked before any work is done."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from eigenstream.io import check_output, check_table_format
from eigenstream.runtime.options import RunOptions


def is_topic(location: str) -> bool:
    return location.lower().startswith(("mqtt://", "mqtts://"))


def checked_locations(options: RunOptions) -> list[str]:
    """The sources to read, in order, once it is sure that each output can be written."""
    if isinstance(options.sources, str) or not options.sources:
        raise ValueError(f"`sources` is {options.sources!r}. Give a list of one or more.")
    locations = expand(options.sources)
    if len(locations) > 1:
        for location in locations:
            if is_live(location):
                raise ValueError("Standard input, a pipe or a topic must be the only source.")
            os.stat(location)
    check_outputs(options.outputs(), locations)
    for option, path in options.outputs().items():
        if path is not None and option != "model":
            check_table_format(path)
    return locations


def check_outputs(outputs: Mapping[str, str | Path | None], inputs: list[str]) -> None:
    """Refuse files, given by their options, that are inputs or each other, or cannot be written."""
    taken: dict[str, str] = {}
    for option, path in outputs.items():
        if path is None:
            continue
        place = "-" if str(path) == "-" else os.path.realpath(path)
        if (other := taken.setdefault(place, option)) != option:
            raise ValueError(f"`{other}` and `{option}` both write to {path}. Give each its own.")
        if option != "model" and Path(path).suffix == ".npz":
            raise ValueError(f"`{option}` {path} names a model file. Did you mean `model`?")
        if option == "model" and place == "-":
            raise ValueError("`model` cannot go to standard output. Give the name of a file.")
        check_output(path, inputs)


def is_live(location: str) -> bool:
    return location == "-" or "://" in location or Path(location).is_fifo()


def expand(sources: Sequence[str | Path]) -> list[str]:
    """The sources, with each pattern replaced by its files."""
    return [found for source in sources for found in _matches(os.fspath(source))]


def _matches(source: str) -> list[str]:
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
