"""The record of everything that was not read as a plain number."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np

_MAX_TEXTS = 100
_MAX_EXAMPLES = 3
_MAX_NOTES = 10


def quoted(text: object) -> str:
    """A user's text, shortened and safe to print."""
    text = str(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(items: Iterable[str], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    rest = iter(items)
    shown = ", ".join(islice(rest, most))
    more = sum(1 for _ in rest)
    return f"{shown} and {more:,} more" if more else shown


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class ReadReport:
    """What a source left out, found missing or could not read. Its size is bounded.

    Attributes
    ----------
    left_out : dict
        The reason for each column that is not a channel.
    notes : list of str
        What was assumed about the layout.
    rows, malformed : int
        Samples delivered, and lines or messages that could not be read.
    text_cells : Counter
        The gaps that held text, such as ``Bad``.
    markers : Counter
        The gaps that held a number, such as -9999.
    """

    def __init__(self) -> None:
        self.left_out: dict[str, str] = {}
        self.notes: list[str] = []
        self.restart([])

    def restart(self, columns: list[str]) -> None:
        """Start counting for a pass over ``columns``."""
        self.rows = self.malformed = 0
        self.text_cells: Counter[str] = Counter()
        self.markers: Counter[str] = Counter()
        #: Events by their wording, which has a ``{}`` for the count.
        self.events: Counter[str] = Counter()
        self._examples: list[str] = []
        self.set_columns(columns)

    def set_columns(self, columns: list[str]) -> None:
        """Name the channels whose gaps are counted."""
        self._columns = columns
        self._gaps = np.zeros(len(columns), np.int64)

    def add_rows(self, values: np.ndarray) -> np.ndarray:
        """Count a block's rows and gaps, and return it with infinities turned into gaps."""
        self.rows += len(values)
        finite = np.isfinite(values)
        if finite.all():
            return values
        self._gaps += len(values) - finite.sum(axis=0)
        if infinite := int(np.isinf(values).sum()):
            self.add_texts({"inf": infinite})
            return np.where(finite, values, np.nan)
        return values

    def add_texts(self, texts: Mapping[str, int]) -> None:
        """Count cells that held text where a number belongs."""
        for text, count in texts.items():
            short = text[:60]
            has_room = short in self.text_cells or len(self.text_cells) < _MAX_TEXTS
            self.text_cells[short if has_room else "(other text)"] += count

    def add_malformed(self, description: str) -> None:
        """Count a line or message that gave no sample."""
        self.malformed += 1
        if len(self._examples) < _MAX_EXAMPLES:
            self._examples.append(description)

    def merge(self, other: "ReadReport") -> None:
        """Add the report of another source with the same channels."""
        if not self._columns:
            self.set_columns(other._columns)
        self._gaps += other._gaps
        self.rows += other.rows
        self.add_findings(other)
        self.left_out = other.left_out | self.left_out
        self.notes = list(dict.fromkeys(self.notes + other.notes))[:_MAX_NOTES]

    def add_findings(self, other: "ReadReport") -> None:
        """Add what another report counted, apart from its rows and gaps."""
        self.malformed += other.malformed
        self.events += other.events
        self.markers += other.markers
        self.add_texts(other.text_cells)
        self._examples = (self._examples + other._examples)[:_MAX_EXAMPLES]

    @property
    def gaps_by_column(self) -> dict[str, int]:
        """The number of gaps in each channel that has any."""
        return {self._columns[i]: int(self._gaps[i]) for i in np.flatnonzero(self._gaps)}

    def as_dict(self) -> dict[str, Any]:
        """The report in a form that JSON can hold."""
        return {
            "rows": self.rows,
            "gaps": int(self._gaps.sum()),
            "gaps_by_column": self.gaps_by_column,
            "text_cells": dict(self.text_cells.most_common()),
            "markers": dict(self.markers.most_common()),
            "left_out": dict(self.left_out),
            "malformed": self.malformed,
            "notes": self._remarks(),
        }

    def omissions(self) -> list[str]:
        """The columns that were left out, in sentences."""
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.left_out.items():
            by_reason.setdefault(reason, []).append(quoted(name))
        return [f"Left out {listed(names)}: {reason}." for reason, names in by_reason.items()]

    def summary(self) -> list[str]:
        """The report in sentences."""
        lines = self.omissions()
        if gaps := Counter(self.gaps_by_column):
            columns = listed((f"{quoted(name)} ({n:,})" for name, n in gaps.most_common()), 3)
            lines.append(f"Found {counted(gaps.total(), 'gap')}, in {columns}.")
        if texts := self.text_cells:
            words = listed((f"{quoted(text)} ({n:,})" for text, n in texts.most_common()), 4)
            lines.append(f"{texts.total():,} of the gaps held text: {words}.")
        return lines + self._remarks()

    def _remarks(self) -> list[str]:
        remarks = self.notes + [event.format(f"{n:,}") for event, n in self.events.items()]
        if self.markers:
            markers = listed((f"{marker} ({n:,})" for marker, n in self.markers.most_common()), 4)
            remarks.append(f"Took {markers} for lost readings; see `na_values`.")
        if self.rows and (dead := [n for n, g in self.gaps_by_column.items() if g == self.rows]):
            remarks.append(f"No number at all in {listed(map(quoted, dead))}; see `exclude`.")
        if self.malformed:
            examples = "; ".join(self._examples)
            remarks.append(f"Skipped {counted(self.malformed, 'malformed record')}: {examples}.")
        return remarks
