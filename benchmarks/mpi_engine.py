"""The MPI engine on two cores beside one, and beside StreamingPCA in a single process."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_limits

import eigenstream
from benchmarks.publish import best_time, publish, table
from eigenstream.datasets import make_spiked
from eigenstream.metrics import subspace_error
from tests.mpi import mpiexec

K = 10
BYTES_A_BLOCK = 8 * (32 + K + 5) * (K + 5) + 24
SHAPES = [(20_000, 2_000), (4_000, 20_000), (640, 200_000)]


def time_on_ranks(path):
    """Run by each rank: the wall and processor time of one pass over its columns, in memory."""
    from mpi4py.MPI import COMM_WORLD as world

    from eigenstream.cluster.mpi import MPITracker

    mine = np.array_split(np.load(path, mmap_mode="r"), world.size, axis=1)[world.rank].copy()
    times = []
    for _ in range(3):
        tracker = MPITracker(K)
        world.Barrier()
        start = np.array([time.perf_counter(), time.process_time()])
        tracker.partial_fit(mine)
        world.Barrier()
        times.append([time.perf_counter(), time.process_time()] - start)
    model = tracker.gather()
    if model is not None:
        model.save(path.with_suffix(".npz"))
        print(json.dumps(np.min(times, axis=0).tolist()))


def launch(n_ranks, *arguments):
    result = mpiexec(n_ranks, "-m", *arguments, cwd=Path(__file__).parent.parent)
    assert result.returncode == 0, result.stderr
    return result.stdout


def compare(shape, path):
    n_samples, n = shape
    X, truth = make_spiked(*shape, K, noise_variance=1 / n, dtype=np.float32, random_state=0)
    np.save(path, X)
    serial = eigenstream.StreamingPCA(K)
    seconds = [best_time(lambda: serial.fit(X).components_, 1)]
    errors = [subspace_error(truth, serial.components_)]
    processor = {}
    for n_ranks in (1, 2):
        printed = launch(n_ranks, "benchmarks.mpi_engine", "--rank-of", path)
        wall, processor[n_ranks] = json.loads(printed)
        seconds.append(wall)
        errors.append(subspace_error(truth, eigenstream.load(path.with_suffix(".npz")).components_))
    assert abs(errors[1] - errors[2]) < 1e-9, errors
    assert errors[2] < 2 * errors[0], errors
    return processor[1] / n_samples, [
        f"{n:,}",
        f"{n_samples:,}",
        *(f"{1e6 * s / n_samples:,.1f}" for s in seconds),
        f"{seconds[1] / seconds[2]:.2f}×",
        f"{errors[2]:.3f} ({errors[0]:.3f})",
    ]


def project(seconds_a_sample):
    widths = [n for _, n in SHAPES]
    per_channel, fixed = np.polyfit(widths, seconds_a_sample, 1, w=np.reciprocal(seconds_a_sample))
    fixed = max(fixed, 0)
    on_the_wire = 7 * (50e-6 + BYTES_A_BLOCK / 125e6) / 32
    rows = []
    for n in (10**5, 10**6, 10**7):
        one, hundred = fixed + per_channel * n, fixed + per_channel * n / 100 + on_the_wire
        rows.append([f"{n:,}", f"{1 / one:,.0f}", f"{1 / hundred:,.0f}", f"{one / hundred:.0f}×"])
    header = ["Channels", "Samples a second, 1 machine", "100 machines", "Projected speed-up"]
    publish("performance.md", "mpi-projection", table(header, rows))


def accuracy(path):
    from sklearn.datasets import load_digits, load_sample_image  # which the ranks can do without

    image = load_sample_image("china.jpg").mean(axis=2)
    patches = sliding_window_view(image, (32, 32))[::8, ::8].reshape(-1, 1024)
    rows = []
    for name, X in {"Digits": load_digits().data, "Image patches, in order": patches}.items():
        np.save(path, X)
        covariance = np.cov(X.T)
        best = np.linalg.eigvalsh(covariance)[-K:].sum()
        launch(2, "benchmarks.mpi_engine", "--rank-of", path)
        one_pass = eigenstream.load(path.with_suffix(".npz")).components_
        printed = launch(2, "eigenstream", "track", path, f"-k{K}", "--engine=mpi", "--json")
        found = one_pass, np.array(json.loads(printed)["components"])
        rows.append([name, *(f"{np.trace(c @ covariance @ c.T) / best:.2%}" for c in found)])
    header = [f"Data, k = {K}", "One pass", "Two passes"]
    publish("performance.md", "mpi-accuracy", table(header, rows))


def main():
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        path = Path(folder) / "wide.npy"
        accuracy(path)
        seconds_a_sample, rows = zip(*(compare(shape, path) for shape in SHAPES), strict=True)
        project(seconds_a_sample)
        track = "eigenstream", "track", path, f"-k{K}", "--engine=mpi"
        one, two = (best_time(lambda n=n: launch(n, *track)) for n in (1, 2))
    header = ["Channels", "Samples", "StreamingPCA", "1 rank", "2 ranks", "2 ranks over 1"]
    grid = table([*header, "Subspace error (StreamingPCA's)"], rows)
    note = f"On the last, the whole command takes {one:.1f} s on one rank and {two:.1f} s on two."
    publish("performance.md", "mpi", f"{grid}\n\n{note}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="not used: the data is synthetic")
    parser.add_argument("--rank-of", type=Path, help=argparse.SUPPRESS)
    path = parser.parse_args().rank_of
    sys.exit(time_on_ranks(path) if path else main())
