"""How long `monitoring.check` takes beside `fit`, and whether its figures come true later."""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.publish import publish, table
from eigenstream import Monitor
from eigenstream.kernels.monitor_rows import AFTER_BREAK, IGNORE
from eigenstream.monitoring import check
from tests.monitoring.streams import normal_running

PLACES, LEAD, SPAN = 12, 30, 100


def speed_case(n, n_rows):
    X = normal_running(n_rows, n, persistence=0.9)
    Monitor().fit(X[:1000])
    times = []
    for job in (lambda: Monitor().fit(X), lambda: check(Monitor(), X, false_alarms=1e-4)):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    fitting, checking = times
    return [f"{n} × {n_rows:,}", f"{fitting:.2f}", f"{checking:.1f}", f"{checking / fitting:.0f}×"]


def machine(rows, times=None):
    """Rows, and their kinds as the command line marks them where some are missing."""
    kinds = np.zeros(len(rows), int)
    if times is not None:
        steps = pd.to_datetime(times).diff()
        kinds[steps > steps.median()] = AFTER_BREAK
    return np.asarray(rows, float), kinds


def halves(X):
    return ([machine(half)] for half in np.array_split(np.asarray(X), 2))


def cases(data):
    """A name, the parameters, and each machine's history and later rows."""
    X = normal_running(200_000, 8, persistence=0.9)
    yield "Simulated, at `threshold=1.8`", {"threshold": 1.8}, *halves(X)
    may, june = (
        [
            machine(own.drop(columns=["time", "inverter"]), own.time)
            for _, own in pd.read_parquet(data / f"solar/{month}.parquet").groupby("inverter")
        ]
        for month in ("may", "june")
    )
    yield "Solar plant, with its weather as inputs", {"inputs": [4, 5, 6]}, may, june
    for name in ("ETTh1", "ETTh2"):
        X = pd.read_csv(data / f"transformers/{name}.csv.gz", index_col="date")
        yield f"Transformer {name}", {}, *halves(X)
    X = pd.read_csv(data / "skab/anomaly-free/anomaly-free.csv", sep=";", index_col="datetime")
    yield "SKAB, without faults", {}, *halves(X)
    for path in sorted(data.glob("smd/*.npz")):
        yield f"SMD {path.stem}", {}, *halves(np.load(path)["train"])


def steps_flagged(fitted, later, smallest):
    """The shares of steps, of half and of twice the forecast, that stand in calm later rows."""
    learnt, hits = fitted.state.arrays(), []
    for place in range(PLACES):
        own = later[place % len(later)]
        start = (len(own[0]) - LEAD - SPAN) * place // PLACES
        rows, kinds = (array[start : start + LEAD + SPAN] for array in own)

        def alarms(column, size, rows=rows, kinds=kinds):
            faulty = rows.copy()
            faulty[LEAD:, column] += size
            fitted.state.restore(learnt)
            return fitted.process(faulty, kinds=kinds).alarm[LEAD:].mean()

        if alarms(0, 0) < 0.1:
            hits += [
                [alarms(column, factor * size * (-1) ** place) >= 0.5 for factor in (0.5, 2)]
                for column, size in enumerate(smallest)
                if 0 < size < np.inf
            ]
    return "; ".join(f"{share:.0%}" for share in np.mean(hits, axis=0)) if hits else "never calm"


def forecast(name, parameters, history, later):
    rows, kinds = map(np.concatenate, zip(*history, strict=True))
    lengths = [len(own) for own, _ in history]
    found = check(Monitor(**parameters), rows, kinds=kinds, lengths=lengths)
    blocks = [block for own in history for block in (own, (rows[:1], [IGNORE]))]
    fitted = Monitor(**parameters)._fit_blocks(blocks, None, len(rows), for_fleet=False)
    learnt, n_events, n_alarms = fitted.state.arrays(), 0, 0
    n_rows = sum(len(own) for own, _ in later)
    for own, kinds in later:
        readings = fitted.process(own, kinds=kinds)
        n_events += len(readings.events + fitted.open_events)
        n_alarms += readings.alarm.sum()
        fitted.state.restore(learnt)
    return [
        name,
        f"{found.false_rate * n_rows:.0f}; {n_events}",
        f"{found.share_in_alarm:.1%}; {n_alarms / n_rows:.1%}",
        steps_flagged(fitted, later, list(found.smallest_fault.values())),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of solar/, transformers/ and so on")
    if data := parser.parse_args().data:
        header = ["Data", "Events: forecast; found", "In alarm: forecast; found"]
        header.append("Steps flagged: of half; of twice")
        rows = [forecast(*case) for case in cases(data)]
        publish("performance.md", "check-forecasts", table(header, rows))
    rows = [speed_case(*shape) for shape in [(8, 100_000), (100, 10_000), (100, 100_000)]]
    publish("performance.md", "check", table(["History", "`fit`, s", "`check`, s", "Ratio"], rows))


if __name__ == "__main__":
    main()
