"""Figure 3 of Marchioni et al., and a sweep over the tuning ranges of their Table II."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from eigenstream.datasets import make_spiked
from eigenstream.papers.settings import CASES, Case
from eigenstream.trackers import frames

CHECKPOINTS = (1, 2, 5, 10, 15, 20, 30, 40, 50, 70, 100, 140, 200, 300, 500, 1000)
BATCH = "Batch SVD"


@dataclass(frozen=True)
class Spread:
    """The quartiles of the trials' errors, at each of ``x``."""

    x: ndarray
    low: ndarray
    median: ndarray
    high: ndarray

    @classmethod
    def of(cls, x: Sequence[float], errors: Sequence[Sequence[float]]) -> "Spread":
        return cls(np.array(x), *np.quantile(errors, [0.25, 0.5, 0.75], axis=0))

    def at(self, x: float) -> float:
        """The median at one of ``x``."""
        return float(self.median[self.x.tolist().index(x)])


@dataclass(frozen=True)
class Tuning:
    """A row of Table II, in the paper's notation, and the values at which we try it."""

    symbol: str
    keyword: str
    chosen: float
    printed_range: tuple[float, float]
    values: tuple[float, ...]
    power: int = 1  # ISVD's β weighs singular values, where a forgetting factor weighs energy

    def setting(self, value: float) -> dict[str, float]:
        return {self.keyword: value**self.power}


def _rate(chosen: float, values: tuple[float, ...] = (0.001, 0.01, 0.1, 1, 10, 100)) -> Tuning:
    return Tuning("γ", "learning_rate", chosen, (0.001, 100), values)


_MEMORIES = "β", "forgetting_factor"
_BETAS = (0.7, 0.999), (0.7, 0.8, 0.9, 0.97, 0.99, 0.999)
TUNINGS = {
    "Oja": _rate(1),
    "Krasulina": _rate(0.1),
    "PAST": Tuning(*_MEMORIES, 0.99, *_BETAS),
    "ISVD": Tuning(*_MEMORIES, 0.9, *_BETAS, power=2),
    "GROUSE": Tuning("α", "alpha", 0.2, (0, 0.5), (0, 0.1, 0.2, 0.3, 0.4, 0.5)),
    "Minor Oja": _rate(0.1),
    "Minor Krasulina": _rate(0.1),
    "HFRANS": _rate(1, (0.001, 0.01, 0.1, 0.3, 1, 1.9)),  # it is defined only below 2
}


@dataclass(frozen=True)
class Draw:
    """One draw of the paper's data, with its true subspaces and a random start for each."""

    X: ndarray
    signal: ndarray
    noise: ndarray
    start: ndarray

    def tracker(self, case: Case, **changes: Any) -> Any:
        """At the paper's settings, and ready to learn."""
        return case.tracker(init=self.start[: len(self.truth(case))], **changes)

    def truth(self, case: Case) -> ndarray:
        return self.noise if case.is_minor else self.signal


def draw_trials(trials: int, n_samples: int) -> Iterator[Draw]:
    for seed in range(trials):
        X, signal = make_spiked(n_samples, dtype=np.float32, random_state=seed)
        noise = frames.complement(signal)
        yield Draw(X, signal, noise, frames.random(noise.shape, X.dtype, seed))


def printed_error(truth: ndarray, iterate: ndarray) -> float:
    """Error (17) of the raw iterate, which for PAST is only roughly orthonormal."""
    return float(np.linalg.norm(truth - (truth @ iterate.T) @ iterate))


def figure_3(trials: int = 100, checkpoints: Sequence[int] = CHECKPOINTS) -> dict[str, Spread]:
    """Each method's error after so many samples, and that of batch SVD as a yardstick."""
    errors: dict[str, list[list[float]]] = {label: [] for label in (*CASES, BATCH)}
    for trial in draw_trials(trials, checkpoints[-1]):
        blocks = np.split(trial.X, checkpoints[:-1])
        for label, case in CASES.items():
            tracker, truth = trial.tracker(case), trial.truth(case)
            errors[label].append(
                [printed_error(truth, tracker.partial_fit(b).basis_) for b in blocks]
            )
        batches = [_batch_svd(trial.X[:count], len(trial.signal)) for count in checkpoints]
        errors[BATCH].append([printed_error(trial.signal, rows) for rows in batches])
    return {label: Spread.of(checkpoints, found) for label, found in errors.items()}


def sweep(
    trials: int = 100, checkpoints: Sequence[int] = (100, 1000)
) -> dict[str, dict[int, Spread]]:
    """For each method and number of samples, the error over the range of its parameter."""
    shapes = {label: (trials, len(t.values), len(checkpoints)) for label, t in TUNINGS.items()}
    errors = {label: np.empty(shape) for label, shape in shapes.items()}
    for number, trial in enumerate(draw_trials(trials, checkpoints[-1])):
        blocks = np.split(trial.X, checkpoints[:-1])
        for label, tuning in TUNINGS.items():
            truth = trial.truth(CASES[label])
            for found, value in zip(errors[label][number], tuning.values, strict=True):
                tracker = trial.tracker(CASES[label], **tuning.setting(value))
                found[:] = [printed_error(truth, tracker.partial_fit(b).basis_) for b in blocks]
    return {
        label: {
            count: Spread.of(TUNINGS[label].values, found[..., i].tolist())
            for i, count in enumerate(checkpoints)
        }
        for label, found in errors.items()
    }


def _batch_svd(X: ndarray, size: int) -> ndarray:
    """The leading directions, from the smaller of the two Gram matrices."""
    if len(X) >= X.shape[1]:
        return np.linalg.eigh(X.T @ X)[1].T[-size:]
    return frames.orthonormal(np.linalg.eigh(X @ X.T)[1].T[-size:] @ X)
