"""StreamingPCA beside scikit-learn's IncrementalPCA and PCA: speed, variance and gap filling."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.io import loadmat
from sklearn.datasets import load_digits, load_sample_image
from sklearn.decomposition import PCA, IncrementalPCA
from threadpoolctl import threadpool_limits

from benchmarks.publish import best_time, publish, table
from eigenstream import StreamingPCA
from eigenstream.datasets import make_spiked
from eigenstream.metrics import subspace_error

# Features, components, samples, and IncrementalPCA's batch sizes around its best.
SIZES = [
    (100, 10, 400_000, (500, 2000, 5000)),
    (1000, 20, 40_000, (50, 100, 200)),
    (10_000, 50, 8000, (50, 100, 200)),
]


def microseconds(make, X, truth, repeats):
    """The time a sample to learn ``X`` and read the components, which must be accurate."""
    results = []
    seconds = best_time(lambda: results.append(make().fit(X).components_), repeats)
    k, n = truth.shape
    # First-order perturbation theory gives batch PCA's error on this model.
    expected = np.sqrt(k * (n - k) * 1e-3 / len(X))
    error = subspace_error(truth, results[-1])
    assert error < 1.25 * expected, (make(), error, expected)
    return seconds / len(X) * 1e6


def speed_row(n, k, n_samples, batches):
    X, truth = make_spiked(n_samples, n, k, random_state=0)
    ours = microseconds(lambda: StreamingPCA(k), X, truth, 3)
    # IncrementalPCA's time a sample does not depend on the stream's length.
    short = X[: n_samples // 10]
    rival, batch = min(
        (microseconds(partial(IncrementalPCA, k, batch_size=size), short, truth, 2), size)
        for size in batches
    )
    whole = microseconds(lambda: PCA(k, random_state=0), X, truth, 3 if n <= 100 else 1)
    size = f"n = {n:,}, k = {k}"
    return [
        size,
        f"{n_samples:,}",
        f"{ours:.3g}",
        f"{rival:,.1f} (batches of {batch:,})",
        f"{rival / ours:.1f}×",
        f"{whole:.3g}",
        f"{whole / ours:.1f}×",
    ]


def publish_speed():
    blocks = [speed_row(*size) for size in SIZES]
    X, truth = make_spiked(SIZES[0][2], *SIZES[0][:2], random_state=0)
    offset = microseconds(lambda: StreamingPCA(len(truth)), X + 100, truth, 3)
    header = ["Size", "Samples", "StreamingPCA", "IncrementalPCA", "Speed-up", "PCA", "Speed-up"]
    note = f"The first size takes {offset:.3g} µs when the channels have large offsets."
    publish("performance.md", "streaming-pca", f"{table(header, blocks)}\n\n{note}")


def real_data(folder):
    yield "Digits", load_digits().data, 8
    image = load_sample_image("china.jpg").mean(axis=2)
    for side, step, k in (16, 6, 16), (32, 7, 20):
        patches = sliding_window_view(image, (side, side))[::step, ::step]
        yield f"Image patches, {side}×{side}", patches.reshape(-1, side * side), k
    signal = loadmat(folder / "bearing" / "Normal_0.mat")["X097_DE_time"].ravel()
    yield "Bearing windows", sliding_window_view(signal, 64)[::64], 16
    yield "Bearing windows", sliding_window_view(signal, 1024)[::40], 20


def publish_variance(folder):
    rows = []
    for name, X, k in real_data(folder):
        covariance = np.cov(X.T)
        most = np.linalg.eigvalsh(covariance)[-k:].sum()
        models = StreamingPCA(k), IncrementalPCA(k, batch_size=100), IncrementalPCA(k)
        bases = [model.fit(X).components_ for model in models]
        shares = [f"{np.trace(basis @ covariance @ basis.T) / most:.3%}" for basis in bases]
        rows.append([name, f"{len(X):,}", f"{X.shape[1]:,}", k, *shares])
    rivals = ["IncrementalPCA, batches of 100", "IncrementalPCA, batches of 5n (its default)"]
    header = ["Data", "Samples", "n", "k", "StreamingPCA", *rivals]
    publish("performance.md", "variance", table(header, rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with bearing/")
    folder = parser.parse_args().data
    with threadpool_limits(1):
        publish_speed()
        if folder:
            publish_variance(folder)


if __name__ == "__main__":
    main()
