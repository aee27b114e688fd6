"""Accuracy on real records: filling gaps in air quality."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.publish import publish, table
from eigenstream import GROUSE, ISVD, PETRELS, StreamingPCA


def gaps(folder):
    truth, given = (
        np.genfromtxt(folder / f"pm25_{name}.txt", delimiter=",", skip_header=1)[:, 1:]
        for name in ("ground", "missing")
    )
    hidden = np.isnan(given) & ~np.isnan(truth)

    def error(kind, k, **keywords):
        filled = kind(k, missing="fill", **keywords).fill_and_learn(given, scores=False).filled
        return f"{np.abs(filled - truth)[hidden].mean():.1f}"

    rows = []
    for kind in (StreamingPCA, GROUSE, ISVD, PETRELS):
        seed = {} if kind is StreamingPCA else {"random_state": 0}
        errors = [error(kind, k, **seed) for k in (2, 5, 10)]
        rows.append([kind.__name__, *errors, error(kind, 5, forgetting_factor=0.999, **seed)])
    frame = pd.DataFrame(given)
    for name, filled in {
        "The row's mean, or the last such mean": frame.mean(axis=1).ffill().to_numpy()[:, None],
        "The station's last reading": frame.ffill().bfill().to_numpy(),
    }.items():
        rows.append([name, f"{np.abs(filled - truth)[hidden].mean():.1f}", "", "", ""])
    header = ["Tracker", "k = 2", "k = 5", "k = 10", "k = 5, `forgetting_factor=0.999`"]
    blank = hidden[np.isnan(given).all(axis=1)].sum() / hidden.sum()
    note = f"{hidden.sum():,} cells are scored, {blank:.0%} of them in rows with no reading at all."
    publish("performance.md", "air-quality", f"{table(header, rows)}\n\n{note}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds air-quality/")
    data = parser.parse_args().data
    gaps(data / "air-quality")
