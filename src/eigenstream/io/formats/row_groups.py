"""Reading Parquet's row groups in bounded memory.

Arrow holds a dictionary and a page or two for each column that it reads, some megabytes in all.
Where that is too much, the columns are read a few at a time and meet again in a temporary file.
"""

from collections.abc import Iterator
from tempfile import TemporaryFile

import pyarrow as pa
import pyarrow.parquet as pq

#: The pages that may be open at once, counting one for each column.
_OPEN_BYTES = 6 << 20
_PAGE_BYTES = 1 << 20
_READER_BYTES = 16 << 10


def read_head(file: pq.ParquetFile, rows: int) -> list[pa.Array]:
    """The first rows of every column."""
    names = file.schema_arrow.names
    columns: dict[str, pa.Array] = {}
    for bundle in _bundles(names, file.metadata.row_group(0).num_rows):
        batch = next(file.iter_batches(rows, columns=bundle, use_threads=False))
        columns |= {name: batch[name] for name in bundle}
        _release_pages()
    return [columns[name] for name in names]


def read_batches(file: pq.ParquetFile, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
    """The named columns, at most ``rows`` rows at a time."""
    lengths = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
    bundles = _bundles(names, max(lengths))
    if len(bundles) <= 2:  # the temporary file would save little
        yield from file.iter_batches(rows, columns=names, use_threads=False)
        return
    with TemporaryFile() as spill:
        for group in range(file.num_row_groups):
            spill.seek(0)
            pieces: dict[int, list[tuple[pa.Schema, int, int]]] = {}
            for bundle in bundles:
                for number, batch in enumerate(file.iter_batches(rows, [group], bundle)):
                    schema, data = _serialized(batch.select(bundle))
                    pieces.setdefault(number, []).append((schema, spill.tell(), len(data)))
                    spill.write(data)
                _release_pages()
            for places in pieces.values():
                columns = []
                for schema, start, size in places:
                    spill.seek(start)
                    columns += pa.ipc.read_record_batch(
                        pa.py_buffer(spill.read(size)), schema
                    ).columns
                yield pa.RecordBatch.from_arrays(columns, names=names)


def _release_pages() -> None:
    """Return a finished bundle's memory, which Arrow's allocator would otherwise keep."""
    pa.default_memory_pool().release_unused()


def _bundles(names: list[str], length: int) -> list[list[str]]:
    count = max(_OPEN_BYTES // (min(8 * length, _PAGE_BYTES) + _READER_BYTES), 1)
    return [names[start : start + count] for start in range(0, len(names), count)]


def _serialized(batch: pa.RecordBatch) -> tuple[pa.Schema, pa.Buffer]:
    for i, kind in enumerate(batch.schema.types):
        if pa.types.is_dictionary(kind):
            batch = batch.set_column(i, batch.schema.names[i], batch[i].dictionary_decode())
    return batch.schema, batch.serialize()
