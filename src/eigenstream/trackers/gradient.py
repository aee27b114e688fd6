"""The trackers that take a gradient step for each sample."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from eigenstream.checks import check_choice, check_number
from eigenstream.kernels.rules import grouse, hfrans, krasulina, oja
from eigenstream.trackers import frames
from eigenstream.trackers.lifecycle import exclusive
from eigenstream.trackers.per_sample import PerSampleTracker, number_or_none

#: A sweep rescales every row, so each is reorthogonalised at least once in this many samples.
SWEEP_PERIOD = 128


class GradientTracker(PerSampleTracker):
    """A tracker with a step that is a number or ``"auto"``."""

    def _step_settings(self, n_features: int, rate: float | None) -> dict[str, float]:
        freedom = math.sqrt(self.n_components * (n_features - self.n_components))
        return {"automatic": rate is None, "rate": rate or 0, "freedom": freedom}

    def _complement_settings(self, n_features: int, choice: Any, pays: bool) -> dict[str, float]:
        check_choice("complement", choice, ("auto", True, False))
        if not self.is_minor:
            if choice is True:
                raise ValueError("complement=True stores a minor subspace. Set subspace='minor'.")
            return {}
        lacking = int(n_features - self.n_components)
        wanted = pays and lacking < self.n_components if choice == "auto" else choice
        if wanted and lacking:
            return {"minor": True, "complement": True, "k": lacking, "spans_noise": False}
        return {"minor": True}

    @property
    @exclusive
    def basis_(self) -> ndarray:
        """The raw iterate, of shape (k, n); for a stored complement, rows with its span."""
        rows = super().basis_
        return frames.complement(rows).astype(rows.dtype) if self._state.complement else rows

    def _seed_rule(self, state: Any, weight: float, variances: ndarray, rest: float) -> None:
        state.coupling = weight * math.sqrt(variances.sum() * rest)
        state.noise = weight * rest


@dataclass(eq=False, repr=False, kw_only=True)
class SweepingTracker(GradientTracker):
    """What Oja's and Krasulina's trackers share."""

    subspace: str = "principal"
    learning_rate: float | str = "auto"
    decay: float = 0.0
    complement: bool | str = "auto"

    _fixed_parameters = (*GradientTracker._fixed_parameters, "subspace", "complement")
    _prefers_complement = True

    @property
    def is_minor(self) -> bool:
        return self.subspace == "minor"

    def _settings(self, n_features: int) -> dict[str, float]:
        check_choice("subspace", self.subspace, ("principal", "minor"))
        check_number("decay", self.decay, 0, 1)
        rate = number_or_none("learning_rate", self.learning_rate, 0, math.inf)
        if rate is None and self.decay:
            raise ValueError(
                f"decay={self.decay} needs a numeric learning_rate. The automatic step falls by "
                "itself, as far as forgetting_factor lets it."
            )
        return {
            "decay": self.decay,
            "least_rows": min(self.n_components / SWEEP_PERIOD, 1),
            **self._step_settings(n_features, rate),
            **self._complement_settings(n_features, self.complement, self._prefers_complement),
        }


class Oja(SweepingTracker):
    """Oja's rule, U ← Ω(U + γ·x·yᴴ), in O(nk) a sample. With small steps its rows are eigenvectors.

    Oja and Karhunen (1985). The QR factorisation Ω is done in closed form, in one pass.

    Parameters
    ----------
    subspace : {"principal", "minor"}
        Seek the directions of most variance, or of least.
    learning_rate : float or "auto"
        γ, in the inverse units of ‖x‖². ``"auto"`` suits data in any units.
    decay : float in [0, 1]
        The step at sample t is ``learning_rate / t**decay``.
    complement : bool or "auto"
        Store the n − k directions that a minor subspace lacks. That is cheaper when k > n/2, but
        gives up the eigenvectors, so ``"auto"`` does not.
    """

    _rule = oja.OjaRule
    _prefers_complement = False

    def _settings(self, n_features: int) -> dict[str, float]:
        return super()._settings(n_features) | {
            "knows_scores": False
        }  # its scores are in another frame

    def _begin(self, state: Any) -> None:
        np.fill_diagonal(state.rotation, 1)

    def _frame(self) -> ndarray:
        return np.linalg.solve(frames.double(self._state.rotation), self._state.basis)


class Krasulina(SweepingTracker):
    """Krasulina's rule, U ← Ω(U + γ·r·yᴴ), in O(nk) a sample.

    Krasulina (1969), in Tang's (2019) form for k > 1. The QR factorisation Ω is done in closed
    form, in one pass.

    Parameters
    ----------
    subspace : {"principal", "minor"}
        Seek the directions of most variance, or of least.
    learning_rate : float or "auto"
        γ, in the inverse units of ‖x‖². ``"auto"`` suits data in any units.
    decay : float in [0, 1]
        The step at sample t is ``learning_rate / t**decay``.
    complement : bool or "auto"
        Store the n − k directions that a minor subspace lacks; ``"auto"`` does when k > n/2.
    """

    _rule = krasulina.KrasulinaRule


@dataclass(eq=False, repr=False, kw_only=True)
class GROUSE(GradientTracker):
    """Turn a principal subspace toward each sample along a geodesic, in O(nk) a sample.

    Balzano, Nowak and Recht (2010), with the step of Zhang and Balzano (2016).

    Parameters
    ----------
    alpha : float in [0, 1), or "auto"
        The share of the residual that is taken for noise: 0 turns all the way to the sample.
    """

    alpha: float | str = "auto"

    _rule = grouse.Grouse

    def _settings(self, n_features: int) -> dict[str, float]:
        alpha = number_or_none("alpha", self.alpha, 0, 1, open_low=False)
        return self._step_settings(n_features, None if alpha is None else 1 - alpha)


@dataclass(eq=False, repr=False, kw_only=True)
class HFRANS(GradientTracker):
    """Track a minor subspace with a normalised step, in O(nk) a sample.

    Attallah (2006). Its Householder reflection is computed as the equal rotation.

    Parameters
    ----------
    learning_rate : float in (0, 2), or "auto"
        γ, which has no units: 1 turns the subspace until the sample lies outside it.
    complement : bool or "auto"
        Store the n − k directions that the subspace lacks; ``"auto"`` does when k > n/2.
    """

    learning_rate: float | str = "auto"
    complement: bool | str = "auto"

    _rule = hfrans.Hfrans
    _fixed_parameters = (*GradientTracker._fixed_parameters, "complement")

    @property
    def is_minor(self) -> bool:
        return True

    def _settings(self, n_features: int) -> dict[str, float]:
        rate = number_or_none("learning_rate", self.learning_rate, 0, 2)
        return {
            **self._step_settings(n_features, rate),
            **self._complement_settings(n_features, self.complement, pays=True),
        }
