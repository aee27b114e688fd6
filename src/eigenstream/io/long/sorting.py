"""Any number of readings, put in order of time within bounded memory."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from eigenstream.io.arrow import from_numpy, to_integers, to_matrix
from eigenstream.io.pivot import READING

#: Readings that are handled at once. So few never reach the disk.
BATCH = 1 << 18
_SORT_MEMORY = "150MB"
_STORED = ("time", "value", "key", "tag")


class SortedReadings:
    """Takes readings in any order, and gives them by time; equal times keep their order."""

    def __init__(self) -> None:
        self._count = 0
        self._held: list[np.ndarray] = []
        self._folder: TemporaryDirectory[str] | None = None
        self._written, self._last, self._is_in_order = 0, np.iinfo(np.int64).min, True

    def __len__(self) -> int:
        return self._count

    def add(self, readings: np.ndarray) -> None:
        """Take the next readings."""
        self._is_in_order &= bool(
            (readings["time"] >= np.append(self._last, readings["time"][:-1])).all()
        )
        self._last = readings["time"].max(initial=self._last)
        self._held.append(readings)
        self._count += len(readings)
        if self._count - self._written > BATCH:
            self._spill()

    def __iter__(self) -> Iterator[np.ndarray]:
        if self._folder is None:
            readings = np.concatenate(self._held)
            yield readings[np.argsort(readings["time"], kind="stable")]
            return
        if self._held:
            self._spill()
        self._writer.close()
        if self._is_in_order:
            with pq.ParquetFile(self._path, pre_buffer=False) as file:
                yield from map(_from_arrow, file.iter_batches(BATCH, use_threads=False))
            return
        import duckdb

        settings: dict[str, Any] = {
            "memory_limit": _SORT_MEMORY,
            "threads": 2,
            "temp_directory": self._folder.name,
        }
        query = (
            "SELECT time, value, key, tag FROM read_parquet({}, file_row_number = true) "
            "ORDER BY time, file_row_number"
        ).format("'" + str(self._path).replace("'", "''") + "'")
        try:
            with duckdb.connect(config=settings) as database:
                database.execute("SET enable_progress_bar = false")
                yield from map(_from_arrow, database.sql(query).to_arrow_reader(BATCH))
        except duckdb.Error as error:
            raise OSError(str(error)) from None

    def close(self) -> None:
        """Delete the temporary files."""
        if self._folder:
            self._writer.close()
            self._folder.cleanup()

    def _spill(self) -> None:
        readings = np.concatenate(self._held)
        table = pa.table({name: from_numpy(readings[name]) for name in _STORED})
        if self._folder is None:
            self._folder = TemporaryDirectory(prefix="eigenstream-")
            self._path = Path(self._folder.name, "readings.parquet")
            self._writer = pq.ParquetWriter(
                self._path, table.schema, compression="none", use_dictionary=False
            )
        self._writer.write_table(table)
        self._held, self._written = [], self._count


def _from_arrow(batch: pa.RecordBatch) -> np.ndarray:
    readings = np.zeros(len(batch), READING)
    readings["value"] = to_matrix(batch.select(["value"]))[:, 0]
    for name in ("time", "key", "tag"):
        readings[name] = to_integers(batch[name])
    return readings
