"""The incremental singular value decomposition."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from eigenstream.checks import check_choice, check_count
from eigenstream.kernels.rules import isvd
from eigenstream.trackers import frames
from eigenstream.trackers.parameters import MAX_COMPONENTS
from eigenstream.trackers.per_sample import PerSampleTracker

#: With a forgetting factor up to this, an outlier fades before it can hold a row for long.
_SHORT_MEMORY = 0.99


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
    n_spare : int or "auto"
        Further rows that are tracked but not reported. Without one, a direction that an outlier
        has displaced can never gather the energy to return. ``"auto"`` is 1, or 0 with a
        ``forgetting_factor`` up to 0.99, with ``robust``, and for the paper's start.
    """

    pimc: bool = False
    n_spare: int | str = "auto"

    _rule = isvd.Isvd
    _fixed_parameters = (*PerSampleTracker._fixed_parameters, "pimc")

    def _settings(self, n_features: int) -> dict[str, float]:
        check_choice("pimc", self.pimc, (True, False))
        if isinstance(self.n_spare, str) and self.n_spare == "auto":
            can_be_held = self.forgetting_factor > _SHORT_MEMORY and not self.robust
            n_spare = int(can_be_held and not self._starts_as_printed)
        else:
            n_spare = check_count("n_spare", self.n_spare, 0, MAX_COMPONENTS, ", or 'auto'")
        n_spare = min(n_spare, n_features - int(self.n_components))
        shared = {
            "k": int(self.n_components) + n_spare,
            "n_spare": n_spare,
            "is_factored": True,
        }
        if self.pimc:
            return {**shared, "pimc": True, "as_printed": self._starts_as_printed}
        # The singular values give the variances. They weigh all samples alike, and overstate
        # nothing unless the channels' scales have moved.
        return {**shared, "ramp": 0} | ({} if self.standardize else {"audits": False})

    def _carry_over(self, state: Any) -> None:
        old, size = self._state, len(state.basis)
        learnt = old.arrays()
        if size != len(old.basis):  # the singular vectors become the basis, with other spares
            turn = np.eye(size, len(old.basis)) @ old.rotation
            learnt["basis"] = frames.padded(old.rotation @ old.basis, size)
            learnt["rotation"] = learnt["variances.axes"] = np.eye(size)
            learnt["discarded.value"] += old.energies[size:].sum()
            for name in ("energies", "energies_carry"):
                learnt[name] = np.eye(size, len(old.basis)) @ learnt[name]
            for name in ("variances.settled", "variances.recent"):
                learnt[name] = turn @ learnt[name] @ turn.conj().T
        self._take_over(state, learnt)

    def _begin(self, state: Any) -> None:
        state.scatter = self._starts_as_printed

    def _seed_rule(self, state: Any, weight: float, variances: ndarray, rest: float) -> None:
        weight = state.variances.weight.value
        state.energies[: len(variances)] = weight * variances
        state.discarded.value = weight * rest
        state.scatter = weight * (variances.sum() + rest)

    def _find_axes(self) -> tuple[ndarray, ndarray | None]:
        state = self._state
        if state.pimc:
            return super()._find_axes()
        variances = np.minimum.accumulate(
            np.maximum(state.energies[: state.n_components], 0), dtype=float
        )
        return frames.orthonormal(self.basis_), variances / (state.variances.weight.value or 1)

    def _residual_variance(self) -> float:
        state = self._state
        if state.pimc:
            return super()._residual_variance()
        left = state.discarded.value + state.energies[state.n_components :].sum()
        return float(left / (state.variances.weight.value or 1))
