"""A column as its name and its first cells show it."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from eigenstream.io.options import ReadOptions
from eigenstream.io.read_report import quoted
from eigenstream.io.schema import vocabulary
from eigenstream.io.schema.cells import (
    SWITCH_WORDS,
    Cell,
    Kind,
    find_decimal_mark,
    kind_of,
    rough_value,
)

#: Numbers among this few different words are readings, and the words are states of the sensor.
MAX_STATES = 3
#: Steps from which a column's course can be told.
ENOUGH_STEPS = 4
#: Rows from further down that are shown of a column whose first rows hold no number.
FURTHER_ROWS = 300

#: Gives some later cells of the columns at these positions.
Further = Callable[[list[int]], Sequence[Sequence[Cell]]]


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
        return vocabulary.words_of(self.name) if self.named and not self.name.isdigit() else ""

    def is_called(self, pattern: str) -> bool:
        """Whether its name fits a pattern of the `vocabulary`."""
        return bool(re.fullmatch(pattern, self.words))

    @property
    def is_whole(self) -> bool:
        """Whether it has numbers, all of them whole."""
        numbers = self.numbers
        return len(numbers) > 0 and numbers[0] % 1 == 0 and not (numbers % 1).any()

    @property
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

    @property
    def is_switch(self) -> bool:
        """Whether it holds words such as ON and OFF, and nothing else but gaps."""
        words = (text for text in self.texts if kind_of(text) is not Kind.GAP)
        return self.kind is Kind.TEXT and all(word.lower() in SWITCH_WORDS for word in words)

    @property
    def may_be_a_sensor(self) -> bool:
        """Whether its few words may be what a sensor says before its first reading."""
        is_few = self.kind is Kind.TEXT and 0 < self.distinct <= MAX_STATES
        is_code = is_few and re.search(r"\d", self.texts[0])
        return is_few and not is_code and not self.is_called(vocabulary.TEXT)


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
    options: ReadOptions,
    further: Further | None,
    is_live: bool = False,
) -> list[Column]:
    """Describe each column by its first cells. Without ``further``, those are all that it has."""
    mark = options.decimal or find_decimal_mark(c for cells in samples[:99] for c in cells[:8])
    columns = []
    uses: Counter[str] = Counter()
    prefix = "column " if any(names) else ""
    for position, (name, cells) in enumerate(zip(names, samples, strict=True), 1):
        label = name or f"{prefix}{position}"
        while uses[label]:
            uses[label] += 1
            label = f"{label} ({uses[label]})"
        uses[label] += 1
        columns.append(_described(Column(label, cells=cells, named=bool(name)), (), mark, options))
    empty = [i for i, column in enumerate(columns) if column.kind is Kind.GAP]
    if further is None:
        for i in empty:
            columns[i].obstacle = "no numbers"
    else:
        unsure = [i for i, column in enumerate(columns) if column.may_be_a_sensor]
        unsure += [i for i in empty if not is_live and not columns[i].is_called(vocabulary.REMARK)]
        if options.columns or options.expected:  # all that is left to tell is whether OFF is 0
            unsure = [i for i in unsure if columns[i].is_switch]
        for i, later in zip(unsure, further(unsure) if unsure else (), strict=False):
            _described(columns[i], later, mark, options)
    return columns


def _described(
    column: Column, later: Sequence[Cell], mark: str | None, options: ReadOptions
) -> Column:
    cells = [*column.cells, *later]
    kinds = list(map(kind_of, cells))
    if gaps := options.na_values:
        kinds = [
            Kind.GAP if str(c).strip() in gaps else k for c, k in zip(cells, kinds, strict=True)
        ]
    if column.is_called(vocabulary.CODES):  # there, 204,204,204 is a list and no number
        kinds = [Kind.TEXT if str(c).count(",") > 1 else k for c, k in zip(cells, kinds)]  # noqa: B905
    column.kind, column.obstacle = main_kind(kinds), None
    if column.kind is Kind.TEXT and Kind.NUMBER in kinds:
        distinct = Counter(kind for _, kind in set(zip(map(str, cells), kinds, strict=True)))
        if distinct[Kind.NUMBER] > distinct[Kind.TEXT] and distinct[Kind.TEXT] <= MAX_STATES:
            column.kind = Kind.NUMBER
    elif column.kind is Kind.TIME and column.is_called(vocabulary.ADDRESS):
        column.kind = Kind.TEXT
    if column.kind is Kind.NUMBER:
        numeric = [cell for cell, kind in zip(cells, kinds, strict=True) if kind is Kind.NUMBER]
        numbers = np.array([rough_value(cell, mark) for cell in numeric])
        column.numbers = numbers[abs(numbers) < 1e300]
    elif column.kind is Kind.TEXT:
        column.obstacle = f"text, such as {quoted(cells[kinds.index(main_kind(kinds))])}"
    return column
