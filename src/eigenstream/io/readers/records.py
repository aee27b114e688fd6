"""Records, whose fields are matched by name. JSON Lines and MQTT share this."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from operator import attrgetter, itemgetter
from typing import Any

import msgspec
import numpy as np

from eigenstream.io.arrow import from_texts
from eigenstream.io.options import MAX_LINE_BYTES, InputError, check_width
from eigenstream.io.read_report import listed, quoted
from eigenstream.io.readers.base import Piece, Reader
from eigenstream.io.readers.fields import SCALAR, record_type, with_new_fields
from eigenstream.io.readers.lines import Chunk, Lines
from eigenstream.io.readers.payloads import Record, parse_labelled, parse_records
from eigenstream.io.schema.cells import Cell, Kind, kind_of
from eigenstream.io.schema.head import describe_columns, sample_size
from eigenstream.io.schema.layout import Row
from eigenstream.io.source import BLOCK_VALUES

#: A line's or message's number, and its text.
Payload = tuple[int, bytes]

_MAX_LATE_FIELDS = 100
#: Short records in a wide stream stand for many gaps. A block has room for this many values.
_MAX_BLOCK_VALUES = 10_000_000
_NESTED = {dict, list}
_NUMERIC = {float, int, type(None)}


class RecordReader(Reader):
    """A source of JSON texts. The first of them decide the columns."""

    _unit = "line"
    _parse = staticmethod(parse_records)

    def _study(self, payloads: Iterable[Payload], complete: bool) -> bool:
        """Settle the schema, unless no payload holds a number."""
        records: list[Record] = []
        fields: Record = {}
        for _, record in self._records(payloads, lambda description: None):
            if any(kind_of(cell) is Kind.NUMBER for cell in record.values()):
                records.append(record)
                fields |= record
                if len(records) >= sample_size(len(fields)):
                    complete = False
                    break
        if records:
            self._describe(records, fields, complete)
        return bool(records)

    def _describe(self, records: list[Record], fields: Record, complete: bool) -> None:
        names = list(fields)
        if self.live:  # a field that the first messages lack is a gap there
            names += [name for name in self._wanted_fields(names) if name not in names]
        check_width(self.name, len(names))
        samples = [[record.get(name) for record in records] for name in names]

        def later(wanted: list[int]) -> list[list[Cell]]:
            more = [record for _, record in self._records(self._further(), lambda cause: None)]
            return [[r.get(names[i]) for r in [*more, fields]] for i in wanted]

        further = None if complete else later
        self._settle(describe_columns(names, samples, self.options, further, self.live))
        self._known = set(names)
        self._fields = [names[i] for i in self._schema.channels]
        self._label_fields = [names[i] for i in self._schema.labels]

    def _further(self) -> list[Payload]:
        """Some payloads that follow the first."""
        return []

    def _wanted_fields(self, present: list[str]) -> list[str]:
        wanted = self.options.expected or self.options.columns or ()
        plain = [name for name in wanted if not set(name) & set("*?[")]
        absent = [name for name in plain if name.casefold() not in map(str.casefold, present)]
        if len(absent) == len(plain):
            return []  # not the stream that was meant, which choosing the columns reports
        if absent:
            self._notify(f"{self.name}: no {listed(map(quoted, absent))} so far; counted as gaps.")
        return absent

    def _records(
        self, payloads: Iterable[Payload], malformed: Callable[[str], None]
    ) -> Iterator[tuple[int, Record]]:
        for number, payload in payloads:
            try:
                for record in self._parse(payload):
                    yield number, record
            except ValueError as error:
                malformed(f"{self._unit} {number:,}: {error}")

    def _piece_of(self, payloads: Iterable[Payload]) -> Piece:
        rows: list[Row] = []
        kept = []
        pick = itemgetter(*self._fields, self._fields[0])  # always a tuple
        for number, record in self._records(payloads, self._malformed):
            if record.keys() == self._known:
                cells = pick(record)[:-1]
            elif record.keys().isdisjoint(self._fields):
                fields = listed(map(quoted, self._fields), 3)
                self._malformed(f"{self._unit} {number:,}: it has none of the fields {fields}")
                continue
            elif len(rows) * len(self._fields) > _MAX_BLOCK_VALUES:
                self._malformed(
                    f"{self._unit} {number:,}: its batch has over {_MAX_BLOCK_VALUES:,} values"
                )
                continue
            else:
                cells = self._match_fields(record)
            rows.append(Row(number, cells))
            kept.append(record)
        labels = [_texts(record.get(name) for record in kept) for name in self._label_fields]
        return Piece(self._values(rows), labels)

    def _match_fields(self, record: Record) -> Any:
        for name in record.keys() - self._known:
            late = self.account.left_out
            if name[:200] not in late and len(late) < len(self._known) + _MAX_LATE_FIELDS:
                late[name[:200]] = "absent from the first records"
                if self.live:
                    self._notify(f"{self.name}: left out the new field {quoted(name)}.")
        return [record.get(name) for name in self._fields]

    def _values(self, rows: list[Row]) -> np.ndarray:
        values = np.empty((len(rows), len(self._fields)))
        unusual = []
        for i, (_, cells) in enumerate(rows):
            if _NUMERIC.issuperset(map(type, cells)):
                with suppress(OverflowError):
                    values[i] = cells
                    continue
            unusual.append(i)
        values[unusual] = self._numbers([rows[i] for i in unusual])
        return values


class JsonLinesSource(RecordReader):
    """One JSON object or list on each line."""

    #: Whether each line is a single labelled reading.
    _one_a_line: bool | None = None

    def __init__(self, lines: Lines, *context: Any) -> None:
        self._lines, self.live = lines, lines.live
        lines.has_quoted_cells = False
        super().__init__(lines.name, *context)

    def _open(self) -> None:
        self._resources.callback(self._lines.close)
        causes: list[str] = []
        self._document = None if self.live else self._as_one_line()
        for chunk in [self._document] if self._document else self._lines.head():
            if self._study(self._payloads(chunk), complete=chunk.progress == 1):
                break
            list(self._records(islice(self._payloads(chunk), 1), causes.append))
        else:
            cause = f" ({causes[0]})" if causes else ""
            raise InputError(
                f"{self.name} has no JSON records with numbers{cause}. Put each sample on a line "
                'of its own, like {"time": "12:00", "flow": 1.5, "level": 20}.'
            )
        if not self.live and chunk.progress == 1 and _is_stored_by_column(chunk.text):
            raise InputError(
                f"{self.name} is one JSON object that holds whole columns. Put each sample on a "
                'line of its own, as to_json(orient="records", lines=True) does in pandas.'
            )
        if self.live:
            self.progress, self._lines.too_long = None, self._malformed

    def _as_one_line(self) -> Chunk | None:
        """The file on one line, if it is a JSON document that is spread over several."""
        first = next((c.text.lstrip() for c in self._lines.head() if c.text.strip()), b"")
        if not first.partition(b"\n")[0].rstrip().endswith((b"{", b"[", b",")):
            return None
        lines = b"".join(chunk.text for chunk in self._lines.head()).splitlines()
        if any(line[:1] + line.rstrip()[-1:] == b"{}" for line in lines[1:-2]):
            return None  # records, of which the first is cut off
        if sum(map(len, lines)) > MAX_LINE_BYTES:
            raise InputError(
                f"{self.name} is one JSON document of over {MAX_LINE_BYTES >> 20} MiB. Put each "
                "sample on a line of its own, as jq -c '.[]' does."
            )
        return Chunk(b" ".join(map(bytes.strip, lines)), 1, 1, 1.0)

    def _describe(self, records: list[Record], fields: Record, complete: bool) -> None:
        """Any record of a file may bring a field, so they are all searched for one."""
        has_all = self.options.expected and fields.keys() >= set(self.options.expected)
        if not (self.live or has_all or self._one_a_line):
            chunks = [self._document] if self._document else self._lines.again()
            for record in with_new_fields(chunks, set(fields), self._parse):
                complete = False
                fields |= {name: cell for name, cell in record.items() if name not in fields}
                check_width(self.name, len(fields))
        super()._describe(records, fields, complete)

    def _further(self) -> list[Payload]:
        return self._lines.further()

    def _payloads(self, chunk: Chunk) -> Iterator[Payload]:
        if not self.live:
            self._lines.decode(chunk)  # names a wrong encoding
        lines = enumerate(chunk.text.splitlines(), chunk.first_line)
        return ((number, line) for number, line in lines if line.strip(b" \t\0"))

    def _pieces(self) -> Iterator[Piece]:
        decoder, channels = None, set(self._schema.channels)
        types = [float | None if i in channels else SCALAR for i in range(len(self._schema.fields))]
        with suppress(ValueError):  # a name with a quote in it
            decoder = msgspec.json.Decoder(record_type(self._schema.fields, types))
        for chunk in [self._document] if self._document else self._lines:
            self.progress = chunk.progress
            if decoder and (whole := self._parse_in_bulk(chunk, decoder)):
                yield whole
                continue
            payloads, step = self._payloads(chunk), max(BLOCK_VALUES // len(self._fields), 1)
            yield self._piece_of(islice(payloads, step))
            while piece := list(islice(payloads, step)):
                yield self._piece_of(piece)
        self._check_malformed("Put one whole JSON record on each line.")

    def _parse_in_bulk(self, chunk: Chunk, decoder: Any) -> Piece | None:
        """A chunk, if each line is a flat record of known fields, with numbers in its channels."""
        if chunk.line_count * len(self._known) > _MAX_BLOCK_VALUES:
            return None
        try:
            records = decoder.decode_lines(chunk.text)
        except ValueError:
            return None
        channels = [f"f{i}" for i in self._schema.channels]
        cells = chain.from_iterable(map(attrgetter(*channels, channels[0]), records))
        values = np.fromiter(cells, float).reshape(len(records), len(channels) + 1)[:, :-1]
        # A row of gaps may have none of the fields.
        if len(records) != chunk.line_count or np.isnan(values).all(axis=1).any():
            return None
        labels = [_texts(map(attrgetter(f"f{i}"), records)) for i in self._schema.labels]
        return Piece(np.ascontiguousarray(values), labels)


class LabelledSource(JsonLinesSource):
    """Labelled numbers on each line, as microcontrollers print them."""

    _parse = staticmethod(parse_labelled)

    def _records(
        self, payloads: Iterable[Payload], malformed: Callable[[str], None]
    ) -> Iterator[tuple[int, Record]]:
        records = list(super()._records(payloads, malformed))
        if self._one_a_line is None and records:
            labels = [record.keys() - {"time"} for _, record in records]
            self._one_a_line = set(map(len, labels)) == {1} and len(set().union(*labels)) > 1
        for number, record in records:
            if self._one_a_line:
                *time, (tag, value) = record.items()
                record = {**dict(time), "tag": tag, "value": value}
            yield number, record


def _texts(cells: Iterable[Cell]) -> Any:
    return from_texts(["" if cell is None else str(cell) for cell in cells])


def _is_stored_by_column(text: bytes) -> bool:
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError):
        return False
    is_nested = type(whole) is dict and _NESTED.issuperset(map(type, whole.values()))
    return is_nested and len(parse_records(text)) == 1
