"""Reading Parquet's row groups in bounded memory.

Arrow holds a dictionary and a page or two for each column that it reads, often megabytes. As many
columns as there is room for are read as their rows are wanted. The others are unpacked beforehand,
a bundle at a time on each core, and wait in a temporary file.
"""

from array import array
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from io import BufferedRandom
from itertools import accumulate, groupby
from tempfile import TemporaryFile
from threading import Lock
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

#: Room for the pages of the columns that are read directly, and for those of a bundle.
_OPEN_BYTES, _BUNDLE_BYTES = 32 << 20, 8 << 20
_BUFFER_BYTES = 16 << 10
#: A page is held as read and as decompressed, beside the decoded dictionary.
_COPIES = 3
#: Room for the bundles that are open at once. One is, however large its pages are.
_UNPACKING_BYTES = 96 << 20
#: Each thread also has a heap of its own, of some 20 MB.
_MAX_THREADS = 4

Result = TypeVar("Result")


class RowGroups:
    """The rows of an open Parquet file."""

    def __init__(self, handle: pa.NativeFile) -> None:
        file = pq.ParquetFile(handle)
        self.schema, self.metadata = file.schema_arrow, file.metadata
        # A ParquetFile keeps the settings of its latest reading, so each thread opens its own.
        self._open = partial(
            pq.ParquetFile,
            handle,
            metadata=file.metadata,
            pre_buffer=False,
            buffer_size=_BUFFER_BYTES,
            page_checksum_verification=True,
        )

    def head(self, rows: int) -> list[pa.Array]:
        """The first rows of every column."""
        firsts = self._by_bundle(
            self.schema.names, lambda file, names: next(_read(file, names, None, rows))
        )
        return [column for batch in firsts for column in batch.columns]

    def batches(
        self, names: list[str], rows: int, groups: Sequence[int]
    ) -> Iterator[list[pa.Array]]:
        """The named columns of these row groups, at most ``rows`` rows at a time."""
        file, direct = self._open(), self._bundles(names, _OPEN_BYTES)[0]
        if direct == names:
            yield from (batch.columns for batch in _read(file, names, list(groups), rows))
            return
        with TemporaryFile() as store:
            for group in groups:
                store.seek(0)
                unpack = partial(_Spill(store).unpack, group, rows)
                unpacked = self._by_bundle(names[len(direct) :], unpack)
                for parts in zip(_read(file, direct, [group], rows), *unpacked, strict=True):
                    yield [column for part in parts for column in part.columns]

    def _by_bundle(
        self, names: list[str], job: Callable[[pq.ParquetFile, list[str]], Result]
    ) -> list[Result]:
        """The results of a job for each bundle of these columns, with the cores sharing them."""
        bundles = self._bundles(names, _BUNDLE_BYTES)
        fitting = max(_UNPACKING_BYTES // (_BUNDLE_BYTES + max(self._page_bytes.values())), 1)
        threads = min(pa.cpu_count(), _MAX_THREADS, len(bundles), fitting)

        def work(first: int) -> list[Result]:
            file = self._open()
            results = [job(file, bundle) for bundle in bundles[first::threads]]
            pa.default_memory_pool().release_unused()  # or the allocator keeps the pages
            return results

        with ThreadPoolExecutor(threads) as pool:
            shares = list(pool.map(work, range(threads)))
        return [shares[i % threads][i // threads] for i in range(len(bundles))]

    def _bundles(self, names: list[str], room: int) -> list[list[str]]:
        """Runs of columns whose pages take about ``room`` bytes."""
        starts = accumulate((self._page_bytes[name] for name in names), initial=0)
        return [list(run) for _, run in groupby(names, lambda _: next(starts) // room)]

    @cached_property
    def _page_bytes(self) -> dict[str, int]:
        """What Arrow holds for each column. No footer says, so the largest column is tried."""
        groups = [self.metadata.row_group(i) for i in range(self.metadata.num_row_groups)]
        number = max(range(len(groups)), key=lambda i: groups[i].total_byte_size)
        chunks = list(map(groups[number].column, range(self.metadata.num_columns)))
        largest = max(chunks, key=lambda chunk: chunk.total_uncompressed_size).path_in_schema
        before = pa.total_allocated_bytes()
        trial = self._open().iter_batches(1, [number], [largest], use_threads=False)
        next(trial, None)
        most = max(pa.total_allocated_bytes() - before, 0)
        held = {}
        for chunk in chunks:  # a smaller column may have a larger dictionary
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            likely = max(most, _COPIES * (chunk.data_page_offset - start))
            held[chunk.path_in_schema] = min(likely, _COPIES * chunk.total_uncompressed_size)
        return {name: held.get(name, most) + _BUFFER_BYTES for name in self.schema.names}


class _Spill:
    """Batches in a temporary file, which several threads write."""

    def __init__(self, store: BufferedRandom) -> None:
        self._store, self._lock = store, Lock()

    def unpack(
        self, group: int, rows: int, file: pq.ParquetFile, names: list[str]
    ) -> Iterator[pa.RecordBatch]:
        """Write out these columns of a row group, and give them back when they are wanted."""
        schema, starts, sizes = None, array("q"), array("q")  # compact: there may be millions
        for batch in map(_without_dictionaries, _read(file, names, [group], rows)):
            schema, data = batch.schema, batch.serialize()
            with self._lock:
                starts.append(self._store.tell())
                sizes.append(self._store.write(data))
        return map(partial(self._get, schema), starts, sizes)

    def _get(self, schema: pa.Schema, start: int, size: int) -> pa.RecordBatch:
        self._store.seek(start)
        self._store.readinto(data := pa.allocate_buffer(size))
        return pa.ipc.read_record_batch(data, schema)


def _without_dictionaries(batch: pa.RecordBatch) -> pa.RecordBatch:
    for i, kind in enumerate(batch.schema.types):
        if pa.types.is_dictionary(kind):
            batch = batch.set_column(i, batch.schema.names[i], batch[i].dictionary_decode())
    return batch


def _read(
    file: pq.ParquetFile, names: list[str], groups: list[int] | None, rows: int
) -> Iterator[pa.RecordBatch]:
    batches = file.iter_batches(rows, groups, names, use_threads=False)
    return (batch.select(names) for batch in batches)  # Arrow takes "a" to mean "a.b" as well
