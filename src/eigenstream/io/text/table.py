"""Tables that people have saved, read cell by cell. Text files and workbooks share this."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from eigenstream.io.arrow import from_texts
from eigenstream.io.cells import (
    Cell,
    DecimalMarkError,
    Kind,
    NumberReader,
    find_decimal_mark,
    kind_of,
    readings,
)
from eigenstream.io.options import InputError
from eigenstream.io.profile import describe_columns
from eigenstream.io.read_report import counted, quoted
from eigenstream.io.source import Block, Source
from eigenstream.io.text.layout import Row, find_layout, is_blank, is_comment, is_numbered

TOTALS = (
    r"(?i:(?:grand |sub)?totals?|sum|summe|gesamt|mean|average|avg|min(?:imum)?|max(?:imum)?):?"
)
_TOTALS = re.compile(TOTALS)


class CellSource(Source):
    """A source whose numbers may be spelt as text."""

    _decimal: str | None = None

    def _reader(self) -> NumberReader:
        strict = not (self.live or self.options.decimal)
        return NumberReader(self.options.decimal or self._decimal, strict)

    def _numbers(self, rows: Sequence[Row]) -> np.ndarray:
        """The values of rows that hold a cell for each channel."""
        self._decimal = self._decimal or find_decimal_mark(c for row in rows for c in row.cells)
        reader = self._reader()
        values = np.empty((len(rows), len(self.columns)))
        for numbers, (line, cells) in zip(values, rows, strict=True):
            for channel, cell in enumerate(cells):
                try:
                    numbers[channel] = reader.cell(cell)
                except DecimalMarkError as error:
                    if not (self.live and (self.account.rows or self.options.resume_state)):
                        place = (
                            f"{self.name}, line {line:,}, column {quoted(self.columns[channel])}"
                        )
                        raise InputError(f"{place}: {error}") from None
                    numbers[channel] = np.nan  # one message must not end a live run
                    reader.texts[cell] += 1
        self.account.add_texts(reader.texts)
        return values


class TableSource(CellSource):
    """A source with rows of equal length, below an optional header."""

    _may_group_with_points = False

    def _study(self, rows: Sequence[Row], complete: bool) -> None:
        """Find the layout and choose the columns, from the first rows or, if ``complete``, all."""
        self._layout = find_layout(self.name, rows, self.options.header)
        names = self._layout.names
        self.named = any(names)
        self.account.notes = self._layout.notes
        sample = [
            (cells + [""] * len(names))[: len(names)]
            for line, cells in rows
            if line >= self._layout.first_line and not is_blank(cells) and not is_comment(cells)
        ]
        sample = [row for row in sample if not self._is_in_a_header(row)]
        sample = [row for row in sample if not any(map(_is_total, row))] or sample
        cells = list(zip(*sample, strict=True))
        mark = self.options.decimal or find_decimal_mark(c for row in sample[:8] for c in row[:99])
        columns = describe_columns(names, cells, complete, mark, self.options.na_values)
        self._choose(columns)
        self._decimal = find_decimal_mark(cell for i in self._channels for cell in cells[i])
        if not (self._decimal or self.options.decimal) and self._may_group_with_points:
            for i in self._channels:
                self._check_points(columns[i].name, cells[i])
        self._wordless = [i for i, column in enumerate(columns) if column.kind is not Kind.TEXT]

    def _check_points(self, name: str, cells: Sequence[Cell]) -> None:
        """Refuse a column like 987, 1.234 when no cell shows what a point means."""
        dotted = [cell for cell in cells if "." in cell and readings(cell.strip())]
        if dotted and any(re.fullmatch(r"\s*-?\d{2,3}\s*", cell) for cell in cells):
            raise InputError(
                f"{self.name}, column {quoted(name)}: {quoted(dotted[0])} may have a decimal "
                "point or a thousands separator. Say which with `decimal='.'` or `decimal=','`."
            )

    def _block_of(self, rows: Iterable[Row]) -> Block:
        """Read rows one by one, setting aside those that are no samples."""
        kept = [row for row in rows if self._is_sample(row)]
        values = self._numbers([Row(n, [cells[i] for i in self._channels]) for n, cells in kept])
        labels = [from_texts([str(cells[i]).strip() for _, cells in kept]) for i in self._labels]
        return self._assemble(values, labels)

    def _is_sample(self, row: Row) -> bool:
        line, cells = row
        names, width = self._layout.names, len(self._layout.names)
        if line < self._layout.first_line:
            return False
        if is_blank(cells):
            if len(cells) == width:  # it may have been meant as a sample of gaps
                self.account.events["Empty rows passed over: {}."] += 1
            return False
        if self.named and str(cells[0]).strip("\ufeff ") in names and self._repeats_header(row):
            self.account.events["Repeats of the header passed over: {}."] += 1
        elif self._is_in_a_header(cells):
            self.account.events["Lines of later headers passed over: {}."] += 1
        elif is_comment(cells) or (0 in self._wordless and is_numbered(cells)):
            self.account.events["Comment lines passed over: {}."] += 1
        elif any(_is_total(cells[i]) for i in self._wordless if i < len(cells)):
            self.account.events["Rows of totals or averages passed over: {}."] += 1
        elif len(cells) < width or not is_blank(cells[width + self._layout.optional :]):
            self._malformed(f"line {line:,}, with {counted(len(cells), 'cell')} for {width:,}")
        else:
            return True
        return False

    def _is_in_a_header(self, cells: Sequence[Cell]) -> bool:
        return self._layout.has_segments and kind_of(cells[0]) is Kind.TEXT

    def _repeats_header(self, row: Row) -> bool:
        found = [" ".join(str(cell).strip("\ufeff").split()) for cell in row.cells]
        if sorted(found) != sorted(self._layout.names):
            return False
        if found != self._layout.names:
            raise InputError(
                f"{self.name}, line {row.line:,}: the header comes again with its columns in "
                "another order. Read the parts one after the other, with `resume=True`."
            )
        return True


def _is_total(cell: Cell) -> bool:
    return isinstance(cell, str) and bool(_TOTALS.fullmatch(cell.strip()))
