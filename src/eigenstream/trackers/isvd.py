"""The incremental singular value decomposition."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from eigenstream.checks import check_choice
from eigenstream.kernels.rules import isvd
from eigenstream.trackers import frames
from eigenstream.trackers.lifecycle import exclusive
from eigenstream.trackers.per_sample import PerSampleTracker


@dataclass(eq=False, repr=False, kw_only=True)
class ISVD(PerSampleTracker):
    """Update a rank-k SVD with each sample, in O(nk + k³). It has no step to tune.

    Brand (2006). It is the nearest to batch PCA, and the rows of ``basis_`` are the singular
    vectors. The small SVD is solved through its secular equation. Singular values start at zero,
    so the first k samples replace an ``init``; ``start_from`` gives a warm start that lasts.

    Parameters
    ----------
    pimc : bool
        Rescale the singular values to hold all the energy seen, as PIMC does (Kennedy, Taylor
        and Balzano, 2014). Its sum of energies starts at 0, so that units do not matter; with an
        ``init`` and ``center=False`` it starts at the paper's 1.
    """

    pimc: bool = False

    _rule = isvd.Isvd
    _fixed_parameters = (*PerSampleTracker._fixed_parameters, "pimc")

    @property
    @exclusive
    def basis_(self) -> ndarray:
        """The singular vectors, as rows of shape (k, n)."""
        return self._state.rotation @ self._state.basis

    def _settings(self, n_features: int) -> dict[str, float]:
        check_choice("pimc", self.pimc, (True, False))
        if self.pimc:
            return {"pimc": True}
        return {"ramp": 0}  # the singular values give the variances, and weigh all samples alike

    def _begin(self, state: Any) -> None:
        np.fill_diagonal(state.rotation, 1)
        state.scatter = self._starts_as_printed

    def _seed_rule(self, state: Any, weight: float, variances: ndarray, rest: float) -> None:
        weight = state.variances.weight.value
        state.energies = weight * variances
        state.discarded.value = weight * rest
        state.scatter = weight * (variances.sum() + rest)

    def _find_axes(self) -> tuple[ndarray, ndarray | None]:
        state = self._state
        if state.pimc:
            return super()._find_axes()
        variances = np.minimum.accumulate(np.maximum(state.energies, 0), dtype=float)
        return frames.orthonormal(self.basis_), variances / (state.variances.weight.value or 1)

    def _residual_variance(self) -> float:
        state = self._state
        if state.pimc:
            return super()._residual_variance()
        return float(state.discarded.value / (state.variances.weight.value or 1))
