"""Whole commands: their time and peak memory on large files, and how quickly they start."""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import eigenstream
from benchmarks.publish import publish, table
from eigenstream.metrics import subspace_error

CHANNELS, RANK = 100, 5
ROWS_PER_MEGABYTE = 1_200
# A child inherits its parent's peak memory, so a small process starts each command.
LAUNCHER = (
    "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:]); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr); sys.exit(code)"
)
PYARROW = {
    "CSV": "import sys, pyarrow.csv as c; print(len(c.read_csv(sys.argv[1])))",
    "Parquet": "import sys, pyarrow.parquet as p; print(len(p.ParquetFile(sys.argv[1]).read()))",
}
READER = (
    "import sys; from eigenstream.io import open_source; "
    "print(sum(len(block.values) for block in open_source(sys.argv[1])))"
)
#: Each runs with no kernel compiled. The two that save a model come before those that export it.
FIRST_RUNS = [
    "track a.csv",
    "track a.csv --method past --filled filled.csv --model past.npz",
    "track fleet.csv --by unit",
    "monitor a.csv --model monitor.npz",
    "monitor a.csv --baseline a.csv --report a.html",
    "monitor fleet.csv --by unit --baseline a.csv --report fleet.html",
    "export past.npz --to past",
    "export monitor.npz --to monitor",
    "doa a.csv --sample-rate 16000 --positions microphones.csv",
    "network",
    "demo",
]


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def run(*arguments: object, repeats: int = 1, **process: Any) -> Run:
    """The quickest of several runs of Python with these arguments."""
    command = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, *map(str, arguments)]
    runs = []
    for _ in range(repeats):
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, **process)
        seconds = time.perf_counter() - start
        if done.returncode:
            raise RuntimeError(done.stderr)
        peak = int(done.stderr.split()[-1]) * (1 if sys.platform == "darwin" else 1024)
        runs.append(Run(seconds, peak / 1e6, done.stdout))
    return min(runs)


def write_files(folder: Path, rows: int) -> tuple[dict[str, Path], np.ndarray]:
    """The same readings in both formats, with PyArrow's defaults, and batch PCA's components."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(CHANNELS, RANK)) @ rng.normal(size=(RANK, rows))
    for channel in X:
        channel[:] = (50 + channel + rng.normal(size=rows)).round(4)
    mean = X.mean(axis=1)
    basis = np.linalg.eigh(X @ X.T / rows - np.outer(mean, mean))[1][:, -RANK:].T
    readings = {f"tag{i}": channel for i, channel in enumerate(X)}
    data = pa.table({"time": np.datetime64("2024-01-01T00:00:00") + np.arange(rows), **readings})
    paths = {"CSV": folder / f"{rows}.csv", "Parquet": folder / f"{rows}.parquet"}
    pyarrow.csv.write_csv(data, paths["CSV"])
    pyarrow.parquet.write_table(data, paths["Parquet"])
    return paths, basis


def first_runs(folder: Path) -> list[list[float]]:
    """Each command's time with an empty cache of kernels, and then with the one that it left."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8, 3)) @ rng.normal(size=(3, 3000)) + 0.3 * rng.normal(size=(8, 3000))
    X[2, 2000:2100] += 5  # an event, for which a report compiles one kernel more
    readings = {f"tag{i}": channel for i, channel in enumerate(X)}
    tables = {
        "a": readings,
        "fleet": {"unit": ["a", "b"] * 1500, **readings},
        "microphones": {"x": 0.04 * np.arange(8), "y": np.zeros(8)},
    }
    for name, columns in tables.items():
        pyarrow.csv.write_csv(pa.table(columns), folder / f"{name}.csv")
    lines = []
    for number, command in enumerate(FIRST_RUNS):
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(folder / f"kernels{number}")}
        arguments = command.split() + ["--overwrite"] * command.startswith(("track", "monitor"))
        runs = (run("-m", "eigenstream", *arguments, cwd=folder, env=environment) for _ in range(2))
        lines.append([timed.seconds for timed in runs])
        print(command, *(f"{seconds:.1f} s" for seconds in lines[-1]), sep="; ")
    return lines


def measure(kind: str, path: Path, rows: int, basis: np.ndarray) -> list[str]:
    arrow, reader = (run("-c", program, path, repeats=2) for program in (PYARROW[kind], READER))
    track = run("-m", "eigenstream", "track", path, "-k", RANK, "--json", repeats=2)
    monitor = run("-m", "eigenstream", "monitor", path)
    result = json.loads(track.output)
    assert int(arrow.output) == int(reader.output) == result["n_samples"] == rows
    assert subspace_error(basis, np.array(result["components"])) < 1e-6

    def cell(timed: Run) -> str:
        ratio = "" if timed is arrow else f" ({timed.seconds / arrow.seconds:.1f}×)"
        return f"{timed.seconds:.2f} s{ratio}, {timed.megabytes:,.0f} MB"

    name = f"{kind}, {path.stat().st_size / 1e6:,.0f} MB"
    return [name, *map(cell, (arrow, reader, track, monitor))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000, help="size of the larger CSV file")
    parser.add_argument("--data", help="not used: the readings are made up")
    largest = parser.parse_args().megabytes * ROWS_PER_MEGABYTE
    lines = []
    # An installed package has its bytecode, as PyArrow has. A checkout may have none.
    compileall.compile_dir(Path(eigenstream.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        small = write_files(Path(folder), 1000)[0]["CSV"]
        start_up = {
            "--help": run("-m", "eigenstream", "--help", repeats=5),
            # The first run of each compiles its kernels.
            "track": run("-m", "eigenstream", "track", small, "-k", RANK, repeats=2),
            "monitor": run("-m", "eigenstream", "monitor", small, repeats=2),
        }
        first = first_runs(Path(folder))
        for rows in (largest // 10, largest):
            paths, basis = write_files(Path(folder), rows)
            lines += [measure(kind, path, rows, basis) for kind, path in paths.items()]
    times = ", ".join(f"`{name}` {timed.seconds:.2f} s" for name, timed in start_up.items())
    cold, warm = (f"{min(runs):.1f} to {max(runs):.1f} s" for runs in zip(*first, strict=True))
    publish(
        "performance.md",
        "commands",
        table(["File", "PyArrow", "`open_source`", f"`track -k {RANK}`", "`monitor`"], lines)
        + f"\n\nStart-up, on 1,000 rows: {times}. {len(first)} typical commands on small files "
        f"take {cold} when they must compile, and then {warm}.",
    )


if __name__ == "__main__":
    main()
