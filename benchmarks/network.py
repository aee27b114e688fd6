"""The wireless simulation: its speed, its baselines, and the effect of faults."""

import argparse
import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.publish import DOCS, best_time, publish, table
from eigenstream.datasets import make_spiked
from eigenstream.io import read_positions
from eigenstream.metrics import subspace_error
from eigenstream.network import Faults, Layout, simulate


def command(*arguments):
    line = [sys.executable, "-m", "eigenstream", "network", *map(str, arguments)]
    return subprocess.run(line, check=True, capture_output=True, text=True).stdout


def speed():
    rows = []
    for n, k, faults in [(400, 1, None), (4096, 1, None), (4096, 4, None), (4096, 1, Faults(0.2))]:
        X, truth = make_spiked(10_000, n, k, noise_variance=0.5 / n, random_state=0)
        start = time.perf_counter()
        result = simulate(X, Layout.grid(n), n_components=k, faults=faults, random_state=0)
        seconds, error = time.perf_counter() - start, subspace_error(truth, result.basis_)
        assert error < 0.03, error
        what = f"`simulate`, k = {k}" + (", 20% loss" if faults else "")
        rows.append([what, f"{n:,}", f"{seconds:.2f}", f"{error:.4f}"])
    printed = []
    seconds = best_time(
        lambda: printed.append(command("--nodes=4096", "--slots=10000", "--json")), 2
    )
    error = json.loads(printed[0])["schemes"]["hierarchical"]["error"]
    assert error < 0.03, error
    what = "`eigenstream network`: start, make the data, run three schemes"
    rows.append([what, "4,096", f"{seconds:.2f}", f"{error:.4f}"])
    publish("performance.md", "network", table(["Job", "Nodes", "Seconds", "Subspace error"], rows))


def baselines():
    X, truth = make_spiked(3000, 64, 2, noise_variance=0.01, random_state=0)
    rows = []
    for scheme in ("hierarchical", "gossip", "memory", "kempe"):
        run = simulate(X, Layout.grid(64), scheme, n_components=2, random_state=0)
        costs = (f"{cost:,.0f}" for cost in (run.bandwidth, run.power, run.transmissions))
        rows.append([scheme, f"{subspace_error(truth, run.basis_):.3f}", *costs])
    header = ["Scheme", "Error", "Bands", "Power", "Transmissions"]
    publish("performance.md", "baselines", table(header, rows))


def faults(data):
    def spiked(noise):
        settings = {"variances": [8, 4, 2, 1], "noise_variance": noise}
        return [make_spiked(3000, 64, 4, random_state=seed, **settings) for seed in range(3)]

    lossy = {"20% loss": Faults(loss=0.2), "20% loss, one attempt": Faults(loss=0.2, attempts=1)}
    others = {"6 bits": Faults(bits=6), "The top relay dies": Faults(dead={27: 900})}
    trials = [
        ("Noise 0.01", Layout.grid(64), spiked(0.01), lossy | others),
        ("Noise 0.5", Layout.grid(64), spiked(0.5), lossy),
    ]
    if data:
        folder = data / "air-quality"
        X = pd.read_csv(folder / "pm25_ground.txt", index_col=0).ffill().bfill().to_numpy()
        layout = Layout.from_latitude_longitude(read_positions(folder / "pm25_latlng.txt")[0])
        trials.append(("Air quality", layout, [(X, np.linalg.eigh(np.cov(X.T))[1].T[-2:])], lossy))

    def error_and_power(layout, streams, **settings):
        runs = [
            simulate(X, layout, n_components=len(truth), truth=truth, random_state=seed, **settings)
            for seed, (X, truth) in enumerate(streams)
        ]
        return np.mean([(run.errors[-1] ** 2, run.power) for run in runs], axis=0)

    rows = []
    for name, layout, streams, cases in trials:
        radios = [partial(error_and_power, layout, streams, half_duplex=h) for h in (False, True)]
        clean = np.ravel([radio() for radio in radios])
        for case, fault in cases.items():
            ratios = np.ravel([radio(faults=fault) for radio in radios]) / clean
            rows.append([name, case, *(f"{ratio:.2f}" for ratio in ratios)])
    header = ["Data", "Fault", "Error", "Power", "Error, half-duplex", "Power, half-duplex"]
    publish("performance.md", "faults", table(header, rows))


def example():
    sizing = ["--nodes=100", "-k2", "--half-duplex", "--loss=0.2", "--dead=45@900"]
    printed = command(*sizing, "--plot", DOCS / "images" / "network.png")
    publish("network.md", "sizing", f"```text\n{printed}```")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder that holds air-quality/")
    data = parser.parse_args().data
    with threadpool_limits(1):
        speed()
        baselines()
        faults(data)
        example()
