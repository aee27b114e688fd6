"""The exact scatter of a stream that has far fewer rows than channels."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from eigenstream.trackers.covariance.exact import ROUNDING, ExactScatter, has_mixed_units
from eigenstream.trackers.covariance.gram import gram_of_columns
from eigenstream.trackers.covariance.sketch import column_energies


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
        rows = np.vstack([np.sqrt(decay) * self.factor, work])
        is_short = 2 * len(rows) < self.rank
        return ShortScatter(rows) if is_short else ExactScatter(gram_of_columns(rows))

    def added_uncentred(
        self, rows: np.ndarray, mean: np.ndarray, shift: np.ndarray
    ) -> ExactScatter:
        """This scatter plus that of ``rows`` about their ``mean``, and the row ``shift``."""
        return self.added(np.vstack([rows - mean, shift]), 1, len(rows), None)

    def eigen_of_few(self, scale: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The eigenpairs, from the rows' own small Gram matrix if that resolves them."""
        rows = self.factor / scale
        if len(rows) < count or has_mixed_units(self.diagonal / scale / scale):
            return super().eigen_of_few(scale, count)
        values, mixes = np.linalg.eigh(rows @ rows.conj().T)
        values, mixes = values[::-1][:count], mixes[:, ::-1][:, :count]
        rank = np.count_nonzero(values > ROUNDING * values[0])
        values[rank:] = 0
        found = (mixes[:, :rank] / np.sqrt(values[:rank])).conj().T @ rows
        # Centring leaves a direction with no variance, for which any orthogonal one will do.
        others = np.random.default_rng(0).normal(size=(count - rank, self.rank))
        others = np.linalg.qr((others - others @ found.conj().T @ found).T).Q.T
        directions = np.vstack([found, others])
        if np.abs(directions @ directions.conj().T - np.eye(count)).max() < 1e-11:
            return values, directions
        return super().eigen_of_few(scale, count)
