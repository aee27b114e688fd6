"""Parquet files."""

import errno
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat

import pyarrow as pa

from eigenstream.io.ahead import map_ahead
from eigenstream.io.arrow import to_matrix
from eigenstream.io.cells import DecimalMarkError, Kind, NumberReader, find_decimal_mark
from eigenstream.io.formats.row_groups import RowGroups
from eigenstream.io.options import InputError, check_width
from eigenstream.io.profile import describe_columns, sample_size
from eigenstream.io.read_report import quoted
from eigenstream.io.rules import COUNTER
from eigenstream.io.source import BLOCK_VALUES, Block
from eigenstream.io.text.table import CellSource

#: Arrow spends microseconds on each column of a batch, so a batch holds several blocks.
_BATCH_VALUES, _BATCH_ROWS = 1 << 21, 1 << 14
#: Values that keep the consumer busy while the next batch is decoded.
_VALUES_AHEAD = 3 << 20
#: Errors of the temporary file: a full disk, a quota, a limit on its size, or no folder to write.
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOENT}


class ParquetSource(CellSource):
    """A Parquet file, read page by page whatever the size of its row groups."""

    def _open(self) -> None:
        with self._named_errors():
            file = self._file = RowGroups(self._resources.enter_context(pa.OSFile(self.name)))
            self._length = file.metadata.num_rows
            names = file.schema.names
            check_width(self.name, len(names))
            if not self._length or len(set(names)) < len(names):
                problem = "two columns of the same name" if self._length else "no rows"
                raise InputError(f"{self.name} has {problem}. Check the export that wrote it.")
            head = file.head(sample_size(len(names)))
        complete = len(head[0]) == self._length
        samples = [_cells(column) for column in head]
        columns = describe_columns(names, samples, complete, gap_words=self.options.na_values)
        indexes = (file.schema.pandas_metadata or {}).get("index_columns", [])
        for column, field in zip(columns, head, strict=True):
            if pa.types.is_temporal(field.type):
                column.kind = Kind.TIME
            elif pa.types.is_nested(field.type):
                column.kind, column.obstacle = Kind.TEXT, f"of type {field.type}"
            elif column.name in indexes and column.kind is Kind.NUMBER:
                column.obstacle = COUNTER
        self._choose(columns)
        self._decimal = find_decimal_mark(cell for i in self._channels for cell in samples[i])
        self._fields = [names[i] for i in self._channels]
        self._label_fields = [names[i] for i in self._labels]

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None) in _NO_ROOM:
                raise InputError(
                    f"{self.name} has row groups so large that they are unpacked in the temporary "
                    "folder, which is full or cannot be written. Set TMPDIR to a folder with room."
                ) from None
            raise InputError(
                f"{self.name} cannot be read as Parquet: {error} Check that the file is whole."
            ) from None

    def _blocks(self) -> Iterator[Block]:
        rows = max(BLOCK_VALUES // len(self._fields), 128)
        blocks, done = self._decoded(rows), 0
        spare = _VALUES_AHEAD // (rows * len(self._fields + self._label_fields))
        ahead = map_ahead(lambda _: next(blocks, None), repeat(None), 1, spare)
        with self._named_errors():
            for block, texts in iter(ahead.__next__, None):
                done += len(block.values)
                self.progress = done / self._length
                self.account.add_texts(texts)
                yield block

    def _decoded(self, rows: int) -> Iterator[tuple[Block, Counter[str]]]:
        """Each block, and the texts in it that became gaps."""
        width, names = len(self._fields), self._fields + self._label_fields
        count = max(min(_BATCH_VALUES // len(names), _BATCH_ROWS) // rows, 1)
        for columns in self._file.batches(names, count * rows):
            reader = self._reader()
            channels, labels = columns[:width], columns[width:]
            if {column.type for column in channels} not in ({pa.float32()}, {pa.float64()}):
                channels = list(map(self._floats, channels, self._fields, repeat(reader)))
            batch = pa.RecordBatch.from_arrays(channels, names=self._fields)
            for start in range(0, len(batch), rows):
                values = to_matrix(batch.slice(start, rows))
                block = self._assemble(values, [label.slice(start, rows) for label in labels])
                yield block, Counter() if start else reader.texts

    def _floats(self, column: pa.Array, name: str, reader: NumberReader) -> pa.Array:
        try:
            if _is_numeric(column.type):
                return column.cast(pa.float64(), safe=False)
            return reader.column(column.cast(pa.string()))
        except DecimalMarkError as error:
            raise InputError(f"{self.name}, column {quoted(name)}: {error}") from None
        except pa.ArrowException:
            raise InputError(
                f"{self.name}: column {quoted(name)} is of type {column.type}, not numbers. "
                "Leave it out with `exclude`."
            ) from None


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def _cells(column: pa.Array) -> list[object]:
    if pa.types.is_nested(column.type):
        return [None] * len(column)
    if pa.types.is_temporal(column.type):
        return column.cast(pa.string()).to_pylist()
    is_numeric = _is_numeric(column.type)
    return (column.cast(pa.float64(), safe=False) if is_numeric else column).to_pylist()
