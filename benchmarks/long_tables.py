"""Pivoting long tables: readings a second and peak memory, checked against the wide table."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.commands import run
from benchmarks.publish import publish, table

TAGS, PIECE = 100, 1_000_000
WRITERS = {"csv": pyarrow.csv.CSVWriter, "parquet": pyarrow.parquet.ParquetWriter}
READER = """
import sys
import numpy as np
from eigenstream.io import open_source
rows = total = 0
with open_source(sys.argv[1]) as source:
    for block in source:
        numbers = np.arange(rows, rows + len(block.values))
        total += int((block.values * 100).round().astype(int).dot(range(1, 101)) @ (numbers % 7))
        rows += len(block.values)
print(rows, total)
"""


def write(path: Path, rows: int, by_tag: bool) -> int:
    """Write a long table, and return a sum that depends on each value's row and column."""
    names = pa.array([f"plant.area{tag // 10}.TI{tag:03}" for tag in range(TAGS)])
    rng, writer, total = np.random.default_rng(0), None, 0
    for start in range(0, rows * TAGS, PIECE):
        places = np.arange(start, min(start + PIECE, rows * TAGS))
        tag, row = np.divmod(places, rows) if by_tag else np.divmod(places, TAGS)[::-1]
        hundredths = rng.integers(2000, 8000, len(places))
        total += int(hundredths * (tag + 1) @ (row % 7))
        times = np.datetime64("2024-01-01T00:00:00") + row
        piece = pa.table({"time": times, "tag": names.take(tag), "value": hundredths / 100})
        writer = writer or WRITERS[path.suffix[1:]](path, piece.schema)
        writer.write_table(piece)
    writer.close()
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--readings", type=float, default=1e7, help="rows of each long table")
    parser.add_argument("--data", help="not used: the readings are made up")
    rows, lines = int(parser.parse_args().readings) // TAGS, []
    for suffix in WRITERS:
        for order in ("time", "tag"):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"long.{suffix}")
                total = write(path, rows, by_tag=order == "tag")
                done = run("-c", READER, path)
            assert done.output.split() == [str(rows), str(total)]
            speed = f"{rows * TAGS / done.seconds / 1e6:.1f} million"
            lines.append([f".{suffix}", f"by {order}", speed, f"{done.megabytes:,.0f} MB"])
    header = [f"{rows * TAGS:,} readings", "Order", "Readings a second", "Peak memory"]
    publish("performance.md", "long-tables", table(header, lines))


if __name__ == "__main__":
    main()
