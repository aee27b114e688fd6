"""Programs that test_mpi.py starts on several ranks: ``mpi_jobs.py JOB FOLDER``."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
from mpi4py import MPI

from eigenstream.cluster.mpi import MPITracker

WORLD = MPI.COMM_WORLD
RANK = WORLD.rank
SHARES = {1: [], 2: [4100], 3: [1, 4500], 4: [700, 700, 4097]}
SETTINGS = {
    "real": {},
    "complex": {"center": False},
    "drifting": {"forgetting_factor": 0.995, "standardize": True},
}
NOISE = np.random.default_rng(RANK).standard_normal((200, 5))


def shares(folder):
    """Fit the same data on 1 to 4 ranks, cut unevenly in both directions."""
    for size, cuts in SHARES.items():
        comm = WORLD.Split(int(size <= RANK))
        if size <= RANK:
            continue
        for name, settings in SETTINGS.items():
            mine = np.split(np.load(folder / f"{name}.npy"), cuts, axis=1)[RANK]
            with MPITracker(3, comm=comm, **settings) as tracker:
                for rows in np.array_split(mine[:50], size + RANK):
                    tracker.partial_fit(rows)
                if size > 1:
                    tracker.gather()
                tracker.partial_fit(mine[50:])
                models = {"one-pass": tracker.gather(), "replayed": tracker.gather([mine])}
            for kind, model in models.items():
                assert (model is None) == (RANK > 0)
                if model is not None:
                    model.save(folder / f"{name}-{kind}-{size}.npz")


def errors(folder):
    """Every rank catches each error, notes it down, and goes on to the next."""

    def gap(tracker, row):
        rows = NOISE.copy()
        rows[row, 2] = np.nan if RANK == 1 else 0
        tracker.partial_fit(rows).gather()

    def own_error(tracker):
        tracker.partial_fit(NOISE)
        if RANK == 2:
            raise OSError("the sensor is unplugged")
        tracker.partial_fit(NOISE)

    def other_setting(tracker):
        tracker.n_components += RANK
        tracker.partial_fit(NOISE)

    def flat_start(tracker):
        tracker.init = np.ones((2, 5))
        tracker.partial_fit(NOISE)

    cases = {
        "early gap": lambda tracker: gap(tracker, 0),
        "late gap": lambda tracker: gap(tracker, 199),
        "first call": lambda tracker: tracker.partial_fit(NOISE[0] if RANK == 0 else NOISE),
        "own error": own_error,
        "last moment": lambda tracker: (tracker.partial_fit(NOISE), 1 / (RANK - 1)),
        "a row short": lambda tracker: tracker.partial_fit(NOISE[RANK == 1 :]).gather(),
        "blocks short": lambda tracker: tracker.partial_fit(NOISE[99 * (RANK == 1) :]).gather(),
        "flat start": flat_start,
        "other setting": other_setting,
    }
    for name, case in cases.items():
        try:
            with MPITracker(2) as tracker:
                case(tracker)
        except (ValueError, OSError, ZeroDivisionError) as error:
            (folder / f"{name}-{RANK}.txt").write_text(str(error))


def overlap(folder):
    """Rank 0 fills a second block while the first one's sum waits for rank 1."""
    tracker = MPITracker(2).partial_fit(NOISE[:0])
    while RANK == 1 and not (folder / "ahead").exists():
        time.sleep(0.01)
    tracker.partial_fit(NOISE[:63])
    (folder / "ahead").touch()
    tracker.partial_fit(NOISE[63:])


def stop_one_rank(how):
    def job(folder):
        tracker = MPITracker(2).partial_fit(NOISE)
        if RANK == 1:
            how()
        tracker.partial_fit(NOISE).gather()

    return job


def before_the_tracker(folder):
    if RANK == 1:
        np.load(folder / "absent.npy")
    MPITracker(2).partial_fit(NOISE)


uncaught = stop_one_rank(lambda: int("unplugged"))
exits = stop_one_rank(sys.exit)
killed = stop_one_rank(lambda: os.kill(os.getpid(), signal.SIGKILL))

if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
