"""The monitor's accuracy and speed, beside static PCA and process-improve's AdaptivePCA."""

import argparse
import copy
import itertools
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from process_improve.multivariate import AdaptivePCA

from benchmarks import labelled
from benchmarks.publish import best_time, publish, table
from eigenstream import Monitor, datasets
from eigenstream.monitoring.settings import TUNING
from tests.monitoring.streams import normal_running, pump, shifts

GRID = {
    "measured_part": (0.25, 0.33, 0.5),
    "chance_part": (1.5, 2.0),
    "bias_weight": (0.25, 0.5),
    "drift_weight": (0, 0.5),
    "deadband": (0.7, 1.0),
    "correlation_times": (100.0, 400.0),
}


def fitted(train, test):
    readings = Monitor().fit(train).process(test)
    return readings.score / readings.limit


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


def measure(sets, detector):
    return {
        name: labelled.figures(name, series, [detector(one.train, one.test) for one in series])
        for name, series in sets.items()
    }


def left_out(sets):
    """Each set's figures under the constants that do best on the other five."""
    trials = []
    for values in itertools.product(*GRID.values()):
        with mock.patch.dict(TUNING, zip(GRID, values, strict=True)):
            trials.append((values, measure(sets, fitted)))

    def merit(found, omitted):
        auc_pr, f1, false_alarms = labelled.mean(found[name] for name in sets if name != omitted)
        return auc_pr + f1 - false_alarms

    chosen = {name: max(trials, key=lambda t: merit(t[1], name)) for name in [*sets, None]}
    for name, (values, _) in chosen.items():
        print(f"Without {name}:", dict(zip(GRID, values, strict=True)))
    return {name: chosen[name][1][name] for name in sets}


def accuracy(sets):
    columns = {
        "After `fit`": measure(sets, fitted),
        "The same, constants chosen without that set": left_out(sets),
        "Streamed, no `fit`": measure(sets, streamed),
        "Static PCA": measure(sets, static_pca),
    }
    rows = [[name, *(found[name] for found in columns.values())] for name in sets]
    rows.append(["Mean", *(labelled.mean(found.values()) for found in columns.values())])
    healthy, *faulty = (fitted(one.train, one.test) > 1 for one in sets["Tennessee Eastman"])
    detected = np.mean([alarms[labelled.FAULT_START :].mean() for alarms in faulty])
    note = (
        f"Tennessee Eastman: {detected:.1%} of faulty rows are flagged, and {healthy.mean():.1%} "
        "of the fault-free run's."
    )
    publish("monitoring.md", "labelled", f"{table(['Set', *columns], rows)}\n\n{note}")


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
    publish(
        "performance.md",
        "monitor",
        "## Monitor\n\nMicroseconds a row of dense, correlated channels, scored and learnt in "
        "float64 on one thread, beside process-improve's `AdaptivePCA` with 95% of the variance, "
        "up to 32 components (`python -m benchmarks.monitor`).\n\n"
        + table(header, map(time_case, (8, 38, 100, 300))),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="labelled/, skab/, smd/, tennessee_eastman/")
    if data := parser.parse_args().data:
        accuracy(labelled.load(data))
    else:
        print("No --data: the labelled sets' figures are left as they are.")
    scenarios()
    speed()


if __name__ == "__main__":
    main()
