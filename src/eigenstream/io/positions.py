"""A table of where the nodes of a network stand."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import NamedTuple

import numpy as np

from eigenstream.io.opening import open_source
from eigenstream.io.options import InputError, ReadOptions
from eigenstream.io.read_report import counted, listed, quoted
from eigenstream.io.source import Source

_GEOGRAPHIC = "lat|latitude", "lon|lng|long|longitude"
_PLANAR = "x|easting", "y|northing"
_NAME = "id|name|node|sensor|station|site|tag|label|code"


class Positions(NamedTuple):
    """Nodes and their places."""

    #: Shape (n_nodes, 2): latitude and longitude if ``geographic``, else x and y.
    coordinates: np.ndarray
    geographic: bool
    #: Whether rows were paired with the channels by name, rather than in order.
    matched: bool


def read_positions(
    path: str | PathLike[str],
    channels: Sequence[str] | None = None,
    options: ReadOptions | None = None,
    *,
    named: bool = True,
) -> Positions:
    """Read a table with a row for each node, in any format that `open_source` reads.

    It needs columns called latitude and longitude, or x and y, or just two columns of numbers.
    If another column holds the names of the ``channels``, rows are picked and ordered by it.
    """
    options = replace(options or ReadOptions(), long=(), na_values=(), time="")
    with open_source(path, options) as source:
        axes, geographic = _axes(source)
        others = [name for name in (*source.account.left_out, *source.columns) if name not in axes]
    candidates = [name for name in others if _has_word(name, _NAME)] or others
    coordinates, _ = read_whole(path, replace(options, columns=axes))
    if channels is None:
        return Positions(_complete(coordinates, path), geographic, False)

    wanted = [_key(channel) for channel in channels]
    tables = [read_whole(path, replace(options, columns=axes, time=n))[1] for n in candidates]
    keyed = [list(map(_key, names)) for names in tables]
    keys = max(keyed, key=lambda keys: len(set(keys) & set(wanted)), default=[])
    counts = Counter(keys)
    astray = [quoted(c) for c, key in zip(channels, wanted, strict=True) if counts[key] != 1]
    if not astray:
        rows = {key: row for row, key in enumerate(keys)}
        return Positions(_complete(coordinates[[rows[k] for k in wanted]], path), geographic, True)
    if named and len(astray) < len(channels):
        raise InputError(
            f"{path} does not have exactly one row for {listed(astray)}. "
            "Correct it, or leave those channels out with `exclude`."
        )
    if len(coordinates) != len(channels):
        raise InputError(
            f"{path} has {counted(len(coordinates), 'position')} for "
            f"{counted(len(channels), 'channel')}. Give one for each, in the channels' order, "
            "or add a column with the channels' names."
        )
    return Positions(_complete(coordinates, path), geographic, False)


def _axes(source: Source) -> tuple[list[str], bool]:
    names = [*source.columns, *source.account.left_out]
    for words in (_GEOGRAPHIC, _PLANAR):
        first, second = ([name for name in names if _has_word(name, word)] for word in words)
        if len(first) == len(second) == 1:
            return first + second, words is _GEOGRAPHIC
    if len(source.columns) == 2:
        return source.columns, False
    raise InputError(
        f"{source.name} has the columns {listed(map(quoted, names))}. "
        "Call two of them x and y, or latitude and longitude."
    )


def read_whole(path: str | PathLike[str], options: ReadOptions) -> tuple[np.ndarray, list[object]]:
    """The numbers of a small table in which every row counts, and the cells of its ``time``."""
    with open_source(path, options) as source:
        blocks = list(source)
        if source.account.malformed or not blocks:
            raise InputError(f"{path} must be read whole. {' '.join(source.account.summary())}")
    cells = [cell for b in blocks if b.times is not None for cell in b.times.to_pylist()]
    return np.concatenate([block.values for block in blocks]), cells


def _complete(coordinates: np.ndarray, path: str | PathLike[str]) -> np.ndarray:
    if (gaps := np.flatnonzero(np.isnan(coordinates).any(axis=1))).size:
        raise InputError(f"{path} lacks a coordinate of node {gaps[0] + 1}. Give both, as numbers.")
    return coordinates


def _has_word(name: str, words: str) -> bool:
    return bool(re.search(rf"(?<![a-z])({words})(?![a-z])", name.lower()))


def _key(name: object) -> str:
    """A name without what spreadsheets change: case, padding, leading zeros and a final .0."""
    return str(name).strip().casefold().removesuffix(".0").lstrip("0")
