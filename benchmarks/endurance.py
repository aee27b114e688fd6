"""Every tracker, in Python and as exported C, over a long stream from a faulty sensor."""

import sys
from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.publish import publish, table
from eigenstream import StreamingPCA, export
from eigenstream.export.targets.host import HostProgram
from eigenstream.metrics import subspace_error
from eigenstream.trackers import frames
from tests.variants import VARIANTS

N, K = 8, 3
STRETCH = 100_000  # ten of these make a cycle
OFFSET = 10.0
#: The forgetting factor, a spike's size, and the cycles. Without forgetting, huge spikes would be
#: the subspace; with it, one cycle is much like the next.
RUNS = {"forgetting": (0.999, 1e6, 10), "defaults": (1.0, 100.0, 100)}
#: The long run takes one form of each kind of rule.
LONG = ("grouse", "oja-minor", "isvd", "past", "opast", "petrels", "blockpower")


class Health(NamedTuple):
    error: float
    departure: float  # from orthonormality


def make_cycle(spike, stretch=STRETCH):
    """Ten stretches of samples, which end where they began, in good order."""
    random = np.random.default_rng(0)
    axes = frames.random((N, N), np.dtype(float), random)

    def running(angles=0.0):
        scores = random.standard_normal((stretch, K)) * np.sqrt([4, 2, 1])
        turn = np.reshape(angles, (-1, 1))
        signal = np.hstack([scores * np.cos(turn), scores * np.sin(turn)]) @ axes[: 2 * K]
        return OFFSET + signal + 0.1 * random.standard_normal((stretch, N))

    drift = running(np.pi / 2 * np.sin(np.linspace(0, np.pi, stretch)))
    silence = np.zeros((stretch, N))
    stuck = np.tile(running()[0], (stretch, 1))
    one_stuck = np.where(np.arange(N) == 0, OFFSET + 1, running())
    spikes = running()
    spikes[:: stretch // N][:N] += spike * np.eye(N)
    stretches = [running(), drift, silence, running(), stuck, running(), one_stuck, spikes]
    return np.vstack([*stretches, running(), running()]).astype(np.float32)


def exact_pca(cycle, forgetting_factor):
    """The weighted PCA of any whole number of cycles, in double precision."""
    weights = forgetting_factor ** np.arange(len(cycle) - 1.0, -1, -1)
    return np.linalg.eigh(np.cov(cycle.T, aweights=weights))[1].T[-K:]


def health(rows, signal):
    """Rows span either the signal, or the minor subspace that it leaves."""
    if not np.isfinite(rows).all():
        return Health(np.inf, np.inf)
    truth = signal if len(rows) == K else frames.complement(signal)
    rows = rows.astype(float)
    return Health(subspace_error(truth, rows), np.linalg.norm(rows @ rows.T - np.eye(len(rows))))


def in_python(tracker, cycle, cycles):
    """The rows after each cycle."""
    for _ in range(cycles):
        tracker.partial_fit(cycle)
        yield tracker.components_ if isinstance(tracker, StreamingPCA) else tracker.basis_


def in_c(tracker, cycle, cycles):
    with HostProgram(export.build(tracker, n_features=N)) as program:
        for _ in range(cycles):
            for stretch in np.split(cycle, 10):
                assert not program.call("update", stretch).any(), "a sample was refused"
            yield program.call("basis")


def endure(engine, tracker, cycle, cycles):
    """The health after each cycle."""
    signal = exact_pca(cycle, tracker.forgetting_factor)
    return [health(rows, signal) for rows in engine(tracker, cycle, cycles)]


def run(name):
    forgetting_factor, spike, cycles = RUNS[name]
    cycle, options = make_cycle(spike), {"forgetting_factor": forgetting_factor}
    alike, departures = defaultdict(list), defaultdict(float)

    def record(label, *histories):
        """Trackers with the same errors share a row, which has their worst departure."""
        errors = tuple(f"{history[index].error:.3f}" for history in histories for index in (0, -1))
        alike[errors].append(label)
        departures[errors] = max(departures[errors], *(h[-1].departure for h in histories))
        print(name, label, *errors, file=sys.stderr, flush=True)

    record("streamingpca", endure(in_python, StreamingPCA(K, **options), cycle, cycles))
    for variant in VARIANTS:
        if forgetting_factor < 1 or str(variant) in LONG:
            fresh = partial(variant.seek, np.eye(K, N), dtype=np.float32, **options)
            record(str(variant), *(endure(e, fresh(), cycle, cycles) for e in (in_python, in_c)))
    rows = [
        [", ".join(labels), *(*errors, "", "")[:4], f"{departures[errors]:.0e}"]
        for errors, labels in alike.items()
    ]
    header = ["Trackers", "Python: first", "Python: last", "C: first", "C: last", "‖UᵀU − I‖"]
    return f"Each tracker learnt {cycles * len(cycle):,} samples.\n\n{table(header, rows)}"


if __name__ == "__main__":
    with threadpool_limits(1):
        publish("performance.md", "forgetting", run("forgetting"))
        publish("performance.md", "defaults", run("defaults"))
