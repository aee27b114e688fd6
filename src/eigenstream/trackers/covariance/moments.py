"""The weighted mean and scatter of a stream, pooled block by block (Chan, Golub and LeVeque)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from eigenstream.trackers.covariance.exact import ExactScatter, Pooling
from eigenstream.trackers.covariance.gram import gram_of_columns
from eigenstream.trackers.covariance.precision import Allowance, Tolerance, integers_pay
from eigenstream.trackers.parameters import MAX_COMPONENTS

#: A spread below this share of the mean is the mean's own rounding error.
_ROUNDING = 1e-13
#: Products in single precision underflow below this variance.
_LEAST_SINGLE = 1e-25


class CovarianceSettings(NamedTuple):
    """What the arithmetic needs of StreamingPCA's parameters."""

    n_features: int
    #: The components to compute, which is all of them where the number is not fixed.
    n_components: int
    forgetting_factor: float
    center: bool
    standardize: bool
    is_complex: bool
    #: Whether ``n_components`` was given as a count.
    has_fixed_size: bool
    #: The share of the variance that it gave instead, or 0.
    share: float
    #: Whether the samples are float32.
    is_single: bool
    fills_gaps: bool

    @property
    def may_round(self) -> bool:
        """Whether products may have less than double precision, if the variances bear it."""
        has_share = self.share > 0 and self.n_features <= MAX_COMPONENTS
        has_cut = has_share or self.n_components < self.n_features
        return self.is_single and has_cut and self.forgetting_factor == 1

    @property
    def dtype(self) -> np.dtype:
        """The type in which everything accumulates."""
        return np.dtype(np.complex128 if self.is_complex else np.float64)


def channel_scale(variance: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Each channel's standard deviation, or 1 where the channel is constant."""
    deviation = np.sqrt(variance)
    return np.where(deviation > np.maximum(_ROUNDING * np.abs(mean), 1e-140), deviation, 1.0)


def constant_kept(mean: np.ndarray, last: np.ndarray) -> np.ndarray:
    """A block's mean, in which a constant channel has exactly its ``last`` value."""
    return np.where(np.abs(mean - last) <= _ROUNDING * np.abs(mean), last, mean)


def pool_means(
    past: float, past_mean: np.ndarray, weight: float, mean: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of two weighted parts, and the row that their difference adds to the scatter."""
    difference, total = mean - past_mean, past + weight
    return mean - difference * (past / total), difference * np.sqrt(past * weight / total)


def weigh(
    length: int, forgetting_factor: float, sample_weight: np.ndarray | None = None
) -> tuple[int, np.ndarray, float]:
    """The samples that a block stands for, its rows' weights, and the samples' squared weights.

    A row of weight w stands for ⌈w⌉ samples in a row, which share that weight.
    """
    if sample_weight is None:
        ages = np.arange(length - 1.0, -1, -1)
        weights = forgetting_factor**ages if forgetting_factor < 1 else np.ones(length)
        return length, weights, float(weights @ weights)
    copies = np.ceil(sample_weight)
    each, ages = sample_weight / copies, copies.sum() - np.cumsum(copies)

    def sum_over_copies(ratio: float) -> np.ndarray:
        return ratio**ages * (1 - ratio**copies) / (1 - ratio) if ratio < 1 else copies

    squared_weight = float(each**2 @ sum_over_copies(forgetting_factor**2))
    return int(copies.sum()), each * sum_over_copies(forgetting_factor), squared_weight


@dataclass(frozen=True)
class BlockMoments:
    """A summary of ``count`` samples. It never changes, so that reading has no side effect."""

    settings: CovarianceSettings
    count: int
    #: The sum of the samples' weights, and of their squares.
    weight: float
    squared_weight: float
    #: Zero without centring.
    mean: np.ndarray
    #: An ExactScatter or a SketchedScatter.
    scatter: Any
    #: The ``Allowance`` for rounding that these samples have left unused, as far as is known.
    credit: float = 0.0

    @property
    def variance(self) -> np.ndarray:
        """Each channel's weighted mean squared deviation."""
        return self.scatter.diagonal / (self.weight or 1)

    @property
    def scale(self) -> np.ndarray:
        """What each channel is divided by."""
        if self.settings.standardize:
            return channel_scale(self.variance, self.mean)
        return np.ones(len(self.mean))

    @property
    def degrees_of_freedom(self) -> float:
        """What turns scatter into unbiased variance: N − 1 without forgetting."""
        if not self.settings.center or self.count < 2:
            return self.weight or 1
        return max(self.weight - self.squared_weight / self.weight, 1e-16 * self.weight)

    @property
    def effective_count(self) -> float:
        """How many samples of equal weight would say as much."""
        return self.weight**2 / self.squared_weight if self.squared_weight else 1.0

    def work_array(self, n_rows: int) -> np.ndarray:
        """Room for ``n_rows`` centred rows, and the means' difference."""
        return np.empty((n_rows + 1, len(self.mean)), self.settings.dtype)

    def after(
        self,
        rows: np.ndarray,
        work: np.ndarray | None = None,
        sample_weight: np.ndarray | None = None,
    ) -> "BlockMoments":
        """The moments once ``rows`` have followed. ``work`` is a ``work_array`` to reuse."""
        if len(rows) == 0:
            return self
        settings = self.settings
        rows = rows.astype(settings.dtype, copy=False)
        is_uneven = settings.forgetting_factor < 1 or sample_weight is not None
        count, weights, squared_weight = weigh(len(rows), settings.forgetting_factor, sample_weight)
        weight = float(weights.sum())
        mean = self.mean
        if settings.center:
            mean = (weights @ rows.view(np.float64)).view(rows.dtype) / weight
            mean = constant_kept(mean, rows[-1])
        pooled, pooling = self.pooled(count, weight, squared_weight, mean, credit=count)

        # An offset within the spread cannot cancel digits, so such rows need no centred copy.
        has_matrix = type(self.scatter) is ExactScatter
        if has_matrix and not is_uneven and (np.abs(mean) ** 2 <= self.variance).all():
            return pooled(self.scatter.added_products(gram_of_columns(rows), mean, pooling))

        work = self.work_array(len(rows)) if work is None else work[: len(rows) + 1]
        np.subtract(rows, mean, out=work[:-1])
        if is_uneven:
            work[:-1] *= np.sqrt(weights)[:, None]
        work[-1] = pooling.shift
        return pooled(self.scatter.added(work, pooling))

    def after_single(
        self, rows: np.ndarray, tolerance: Tolerance, expected: float, work: np.ndarray
    ) -> "BlockMoments | None":
        """``after`` for float32 samples, or None if rounding would show."""
        length, variance = len(rows), self.variance
        if ((variance > 0) & (variance < _LEAST_SINGLE)).any():
            return None
        still = np.flatnonzero((variance == 0) & self.settings.standardize)
        if (rows[:, still] != self.mean[still]).any():  # a first move, whose scale is unknown
            return None
        is_exact, scale = isinstance(self.scatter, ExactScatter), self.scale
        origin, found = self.mean.astype(np.float32), None
        allowance = Allowance(tolerance, scale, self.credit)
        work = work.view(np.float32).reshape(-1, len(origin))[: length + 1]
        with np.errstate(all="ignore"):  # overflow fails the test below
            if is_exact and integers_pay(length, len(origin), expected):
                from eigenstream.kernels.integer_gram import integer_gram

                found = integer_gram(
                    rows.astype(np.float32, copy=False), origin, allowance, self.count
                )
            if found:
                products, sums = found
            else:
                # An offset within the spread cannot cancel digits, so it needs no centred copy.
                if (self.mean**2 <= variance).all() and rows.dtype == np.float32:
                    origin[:] = 0
                else:
                    rows = np.subtract(rows, origin, out=work[:-1])
                sums = np.ones(length, np.float32) @ rows
            offset = sums.astype(float) / length * self.settings.center
            earned = allowance.credit - self.credit if found else length
            pooled, pooling = self.pooled(length, length, length, origin + offset, earned)
            if is_exact:
                products = products if found else gram_of_columns(rows)
                scatter = self.scatter.added_products(products, offset, pooling)
            else:
                np.subtract(rows, offset.astype(np.float32), out=work[:-1])
                work[-1] = pooling.shift
                scatter = self.scatter.added(work, pooling)
            gained = scatter.diagonal - self.scatter.diagonal + length * offset**2
        is_fine = tolerance.allows_single(gained @ scale**-2 / length)
        return pooled(scatter) if is_fine else None

    def emptied(self) -> "BlockMoments":
        """Moments that count these samples, but hold nothing of them."""
        length = 0 if isinstance(self.scatter, ExactScatter) else self.scatter.rank
        nothing = np.zeros((length, len(self.mean)), self.settings.dtype)
        scatter = self.scatter.of_rows(nothing, np.zeros(len(self.mean)), self.scale)
        return BlockMoments(self.settings, self.count, 0.0, 0.0, self.mean, scatter)

    def merged(self, later: "BlockMoments") -> "BlockMoments":
        """The moments of this stream followed by another, which must not be empty."""
        totals = later.count, later.weight, later.squared_weight
        pooled, pooling = self.pooled(*totals, later.mean, later.credit)
        return pooled(self.scatter.merged(later.scatter, pooling))

    def pooled(
        self, count: int, weight: float, squared_weight: float, mean: np.ndarray, credit: float
    ) -> tuple[Callable[[Any], "BlockMoments"], Pooling]:
        """With a later part: what makes the moments from a scatter, and how to pool that."""
        decay = self.settings.forgetting_factor**count
        past = decay * self.weight
        mean, shift = pool_means(past, self.mean, weight, mean)
        totals = self.count + count, past + weight, decay**2 * self.squared_weight + squared_weight

        def scale_of(diagonal: np.ndarray) -> np.ndarray:
            return channel_scale(diagonal / (past + weight), mean)

        pooled = partial(BlockMoments, self.settings, *totals, mean, credit=self.credit + credit)
        is_scaled = self.settings.standardize
        return pooled, Pooling(decay, weight, shift, scale_of if is_scaled else None)
