"""Files and pipes with a record on each line: JSON, or labelled numbers."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from eigenstream.io.context import Context
from eigenstream.io.options import MAX_LINE_BYTES, InputError, check_width
from eigenstream.io.readers.lines import Chunk, Lines
from eigenstream.io.readers.numbers import Numbers
from eigenstream.io.readers.payloads import NESTED, Record, parse_reading, parse_records
from eigenstream.io.readers.records import Payload, Records
from eigenstream.io.readers.shapes import FlatRecords, with_new_fields
from eigenstream.io.schema.guess import Schema
from eigenstream.io.source import BLOCK_VALUES, Piece


class RecordReader:
    """One record, or a batch of them, on each line, as ``parse`` gives them."""

    def __init__(
        self, lines: Lines, parse: Callable[[bytes], list[Record]], context: Context
    ) -> None:
        self._lines, self._context, self._records = lines, context, Records(context, "line", parse)
        lines.has_quoted_cells = False
        lines.chunk_bytes //= 2  # so that a chunk's Python objects stay in the cache
        document = [] if lines.live else self._as_one_line()
        self._chunks: Iterable[Chunk] = document or lines
        records, is_whole = self._first_records(document or lines.head())
        late = {} if lines.live or parse is parse_reading else self._search(records)
        further = None if is_whole and not late else lambda: enumerate(lines.further(0))
        self.head = self._records.head(records, late, further)

    def _as_one_line(self) -> list[Chunk]:
        """The file on one line, if it is a JSON document that is spread over several."""
        first = self._lines.start().lstrip().partition(b"\n")[0]
        if not first.rstrip().endswith((b"{", b"[", b",")):
            return []
        lines = b"".join(chunk.text for chunk in self._lines.head()).splitlines()
        if any(line[:1] + line.rstrip()[-1:] == b"{}" for line in lines[1:-2]):
            return []  # records, of which the first is cut off
        if sum(map(len, lines)) > MAX_LINE_BYTES:
            raise InputError(
                f"{self._context.name} is one JSON document of over {MAX_LINE_BYTES >> 20} MiB. "
                "Put each sample on a line of its own, as jq -c '.[]' does."
            )
        return [Chunk(b" ".join(map(bytes.strip, lines)), 1, 1, 1.0)]

    def _first_records(self, chunks: Iterable[Chunk]) -> tuple[list[Record], bool]:
        """The first records with numbers, and whether they are all that there are."""
        causes: list[str] = []
        for chunk in chunks:
            records, are_all = self._records.first(self._payloads(chunk))
            if records and chunk.progress == 1 and _is_stored_by_column(chunk.text):
                raise InputError(
                    f"{self._context.name} is one JSON object that holds whole columns. Put each "
                    'sample on a line of its own, as to_json(orient="records", lines=True) does in '
                    "pandas."
                )
            if records:
                return records, are_all and chunk.progress == 1
            list(self._records.each(islice(self._payloads(chunk), 1), causes.append))
        cause = f" ({causes[0]})" if causes else ""
        raise InputError(
            f"{self._context.name} has no JSON records with numbers{cause}. Put each sample on a "
            'line of its own, like {"time": "12:00", "flow": 1.5, "level": 20}.'
        )

    def _search(self, records: list[Record]) -> Record:
        """Any record of a file may bring a field. Gives the first cell of each such field."""
        known, late = dict.fromkeys(chain.from_iterable(records)), Record()
        expected = self._context.options.expected
        if not (expected and known.keys() >= set(expected)):
            for fields in with_new_fields(self._chunks, known, self._records.parse):
                late |= fields
                check_width(self._context.name, len(known))
        return late

    def _payloads(self, chunk: Chunk) -> Iterator[Payload]:
        if not self._lines.live:
            self._lines.decode(chunk)  # names a wrong encoding
        lines = enumerate(chunk.text.splitlines(), chunk.first_line)
        return ((number, line) for number, line in lines if line.strip(b" \t\0"))

    def pieces(self, schema: Schema) -> Iterator[Piece]:
        numbers, bulk = Numbers(self._context, schema), None
        step = max(BLOCK_VALUES // len(schema.channels), 1)
        with suppress(ValueError):  # a name with a quote in it
            bulk = FlatRecords(self._records.fields, schema)
        for chunk in self._chunks:
            if bulk and (whole := bulk.piece(chunk)):
                yield whole
                continue
            payloads = list(self._payloads(chunk))
            for start in range(0, len(payloads) or 1, step):
                piece = self._records.piece(payloads[start : start + step], schema, numbers)
                yield piece._replace(progress=chunk.progress)
        self._context.check_skipped("Put one whole JSON record on each line.")


def _is_stored_by_column(text: bytes) -> bool:
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError):
        return False
    is_nested = type(whole) is dict and NESTED.issuperset(map(type, whole.values()))
    return is_nested and len(parse_records(text)) == 1
