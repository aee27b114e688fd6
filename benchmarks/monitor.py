"""The monitor's accuracy on three public data sets, and its speed beside AdaptivePCA."""

import argparse
import copy
from pathlib import Path

import numpy as np
import pandas as pd
from process_improve.multivariate import AdaptivePCA

from benchmarks.publish import best_time, publish, table
from eigenstream import Monitor

SKAB_TRAINING = 400
FAULT_START = 160


def f1(alarms, labels):
    return 2 * (alarms & labels).sum() / (alarms.sum() + labels.sum())


def spans(labels):
    """The start and stop of each run of true values."""
    return np.flatnonzero(np.diff(labels, prepend=False, append=False)).reshape(-1, 2)


def skab(folder):
    alarms, labels = [], []
    for path in sorted(folder.glob("*/[0-9]*.csv")):
        frame = pd.read_csv(path, sep=";", index_col="datetime")
        readings = Monitor().process(frame.drop(columns=["anomaly", "changepoint"]))
        alarms.append(readings.alarm[SKAB_TRAINING:])
        labels.append(frame["anomaly"].to_numpy()[SKAB_TRAINING:] > 0)
    alarms, labels = np.concatenate(alarms), np.concatenate(labels)
    always = f1(np.ones_like(labels), labels)
    found = f"F1 {f1(alarms, labels):.3f} (always alarming gives {always:.3f})"
    healthy = pd.read_csv(folder / "anomaly-free/anomaly-free.csv", sep=";", index_col="datetime")
    return [
        ["SKAB, labelled files", found, f"{alarms[~labels].mean():.1%}"],
        ["SKAB, fault-free file", "", f"{Monitor().process(healthy).alarm[400:].mean():.1%}"],
    ]


def tennessee_eastman(folder):
    trained = Monitor()
    trained.process(np.loadtxt(folder / "d00.dat").T)
    runs = (np.loadtxt(folder / f"d{fault:02}_te.dat") for fault in range(22))
    alarms = np.array([copy.deepcopy(trained).process(run).alarm for run in runs])
    detected = alarms[1:, FAULT_START:].mean(axis=1)
    missed = ", ".join(map(str, 1 + np.flatnonzero(detected < 0.1)))
    found = f"{detected.mean():.1%} of faulty samples; under 10% for faults {missed}"
    return [
        ["Tennessee Eastman", found, f"{alarms[0].mean():.1%}"],
        ["Tennessee Eastman, before the faults", "", f"{alarms[1:, :FAULT_START].mean():.1%}"],
    ]


def blame(events, path):
    """For each labelled event that was caught: is the first channel right, are the others?"""
    for line in path.read_text().split():
        span, listed = line.split(":")
        start, stop = map(int, span.split("-"))
        labelled = {f"x{int(channel) - 1}" for channel in listed.split(",")}
        overlaps = [min(end + 1, stop) - max(begin, start) for begin, end, _ in events]
        if max(overlaps) > 0:
            named = events[np.argmax(overlaps)][2]
            right = [channel in labelled for channel in named]
            yield right[0], np.mean(right), sum(right) / len(labelled), len(labelled) / 38


def smd(folder):
    scores, false_alarms, caught, blames = [], [], [], []
    for path in sorted(folder.glob("*.npz")):
        machine = np.load(path)
        labels = machine["test_label"].ravel() > 0
        monitor = Monitor()
        monitor.process(machine["train"])
        offset = monitor.n_samples_seen_
        readings = monitor.process(machine["test"])
        scores.append(f1(readings.alarm, labels))
        false_alarms.append(readings.alarm[~labels].mean())
        caught += [readings.alarm[start:stop].any() for start, stop in spans(labels)]
        events = [
            (event.start - offset, event.end - offset, event.channels)
            for event in filter(None, [*readings.events, monitor.open_event])
        ]
        blames += blame(events, folder / "interpretation_label" / f"{path.stem}.txt")
    found = f"F1 {np.mean(scores):.3f}; {sum(caught)} of {len(caught)} events caught"
    first, precision, recall, chance = np.mean(blames, axis=0)
    return [
        [f"SMD, {len(scores)} machines", found, f"{np.mean(false_alarms):.1%}"],
        [
            f"SMD, channels of {len(blames)} events",
            f"The first named is labelled in {first:.0%} (by chance, {chance:.0%}). "
            f"{precision:.0%} of those named are labelled; {recall:.0%} of the labelled are named",
            "",
        ],
    ]


def stream(n_rows, n, rank, noise):
    """Correlated channels, the first of them far off in the last 100 rows."""
    random = np.random.default_rng(0)
    rows = random.standard_normal((n_rows, rank)) @ random.standard_normal((rank, n))
    rows += noise * random.standard_normal((n_rows, n))
    rows[-100:, 0] += 20 * noise
    return rows


def time_case(n, rank, noise):
    rows = stream(50_000, n, rank, noise)
    warmup, live, short = rows[:400], rows[400:], rows[-1000:]
    trained = Monitor()
    trained.process(warmup)
    alarms = copy.deepcopy(trained).process(live).alarm
    assert alarms[:-100].mean() < 0.01, "the monitor raised false alarms"
    assert alarms[-100:].mean() > 0.9, "the monitor missed the fault"
    rival = AdaptivePCA(trained.n_components_).fit(pd.DataFrame(warmup))

    def one_by_one(model):
        for row in short:
            model.update(row)

    batch = best_time(lambda: copy.deepcopy(trained).process(live)) / len(live)
    single = best_time(lambda: one_by_one(copy.deepcopy(trained))) / len(short)
    theirs = best_time(lambda: one_by_one(copy.deepcopy(rival))) / len(short)
    ours = [f"{1 / seconds:,.0f} ({theirs / seconds:.0f}×)" for seconds in (batch, single)]
    return [n, trained.n_components_, f"{1 / theirs:,.0f}", *ours]


def speed():
    rows = [time_case(*case) for case in [(8, 3, 0.3), (38, 10, 0.8), (38, 20, 3), (200, 20, 0.5)]]
    header = ["Channels", "k", "`AdaptivePCA.update`", "`Monitor.process`", "`Monitor.update`"]
    publish(
        "performance.md",
        "monitor",
        "## Monitor\n\nRows a second, each scored and learnt, in float64 on one thread, beside "
        "process-improve's `AdaptivePCA` with the same k (`python -m benchmarks.monitor`).\n\n"
        + table(header, rows),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds skab/, smd/ and tennessee_eastman/")
    data = parser.parse_args().data
    for measure in (skab, tennessee_eastman, smd):
        if data and (data / measure.__name__).is_dir():
            rows = measure(data / measure.__name__)
            markdown = table(["Data", "Found", "False alarms"], rows)
            publish("monitoring.md", measure.__name__, markdown)
        else:
            print(f"No {measure.__name__}/ under --data: its figures are left as they are.")
    speed()


if __name__ == "__main__":
    main()
