"""A column as its name and its first cells show it."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from eigenstream.io import vocabulary
from eigenstream.io.cells import Cell, Kind, kind_of, readings
from eigenstream.io.read_report import quoted
from eigenstream.io.vocabulary import words_of

#: Numbers among this few different words are readings, and the words are states of the sensor.
_MAX_STATUS_WORDS = 3


@dataclass
class Column:
    """A column, as far as its first rows show it."""

    name: str
    kind: Kind = Kind.NUMBER
    cells: Sequence[Cell] = ()
    numbers: np.ndarray = field(default_factory=lambda: np.empty(0))
    #: Why the column cannot be a channel, if its content or its file says so.
    obstacle: str | None = None
    named: bool = True

    @cached_property
    def words(self) -> str:
        """The name in lower-case words; empty if there is none, or it is a number."""
        return words_of(self.name) if self.named and not self.name.isdigit() else ""

    def is_called(self, pattern: str) -> bool:
        """Whether its name fits a pattern of the `vocabulary`."""
        return bool(re.fullmatch(pattern, self.words))

    @cached_property
    def is_whole(self) -> bool:
        """Whether it has numbers, all of them whole."""
        numbers = self.numbers
        return len(numbers) > 0 and numbers[0] % 1 == 0 and not (numbers % 1).any()

    @cached_property
    def steps(self) -> np.ndarray:
        """The change from each number to the next."""
        return self.numbers[1:] - self.numbers[:-1]

    @cached_property
    def texts(self) -> list[str]:
        """The cells as text."""
        return ["" if cell is None else str(cell).strip() for cell in self.cells]

    @property
    def is_mostly_good(self) -> bool:
        """Whether most cells are OPC's word or code for a good reading."""
        good = sum(text.lower() in ("good", "192", "192.0") for text in self.texts)
        return 2 * good > len(self.texts) > 1

    @cached_property
    def distinct(self) -> int:
        """How many different cells it has, apart from empty ones."""
        return len(set(self.texts) - {""})


def sample_size(width: int) -> int:
    """How many rows to judge the columns by."""
    return min(max(10_000 // max(width, 1), 8), 1000)


def main_kind(kinds: Sequence[Kind]) -> Kind:
    """The commonest kind other than gaps; numbers win a tie."""
    kind = max((Kind.NUMBER, Kind.TIME, Kind.TEXT), key=kinds.count)
    return kind if kind in kinds else Kind.GAP


def describe_columns(
    names: Sequence[str],
    samples: Sequence[Sequence[Cell]],
    complete: bool,
    decimal: str | None = None,
    gap_words: Collection[object] | None = None,
) -> list[Column]:
    """Profile each column from its first cells, which are all its cells if ``complete``."""
    columns = []
    uses: Counter[str] = Counter()
    prefix = "column " if any(names) else ""
    for position, (name, cells) in enumerate(zip(names, samples, strict=True), 1):
        kinds = [kind_of(cell) for cell in cells]
        if gap_words:
            pairs = zip(cells, kinds, strict=True)
            kinds = [Kind.GAP if str(cell).strip() in gap_words else kind for cell, kind in pairs]
        label = name or f"{prefix}{position}"
        while uses[label]:
            uses[label] += 1
            label = f"{label} ({uses[label]})"
        uses[label] += 1
        column = Column(label, main_kind(kinds), cells, named=bool(name))
        if column.kind is Kind.TEXT and _is_mostly_lost(column, kinds):
            column.kind = Kind.NUMBER
        elif column.kind is Kind.TIME and column.is_called(vocabulary.ADDRESS):
            column.kind = Kind.TEXT
        if column.kind is Kind.NUMBER:
            numeric = [cell for cell, kind in zip(cells, kinds, strict=True) if kind is Kind.NUMBER]
            numbers = np.array([_rough_value(cell, decimal) for cell in numeric])
            column.numbers = numbers[abs(numbers) < 1e300]
        elif column.kind is Kind.TEXT:
            example = cells[kinds.index(main_kind(kinds))]
            column.obstacle = f"text, such as {quoted(example)}"
        elif column.kind is Kind.GAP and complete:
            # In a longer table, a column that starts empty may have readings later.
            column.obstacle = "no numbers"
        columns.append(column)
    return columns


def _is_mostly_lost(column: Column, kinds: list[Kind]) -> bool:
    """Whether a column of words is a sensor's after all: few words, and numbers that vary."""
    if Kind.NUMBER not in kinds:
        return False
    distinct = Counter(kind for _, kind in set(zip(column.texts, kinds, strict=True)))
    return distinct[Kind.TEXT] <= _MAX_STATUS_WORDS and distinct[Kind.NUMBER] > distinct[Kind.TEXT]


def _rough_value(cell: Cell, decimal: str | None) -> float:
    if type(cell) is float:
        return cell
    values = readings(str(cell).strip())
    return values.get(decimal or ".", next(iter(values.values()), np.nan))
