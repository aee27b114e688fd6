"""Accuracy on real records: compressing bearing vibration, and filling gaps in air quality."""

import argparse
from pathlib import Path

import numpy as np
from scipy import fft
from scipy.io import loadmat

from benchmarks.publish import publish, table
from eigenstream import GROUSE, ISVD, PETRELS, StreamingPCA
from eigenstream.windows import Windower
from examples.compression import BASIS, transmit


def compression(folder):
    signal = loadmat(folder / "Normal_0.mat")["X097_DE_time"].ravel()
    windows = Windower(64).push(signal)
    size = np.linalg.norm(windows)
    batch = np.linalg.norm(np.linalg.svd(windows - windows.mean(axis=0), compute_uv=False)[16:])
    cosines = np.linalg.norm(np.sort(np.linalg.norm(fft.dct(windows, norm="ortho"), axis=0))[:-16])
    rows = [
        ["Batch PCA of the whole record", f"{batch / size:.1%}", "", "", ""],
        ["The 16 strongest DCT bins of the whole record", f"{cosines / size:.1%}", "", "", ""],
    ]
    for patience in (30, 300):
        outcome = transmit(signal, patience=patience)
        total = sum(outcome.sent.values())
        bases = f"{outcome.updates} ({outcome.sent[BASIS]:,} bytes)"
        figures = [f"{outcome.error:.1%}", bases, f"{total:,}", f"{outcome.ratio:.2f}×"]
        rows.append([f"The example, `patience={patience}`", *figures])
    header = ["64 numbers to 16", "RMS error", "Bases sent", "All bytes sent", "Saving"]
    publish("compression.md", "bearing", table(header, rows))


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
    header = ["Tracker", "k = 2", "k = 5", "k = 10", "k = 5, `forgetting_factor=0.999`"]
    blank = hidden[np.isnan(given).all(axis=1)].sum() / hidden.sum()
    note = f"{hidden.sum():,} cells are scored, {blank:.0%} of them in rows with no reading at all."
    publish("gaps.md", "air-quality", f"{table(header, rows)}\n\n{note}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds bearing/ and air-quality/")
    data = parser.parse_args().data
    compression(data / "bearing")
    gaps(data / "air-quality")
