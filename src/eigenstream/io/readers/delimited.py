"""CSV and its relatives.

Arrow parses each chunk of lines. A chunk with anything odd about its rows is read again cell by
cell, which knows each row's line number and gives the same values.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from eigenstream.io.ahead import map_ahead
from eigenstream.io.arrow import to_matrix
from eigenstream.io.context import Context
from eigenstream.io.options import InputError
from eigenstream.io.read_report import quoted
from eigenstream.io.readers.lines import CHUNK_BYTES, Chunk, Lines, split_chunk
from eigenstream.io.readers.numbers import DecimalMarkError, Numbers
from eigenstream.io.readers.table import Table
from eigenstream.io.schema.cells import Kind, kind_of, readings
from eigenstream.io.schema.guess import Schema
from eigenstream.io.schema.head import Column, sample_size
from eigenstream.io.schema.layout import (
    MAX_PREAMBLE,
    SPACES,
    TOTALS,
    NoDataError,
    Row,
    find_separator,
    rejoin_names,
)
from eigenstream.io.source import Piece

_MAX_THREADS = 4
_FEW_LINES = 4  # which are read cell by cell in less time than Arrow takes to start
_UNUSUAL = re.compile(rb"(?i)[^\t\n\r -~]|nan|inf")  # which Arrow spaces or counts in its own way
_TOTALS = re.compile(rf"(?<![^\s,;|\"]){TOTALS}(?![^\s,;|\"])".encode())
_LEADING_WORD = re.compile(rb"\n[A-Za-z*]")
#: A serial monitor puts this between its own time stamp and the line that it received.
_ARROW = re.compile(r"(?m)^(\d\d:\d\d:\d\d[.\d]*) -> ")
_BLANK_ROW = re.compile(rb'[\r\n][ \t,;|"]+(?![^\r\n])')


class DelimitedReader:
    """Rows of cells between commas, semicolons, tabs, bars or spaces."""

    def __init__(self, lines: Lines, context: Context) -> None:
        self._lines, self._context, self._expects_text = lines, context, False
        self._table = self._find_table()
        self.head, self._layout = self._table.head, self._table.layout
        # Arrow's cost for each column of a chunk would outweigh the parsing of a few wide rows.
        lines.chunk_bytes = min(max(CHUNK_BYTES, 2048 * len(self.head)), 8 * CHUNK_BYTES)

    def _find_table(self) -> Table:
        """A pipe is judged by the rows that have come, a file by many."""
        start, complete = b"", False
        for chunk in self._lines.head():
            start, complete = start + chunk.text, chunk.progress == 1
            if self._lines.live:
                with suppress(NoDataError):
                    return self._table_in(start, False)
            elif not complete and start.count(b"\n") >= 30:
                break
        return self._table_in(start, complete)

    def _table_in(self, start: bytes, complete: bool) -> Table:
        self._lines.check_is_text(start)
        text = self._lines.decode(Chunk(start, 1, 0, None))
        received, self._has_arrows = _ARROW.subn("", text) if " -> " in text else (text, 0)
        lines = list(islice(io.StringIO(received, newline=None), MAX_PREAMBLE))
        self._separator = find_separator(lines, self._context.options.decimal)
        rows = self._rows(text, 1)
        head, data_rows = [], 0
        for row in rows:
            head.append(row)
            numbers = (cell for cell in row.cells[:50] if kind_of(cell) is Kind.NUMBER)
            is_title = len(list(islice(numbers, 2))) < 2
            data_rows += not is_title or len(head) > MAX_PREAMBLE
            if data_rows > sample_size(len(row.cells)) + 4:
                break
        if self._separator == SPACES:
            head = rejoin_names(head, lines)
        is_whole = complete and next(rows, None) is None
        return Table(self._context, head, None if is_whole else self._further_rows)

    def _further_rows(self, skipped: int) -> Iterator[Row]:
        for line in self._lines.further(skipped):
            yield from self._rows(line.decode(errors="replace"), skipped + 1)

    def _check_points(self, column: Column) -> None:
        """Refuse a column like 987, 1.234 when no cell shows what a point means."""
        dotted = [text for text in column.texts if "." in text and readings(text)]
        if dotted and any(re.fullmatch(r"-?\d{2,3}", text) for text in column.texts):
            raise InputError(
                f"{self._context.name}, column {quoted(column.name)}: {quoted(dotted[0])} may "
                "have a decimal point or a thousands separator. Say which with "
                "`decimal='.'` or `decimal=','`."
            )

    def _rows(self, text: str, first_line: int) -> Iterator[Row]:
        if self._has_arrows:
            text = text.replace(" -> ", self._separator)
        lines = io.StringIO(text, newline=None).readlines()
        if self._separator == SPACES:
            lines = [" ".join(line.split()) for line in lines]
        # A live line is read at once, so its quoted cells cannot span lines.
        reach, start = 1 if self._lines.live else 100, 0
        while start < len(lines):
            line, used = lines[start].rstrip("\n"), 1
            cells = line.split(self._separator)
            if '"' in line:
                reader = csv.reader(
                    lines[start : start + reach],
                    delimiter=self._separator,
                    skipinitialspace=True,
                    strict=line.count('"') % 2 == 1,
                )
                with suppress(csv.Error):  # a quote that never closes is just a character
                    cells, used = next(reader), reader.line_num
            yield Row(first_line + start, cells)
            start += used

    def pieces(self, schema: Schema) -> Iterator[Piece]:
        self._schema, self._numbers = schema, Numbers(self._context, schema)
        if self._separator == ";" and not schema.decimal:
            for i in schema.channels:
                self._check_points(self.head[i])
        chunks, threads = self._data_chunks(), min(pa.cpu_count(), _MAX_THREADS)
        parsed = (
            map(self._parse, chunks)
            if self._lines.live
            else map_ahead(self._parse, chunks, threads)
        )
        for chunk, whole, texts in parsed:
            for values, labels, *_ in self._finish(chunk, whole, texts):
                yield Piece(values, labels, chunk.progress, chunk.text[-1:] not in b"\r\n")
        self._context.check_skipped(
            "Give every row a cell for each column, and quote cells that hold the separator."
        )

    def _data_chunks(self) -> Iterator[Chunk]:
        """The chunks, from the first row of data on."""
        for chunk in self._lines:
            above = self._layout.first_line - chunk.first_line
            if above > 0:
                text = b"".join(chunk.text.splitlines(keepends=True)[above:])
                chunk = Chunk(
                    text, self._layout.first_line, chunk.line_count - above, chunk.progress
                )
            is_unfinished = chunk.line_count == 1 and not chunk.text.endswith((b"\n", b"\r"))
            if is_unfinished and self._is_cut(chunk):
                self._context.skip(f"line {chunk.first_line:,}, which is cut off")
                continue
            if chunk.text:
                self._last_text = chunk.text
            yield chunk

    def _is_cut(self, last: Chunk) -> bool:
        """Whether an unfinished last line ends in fewer decimals than its column's fixed number."""
        if last.first_line == self._layout.first_line:
            return False
        earlier = self._last_text.rsplit(b"\n", 101)[-101:-1]
        endings = [ending for line in earlier if (ending := _decimals(line))]
        decimals = set(map(len, endings))
        is_channel = len(self._layout.names) - 1 in self._schema.channels
        # Most writers drop trailing zeros, so only a written zero proves fixed decimals.
        is_padded = any(ending.endswith(b"0") for ending in endings)
        is_regular = is_channel and is_padded and len(endings) >= 20 and len(decimals) == 1
        is_number = re.search(rb"\d\.?$", last.text[-3:])  # unlike NaN, which is whole
        return bool(is_regular and is_number) and len(_decimals(last.text)) < decimals.pop()

    def _finish(self, chunk: Chunk, piece: Piece | None, texts: Counter[str]) -> Iterator[Piece]:
        """The chunk's samples. Only the lines near an odd one are read cell by cell."""
        self._context.account.add_texts(texts)
        if piece:
            yield piece
        elif len(parts := split_chunk(chunk)) > 1:
            for part in parts:
                yield from self._finish(*self._parse(part))
        else:
            rows = self._rows(self._lines.decode(chunk), chunk.first_line)
            yield self._table.piece(rows, self._schema, self._numbers)

    def _parse(self, chunk: Chunk) -> tuple[Chunk, Piece | None, Counter[str]]:
        """Parse a chunk on any thread. The piece is None if it must be read cell by cell."""
        has_header = self._layout.has_segments and _LEADING_WORD.search(b"\n" + chunk.text)
        is_few = self._lines.live and chunk.line_count <= _FEW_LINES
        is_by_cell = not chunk.text or (is_few and not _UNUSUAL.search(chunk.text))
        if not (is_by_cell or has_header or _TOTALS.search(_last_lines(chunk.text))):
            for as_text in (True,) if self._expects_text else (False, True):
                try:
                    return chunk, *self._parse_with_arrow(chunk, as_text)
                except (pa.ArrowInvalid, DecimalMarkError):
                    continue
        return chunk, None, Counter()

    def _parse_with_arrow(self, chunk: Chunk, as_text: bool) -> tuple[Piece | None, Counter[str]]:
        text, numbers, schema, texts = chunk.text, self._numbers, self._schema, Counter[str]()
        if self._has_arrows:
            text = text.replace(b" -> ", self._separator.encode())
        if self._separator == SPACES:
            text = _squeeze(text)
        types = {str(i): pa.string() if as_text else pa.float64() for i in schema.channels}
        types |= {str(i): pa.string() for i in schema.labels}
        table = arrow_csv.read_csv(
            pa.py_buffer(text),
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=len(text) + 1,
                column_names=list(map(str, range(len(self._layout.names)))),
            ),
            arrow_csv.ParseOptions(delimiter=self._separator),
            arrow_csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[""],
                decimal_point=numbers.decimal or ".",
            ),
        )
        has_quotes = b'"' in text
        # Arrow passes over blank lines, and runs a quote that never closes over many.
        lost_lines = len(table) != chunk.line_count and (has_quotes or len(self._layout.names) == 1)
        padded_quotes = has_quotes and as_text and b' "' in text
        if not len(table) or lost_lines or padded_quotes or (b"#" in text and _has_comment(text)):
            return None, Counter()
        (batch,) = table.combine_chunks().to_batches()
        channels = batch.select(range(len(schema.channels)))
        if as_text:
            columns = [numbers.column(c, i, texts) for i, c in enumerate(channels.columns)]
            channels = pa.RecordBatch.from_arrays(columns, names=channels.schema.names)
            self._expects_text = bool(texts or schema.switches)
        labels = [batch[str(i)] for i in schema.labels]
        if has_quotes and b' "' in text:  # Arrow takes a quote after a space for a character
            labels = [pc.replace_substring_regex(own, r'^ +"(.*)" *$', r"\1") for own in labels]
        ends = len(labels) - len(schema.watched)  # the watch trims the few cells that it looks at
        labels[:ends] = map(pc.ascii_trim_whitespace, labels[:ends])
        piece = Piece(to_matrix(channels), labels)
        is_header = texts and not texts.keys().isdisjoint(self._layout.names)
        if is_header or (piece.has_row_of_gaps and _BLANK_ROW.search(b"\n" + text)):
            return None, Counter()
        return piece, texts


def _last_lines(text: bytes) -> bytes:
    """The starts and ends of the last few lines, where a row of totals has its label."""
    lines = text[-(1 << 16) :].rsplit(b"\n", 8)[-8:]
    return b"\n".join(line if len(line) < 80 else line[:40] + b"_" + line[-40:] for line in lines)


def _has_comment(text: bytes) -> bool:
    return text.startswith(b"#") or b"\n#" in text


def _decimals(line: bytes) -> bytes:
    found = re.search(rb"\.(\d+(?:[eE][-+]?\d*)?)$", line[-40:].rstrip())
    return found[1] if found else b""


def _squeeze(text: bytes) -> bytes:
    """Leave one space between cells and none at either end of a line."""
    codes = np.frombuffer(b"\n" + text.replace(b"\t", b" ") + b"\n", np.uint8)
    codes = codes[1:][(codes[1:] != 32) | (codes[:-1] > 32)]
    return codes[:-1][(codes[:-1] != 32) | (codes[1:] > 32)].tobytes()
