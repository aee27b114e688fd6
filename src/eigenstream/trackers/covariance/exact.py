"""The whole scatter matrix, for streams narrow enough that it is the cheapest summary."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from eigenstream.trackers.covariance.gram import gram_of_columns


@dataclass(frozen=True)
class ExactScatter:
    """Σ w·dᴴd over the centred rows d, as an n×n matrix. A row costs n² operations."""

    matrix: np.ndarray

    #: Rows that ``added`` needs free at the top of its work array.
    headroom = 0

    @property
    def rank(self) -> int:
        """The most components that this summary can give."""
        return len(self.matrix)

    @property
    def diagonal(self) -> np.ndarray:
        """Each channel's sum of squares."""
        return self.matrix.diagonal().real

    def added(
        self,
        work: np.ndarray,
        decay: float,
        weight: float,
        scale_of: Callable[[np.ndarray], np.ndarray] | None,
    ) -> "ExactScatter":
        """This scatter times ``decay``, plus that of the rows of ``work``."""
        matrix = gram_of_columns(work)
        matrix += self.matrix if decay == 1 else decay * self.matrix
        return ExactScatter(matrix)

    def added_uncentred(
        self, rows: np.ndarray, mean: np.ndarray, shift: np.ndarray
    ) -> "ExactScatter":
        """This scatter plus that of ``rows`` about their small ``mean``, and the row ``shift``."""
        matrix = gram_of_columns(rows)
        matrix += np.array([shift, -len(rows) * mean]).conj().T @ np.array([shift, mean])
        matrix += self.matrix
        return ExactScatter(matrix)

    def merged(
        self,
        other: "ExactScatter",
        decay: float,
        shift: np.ndarray,
        scale_of: Callable[[np.ndarray], np.ndarray] | None,
    ) -> "ExactScatter":
        """This scatter times ``decay``, plus ``other`` and the row ``shift``."""
        return ExactScatter(decay * self.matrix + other.matrix + np.outer(shift.conj(), shift))

    def eigen(self, scale: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The leading eigenvalues of the scaled scatter, and their directions as rows."""
        values, vectors = np.linalg.eigh(self.matrix / scale / scale[:, None])
        directions = vectors[:, ::-1][:, :count].conj().T
        return np.maximum(values[::-1][:count], 0), np.ascontiguousarray(directions)
