"""The monitor's accuracy and speed, beside static PCA and process-improve's AdaptivePCA."""

import argparse
import copy
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from process_improve.multivariate import AdaptivePCA

from benchmarks import labelled
from benchmarks.publish import best_time, publish, table
from eigenstream import Monitor, datasets
from tests.monitoring.streams import normal_running, pump, shifts

FORMATS = {
    "AUC-PR": ".3f",
    "F1": ".2f",
    "Faults found": ".0%",
    "False spells": ".2f",
    "Normal rows in alarm": ".0%",
    "F1, attended": ".2f",
    "In alarm, attended": ".1%",
    "Steps that stand": ".0%",
    "Ramps that stand": ".0%",
    "Their channel is named": ".0%",
}


def streamed(train, test):
    readings = Monitor().process(np.vstack([train, test]))
    return (readings.score / readings.limit)[len(train) :]


def static_pca(train, test):
    """T² and Q on 95% of the variance, each over its 99.9th percentile in training."""
    rows = pd.DataFrame(np.vstack([train, test])).ffill().bfill().to_numpy()
    past = slice(len(train))
    rows = (rows - rows[past].mean(axis=0)) / np.maximum(rows[past].std(axis=0), 1e-6)
    _, values, axes = np.linalg.svd(rows[past], full_matrices=False)
    k = np.searchsorted(np.cumsum(values**2), 0.95 * values @ values) + 1
    scores = rows @ axes[:k].T
    t2 = ((scores / np.maximum(values[:k], 1e-6)) ** 2).sum(axis=1)
    q = ((rows - scores @ axes[:k]) ** 2).sum(axis=1)
    return np.maximum(*(s / (np.quantile(s[past], 0.999) + 1e-9) for s in (t2, q)))[len(train) :]


def measure_monitor(series):
    for train, test, labels in series:
        if 0 < labels.mean() < 1:
            monitor = Monitor().fit(train)
            yield labelled.attended(monitor, test, labels)
            readings = monitor.process(test)
            yield labelled.unattended(readings.score / readings.limit, labels)
    for seed, one in enumerate(series[:3]):
        yield from labelled.gross_faults(Monitor, one.train, seed)


def measure_static_pca(series):
    for train, test, labels in series:
        if 0 < labels.mean() < 1:
            yield labelled.unattended(static_pca(train, test), labels)


def accuracy(sets):
    columns = {}
    for name, measure in ("`Monitor`", measure_monitor), ("Static PCA", measure_static_pca):
        means = {key: pd.DataFrame(measure(one)).astype(float).mean() for key, one in sets.items()}
        means = pd.DataFrame(means)
        print(name, means.T.round(3).to_string(), sep="\n")
        columns[f"{name}: all {len(sets)}"] = means.mean(axis=1)
        columns[f"{name}: set aside"] = means[list(labelled.SET_ASIDE)].mean(axis=1)
    found = pd.DataFrame(columns)

    def shown(name, value):
        return "" if np.isnan(value) else f"{value:{FORMATS[name]}}"

    rows = [[name, *(shown(name, value) for value in found.loc[name])] for name in FORMATS]
    publish("monitoring.md", "labelled", table(["", *columns], rows))


def all_events(monitor, rows):
    return monitor.process(rows).events + monitor.open_events


def biased_pump(is_on):
    rows = pump(4000, is_on)
    rows[3400:, 1] *= 1.1
    is_faulty = (is_on & (np.arange(4000) >= 3400))[400:]
    found = [detector(rows[:400], rows[400:]) > 1 for detector in (streamed, static_pca)]
    return [f"{a[is_faulty].mean():.1%}; {a[~is_faulty].mean():.1%}" for a in found]


def plant_steps(n_trials=1000):
    """The share of steps that open an event which names their tag, and the events without them."""
    frame = pd.read_csv(datasets.PLANT.path, index_col=0).apply(pd.to_numeric, errors="coerce")
    rows, tags = frame.to_numpy(), np.flatnonzero(frame.nunique() > 500)
    random, monitor, found = np.random.default_rng(1), Monitor(), 0
    starts = np.sort(random.integers(400, len(rows) - 20, n_trials))
    for before, start in itertools.pairwise([0, *starts]):
        monitor.process(rows[before:start])
        tag, stepped = random.choice(tags), rows[start : start + 20].copy()
        stepped[:, tag] += 4 * np.nanstd(rows[:, tag])
        found += any(
            event.kind != "sensor" and event.start >= start and f"x{tag}" in event.channels
            for event in all_events(copy.deepcopy(monitor), stepped)
        )
    monitor = Monitor()
    n_events = len(all_events(monitor, rows))
    return f"{found / n_trials:.1%}; {n_events}; {monitor.n_alarms_ / len(rows):.0%}"


def scenarios():
    week = pump(14 * 1440, shifts(14, start=480)[1])
    in_shifts = [
        f"{(detector(week[:400], week[400:])[4 * 1440 - 400 :] > 1).mean():.1%}"
        for detector in (streamed, static_pca)
    ]
    shapes = [(2, 1, 0.9), (8, 3, 0), (12, 3, 0.9), (40, 5, 0.5)]
    clean = [normal_running(25_400, *shape, seed=seed) for shape in shapes for seed in range(20)]
    n_false = sum(len(all_events(Monitor(), rows)) for rows in clean)
    rows = [
        ["A pump's current reads 10% high: faulty rows flagged; others", *biased_pump(True)],
        ["The same, 30 rows on and 30 off", *biased_pump(np.arange(4000) % 60 < 30)],
        ["A healthy pump in shifts: rows in alarm from the fifth day", *in_shifts],
        ["Plant record: steps that open an event; events without them; rows in alarm",
         plant_steps(), ""],
        ["Clean streams of 2 to 40 channels: false events in 2,000,000 rows", n_false, ""],
    ]  # fmt: skip
    publish("monitoring.md", "scenarios", table(["Scenario", "`Monitor`", "Static PCA"], rows))


def time_case(n):
    """Dense, correlated channels, the first of them far off in the last 100 rows."""
    random = np.random.default_rng(0)
    mixing = np.eye(n) + 0.7 * random.standard_normal((n, n)) / np.sqrt(n)
    rows = random.standard_normal((400 + 2_000_000 // n, n)) @ mixing
    rows[-100:, 0] += 20
    warmup, live, short = rows[:400], rows[400:], rows[400:1400]
    trained = Monitor().fit(warmup)
    alarms = copy.deepcopy(trained).process(live).alarm
    assert alarms[:-100].mean() < 0.01, "the monitor raised false alarms"
    assert alarms[-100:].mean() > 0.9, "the monitor missed the fault"
    rival = AdaptivePCA(min(trained.n_components_, 32)).fit(pd.DataFrame(warmup))

    def per_row(model, job, rows):
        copies = [copy.deepcopy(model) for _ in range(3)]
        return 1e6 * best_time(lambda: job(copies.pop(), rows)) / len(rows)

    def one_by_one(model, rows):
        for row in rows:
            model.update(row)

    theirs = per_row(rival, one_by_one, short)
    ours = per_row(trained, Monitor.process, live), per_row(trained, one_by_one, live)
    return [n, f"{theirs:,.0f}", *(f"{time:.2f} ({theirs / time:.0f}×)" for time in ours)]


def speed():
    header = ["Channels", "`AdaptivePCA.update`", "`Monitor.process`", "`Monitor.update`"]
    publish("performance.md", "monitor", table(header, map(time_case, (8, 38, 100, 300))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of labelled/, skab/ and smd/")
    if data := parser.parse_args().data:
        accuracy(labelled.load(data))
    else:
        print("No --data: the labelled sets' figures are left as they are.")
    scenarios()
    speed()


if __name__ == "__main__":
    main()
