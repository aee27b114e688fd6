"""Tables that people have saved, read cell by cell. Text files and workbooks share this."""

from collections.abc import Callable, Iterable, Sequence

from eigenstream.io.arrow import from_texts
from eigenstream.io.context import Context
from eigenstream.io.options import InputError
from eigenstream.io.read_report import counted
from eigenstream.io.readers.numbers import Numbers
from eigenstream.io.schema.cells import Cell, Kind
from eigenstream.io.schema.guess import Schema
from eigenstream.io.schema.head import describe_columns
from eigenstream.io.schema.layout import (
    Row,
    find_layout,
    is_blank,
    is_comment,
    is_numbered,
    is_total,
)
from eigenstream.io.source import Piece


class Table:
    """Rows of equal length below an optional header, by the first and any ``further`` ones."""

    def __init__(
        self, context: Context, rows: Sequence[Row], further: Callable[[int], Iterable[Row]] | None
    ) -> None:
        self._context, options = context, context.options
        self.layout = layout = find_layout(context.name, rows, options.header)
        context.account.notes = layout.notes

        def later(wanted: list[int]) -> list[list[Cell]]:
            # A line from further down may be the end of a quoted cell, and so too short.
            more = further(rows[-1].line) if further else ()
            cells = layout.samples(row for row in more if len(row.cells) >= len(layout.names))
            return [[row[i] for row in cells] for i in wanted]

        cells = list(zip(*layout.samples(rows), strict=True))
        self.head = describe_columns(layout.names, cells, options, further and later, context.live)
        self._wordless = [i for i, column in enumerate(self.head) if column.kind is not Kind.TEXT]

    def piece(self, rows: Iterable[Row], schema: Schema, numbers: Numbers) -> Piece:
        """Read rows one by one, setting aside those that are no samples."""
        kept = [row for row in rows if self._is_sample(row)]
        values = numbers.rows([Row(n, [cells[i] for i in schema.channels]) for n, cells in kept])
        labels = [from_texts([str(cells[i]).strip() for _, cells in kept]) for i in schema.labels]
        return Piece(values, labels)

    def _is_sample(self, row: Row) -> bool:
        line, cells = row
        names, width = self.layout.names, len(self.layout.names)
        events = self._context.account.events
        if line < self.layout.first_line:
            return False
        if is_blank(cells):
            if len(cells) == width:  # it may have been meant as a sample of gaps
                events["Empty rows passed over: {}."] += 1
            return False
        if any(names) and str(cells[0]).strip("\ufeff ") in names and self._repeats_header(row):
            events["Repeats of the header passed over: {}."] += 1
        elif self.layout.is_in_a_header(cells):
            events["Lines of later headers passed over: {}."] += 1
        elif is_comment(cells) or (0 in self._wordless and is_numbered(cells)):
            events["Comment lines passed over: {}."] += 1
        elif any(is_total(cells[i]) for i in self._wordless if i < len(cells)):
            events["Rows of totals or averages passed over: {}."] += 1
        elif len(cells) < width or not is_blank(cells[width + self.layout.optional :]):
            self._context.skip(f"line {line:,}, with {counted(len(cells), 'cell')} for {width:,}")
        else:
            return True
        return False

    def _repeats_header(self, row: Row) -> bool:
        found = [" ".join(str(cell).strip("\ufeff").split()) for cell in row.cells]
        if sorted(found) != sorted(self.layout.names):
            return False
        if found != self.layout.names:
            raise InputError(
                f"{self._context.name}, line {row.line:,}: the header comes again with its "
                "columns in another order. Read the parts one after the other, with `resume=True`."
            )
        return True
