"""From a recording and its microphones' positions to bearings."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from eigenstream.direction import Reports, WidebandMUSIC
from eigenstream.io import ReadOptions, Source
from eigenstream.io.microphones import read_microphones
from eigenstream.io.read_report import counted


def choose_finder(
    source: Source,
    positions: Path,
    reading: ReadOptions,
    sample_rate: float | None,
    **keywords: Any,
) -> WidebandMUSIC:
    """A finder for the microphones that the table at ``positions`` places."""
    places = read_microphones(positions, reading)
    if len(places) != len(source.columns):
        raise ValueError(
            f"{positions} has {counted(len(places), 'position')}, and {source.name} has "
            f"{counted(len(source.columns), 'channel')}. Give a row for each channel, or pick the "
            "microphones' channels with `columns`, such as 2,3,4,5."
        )
    sample_rate = source.sample_rate if sample_rate is None else sample_rate
    if sample_rate is None:
        raise ValueError(f"{source.name} does not state its sample rate. Give `sample_rate`.")
    return WidebandMUSIC(places, sample_rate, **keywords)


def follow(source: Source, finder: WidebandMUSIC) -> Iterator[Reports]:
    """The bearings of each block, as it is read."""
    count = 0
    for block in source:
        if np.isnan(block.values).any():
            raise ValueError(f"{source.name} has gaps. Give every reading of every channel.")
        yield (reports := finder.process(block.values))
        count += len(reports.time)
    if not count:
        raise ValueError(f"{source.name} is too short. Give {2 * finder.interval:.1g} s or more.")
