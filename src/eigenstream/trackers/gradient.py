"""The trackers that take a gradient step for each sample."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from eigenstream.checks import check_choice, check_number
from eigenstream.kernels.rules import grouse, hfrans, krasulina, oja, ooja
from eigenstream.trackers import frames
from eigenstream.trackers.parameters import number_or_none
from eigenstream.trackers.per_sample import PerSampleTracker

#: A sweep rescales every row, so each is reorthogonalised at least once in this many samples.
SWEEP_PERIOD = 128
#: The automatic step is looked at four times in each memory, or in each this many samples.
_LONGEST_MEMORY = 100_000


@dataclass(eq=False, repr=False, kw_only=True)
class GradientTracker(PerSampleTracker):
    """A tracker with a step that is a number or ``"auto"``.

    Parameters
    ----------
    average : bool
        Report the average of the iterates, which removes the noise of a large step. ``update``
        still returns the residual energy under the latest iterate.
    """

    average: bool = False

    def _step_settings(
        self, n_features: int, rate: float | None, form: dict[str, float]
    ) -> dict[str, float]:
        """The settings for a step, and for the ``form`` that ``_complement_settings`` gave."""
        check_choice("average", self.average, (True, False))
        stores_minor = self.is_minor and "complement" not in form
        memory = 1 / max(1 - self.forgetting_factor, 1 / _LONGEST_MEMORY)
        return form | {
            "automatic": rate is None,
            "rate": rate or 0,
            "averages": self.average,
            "follows_scores": rate is None and not stores_minor,
            "has_probe": rate is None and stores_minor,
            "longest_wait": int(memory / 4),
            "freedom": math.sqrt(self.n_components * (n_features - self.n_components)),
        }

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

    def _rows(self) -> ndarray:
        state = self._state
        rows = state.average.basis if state.averages else super()._rows()
        return frames.complement(rows) if state.complement else rows

    def _set_basis(self, state: Any, rows: ndarray) -> None:
        state.basis = rows
        if state.averages:
            state.average.basis = rows

    def _seed_rule(self, state: Any, weight: float, variances: ndarray, rest: float) -> None:
        if state.averages:
            state.average.rounds = state.seen / len(state.basis)
        if state.follows_scores and len(variances):
            state.score_scatter.scatter = weight * np.diag(variances)
        if state.has_probe and len(variances):
            probe = state.probe
            probe.weight, probe.variance, probe.energy = weight, variances[-1], variances.sum()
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
        form = self._complement_settings(n_features, self.complement, self._prefers_complement)
        return {
            "decay": self.decay,
            "least_rows": min(self.n_components / SWEEP_PERIOD, 1),
            **self._step_settings(n_features, rate, form),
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
        return super()._settings(n_features) | {"is_factored": not self.is_minor}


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
        return self._step_settings(n_features, None if alpha is None else 1 - alpha, {})


@dataclass(eq=False, repr=False, kw_only=True)
class MinorTracker(GradientTracker):
    """A tracker that only seeks minor subspaces, by a rotation away from each sample."""

    learning_rate: float | str = "auto"
    complement: bool | str = "auto"

    _fixed_parameters = (*GradientTracker._fixed_parameters, "complement")
    _rate_limit = math.inf

    @property
    def is_minor(self) -> bool:
        return True

    def _settings(self, n_features: int) -> dict[str, float]:
        rate = number_or_none("learning_rate", self.learning_rate, 0, self._rate_limit)
        form = self._complement_settings(n_features, self.complement, pays=True)
        return self._step_settings(n_features, rate, form)


class HFRANS(MinorTracker):
    """Track a minor subspace with a normalised step, in O(nk) a sample.

    Attallah (2006). Its Householder reflection is computed as the equal rotation.

    Parameters
    ----------
    learning_rate : float in (0, 2), or "auto"
        γ, which has no units: 1 turns the subspace until the sample lies outside it.
    complement : bool or "auto"
        Store the n − k directions that the subspace lacks; ``"auto"`` does when k > n/2.
    """

    _rule = hfrans.Hfrans
    _rate_limit = 2


class FRANS(HFRANS):
    """The orthonormal basis nearest to U − (γ/‖x‖²)·x·yᴴ: a minor subspace, in O(nk) a sample.

    Attallah and Abed-Meraim (2002). Its iterates and parameters are those of ``HFRANS``.
    """


class OOja(MinorTracker):
    """Orthogonal Oja: the orthonormal basis nearest to U − γ·r·yᴴ, in O(nk) a sample.

    Abed-Meraim, Chkeif and Hua (2000). It tracks a minor subspace.

    Parameters
    ----------
    learning_rate : float or "auto"
        γ, in the inverse units of ‖x‖².
    complement : bool or "auto"
        As in ``HFRANS``.
    """

    _rule = ooja.Ooja


class NOOja(OOja):
    """OOja with the normalised step γ = α/‖r‖², in O(nk) a sample.

    Attallah and Abed-Meraim (2001). It tracks a minor subspace.

    Parameters
    ----------
    learning_rate : float in (0, 1), or "auto"
        α, which has no units.
    complement : bool or "auto"
        As in ``HFRANS``.
    """

    _rate_limit = 1

    def _settings(self, n_features: int) -> dict[str, float]:
        return super()._settings(n_features) | {"normalises_step": True}
