"""The Dask engine on one and two cores, beside dask-ml's IncrementalPCA."""

import argparse
import pickle
from functools import partial

import dask.array as da
import numpy as np
from dask_ml.decomposition import IncrementalPCA
from distributed import wait

from benchmarks.publish import best_time, publish, table
from eigenstream import StreamingPCA
from eigenstream.cluster.dask import connect, fit
from eigenstream.datasets import make_spiked
from eigenstream.metrics import subspace_error

# Features, components, rows in a partition, and dask-ml's batch sizes around its best.
SIZES = [(100, 10, 200_000, (10_000, 50_000)), (1000, 20, 20_000, (1000, 5000))]
N_PARTITIONS = 18
# Partitions repeat, to save the time and memory of drawing them all.
N_DISTINCT = 6


def partition(index, truth, n_rows):
    random = np.random.default_rng(index)
    k, n = truth.shape
    # Uniform noise of variance 0.001 is quicker to draw than Gaussian.
    rows = random.uniform(-(0.003**0.5), 0.003**0.5, (n_rows, n))
    rows += random.standard_normal((n_rows, k)) @ truth
    return rows


def in_memory(client, truth, n_rows):
    """The samples, made on the workers and shared evenly among them."""
    workers = list(client.nthreads())
    futures = [
        client.submit(partition, index, truth, n_rows, workers=[workers[index % len(workers)]])
        for index in range(N_DISTINCT)
    ]
    wait(futures)
    blocks = [da.from_delayed(each, (n_rows, truth.shape[1]), float) for each in futures]
    return da.vstack(blocks * (N_PARTITIONS // N_DISTINCT))


def timed(job, data, truth, repeats, n_distinct):
    """Microseconds a sample, the error over batch PCA's expected error, and the model."""
    models = []
    seconds = best_time(lambda: models.append(job(data)), repeats)
    k, n = truth.shape
    expected = np.sqrt(k * (n - k) * 1e-3 / n_distinct)
    error = subspace_error(truth, np.asarray(models[-1].components_))
    return seconds / len(data) * 1e6, error / expected, models[-1]


def measure(client, n, k, n_rows, batches):
    truth = make_spiked(1, n, k, random_state=0)[1]
    data = in_memory(client, truth, n_rows)
    job = partial(fit, StreamingPCA(k), client=client)
    ours, error, model = timed(job, data, truth, 2, N_DISTINCT * n_rows)
    assert error < 1.25, error
    # dask-ml learns batch after batch, so its time a sample does not depend on their number.
    short = data[: n_rows // 2]
    rivals = [
        timed(IncrementalPCA(k, batch_size=size).fit, short, truth, 1, len(short))[:2]
        for size in batches
    ]
    return ours, min(rivals, default=None), len(pickle.dumps(model)) / n_rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="unused: the samples are synthetic")
    parser.parse_args()
    with connect(max_workers=1) as client:
        alone = [measure(client, n, k, n_rows, ())[0] for n, k, n_rows, _ in SIZES]
    with connect(max_workers=2) as client:
        together = [measure(client, *size) for size in SIZES]
    rows = [
        [
            f"n = {n:,}, k = {k}",
            f"{N_PARTITIONS} × {n_rows:,}",
            f"{one:.3g}",
            f"{two:.3g}",
            f"{one / two:.2f}×",
            f"{rival[0]:.3g} (error {rival[1]:.1f})",
            f"{rival[0] / two:.0f}×",
            f"{sent:.2g}",
        ]
        for (n, k, n_rows, _), one, (two, rival, sent) in zip(SIZES, alone, together, strict=True)
    ]
    header = ["Size", "Samples", "One worker", "Two workers", "Gain", "dask-ml, two workers"]
    publish("performance.md", "dask", table([*header, "Speed-up", "Bytes sent a sample"], rows))


if __name__ == "__main__":
    main()
