"""What is kept of a file's rows, to know them again in another. It holds readings."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from eigenstream.columns import extremes_of
from eigenstream.io.arrow import as_texts
from eigenstream.runtime.batch import Batch
from eigenstream.runtime.hashing import (
    RUN,
    are_iso,
    hashes_of,
    labels_of,
    runs_of,
    shortened,
    words_of,
)

#: A file keeps at most so many rows, and so many cells, as marks.
MAX_MARKS, _MAX_CELLS = 8192, 2**17
_SAMPLED_CELLS = 251
_ISO = "ISO"
_BOUNDED_WORDS = 2  # of a time as text, which hold its date and its minute


@dataclass(frozen=True, eq=False)
class Record:
    """Hashes of each row, and the *marks*: every so many rows and the last ones, in full."""

    #: How times are written; "" without any. Another spelling may have cut or shifted them.
    spelling: str
    #: The least and the greatest of their first words, and the hashes of the machines.
    bounds: np.ndarray
    machines: np.ndarray
    #: The marks' numbers, their readings, and the hash of the run of rows that ends at each.
    marks: np.ndarray
    cells: np.ndarray
    runs: np.ndarray
    #: Of each row, or else of each mark: a hash of its readings, and one of its time and machine.
    digests: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, batch: Batch, start: int, most_marks: int | None = None) -> "Record":
        """That of a batch whose first row has this number, to be `joined` to those before it."""
        cells, keys, hashes = batch.hashed
        marks = _spaced(start, start + len(batch), most_marks or _most_marks(cells))
        rows, digests = marks - start, shortened(hashes)
        recent = digests[np.maximum(rows + np.arange(1 - RUN, 1)[:, None], 0)]
        # A run in which few rows differ identifies nothing.
        is_lively = ((recent[1:] != recent[:-1]).sum(axis=0) >= RUN // 2) & (rows >= RUN - 1)
        bounds, labels = np.zeros((2, _BOUNDED_WORDS), np.uint64), np.empty(0, np.uint64)
        if batch.times is not None:
            labels = labels_of(words := words_of(batch.times), keys)
            bounds[:, : words.shape[1]] = extremes_of(words)[:, :_BOUNDED_WORDS]
        spelling = "" if start or batch.times is None else _spelling_of_column(batch.times)
        machines = keys[:1].copy() if batch.keys is None else hashes_of(batch.keys.unique())
        runs = runs_of(recent)[0] * is_lively
        return cls(spelling, bounds, machines, marks, cells.take(rows, 0), runs, digests, labels)

    @classmethod
    def joined(cls, parts: "list[Record]") -> "Record":
        """That of consecutive parts, all of which are complete or all thinned."""
        arrays: Any = {
            field.name: np.concatenate([getattr(part, field.name) for part in parts])
            for field in fields(cls)[1:]
        }
        arrays["bounds"] = extremes_of(arrays["bounds"])
        arrays["machines"] = np.unique(arrays["machines"])
        return cls(parts[0].spelling, **arrays).with_marks(_most_marks(arrays["cells"]))

    @property
    def rows(self) -> int:
        return int(self.marks[-1]) + 1

    @property
    def spacing(self) -> int:
        """The most rows from one mark to the next."""
        return int(np.diff(self.marks, prepend=-1).max())

    @property
    def is_complete(self) -> bool:
        return len(self.digests) == self.rows

    def thinned(self) -> "Record":
        """With the hashes of the marks alone."""
        if len(self.digests) == len(self.marks):
            return self
        rows = self.marks - (self.rows - len(self.digests))
        labels = self.labels[rows] if len(self.labels) else self.labels
        return replace(self, digests=self.digests[rows], labels=labels)

    def with_marks(self, most: int) -> "Record":
        kept = np.isin(self.marks, _spaced(0, self.rows, most))
        names = ["marks", "cells", "runs"]
        if not self.is_complete:
            names += ["digests", "labels"] if len(self.labels) else ["digests"]
        arrays: Any = {name: getattr(self, name)[kept] for name in names}
        return self if kept.all() else replace(self, **arrays)

    def has_labels_like(self, other: "Record") -> bool:
        """Whether a row that both have would have the same label in each."""
        is_iso = self.spelling.startswith(_ISO) and other.spelling.startswith(_ISO)
        return is_iso or self.spelling == other.spelling != ""

    def shares_machines(self, other: "Record") -> bool:
        return bool(np.isin(self.machines, other.machines).any())

    def may_share_labels(self, other: "Record") -> bool:
        """Whether both have some of the same machines, over some of the same time."""
        meets = ((self.bounds[0] <= other.bounds[1]) & (other.bounds[0] <= self.bounds[1])).all()
        return bool(meets) and self.has_labels_like(other) and self.shares_machines(other)

    @cached_property
    def digits(self) -> int:
        """The significant digits of the longer readings in a sample, which rounding cuts."""
        picks, cells = np.arange(_SAMPLED_CELLS), self.cells
        sample = cells[picks * 7919 % len(cells), picks % cells.shape[1]].tolist()
        most = np.finfo(cells.dtype).precision - 1
        digits = sorted(len(f"{abs(x):.{most}e}"[: most + 2].rstrip("0")) for x in sample if x == x)
        return digits[len(digits) * 19 // 20] if digits else 0

    @cached_property
    def landmarks(self) -> tuple[np.ndarray, np.ndarray]:
        """The runs by which the file is noticed, and their rows. One that repeats is of no use."""
        chosen = np.flatnonzero((self.marks % RUN == 0) | (self.marks == self.marks[-1]))
        runs, firsts, counts = np.unique(self.runs[chosen], True, return_counts=True)
        is_single = (counts == 1) & (runs != 0)
        return runs[is_single], self.marks[chosen[firsts[is_single]]]


def spelling_of(times: Iterable[str | None]) -> str:
    """The first time's punctuation, and the most decimals in any."""
    if not (texts := list(filter(None, times))):
        return ""
    decimals = max(len("".join(re.findall(r"[.,](\d+)\D*$", text))) for text in texts)
    return re.sub(r"^-|[.,]\d+$|[^\W_]", "", texts[0]) + str(decimals)


def _spelling_of_column(times: pa.Array) -> str:
    is_typed = pa.types.is_timestamp(times.type) or pa.types.is_integer(times.type)
    spelling = str(times.type) if is_typed else spelling_of(as_texts(times[:RUN]).to_pylist())
    return _ISO * are_iso(times) + spelling


def _most_marks(cells: np.ndarray) -> int:
    return min(max(_MAX_CELLS // cells.shape[1], 1), MAX_MARKS)


def _spaced(start: int, stop: int, most: int) -> np.ndarray:
    """The marks from ``start`` on, of a file of ``stop`` rows. A longer file keeps some of them."""
    spacing, last = 1 << ((stop - 1) // most).bit_length(), max(stop - min(RUN, most), start)
    return np.append(np.arange(start + -start % spacing, last, spacing), np.arange(last, stop))
