"""What Marchioni et al. leave out: default settings, harder data, drift, gaps and cost.

Errors are ``metrics.subspace_error``. All methods learn the same float32 samples.
"""

import tracemalloc
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray
from sklearn.datasets import load_digits

from eigenstream.datasets import PLANT, TENNESSEE_EASTMAN, Record, make_spiked
from eigenstream.io import open_source
from eigenstream.metrics import subspace_error
from eigenstream.papers.contenders import Contender, contenders, signal_found
from eigenstream.papers.speed import Timing, pace
from eigenstream.trackers import frames

#: Samples, and the true basis at their end.
Dataset = tuple[ndarray, ndarray]
#: A figure for each method and each condition.
Scores = dict[str, dict[str, float]]

_MILD = {"n_features": 30, "n_components": 4, "variances": [8, 4, 2, 1], "noise_variance": 0.01}
SPECTRA: dict[str, dict[str, Any]] = {
    "Flat": {"n_features": 100, "n_components": 10, "noise_variance": 0.001},
    "Steep": _MILD | {"variances": [1000, 100, 10, 1]},
    "Noisy": _MILD | {"n_features": 64, "noise_variance": 0.5},
}
_SAMPLES = 1000


@dataclass(frozen=True)
class Tuned:
    """Errors under the defaults, and under the best fixed setting."""

    default: float
    setting: dict[str, Any]
    tuned: float
    default_in_other_units: float
    tuned_in_other_units: float


@dataclass(frozen=True)
class MethodCost:
    narrow: Timing  # n = 100
    wide: Timing  # n = 1,000
    memory: int  # the bytes that a fitted tracker holds, for n = 100


@dataclass(frozen=True)
class Comparison:
    trials: int
    tuning: dict[str, Tuned]
    spectra: Scores
    real: Scores
    drift: Scores
    gaps: Scores
    costs: dict[str, MethodCost]


def compare(trials: int = 10, methods: Sequence[Contender] | None = None) -> Comparison:
    """Run every experiment. Each figure is the median of ``trials`` draws and random starts."""
    methods = contenders() if methods is None else methods
    return Comparison(
        trials,
        tuning(methods, trials),
        spectra(methods, trials),
        real_data(methods, trials),
        drift(methods, trials),
        gaps(methods, trials),
        costs(methods),
    )


def tuning(methods: Sequence[Contender], trials: int) -> dict[str, Tuned]:
    """Tune on a few draws of the paper's data; score on others, and on those times 1,000."""
    streams = _draw(_SAMPLES, SPECTRA["Flat"], range(trials))
    practice = _draw(_SAMPLES, SPECTRA["Flat"], range(trials, trials + 3))
    rescaled = [(1000 * X, truth) for X, truth in streams]

    def tune(method: Contender) -> Tuned:
        best = min(method.candidates(), key=lambda setting: _error(method, practice, **setting))
        return Tuned(
            _error(method, streams),
            best,
            _error(method, streams, **best),
            _error(method, rescaled),
            _error(method, rescaled, **best),
        )

    return {method.label: tune(method) for method in methods}


def spectra(methods: Sequence[Contender], trials: int) -> Scores:
    """Errors under the defaults, early and late, on each of ``SPECTRA``."""
    scores: Scores = {method.label: {} for method in methods}
    for name, spectrum in SPECTRA.items():
        streams = _draw(10 * _SAMPLES, spectrum, range(trials))
        for count in (_SAMPLES // 5, 10 * _SAMPLES):
            beginnings = [(X[:count], truth) for X, truth in streams]
            for method in methods:
                scores[method.label][f"{name}, {count:,}"] = _error(method, beginnings)
    return scores


def real_data(methods: Sequence[Contender], trials: int) -> Scores:
    """The variance captured after one pass in recorded order, as a share of batch PCA's."""
    records = {
        "Digits": (load_digits().data, 8),
        "Plant": (_standardised(PLANT), 5),
        "Tennessee Eastman": (_standardised(TENNESSEE_EASTMAN), 5),
    }

    def share(method: Contender, X: ndarray, k: int) -> float:
        covariance = np.cov(X.T)
        found = [signal_found(method.seek((k, X.shape[1]), s).fit(X)) for s in range(trials)]
        captured = np.median([np.vdot(rows @ covariance, rows) for rows in found])
        return float(captured / np.linalg.eigvalsh(covariance)[-k:].sum())

    return _score(methods, records, share)


def drift(methods: Sequence[Contender], trials: int) -> Scores:
    """Errors while the subspace turns steadily, and some time after it has jumped."""
    turning = [_turned(np.linspace(0, np.pi / 2, 5000), seed) for seed in range(trials)]
    conditions = {f"Turning, β = {b:g}": (turning, b) for b in (1, 0.999, 0.99, 0.9)}
    for after in (100, 300, 1000):
        angles = np.repeat([0, np.pi / 2], [_SAMPLES, after])
        jumped = [_turned(angles, seed) for seed in range(trials)]
        conditions[f"{after:,} after a jump"] = jumped, 0.99
    return _score(methods, conditions, lambda m, data, b: _error(m, data, forgetting_factor=b))


def gaps(methods: Sequence[Contender], trials: int) -> Scores:
    """Errors with ``missing="fill"``, when readings are lost at random."""
    random, streams = np.random.default_rng(0), _draw(2 * _SAMPLES, _MILD, range(trials))
    conditions = {
        f"{share:.0%} lost": (
            [(np.where(random.random(X.shape) < share, np.nan, X), truth) for X, truth in streams],
        )
        for share in (0, 0.1, 0.5, 0.8)
    }
    return _score(methods, conditions, lambda m, data: _error(m, data, missing="fill"))


def costs(methods: Sequence[Contender]) -> dict[str, MethodCost]:
    """The time of a sample under the defaults, for a signal in 10 dimensions."""
    (narrow, basis), (wide, wide_basis) = (
        make_spiked(count, n, dtype=np.float32, random_state=0)
        for count, n in ((4096, 100), (1024, 1000))  # whole blocks of StreamingPCA's
    )

    def cost(method: Contender) -> MethodCost:
        return MethodCost(
            pace(method.seek(basis.shape, 0), narrow, singles=50),
            pace(method.seek(wide_basis.shape, 0), wide, singles=20),
            _bytes_held(lambda: method.seek(basis.shape, 0).fit(narrow)),
        )

    return {method.label: cost(method) for method in methods}


def _bytes_held(make: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        _kept = make()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def _score(
    methods: Sequence[Contender], conditions: dict[str, Any], figure: Callable[..., float]
) -> Scores:
    return {
        m.label: {name: figure(m, *given) for name, given in conditions.items()} for m in methods
    }


def _error(method: Contender, streams: Sequence[Dataset], **settings: Any) -> float:
    errors = [
        subspace_error(truth, signal_found(method.seek(truth.shape, seed, **settings).fit(X)))
        for seed, (X, truth) in enumerate(streams)
    ]
    return float(np.median(errors))


def _draw(n_samples: int, spectrum: dict[str, Any], seeds: Iterable[int]) -> list[Dataset]:
    return [make_spiked(n_samples, **spectrum, dtype=np.float32, random_state=s) for s in seeds]


def _turned(angles: ndarray, seed: int) -> Dataset:
    """Every direction of the signal turns away from it, by the given angle at each sample."""
    ((X, basis),) = _draw(len(angles), _MILD, [seed])
    away = frames.complement(basis)[: len(basis)]
    cos, sin = np.cos(angles)[:, None], np.sin(angles)[:, None]
    along, across = X @ basis.T, X @ away.T
    X += ((cos - 1) * along - sin * across) @ basis + (sin * along + (cos - 1) * across) @ away
    return X, cos[-1] * basis + sin[-1] * away


def _standardised(record: Record) -> ndarray:
    """The complete rows of the channels that vary, each scaled to unit variance."""
    with open_source(record.path) as source:
        X = np.vstack([block.values for block in source])
    X = X[:, np.isnan(X).mean(axis=0) < 0.01]
    X = X[~np.isnan(X).any(axis=1)]
    X = X[:, np.ptp(X, axis=0) > 0]
    return X / X.std(axis=0)
