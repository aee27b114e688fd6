"""The exact scatter of a stream that has far fewer rows than channels."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from eigenstream.trackers.covariance import leading
from eigenstream.trackers.covariance.exact import (
    ROUNDING,
    ExactScatter,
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

    def added(
        self,
        work: np.ndarray,
        decay: float,
        weight: float,
        scale_of: Callable[[np.ndarray], np.ndarray] | None,
    ) -> ExactScatter:
        """This scatter times ``decay``, plus that of the rows of ``work``."""
        return _scatter_of(np.vstack([np.sqrt(decay) * self.factor, work]))

    def added_uncentred(
        self, rows: np.ndarray, mean: np.ndarray, shift: np.ndarray
    ) -> ExactScatter:
        """This scatter plus that of ``rows`` about their ``mean``, and the row ``shift``."""
        return _scatter_of(np.vstack([self.factor, rows - mean, shift]))

    def merged(
        self,
        other: ExactScatter,
        decay: float,
        shift: np.ndarray,
        scale_of: Callable[[np.ndarray], np.ndarray] | None,
    ) -> ExactScatter:
        """This scatter times ``decay``, plus ``other`` and the row ``shift``."""
        if isinstance(other, ShortScatter):
            return self.added(np.vstack([other.factor, shift]), decay, 0, None)
        return super().merged(other, decay, shift, scale_of)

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
