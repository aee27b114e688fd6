"""Dealing out a fleet's files, or their row groups, so that each machine goes to one worker."""

import os
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from eigenstream.io import ReadOptions, open_source

#: If one worker would have this share of the bytes, it is quicker for all to read everything.
_LOPSIDED = 0.8
_TASKS_A_WORKER = 2


class Part(NamedTuple):
    """A file, or consecutive row groups of one."""

    path: str
    row_groups: list[int] | None = None


class _Piece(NamedTuple):
    path: str
    row_group: int | None
    size: float
    keys: list[Any]


def split_by_key(
    client: Any, paths: list[str], reading: ReadOptions, count: int
) -> list[list[Part]]:
    """Each worker's parts, or none if the machines are mixed.

    Only Parquet shows all its keys cheaply. Other files are judged by their first block, so the
    caller must check that no key went to two workers.
    """
    step = -(-len(paths) // (_TASKS_A_WORKER * count))
    some = [paths[start : start + step] for start in range(0, len(paths), step)]
    found = client.gather(client.map(partial(_pieces, reading), some, pure=False))
    pieces = [piece for several in found for piece in several]
    families = _families(pieces)
    sizes = np.bincount(families, [piece.size for piece in pieces])
    if sizes.max() > _LOPSIDED * sizes.sum():
        return []
    # Neighbours stay together, so that a file is opened few times.
    workers = ((np.cumsum(sizes) - sizes / 2) * count // sizes.sum())[families]
    plan: dict[float, list[Part]] = {}
    runs = groupby(range(len(pieces)), lambda i: (workers[i], pieces[i].path))
    for (worker, path), run in runs:
        groups = [pieces[i].row_group for i in run]
        is_whole = None in groups or len(groups) == pq.read_metadata(path).num_row_groups
        chosen = None if is_whole else [group for group in groups if group is not None]
        plan.setdefault(worker, []).append(Part(path, chosen))
    return list(plan.values())


def _families(pieces: list[_Piece]) -> np.ndarray:
    """For each piece, the first of those that it is joined to by shared keys."""
    leaders, firsts = list(range(len(pieces))), dict[Any, int]()

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    for index, piece in enumerate(pieces):
        for other in {firsts.setdefault(key, index) for key in piece.keys}:
            first, second = sorted((leader(other), leader(index)))
            leaders[second] = first
    return np.array([leader(index) for index in range(len(pieces))])


def _pieces(reading: ReadOptions, paths: list[str]) -> list[_Piece]:
    return [
        piece for path in paths for piece in _row_groups(path, reading) or _start(path, reading)
    ]


def _row_groups(path: str, reading: ReadOptions) -> list[_Piece]:
    try:
        with pq.ParquetFile(path) as file:
            # A long table's row is made of readings that may lie in any of its row groups.
            is_wide = set(reading.expected or ()) <= set(file.schema_arrow.names)
            pieces = []
            for group in range(file.num_row_groups):
                keys = file.read_row_group(group, [reading.by], use_threads=False)[reading.by]
                size = os.path.getsize(path) * len(keys) / max(file.metadata.num_rows, 1)
                texts = keys.unique().cast(pa.string()).to_pylist()
                pieces.append(
                    _Piece(
                        path, group if is_wide else None, size, texts + [(path,)] * (not is_wide)
                    )
                )
            return pieces
    except (pa.ArrowException, KeyError, OSError):  # another format, or a fault that reading names
        return []


def _start(path: str, reading: ReadOptions) -> list[_Piece]:
    with open_source(path, reading) as source:
        block = next(iter(source), None)
        keys = [] if block is None or block.keys is None else block.keys.unique().to_pylist()
    return [_Piece(path, None, os.path.getsize(path), keys)]
