"""Streams for the monitor's tests."""

import numpy as np
from scipy.signal import lfilter


def normal_running(n_rows, n=12, rank=3, persistence=0.0, noise=0.1, seed=0):
    """A few hidden causes, each remembering its past, seen through noisy channels."""
    random = np.random.default_rng(seed)
    loadings = random.choice([-1, 1], (rank, n)) * random.uniform(0.5, 1.5, (rank, n))
    shocks = random.standard_normal((n_rows, rank))
    causes = lfilter([np.sqrt(1 - persistence**2)], [1, -persistence], shocks, axis=0)
    return causes @ loadings + noise * random.standard_normal((n_rows, n))


def eventful():
    """Gaps, a spike, a fault, a constant channel that moves, and a new regime at row 3,000."""
    X = np.column_stack([normal_running(6000, persistence=0.5), np.full(6000, 0.1)])
    X[np.random.default_rng(1).random(X.shape) < 0.01] = np.nan
    X[100:103] = X[700:705] = np.nan
    X[900, 2] = 1e9
    X[1500:1600, 4] += 3
    X[2200:2230, -1] = 0.2
    X[3000:, :6] += 20
    X[5500:5550, 7] -= 3
    return X


def pump(n_rows, running=1, seed=0):
    """Flow, current, pressure and vibration, which follow one slowly changing load."""
    random, t = np.random.default_rng(seed), np.arange(n_rows)
    load = (1 + 0.05 * np.sin(t / 200) + 0.01 * random.normal(size=n_rows)) * running
    noise = random.normal(size=(n_rows, 4)) * [0.5, 0.2, 0.03, 0.05]
    return load[:, None] * [100, 40, 5, 2] + noise


def shifts(n_days, start=0, lag=0.0):
    """Whether the pump runs, for 8 hours a day in minutes, and its speed with a lag."""
    is_on = (np.arange(n_days * 1440) - start) % 1440 < 480
    return is_on, lfilter([1 - lag], [1, -lag], 1.0 * is_on)


def plant(seed, n_rows, widths=(1, 2, 3, 5, 8, 20, 140)):
    """A plant of any shape: narrow or wide, quick or slow, noisy or not, in any units."""
    random = np.random.default_rng(seed)
    n = widths[seed % len(widths)]
    rank = int(random.integers(1, min(n, 4) + 1))
    persistence, noise = random.choice([0, 0.5, 0.9, 0.98]), random.choice([0.05, 0.2, 1])
    X = normal_running(n_rows, n, rank, persistence, noise, seed)
    return (X + random.normal(0, 20, n)) * 10 ** random.uniform(-3, 3, n), random
