"""Parquet files."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat

import pyarrow as pa
import pyarrow.parquet as pq

from eigenstream.io.ahead import map_ahead
from eigenstream.io.arrow import to_matrix
from eigenstream.io.cells import DecimalMarkError, Kind, NumberReader, find_decimal_mark
from eigenstream.io.formats.row_groups import read_batches, read_head
from eigenstream.io.options import InputError, check_width
from eigenstream.io.profile import describe_columns, sample_size
from eigenstream.io.read_report import quoted
from eigenstream.io.rules import COUNTER
from eigenstream.io.source import BLOCK_VALUES, Block
from eigenstream.io.text.table import CellSource


class ParquetSource(CellSource):
    """A Parquet file, read page by page whatever the size of its row groups."""

    def _open(self) -> None:
        with self._named_errors():
            file = pq.ParquetFile(
                self.name, pre_buffer=False, buffer_size=1 << 16, page_checksum_verification=True
            )
            self._file = self._resources.enter_context(file)
            self._length = file.metadata.num_rows
            names = file.schema_arrow.names
            check_width(self.name, len(names))
            if not self._length or len(set(names)) < len(names):
                problem = "two columns of the same name" if self._length else "no rows"
                raise InputError(f"{self.name} has {problem}. Check the export that wrote it.")
            head = read_head(file, sample_size(len(names)))
        complete = len(head[0]) == self._length
        samples = [_cells(column) for column in head]
        columns = describe_columns(names, samples, complete, gap_words=self.options.na_values)
        indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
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
            if getattr(error, "errno", None) == errno.ENOSPC:
                raise InputError(
                    f"{self.name} has row groups so large that they are unpacked in the temporary "
                    "folder, which is full. Set TMPDIR to a folder with more room."
                ) from None
            raise InputError(
                f"{self.name} cannot be read as Parquet: {error} Check that the file is whole."
            ) from None

    def _blocks(self) -> Iterator[Block]:
        rows = max(BLOCK_VALUES // len(self._fields), 128)
        batches = read_batches(self._file, self._fields + self._label_fields, rows)
        done = 0
        with self._named_errors():
            for batch in map_ahead(lambda _: next(batches, None), repeat(None), threads=1):
                if batch is None:
                    return
                done += len(batch)
                self.progress = done / self._length
                yield self._block_of(batch)

    def _block_of(self, batch: pa.RecordBatch) -> Block:
        channels = batch.select(self._fields)
        if set(channels.schema.types) not in ({pa.float32()}, {pa.float64()}):
            reader = self._reader()
            columns = [self._floats(channels[name], name, reader) for name in self._fields]
            channels = pa.RecordBatch.from_arrays(columns, names=self._fields)
            self.account.add_texts(reader.texts)
        return self._assemble(to_matrix(channels), [batch[name] for name in self._label_fields])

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
