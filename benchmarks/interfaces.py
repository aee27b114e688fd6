"""The loops that people write and the data that they bring, each beside its rival."""

import argparse
import resource
import time
from functools import partial

import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA, IncrementalPCA
from threadpoolctl import threadpool_limits

from benchmarks.publish import publish, table
from eigenstream import PAST, StreamingPCA
from eigenstream.datasets import make_spiked

PAGE = "performance.md"


def seconds(job, repeats=3):
    """The least processor time of several runs, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = job()
        times.append(time.process_time() - start)
    return min(times), result


def per_row(call, rows):
    """Microseconds a call."""

    def loop():
        for row in rows:
            call(row)

    call(rows[0])
    return seconds(loop)[0] / len(rows) * 1e6


def one_row_times(model, X):
    model.fit(X)
    samples, rows, update = list(X), list(X[:, None]), model.update
    learn = [per_row(update, samples), per_row(model.partial_fit, rows)]
    apply = [per_row(model.project, samples)]
    apply += [per_row(call, rows) for call in (model.transform, model.residual_energy)]
    both = [
        per_row(lambda x: (update(x), model.project(x)), samples[:20]),
        per_row(lambda x: (update(x), model.transform(x[None])), samples[:20]),
    ]
    assert np.allclose(model.transform(X[:1]), model.transform(X[:2])[:1], atol=1e-4)
    return [f"{value:,.2f}" if value < 100 else f"{value:,.0f}" for value in learn + apply + both]


def one_row():
    lines = []
    for n, k in (100, 10), (1000, 20):
        X = make_spiked(5000, n, k, dtype=np.float32, random_state=0)[0]
        for model in PAST(k), StreamingPCA(k):
            lines.append([f"{type(model).__name__}, n = {n}, k = {k}", *one_row_times(model, X)])
        rival = IncrementalPCA(k).fit(X)
        learn, apply = (per_row(f, X[:100, None]) for f in (rival.partial_fit, rival.transform))
        cells = ["", f"{learn:,.0f}", "", f"{apply:,.0f}", "", "", ""]
        lines.append([f"IncrementalPCA, n = {n}, k = {k}", *cells])
    calls = [
        f"`{name}`" for name in ["update", "partial_fit", "project", "transform", "residual_energy"]
    ]
    return table(["Model", *calls, "`update`, `project`", "`update`, `transform`"], lines)


def held(X, components):
    """The variance along the components."""
    return (X @ components.T.astype(float)).var(axis=0).sum()


def race(name, X, k, rival, repeats=2, rival_rows=None):
    """A line of the table. A rival whose time a sample is constant may get only some rows."""
    ours, components = seconds(lambda: StreamingPCA(k).fit(X).components_, repeats)
    part = X if rival_rows is None else X[:rival_rows]
    theirs, rivals = seconds(lambda: rival.fit(part).components_, repeats)
    theirs *= X.shape[0] / part.shape[0]
    if rival_rows is not None:
        rivals = PCA(k, random_state=0).fit(X).components_
    share = held(X, components) / held(X, rivals)
    assert share > 0.9, (name, share)
    size = f"{X.shape[0]:,} × {X.shape[1]:,}, k = {k or 'all'}"
    times = f"{ours:.3f} s", f"{theirs:.3f} s", f"{theirs / ours:.1f}×"
    return [name, size, type(rival).__name__, *times, f"{share:.2%}"]


def without_gap(length, n):
    return np.random.default_rng(0).normal(size=(length, n)) / np.sqrt(np.arange(1, n + 1))


def slow_decay():
    for length, n, k, batch in (200_000, 120, 8, 2000), (8000, 8000, 40, 100):
        X = without_gap(length, n)
        rival = IncrementalPCA(k, batch_size=batch)
        yield race("Variances 1/i", X, k, rival, rival_rows=length // 5)


def all_components():
    for shape in (400, 4096), (100, 1000):
        yield race("Short and wide", np.random.default_rng(0).random(shape), None, IncrementalPCA())


def counts(length, n, density, seed=0):
    """Counts as in single-cell data: each row draws from one of 30 profiles of the columns."""
    profiles = np.random.default_rng(0).lognormal(0, 0.5, (31, n))
    profiles = profiles[0] * profiles[1:]
    random, draws = np.random.default_rng(seed), int(density * n)
    columns = np.empty((length, draws), np.int32)
    for kind, profile in enumerate(profiles):
        pool = random.choice(n, 100_000, p=profile / profile.sum())
        rows = columns[kind :: len(profiles)]
        rows[:] = np.sort(pool[random.integers(len(pool), size=rows.shape)])
    starts = np.arange(0, columns.size + 1, draws, dtype=np.int32)
    X = sparse.csr_array((np.ones(columns.size), columns.ravel(), starts), shape=(length, n))
    X.sum_duplicates()
    return X


def sparse_counts():
    for length, n, density, k in (20_000, 5000, 0.04, 50), (50_000, 2000, 0.01, 10):
        rival = PCA(k, svd_solver="arpack")
        yield race(f"Sparse, {density:.0%}", counts(length, n, density), k, rival, 1)


def atlas(length=1_000_000, n=20_000, density=0.005, k=50, part=50_000):
    model, total = StreamingPCA(k), 0.0
    for seed in range(length // part):
        total += seconds(partial(model.partial_fit, counts(part, n, density, seed)), 1)[0]
    total += seconds(lambda: model.components_, 1)[0]  # the last rows wait until now
    X = counts(part, n, density, seed=length)
    rival = PCA(k, svd_solver="arpack")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3  # on Linux
    share = held(X, model.components_) / held(X, rival.fit(counts(part, n, density)).components_)
    return (
        f"{length:,} × {n:,} counts at {density:.1%} density, given to `partial_fit` in parts of "
        f"{part:,} rows with k = {k}, take {total:.0f} s and {peak:,.0f} MB. On new rows the "
        f"components hold {share:.1%} of the variance that ARPACK's hold, from one such part."
    )


TABLES = {f.__name__: f for f in (slow_decay, all_components, sparse_counts)}


def main():
    names = ["atlas", "one_row", *TABLES]  # the atlas first, so that the peak memory is its own
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"print only these of {', '.join(names)}")
    parser.add_argument("--data", help="not used: the samples are made up")
    chosen = parser.parse_args().names
    header = ["Data", "Size", "Rival", "StreamingPCA", "Rival's time", "Speed-up", "Variance held"]
    with threadpool_limits(1):
        for name in chosen:
            is_table = name in TABLES
            print(table(header, TABLES[name]()) if is_table else globals()[name](), flush=True)
        if not chosen:
            publish(PAGE, "atlas", atlas())
            publish(PAGE, "one-row", one_row())
            publish(PAGE, "shapes", table(header, [x for f in TABLES.values() for x in f()]))


if __name__ == "__main__":
    main()
