"""What every reader does with its `Schema`: cells into numbers, and columns into blocks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenstream.io.arrow import as_texts, text_scalar
from eigenstream.io.options import InputError
from eigenstream.io.read_report import quoted
from eigenstream.io.readers.watch import Watch, advice
from eigenstream.io.schema.cells import DecimalMarkError, NumberReader, find_decimal_mark
from eigenstream.io.schema.guess import guess
from eigenstream.io.schema.head import Column
from eigenstream.io.schema.layout import Row
from eigenstream.io.schema.roles import MACHINE
from eigenstream.io.source import TAG_SEPARATOR, Block, Source


class Piece(NamedTuple):
    """Some rows of the channels, and of the columns in `Schema.labels`."""

    values: np.ndarray
    labels: Sequence[pa.Array]


class Reader(Source):
    """A source of one format. Its `_open` calls `_settle`, and its `_pieces` follows the schema."""

    _decimal: str | None = None
    _switches: frozenset[int] | set[int] = frozenset()

    def _pieces(self) -> Iterator[Piece]:
        """Read the input from its start."""
        raise NotImplementedError

    def _settle(self, columns: list[Column]) -> None:
        self._schema = schema = guess(self.name, columns, self.options, self.live)
        self.columns, self.time_name, self.long = schema.names, schema.time_name, schema.long
        self.named, self._decimal = any(column.named for column in columns), schema.decimal
        self._switches, self.account.left_out = schema.switches, dict(schema.left_out)
        self.account.set_columns(self.columns)
        for i, role in schema.watched.items():
            if role == "machine" and columns[i].distinct > 1:
                self.machine_column = columns[i].name

    def _blocks(self) -> Iterator[Block]:
        schema, watch = self._schema, Watch(self._schema)
        ends = np.cumsum([len(schema.clocks), len(schema.machine), len(schema.tags)]).tolist()
        for values, labels in self._pieces():
            clocks, machine, tags, watched = (
                list(labels[a:b]) for a, b in zip([0, *ends], [*ends, None], strict=True)
            )
            times = clocks[0] if len(clocks) == 1 else _spelt_time(clocks)
            for name, role in watch.look(watched, times).items():
                if role == "machine":
                    self.machine_column, self.account.left_out[name] = name, MACHINE
                else:
                    self._doubt(advice(name, role, schema))
            if self.long and values.shape[1] > 1:  # a column for each type of value
                values = np.fmax.reduce(values, axis=1, keepdims=True)
            yield Block(values, times, _joined(machine, ""), _joined(tags, TAG_SEPARATOR))

    def _number_reader(self) -> NumberReader:
        strict = not (self.live or self.options.decimal)
        return NumberReader(self.options.decimal or self._decimal, strict)

    def _numbers(self, rows: Sequence[Row]) -> np.ndarray:
        """The values of rows that hold a cell for each channel."""
        self._decimal = self._decimal or find_decimal_mark(c for row in rows for c in row.cells)
        reader = self._number_reader()
        values = np.empty((len(rows), len(self.columns)))
        for numbers, (line, cells) in zip(values, rows, strict=True):
            for i, cell in enumerate(cells):
                try:
                    numbers[i] = reader.cell(cell, is_switch=i in self._switches)
                except DecimalMarkError as error:
                    if not (self.live and (self.account.rows or self.options.resume_state)):
                        place = f"{self.name}, line {line:,}, column {quoted(self.columns[i])}"
                        raise InputError(f"{place}: {error}") from None
                    numbers[i] = np.nan  # one message must not end a live run
                    reader.texts[cell] += 1
        self.account.add_texts(reader.texts)
        return values


def _spelt_time(parts: Sequence[pa.Array]) -> pa.Array | None:
    """A date and a time of day as one text; or a year, a month, a day and so on in ISO 8601."""
    if len(parts) > 2:
        parts = [pc.ascii_lpad(as_texts(part), 2, "0") for part in parts]
        if len(parts) == 4:
            parts.append(pa.repeat(text_scalar("00"), len(parts[0])))
        parts = [_joined(parts[:3], "-"), _joined(parts[3:], ":")][: len(parts) - 2]
    return _joined(parts, " ")


def _joined(columns: Sequence[pa.Array], separator: str) -> pa.Array | None:
    texts = [as_texts(column) for column in columns]
    if len(texts) > 1:
        return pc.binary_join_element_wise(*texts, text_scalar(separator))
    return texts[0] if texts else None
