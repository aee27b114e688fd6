"""A fleet of monitors: time a row, memory a key, saving and loading, and two Dask workers."""

import argparse
import sys
import tempfile
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import eigenstream
from benchmarks.commands import run
from benchmarks.publish import best_time, publish, table
from eigenstream import Fleet, Monitor, runtime
from eigenstream.cluster.dask import connect
from eigenstream.datasets import make_spiked
from eigenstream.io import ReadOptions

N, ROWS, BLOCK, SMALL_BLOCK = 8, 1_000_000, 500_000, 10_000
MEMORY = """
import sys, numpy as np
from benchmarks.fleet import Fleet, stream
model, X = stream(1000)
fleet = Fleet(model)
for start in range(0, int(sys.argv[1]), 1000):
    fleet.process(range(start, start + 1000), X)
"""


def stream(rows):
    X, _ = make_spiked(20_000 + rows, N, 3, random_state=0)
    return Monitor().fit(X[:20_000]), X[20_000:]


def seconds_a_row(process, X, keys, block):
    starts = range(0, len(X), block)
    job = lambda: [process(keys[i : i + block], X[i : i + block]) for i in starts]  # noqa: E731
    return best_time(job, 2) / len(X)


def measure(model, X, count, folder):
    keys, fleet = np.random.default_rng(0).integers(count, size=len(X)), Fleet(model)
    readings = fleet.process(keys, X)
    own = keys == keys[0]
    assert np.array_equal(readings.score[own], deepcopy(model).process(X[own]).score)
    large, small = (seconds_a_row(fleet.process, X, keys, size) for size in (BLOCK, SMALL_BLOCK))
    path = Path(folder, "fleet.npz")
    saving = best_time(lambda: fleet.save(path), 2)
    loading = best_time(lambda: eigenstream.load(path), 2)
    return large, small, saving, loading, path.stat().st_size / len(fleet)


def river_seconds(X):
    from river.anomaly import HalfSpaceTrees

    trees = {key: HalfSpaceTrees(seed=0) for key in range(100)}
    keys = np.random.default_rng(0).integers(100, size=30_000).tolist()
    scaled = (X - X.min(axis=0)) / np.ptp(X, axis=0)
    rows = [
        (key, dict(enumerate(row))) for key, row in zip(keys, scaled[:30_000].tolist(), strict=True)
    ]

    def feed(part):
        for key, row in part:
            trees[key].score_one(row)
            trees[key].learn_one(row)

    feed(rows[:28_000])  # a tree scores nothing in its first window of 250 rows
    return best_time(lambda: feed(rows[28_000:]), 1) / 2000


def turbofan(data, folder):
    engines = np.loadtxt(data / "turbofan/train_FD001.txt.gz")
    unit, cycle = engines.T[:2]
    header = ",".join(["unit", "cycle", *(f"x{i}" for i in range(24))])
    healthy, watched, scores = (folder / f"{name}.csv" for name in ("healthy", "engines", "scores"))
    for path, rows in ((healthy, (unit <= 30) & (cycle <= 60)), (watched, unit > 30)):
        np.savetxt(path, engines[rows], "%.10g", ",", header=header, comments="")
    options = ["--by", "unit", "--baseline", healthy, "--output", scores]
    run("-m", "eigenstream", "monitor", watched, *options)
    rows = pd.read_csv(scores)
    rows["left"] = rows.groupby("key").cycle.transform("max") - rows.cycle
    alarms, young = rows[rows.alarm], rows[rows.cycle <= 60]
    publish(
        "performance.md",
        "turbofan",
        f"{alarms[alarms.left < 30].key.nunique()} of {rows.key.nunique()} engines alarm in their "
        f"last 30 cycles, and {young.alarm.mean():.1%} of their first 60 cycles are in alarm. The "
        f"first alarm after those comes a median of "
        f"{alarms[alarms.cycle > 60].groupby('key').left.max().median():g} cycles before failure.",
    )


def whole_runs(folder, layout, n_channels, rows, scheduler):
    """A table's line: the runtime on files of 1,000 machines, alone and on two workers."""
    X, _ = make_spiked(20_000 + rows, n_channels, 3, random_state=0)
    frame = pd.DataFrame(X).add_prefix("s")
    frame[:20_000].to_parquet(folder / "baseline.parquet")
    frame.insert(0, "unit", np.random.default_rng(0).integers(1000, size=len(X)))
    frame = frame[20_000:]
    if layout != "mixed":
        frame = frame.sort_values("unit", kind="stable")
    paths = [folder / f"{index}.parquet" for index in range(1 if layout == "by row group" else 4)]
    if layout == "by row group":
        with pq.ParquetWriter(paths[0], pa.Schema.from_pandas(frame, preserve_index=False)) as file:
            for _, own in frame.groupby(frame.unit // 50):
                file.write_table(pa.Table.from_pandas(own, preserve_index=False))
    else:
        quarters = np.arange(rows) * 4 // rows if layout == "mixed" else frame.unit // 250
        for path, (_, own) in zip(paths, frame.groupby(quarters), strict=True):
            own.to_parquet(path, index=False)
    given = {"sources": paths, "reading": ReadOptions(by="unit")}
    given["baseline"] = folder / "baseline.parquet"
    alarms = set()

    def seconds(**engine):
        options = runtime.MonitorOptions(**given, **engine)
        return best_time(lambda: alarms.add(runtime.monitor(options).roster.alarms.sum()), 2)

    serial, shared = seconds(), seconds(engine="dask", scheduler=scheduler)
    assert len(alarms) == 1
    return [
        layout,
        n_channels,
        f"{rows:,}",
        f"{serial:.1f} s",
        f"{shared:.1f} s",
        f"{serial / shared:.1f}×",
    ]


def dask():
    with tempfile.TemporaryDirectory() as folder, connect(max_workers=2) as client:
        address = client.scheduler.address
        cases = [("by file", 8, 4 * ROWS), ("by file", 48, 4 * ROWS), ("by file", 48, ROWS)]
        cases += [("by row group", 8, 4 * ROWS), ("mixed", 8, 4 * ROWS)]
        lines = [whole_runs(Path(folder), *case, address) for case in cases]
    header = ["Machines are", "Channels", "Rows", "One process", "Two workers", "Gain"]
    text = "Whole runs on Parquet files of 1,000 machines, with the cluster already started:"
    publish("performance.md", "fleet-dask", f"{text}\n\n{table(header, lines)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with turbofan/")
    if data := parser.parse_args().data:
        with tempfile.TemporaryDirectory() as folder:
            turbofan(data, Path(folder))
    model, X = stream(ROWS)
    lone = deepcopy(model)
    alone = seconds_a_row(lambda _, rows: lone.process(rows), X, X, BLOCK)
    state = sum(array.nbytes for array in model.state.arrays().values())
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for count in (100, 10_000, 100_000):
            large, small, saving, loading, size = measure(model, X, count, folder)
            times = [f"{1e9 * each:,.0f} ns, {each / alone:.1f}×" for each in (large, small)]
            lines.append(
                [
                    f"{count:,}",
                    *times,
                    f"{saving:.2f} s",
                    f"{loading:.2f} s",
                    f"{size / 1e3:.1f} kB",
                ]
            )
            if count == 100:
                river = river_seconds(X) / large
            print(lines[-1], file=sys.stderr)
    few, many = (run("-c", MEMORY, count).megabytes for count in (1000, 101_000))
    blocks = [f"A row, in calls of {size:,}" for size in (BLOCK, SMALL_BLOCK)]
    publish(
        "performance.md",
        "fleet",
        f"`python -m benchmarks.fleet`: {N} channels, a fitted monitor, whole numbers as keys in "
        f"random order. A lone monitor takes {1e9 * alone:.0f} ns a row, which is 1×.\n\n"
        + table(["Keys", *blocks, "Save", "Load", "File, a key"], lines)
        + f"\n\nAt 100 keys that is {river:,.0f} times the rows a second of a dict of river's "
        f"`HalfSpaceTrees`. With 100,000 healthy machines, peak memory is {(many - few) / 100:.1f} "
        f"kB a key. A key with every regime and event in use has a state of {state / 1e3:.1f} kB.",
    )


if __name__ == "__main__":
    main()
    dask()
