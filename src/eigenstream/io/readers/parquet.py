"""Parquet files."""

import errno
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat

import pyarrow as pa
import pyarrow.compute as pc

from eigenstream.io.ahead import map_ahead
from eigenstream.io.arrow import as_texts, to_matrix
from eigenstream.io.context import Context
from eigenstream.io.options import InputError, check_width
from eigenstream.io.read_report import quoted
from eigenstream.io.readers.numbers import DecimalMarkError, Numbers
from eigenstream.io.readers.row_groups import RowGroups
from eigenstream.io.schema.cells import Kind
from eigenstream.io.schema.guess import Schema
from eigenstream.io.schema.head import FURTHER_ROWS, describe_columns, sample_size
from eigenstream.io.schema.roles import COUNTER
from eigenstream.io.source import BLOCK_VALUES, Piece

#: Arrow spends microseconds on each column of a batch, so a batch holds several blocks.
_BATCH_VALUES, _BATCH_ROWS = 1 << 21, 1 << 14
#: Rows among which a sensor's first numbers are sought: about 8 MB of a narrow CSV file.
_HEAD_ROWS = 1 << 18
#: Values that keep the consumer busy while the next batch is decoded.
_VALUES_AHEAD = 3 << 20
#: Errors of the temporary file: a full disk, a quota, a limit on its size, or no folder to write.
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOENT}


class ParquetReader:
    """A Parquet file, read page by page whatever the size of its row groups."""

    def __init__(self, context: Context) -> None:
        self._context, self._name, options = context, context.name, context.options
        with self._named_errors():
            file = self._file = RowGroups(context.resources.enter_context(pa.OSFile(self._name)))
            self._length = file.metadata.num_rows
            self._groups: Sequence[int] = range(file.metadata.num_row_groups)
            names = file.schema.names
            check_width(self._name, len(names))
            if not self._length or len(set(names)) < len(names):
                problem = "two columns of the same name" if self._length else "no rows"
                raise InputError(f"{self._name} has {problem}. Check the export that wrote it.")
            head = file.head(sample_size(len(names)))
            further = None if len(head[0]) == self._length else self._further
            self.head = describe_columns(names, list(map(_cells, head)), options, further)
        indexes = (file.schema.pandas_metadata or {}).get("index_columns", [])
        for column, field in zip(self.head, head, strict=True):
            if pa.types.is_temporal(field.type):
                column.kind = Kind.TIME
            elif pa.types.is_nested(field.type):
                column.kind, column.obstacle = Kind.TEXT, f"of type {field.type}"
            elif column.name in indexes and column.kind is Kind.NUMBER:
                column.obstacle = COUNTER
        if options.row_groups is not None:
            self._groups = options.row_groups
            self._length = sum(file.metadata.row_group(i).num_rows for i in self._groups)

    def _further(self, wanted: list[int]) -> list[list[object]]:
        """Only a column of text can prove to be other than its first rows show."""
        fields = [self._file.schema.field(i) for i in wanted]
        names = [field.name for field in fields if not _is_numeric(field.type)]
        if not names:
            return []
        rows = min(_BATCH_VALUES // len(names), _HEAD_ROWS)
        first = next(self._file.batches(names, rows, self._groups))
        cells = {
            name: _cells(column[:: len(column) // FURTHER_ROWS + 1])
            for name, column in zip(names, first, strict=True)
        }
        return [cells.get(field.name, []) for field in fields]

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None) in _NO_ROOM:
                raise InputError(
                    f"{self._name} has row groups so large that they are unpacked in the temporary "
                    "folder, which is full or cannot be written. Set TMPDIR to a folder with room."
                ) from None
            raise InputError(
                f"{self._name} cannot be read as Parquet: {error} Check that the file is whole."
            ) from None

    def pieces(self, schema: Schema) -> Iterator[Piece]:
        rows = max(BLOCK_VALUES // len(schema.channels), 128)
        decoded = self._decoded(schema, rows)
        spare = _VALUES_AHEAD // (rows * (len(schema.channels) + len(schema.labels)))
        ahead = map_ahead(lambda _: next(decoded, None), repeat(None), 1, spare)
        with self._named_errors():
            for piece, texts in iter(ahead.__next__, None):
                self._context.account.add_texts(texts)
                yield piece

    def _decoded(self, schema: Schema, rows: int) -> Iterator[tuple[Piece, Counter[str]]]:
        """Each piece, and the texts in it that became gaps."""
        fields, numbers, done = self._file.schema.names, Numbers(self._context, schema), 0
        width, names = len(schema.channels), [fields[i] for i in (*schema.channels, *schema.labels)]
        count = max(min(_BATCH_VALUES // len(names), _BATCH_ROWS) // rows, 1)
        for columns in self._file.batches(names, count * rows, self._groups):
            channels, labels = columns[:width], list(map(_in_a_known_zone, columns[width:]))
            texts: Counter[str] = Counter()
            if {column.type for column in channels} not in ({pa.float32()}, {pa.float64()}):
                channels = [
                    self._floats(c, names[i], i, numbers, texts) for i, c in enumerate(channels)
                ]
            batch = pa.RecordBatch.from_arrays(channels, names=names[:width])
            for start in range(0, len(batch), rows):
                done += len(values := to_matrix(batch.slice(start, rows)))
                own = [label.slice(start, rows) for label in labels]
                yield Piece(values, own, done / self._length), Counter() if start else texts

    def _floats(
        self, column: pa.Array, name: str, channel: int, numbers: Numbers, texts: Counter[str]
    ) -> pa.Array:
        try:
            if _is_numeric(column.type):
                return column.cast(pa.float64(), safe=False)
            return numbers.column(column.cast(pa.string()), channel, texts)
        except DecimalMarkError as error:
            raise InputError(f"{self._name}, column {quoted(name)}: {error}") from None
        except pa.ArrowException:
            raise InputError(
                f"{self._name}: column {quoted(name)} is of type {column.type}, not numbers. "
                "Leave it out with `exclude`."
            ) from None


def _in_a_known_zone(column: pa.Array) -> pa.Array:
    """Where Arrow lacks a column's zone, as it lacks all on Windows, its times as text in UTC."""
    if not getattr(column.type, "tz", None):
        return column
    try:
        column.drop_null()[:1].cast(pa.string())
    except pa.ArrowInvalid:
        texts = column.cast(pa.timestamp(column.type.unit)).cast(pa.string())
        return pc.replace_substring_regex(texts, "(.+)", r"\1Z")
    return column


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def _cells(column: pa.Array) -> list[object]:
    if pa.types.is_nested(column.type):
        return [None] * len(column)
    if pa.types.is_temporal(column.type):
        return as_texts(_in_a_known_zone(column)).to_pylist()
    is_numeric = _is_numeric(column.type)
    return (column.cast(pa.float64(), safe=False) if is_numeric else column).to_pylist()
