"""Filling gaps with their expected value, given the rest of the row and a Gaussian model."""

from dataclasses import dataclass

import numpy as np
import scipy

from eigenstream.columns import extremes_of
from eigenstream.kernels.gaps import GUESSED_RANGE, RANGE_MARGIN
from eigenstream.trackers.covariance.exact import ExactScatter
from eigenstream.trackers.covariance.gram import on_one_thread
from eigenstream.trackers.covariance.moments import BlockMoments, channel_scale, weigh
from eigenstream.trackers.parameters import MAX_COMPONENTS

#: Readings further out than this many deviations, or times the row's median, count as that far.
_OUTLIER = 8.0
#: Numbers in one batch of small systems.
_BATCH = 2**21


def ridge_for(moments: BlockMoments) -> float:
    """What a regression adds to the correlations' diagonal: from few samples they are chance."""
    return 0.5 * len(moments.mean) / moments.effective_count + 1e-9


class Filler:
    """Regresses a row's missing channels on its observed ones, whatever their units."""

    def __init__(self, moments: BlockMoments) -> None:
        n_features = len(moments.mean)
        self._mean = moments.mean
        self._scale = channel_scale(moments.variance, moments.mean)
        norms = self._scale * np.sqrt(moments.weight or 1)
        ridge = ridge_for(moments)
        # A few rows give the same fills as their covariance does, without its inverse.
        is_short = hasattr(moments.scatter, "factor") and (
            8 * moments.count <= n_features or n_features > MAX_COMPONENTS
        )
        if isinstance(moments.scatter, ExactScatter) and not is_short:
            correlation = moments.scatter.matrix / norms
            correlation /= norms[:, None]
            correlation[np.diag_indices(n_features)] += ridge
            self._precision = _inverse(correlation)
            self._estimate = self._from_precision
        else:
            self._loadings = moments.scatter.factor / norms
            explained = (np.abs(self._loadings) ** 2).sum(axis=0)
            self._weighted = self._loadings.conj().T / (np.abs(1 - explained) + ridge)[:, None]
            self._estimate = self._from_factors

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """A copy of ``rows`` with NaN filled."""
        filled, has_gap = rows.copy(), np.isnan(rows).any(axis=1)
        gaps = np.isnan(rows := rows[has_gap])
        deviations = np.where(gaps, 0, (rows - self._mean) / self._scale)
        _clip_outliers(deviations, gaps)
        estimates = self._estimate(deviations, gaps) * self._scale + self._mean
        filled[has_gap] = np.where(gaps, estimates, rows)
        return filled

    def _from_precision(self, deviations: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        # Each system is as small as the row's number of gaps; equal sizes are solved together.
        pulls = deviations @ self._precision
        counts = gaps.sum(axis=1)
        for count in set(counts.tolist()) - {0, gaps.shape[1]}:
            alike = np.flatnonzero(counts == count)
            step = max(1, _BATCH // count**2)
            for start in range(0, len(alike), step):
                batch = alike[start : start + step]
                columns = np.nonzero(gaps[batch])[1].reshape(-1, count)
                systems = self._precision[columns[:, None, :], columns[:, :, None]]
                cells = batch[:, None], columns
                deviations[cells] = -np.linalg.solve(systems, pulls[cells][..., None])[..., 0]
        return deviations

    def _from_factors(self, deviations: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        # Factor analysis: each system is as small as the sketch's rank.
        complete = np.eye(len(self._loadings)) + self._loadings @ self._weighted
        factors = deviations @ self._weighted
        for index, absent in enumerate(map(np.flatnonzero, gaps)):
            system = complete - self._loadings[:, absent] @ self._weighted[absent]
            factors[index] = np.linalg.solve(system.T, factors[index])
        return factors @ self._loadings


@dataclass(frozen=True)
class Ranges:
    """The least and greatest of each channel's readings, or of their real and imaginary parts."""

    #: NaN where there has been no reading.
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def guessed(cls, moments: BlockMoments, seen: np.ndarray) -> "Ranges":
        """For readings whose range was not kept."""
        spread = GUESSED_RANGE * np.sqrt(moments.variance)
        spread = spread * (1 + 1j) if moments.settings.is_complex else spread
        return cls.of(np.where(seen, [moments.mean - spread, moments.mean + spread], np.nan))

    @classmethod
    def of(cls, rows: np.ndarray) -> "Ranges":
        """Those of some rows with gaps."""
        return cls(*extremes_of(_parts(rows)).astype(float))

    def joined(self, other: "Ranges") -> "Ranges":
        """Those of both sets of readings."""
        return Ranges(np.fmin(self.low, other.low), np.fmax(self.high, other.high))

    def along(self, rows: np.ndarray) -> "Ranges":
        """A row of ranges for each of some further rows, as they stand when it has been read."""
        parts = _parts(rows)
        return self.joined(Ranges(np.fmin.accumulate(parts), np.fmax.accumulate(parts)))

    def bounded(
        self, rows: np.ndarray, filled: np.ndarray, share: float = RANGE_MARGIN
    ) -> np.ndarray:
        """The filled rows, with no fill outside its channel's range by more than a share of it."""
        margin = share * (self.high - self.low)
        parts = np.fmin(np.fmax(_parts(filled), self.low - margin), self.high + margin)
        return np.where(np.isnan(rows), parts.astype(rows.real.dtype).view(rows.dtype), rows)


def _parts(rows: np.ndarray) -> np.ndarray:
    """Real rows as they are, and complex ones as pairs, both of which are NaN in a gap."""
    if rows.dtype.kind != "c":
        return rows
    return np.where(np.isnan(rows), complex(np.nan, np.nan), rows).view(rows.real.dtype)


@dataclass
class Persistence:
    """How closely each channel follows its last reading, for rows that have no reading at all."""

    last: np.ndarray
    #: The weighted sum of each channel's squared steps, and the sum of their weights.
    squared_steps: np.ndarray
    weight: float

    def follow(self, rows: np.ndarray, forgetting_factor: float) -> None:
        """Take in the steps of further rows."""
        _, weights, _ = weigh(len(rows), forgetting_factor)
        steps = np.empty(rows.shape, self.last.dtype)
        steps[0] = rows[0] - self.last if self.weight else 0
        np.subtract(rows[1:], rows[:-1], out=steps[1:], dtype=steps.dtype)
        parts = steps.view(np.float64)
        squares = (weights @ np.square(parts, out=parts)).reshape(len(self.last), -1).sum(axis=1)
        later = Persistence(rows[-1].astype(steps.dtype), squares, float(weights.sum()))
        self.merge(later, forgetting_factor ** len(rows))

    def merge(self, later: "Persistence", decay: float) -> None:
        """Take in a later part of the stream."""
        self.last = later.last.astype(self.last.dtype)
        self.squared_steps = decay * self.squared_steps + later.squared_steps
        self.weight = decay * self.weight + later.weight

    def forecast(self, moments: BlockMoments, previous: np.ndarray | None) -> np.ndarray:
        """The next row: each channel falls back to its mean as its autocorrelation suggests."""
        if_independent = 2 * self.weight * moments.variance
        correlation = np.maximum(if_independent - self.squared_steps, 0) / (if_independent + 1e-300)
        deviation = (self.last if previous is None else previous) - moments.mean
        return moments.mean + correlation * deviation


def _inverse(matrix: np.ndarray) -> np.ndarray:
    """That of a Hermitian matrix. If it is wide, Cholesky's method takes a third of the time."""
    if len(matrix) >= 256:
        factorise, invert = scipy.linalg.get_lapack_funcs(("potrf", "potri"), [matrix])
        with on_one_thread():
            factor, failure = factorise(matrix.T)
            if not failure:
                half = invert(factor, overwrite_c=True)[0]
                inverse = half.T + half.conj()
                np.fill_diagonal(inverse, half.diagonal())
                return inverse
    return np.linalg.inv(matrix)


def _clip_outliers(deviations: np.ndarray, gaps: np.ndarray) -> None:
    """Stop a spike in one channel from spreading to the channels filled from it."""
    sizes = np.abs(deviations)
    for index in np.flatnonzero(sizes.max(axis=1) > _OUTLIER):
        limit = _OUTLIER * max(1.0, np.median(sizes[index, ~gaps[index]]))
        deviations[index] *= limit / np.maximum(sizes[index], limit)
