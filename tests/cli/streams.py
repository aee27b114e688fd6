"""Sample files, and the command as a process of its own."""

import subprocess
import sys
from contextlib import contextmanager

import numpy as np

from eigenstream.datasets import make_spiked

NAMES = ["flow", "level", "speed", "torque", "volts", "amps"]


def readings(n_rows, seed=0):
    X, _ = make_spiked(n_rows, 6, 2, variances=[9, 4], noise_variance=0.1, random_state=seed)
    return (X + 10).round(4)


def faulty(n_rows, start, stop):
    """Readings in which `speed` alone goes wrong in rows start to stop - 1."""
    X = readings(n_rows)
    X[start:stop, 2] += 30 * (-1) ** np.arange(stop - start)
    return X


def time_of(row):
    return str(np.datetime64("2024-01-01T00:00:00") + np.timedelta64(row, "s"))


def csv_text(X, names=NAMES, first=0):
    lines = [",".join(["time", *names])]
    for row, values in enumerate(X.tolist(), first):
        lines.append(",".join([time_of(row), *(str(x) if x == x else "Bad" for x in values)]))
    return "\n".join(lines) + "\n"


def write_csv(path, X, names=NAMES, first=0):
    with open(path, "w", encoding="utf-8") as file:
        file.write(csv_text(X, names, first))
    return path


@contextmanager
def command(*arguments, **options):
    """Start the command with pipes for its three streams, and see that it ends."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    line = [sys.executable, "-m", "eigenstream", *map(str, arguments)]
    with subprocess.Popen(line, **{"text": True, "bufsize": 1} | pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()
