"""Applying a fixed subspace to samples."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(eq=False)
class Projection:
    """A model at one moment: orthonormal ``components`` (k×n), ``mean`` and ``scale``."""

    components: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    is_minor: bool = False
    #: What whitening divides each score by, or None without it.
    score_scale: np.ndarray | None = None

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """The coordinates of each row in the subspace."""
        scores = self._standardized(rows).dot(self._adjoint)
        if self.score_scale is not None:
            scores /= self.score_scale
        return scores

    def sparse_scores(self, table: Any) -> np.ndarray:
        """``scores`` for a sparse table, at a cost set by its non-zeros."""
        divisors = self.scale[:, None] * (1 if self.score_scale is None else self.score_scale)
        weights = np.ascontiguousarray(self._adjoint / divisors)
        # In double precision, since centring after the product cancels digits.
        scores = table @ weights
        scores -= self.mean @ weights
        return scores.astype(self.components.dtype, copy=False)

    def residual_energy(self, rows: np.ndarray) -> np.ndarray:
        """The energy of each row outside a principal subspace, or inside a minor one."""
        deviations = self._standardized(rows)
        part = deviations.dot(self._adjoint)
        if not self.is_minor:
            # Subtracting energies instead would lose a small residual to cancellation.
            part = part.dot(self.components)
            part -= deviations
        return np.vecdot(part, part).real

    def reconstruct(self, scores: np.ndarray) -> np.ndarray:
        """The samples that ``scores`` stand for."""
        if self.score_scale is not None:
            scores = scores * self.score_scale
        rows = scores @ self.components
        rows *= self.scale
        rows += self.mean
        return rows

    @cached_property
    def _adjoint(self) -> np.ndarray:
        return self.components.conj().T

    @cached_property
    def _is_scaled(self) -> bool:
        return bool((self.scale != 1).any())

    @cached_property
    def _mean_parts(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The mean in the model's precision, and what that rounds off, each as a row."""
        rounded = self.mean[None].astype(self.components.dtype)
        rest = (self.mean - rounded).astype(rounded.dtype)
        return rounded, rest if rest.any() else None

    def _standardized(self, rows: np.ndarray) -> np.ndarray:
        # A large offset cancels exactly. NumPy is slow to mix dtypes or dimensions.
        rounded, rest = self._mean_parts
        deviations = rows - (rounded if rows.ndim > 1 else rounded[0])
        if rest is not None:
            deviations -= rest if rows.ndim > 1 else rest[0]
        if self._is_scaled:
            deviations /= self.scale
        return deviations
