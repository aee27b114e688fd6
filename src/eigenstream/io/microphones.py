"""A table of where the microphones of an array stand."""

import re
from dataclasses import replace
from os import PathLike

import numpy as np

from eigenstream.io.opening import open_source
from eigenstream.io.options import InputError, ReadOptions
from eigenstream.io.positions import read_whole
from eigenstream.io.read_report import counted, listed, quoted

_METRES = {"m": 1.0, "metres": 1.0, "meters": 1.0, "cm": 0.01, "mm": 0.001}
_PLAIN_WORDS = {"x", "y", "z", "pos", "position", "coord", "coordinate", "mic", "in"}
_NUMBERING = {"channel", "ch", "mic", "microphone", "id"}


def read_microphones(path: str | PathLike[str], options: ReadOptions | None = None) -> np.ndarray:
    """Read positions in metres, of shape (n, 3), from any format that `open_source` reads.

    Columns are called x, y and z, perhaps with a unit as in ``x (mm)``, or are unnamed and in that
    order. Those left out are zero. A column of channel numbers gives the order of the rows.
    """
    options = replace(options or ReadOptions(), time="")
    with open_source(path, options) as source:
        names = [*source.columns, *source.account.left_out]
        if source.named:
            axes = {
                name: i for i, axis in enumerate("xyz") for name in names if axis in _words(name)
            }
        else:
            axes = {name: i for i, name in enumerate(source.columns)}
        numbering = [n for n in source.columns if n not in axes and _words(n) & _NUMBERING][:1]
    if not 0 < len(axes) <= 3 or len(set(axes.values())) < len(axes):
        raise InputError(
            f"{path} has the columns {listed(map(quoted, names))}. Give a row for each "
            "microphone, and columns called x, y and perhaps z."
        )
    table, _ = read_whole(path, replace(options, columns=[*axes, *numbering]))
    if (gaps := np.flatnonzero(np.isnan(table).any(axis=1))).size:
        raise InputError(
            f"{path} lacks a number in row {gaps[0] + 1} of its {counted(len(table), 'position')}. "
            "Fill it in."
        )
    if not source.named and len(axes) > 1 and (np.diff(table[:, 0]) == 1).all():
        raise InputError(
            f"The first column of {path} may be x, or the microphones' numbers. "
            "Add a header, such as channel,x,y."
        )
    positions = np.zeros((len(table), 3))
    positions[:, list(axes.values())] = table[:, : len(axes)] * [_unit(n, path) for n in axes]
    return positions[table[:, -1].argsort(kind="stable")] if numbering else positions


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", name.lower()))


def _unit(name: str, path: str | PathLike[str]) -> float:
    unit = " ".join(sorted(_words(name) - _PLAIN_WORDS)) or "m"
    if unit not in _METRES or re.search(r"\bin\W*$", name.lower().replace("_", " ")):
        raise InputError(
            f"{path} has a column {quoted(name)}, whose unit is not m, cm or mm. "
            "Call it by its axis and one of those, such as 'x (mm)'."
        )
    return _METRES[unit]
