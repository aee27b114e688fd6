"""Records, whose fields are matched by name. JSON Lines and MQTT share this."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from eigenstream.io.arrow import from_texts
from eigenstream.io.context import Context
from eigenstream.io.options import check_width
from eigenstream.io.read_report import listed, quoted
from eigenstream.io.readers.numbers import Numbers
from eigenstream.io.readers.payloads import MAX_NAME_LENGTH, Record
from eigenstream.io.schema.cells import Cell, Kind, kind_of
from eigenstream.io.schema.guess import Schema
from eigenstream.io.schema.head import Column, describe_columns, sample_size
from eigenstream.io.schema.layout import Row
from eigenstream.io.source import Piece

#: A line or a message, after its number.
Payload = tuple[int, Any]

#: Short records in a wide stream stand for many gaps. A block has room for this many values.
MAX_BLOCK_VALUES = 10_000_000


class Records:
    """Payloads as rows. ``unit`` is what a payload is called, and ``parse`` gives its records."""

    def __init__(self, context: Context, unit: str, parse: Callable[[Any], list[Record]]) -> None:
        self._context, self._unit, self.parse = context, unit, parse
        #: The names of all the columns, as the records spell them.
        self.fields: list[str] = []

    def each(
        self, payloads: Iterable[Payload], skip: Callable[[str], None] = lambda cause: None
    ) -> Iterator[tuple[int, Record]]:
        """Each record, after its payload's number. ``skip`` hears of malformed payloads."""
        for number, payload in payloads:
            try:
                for record in self.parse(payload):
                    yield number, record
            except ValueError as error:
                skip(f"{self._unit} {number:,}: {error}")

    def first(self, payloads: Iterable[Payload]) -> tuple[list[Record], bool]:
        """Enough records with numbers to judge the columns by, and whether there are no more."""
        records, fields = [], set[str]()
        for _, record in self.each(payloads):
            if has_numbers(record):
                records.append(record)
                fields.update(record)
                if len(records) >= sample_size(len(fields)):
                    return records, False
        return records, True

    def head(
        self,
        records: list[Record],
        late: Record,
        further: Callable[[], Iterable[Payload]] | None,
    ) -> list[Column]:
        """The columns of the first records, and then the ``late`` fields that others have."""
        context = self._context
        self.fields = names = list(dict.fromkeys(n for record in [*records, late] for n in record))
        if context.live:  # a field that the first messages lack is a gap there
            names += self._absent(names)
        check_width(context.name, len(names))

        def later(wanted: list[int]) -> list[list[Cell]]:
            more = [*(record for _, record in self.each((further or list)())), late]
            return [[record.get(names[i]) for record in more] for i in wanted]

        samples = [[record.get(name) for record in records] for name in names]
        return describe_columns(names, samples, context.options, further and later, context.live)

    def _absent(self, present: list[str]) -> list[str]:
        wanted = self._context.options.expected or self._context.options.columns or ()
        plain = [name for name in wanted if not set(name) & set("*?[")]
        absent = [name for name in plain if name.casefold() not in map(str.casefold, present)]
        if len(absent) == len(plain):
            return []  # not the stream that was meant, which choosing the columns reports
        if absent:
            self._context.tell(f"no {listed(map(quoted, absent))} so far; counted as gaps.")
        return absent

    def piece(self, payloads: Iterable[Payload], schema: Schema, numbers: Numbers) -> Piece:
        """Read records one by one."""
        rows, kept, known, skip = list[Row](), [], set(self.fields), self._context.skip
        channels = [self.fields[i] for i in schema.channels]
        pick = itemgetter(*channels, channels[0])  # always a tuple
        wanted, lacking = set(channels), ""
        for number, record in self.each(payloads, skip):
            if record.keys() == known:
                cells = pick(record)[:-1]
            elif wanted.isdisjoint(record):
                lacking = lacking or listed(map(quoted, channels), 3)  # once: they may be many
                skip(f"{self._unit} {number:,}: it has none of the fields {lacking}")
                continue
            elif len(rows) * len(channels) > MAX_BLOCK_VALUES:
                skip(f"{self._unit} {number:,}: its batch has over {MAX_BLOCK_VALUES:,} values")
                continue
            else:
                cells = [record.get(name) for name in channels]
                for name in record.keys() - known:
                    name = name[:MAX_NAME_LENGTH]
                    if self._context.leave_out(name, "absent from the first records"):
                        self._context.tell(f"left out the new field {quoted(name)}.")
            rows.append(Row(number, cells))
            kept.append(record)
        labels = [as_labels([record.get(self.fields[i]) for record in kept]) for i in schema.labels]
        return Piece(numbers.rows(rows), labels)


def has_numbers(record: Record) -> bool:
    """Whether a record may be a sample."""
    return any(kind_of(cell) is Kind.NUMBER for cell in record.values())


def as_labels(cells: Sequence[Cell]) -> pa.Array:
    """Cells as the text that Python gives them. Most labels are text or whole numbers."""
    with suppress(TypeError):
        return from_texts(cells)
    if set(map(type, cells)) == {int}:  # spelling them all at once is several times as quick
        return pc.split_pattern(from_texts([msgspec.json.encode(cells)[1:-1].decode()]), ",").values
    return from_texts(["" if cell is None else str(cell) for cell in cells])
