"""The exact scatter of a stream that has far fewer rows than channels."""

from functools import cached_property

import numpy as np

from eigenstream.trackers.covariance import leading
from eigenstream.trackers.covariance.exact import (
    ROUNDING,
    ExactScatter,
    Pooling,
    eigen_of_factor,
    has_mixed_units,
)
from eigenstream.trackers.covariance.gram import gram_of_columns
from eigenstream.trackers.covariance.sketch import column_energies
from eigenstream.trackers.parameters import MAX_COMPONENTS


class ShortScatter(ExactScatter):
    """Keeps the centred rows, and forms their n×n scatter only if that is asked for."""

    def __init__(self, factor: np.ndarray) -> None:
        self.factor = factor

    @cached_property
    def matrix(self) -> np.ndarray:  # type: ignore[override]
        """The scatter of the rows."""
        return gram_of_columns(self.factor)

    @property
    def rank(self) -> int:
        """The most components that this summary can give."""
        return self.factor.shape[1]

    @property
    def diagonal(self) -> np.ndarray:
        """Each channel's sum of squares."""
        return column_energies(self.factor)

    def added(self, work: np.ndarray, pooling: Pooling) -> ExactScatter:
        """Pooled with the rows of ``work``, which are centred and end with the shift."""
        return _scatter_of(np.vstack([np.sqrt(pooling.decay) * self.factor, work]))

    def merged(self, other: ExactScatter, pooling: Pooling) -> ExactScatter:
        """Pooled with another scatter."""
        if isinstance(other, ShortScatter):
            return self.added(np.vstack([other.factor, pooling.shift]), pooling)
        return super().merged(other, pooling)

    def rows(self) -> np.ndarray:
        """New rows whose scatter this is. They follow from it alone, and show no sample."""
        return np.asarray(np.linalg.qr(self.factor, mode="r"))

    def of_rows(self, rows: np.ndarray, diagonal: np.ndarray, scale: np.ndarray) -> ExactScatter:
        """A summary of this kind for other rows."""
        return _scatter_of(np.ascontiguousarray(rows))

    def eigen(self, scale: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The eigenpairs, from the rows' own small Gram matrix if that resolves them."""
        rows = self.factor / scale
        if len(rows) and not has_mixed_units(self.diagonal / scale / scale):
            values, mixes = leading.eigenpairs(rows @ rows.conj().T, min(count, len(rows)))
            rank = int(np.count_nonzero(values > ROUNDING * values[0]))
            found = mixes[:rank] / np.sqrt(values[:rank, None]) @ rows
            # Past the rank there is no variance, and any orthogonal directions will do.
            others = np.random.default_rng(0).normal(size=(count - rank, self.rank))
            others = np.linalg.qr((others - others @ found.conj().T @ found).T).Q.T
            directions = np.vstack([found, others])
            if np.abs(directions @ directions.conj().T - np.eye(count)).max() < 1e-11:
                return np.pad(values[:rank], (0, count - rank)), directions
        return eigen_of_factor(rows, count)


def _scatter_of(rows: np.ndarray) -> ExactScatter:
    """The rows, while they are the smaller summary or their scatter would be too large."""
    length, width = rows.shape
    is_short = 2 * length < width or width > MAX_COMPONENTS
    return ShortScatter(rows) if is_short else ExactScatter(gram_of_columns(rows))
