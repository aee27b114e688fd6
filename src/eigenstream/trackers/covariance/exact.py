"""The whole scatter matrix, for streams narrow enough that it is the cheapest summary."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from eigenstream.trackers.covariance import leading
from eigenstream.trackers.covariance.gram import RESOLVED, ROUNDING, gram_of_columns


class Pooling(NamedTuple):
    """How a later part of a stream joins the scatter of the past."""

    #: The factor that the past takes, and the later part's weight.
    decay: float
    weight: float
    #: The row that the difference of the two means adds.
    shift: np.ndarray
    #: With standardizing, gives the channels' scales from the pooled diagonal.
    scale_of: Callable[[np.ndarray], np.ndarray] | None


@dataclass(eq=False)
class ExactScatter:
    """Σ w·dᴴd over the centred rows d, as an n×n matrix. A row costs n² operations."""

    matrix: np.ndarray

    @property
    def rank(self) -> int:
        """The most components that this summary can give."""
        return len(self.matrix)

    @property
    def diagonal(self) -> np.ndarray:
        """Each channel's sum of squares."""
        return self.matrix.diagonal().real

    def added(self, work: np.ndarray, pooling: Pooling) -> "ExactScatter":
        """Pooled with the rows of ``work``, which are centred and end with the shift."""
        return self._plus(gram_of_columns(work), pooling.decay)

    def added_products(
        self, products: np.ndarray, mean: np.ndarray, pooling: Pooling
    ) -> "ExactScatter":
        """Pooled with rows that have this Gram matrix, and whose small ``mean`` is still in it."""
        shift = pooling.shift
        matrix = np.array([shift, -pooling.weight * mean]).conj().T @ np.array([shift, mean])
        matrix += products
        return self._plus(matrix, pooling.decay)

    def merged(self, other: "ExactScatter", pooling: Pooling) -> "ExactScatter":
        """Pooled with another scatter."""
        matrix = other.matrix + np.outer(pooling.shift.conj(), pooling.shift)
        return self._plus(matrix, pooling.decay)

    def _plus(self, matrix: np.ndarray, decay: float) -> "ExactScatter":
        matrix += self.matrix if decay == 1 else decay * self.matrix
        return ExactScatter(matrix)

    def rows(self) -> np.ndarray:
        """New rows whose scatter this is."""
        factor, spreads = _cholesky_of_correlations(self.matrix)
        return factor * spreads

    def of_rows(self, rows: np.ndarray, diagonal: np.ndarray, scale: np.ndarray) -> "ExactScatter":
        """A summary of this kind for other rows."""
        return ExactScatter(rows.conj().T @ rows)

    def scaled(self, scale: np.ndarray) -> np.ndarray:
        """The scatter of the channels divided by ``scale``, which must not be written to."""
        return self.matrix if (scale == 1).all() else self.matrix / scale / scale[:, None]

    def eigen(self, scale: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The leading eigenvalues of the scaled scatter, and their directions as rows."""
        matrix = self.scaled(scale)
        values, directions = leading.eigenpairs(matrix, count)
        if values[-1] < RESOLVED * values[0] and has_mixed_units(matrix.diagonal().real):
            factor, spreads = _cholesky_of_correlations(matrix)
            return eigen_of_factor(factor * spreads, count)
        return np.maximum(values, 0), np.ascontiguousarray(directions)


def has_mixed_units(energies: np.ndarray) -> bool:
    """Whether some channel that varies has over a hundred times the spread of another."""
    return bool(energies.max() > 1e4 * energies.min(initial=np.inf, where=energies > 0))


def _cholesky_of_correlations(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A factor with a row for each of the rank, and the channels' spreads, in O(n²·rank).

    Correlations have no units, so large channels cannot drown small ones.
    """
    spreads = np.sqrt(np.maximum(matrix.diagonal().real, 0))
    units = np.where(spreads > 0, spreads, 1)
    factorise = scipy.linalg.get_lapack_funcs("pstrf", [matrix])
    triangle, pivots, rank, _ = factorise(matrix / units / units[:, None], tol=10 * ROUNDING)
    return np.triu(triangle[:rank])[:, np.argsort(pivots)], spreads


def eigen_of_factor(factor: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The eigenpairs of some rows' scatter, which stay accurate when the channels' units differ."""
    rank = len(factor)
    factor = np.pad(factor, ((0, max(count - rank, 0)), (0, 0)))
    # The SVD is most accurate with the largest columns first.
    order = np.argsort(-np.linalg.norm(factor, axis=0))
    _, roots, directions = np.linalg.svd(factor[:, order], full_matrices=False)
    roots[rank:] = 0
    return roots[:count] ** 2, np.ascontiguousarray(directions[:count, np.argsort(order)])
