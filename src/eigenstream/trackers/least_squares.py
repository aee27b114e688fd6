"""The trackers that fit the samples by recursive least squares."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from eigenstream.checks import check_count, check_number
from eigenstream.kernels.language import EPSILON, MIN_ENERGY
from eigenstream.kernels.rules import fapi, ivpast, nic, opast, past, pastd, petrels
from eigenstream.trackers import frames
from eigenstream.trackers.parameters import MAX_BASIS_SIZE, number_or_none
from eigenstream.trackers.per_sample import PerSampleTracker


class LeastSquaresTracker(PerSampleTracker):
    """A tracker that keeps the scatter of its scores, or its inverse."""

    def _seed_rule(self, state: Any, weight: float, variances: ndarray, rest: float) -> None:
        state.age = state.seen
        state.scatter = weight * (variances.sum() + rest)
        least = 100 * len(variances) * EPSILON.of(state.dtype) * state.scatter
        self._set_scatter(state, np.maximum(weight * variances, least + MIN_ENERGY.of(state.dtype)))

    def _set_scatter(self, state: Any, diagonal: ndarray) -> None:
        state.inverse = np.diag(1 / diagonal)


@dataclass(eq=False, repr=False, kw_only=True)
class InverseTracker(LeastSquaresTracker):
    """A tracker whose inverse scatter P starts at δ·I."""

    delta: float | str = "auto"

    def _settings(self, n_features: int) -> dict[str, float]:
        return {"fades": number_or_none("delta", self.delta, 1e-30, 1e30) is None}

    def _begin(self, state: Any) -> None:
        # Left at zero, P is set by the rule's guard at the first sample.
        if not state.fades:
            self._set_scatter(state, np.full(self.n_components, 1 / float(self.delta)))


class PAST(InverseTracker):
    """Projection approximation subspace tracking: the fastest rule, at 3nk products a sample.

    Yang (1995). ``basis_`` is only roughly orthonormal. Unlike the printed recursion, P is kept
    Hermitian, and restarted when silence or data of low rank has inflated it.

    Parameters
    ----------
    delta : float or "auto"
        P starts at δ·I, in the inverse units of ‖x‖². ``"auto"`` takes δ from the first sample,
        weighs sample t by t², since early ones were projected on a poor basis, and takes any
        large step as OPAST would.
    """

    _rule = past.Past


class OPAST(InverseTracker):
    """PAST with an orthonormal basis, at 4nk products a sample.

    Abed-Meraim, Chkeif and Hua (2000).

    Parameters
    ----------
    delta : float or "auto"
        As in ``PAST``.
    """

    _rule = opast.Opast


class FAPI(InverseTracker):
    """Fast approximated power iteration: orthonormal, and quicker to converge than OPAST.

    Badeau, David and Richard (2005). It costs 4nk + 5k² products a sample.

    Parameters
    ----------
    delta : float or "auto"
        As in ``PAST``.
    """

    _rule = fapi.Fapi


@dataclass(eq=False, repr=False, kw_only=True)
class NIC(InverseTracker):
    """The novel information criterion: a basis that follows PAST's with a lag, in O(nk) a sample.

    Miao and Hua (1998). ``basis_`` is only roughly orthonormal. The least-squares basis starts as
    ``basis_`` does; with a numeric ``delta``, an ``init`` and ``center=False``, at the paper's 0.

    Parameters
    ----------
    eta : float in (0, 1]
        η, the share of the way to the least-squares basis that each sample goes. 1 is PAST.
    delta : float or "auto"
        As in ``PAST``.
    """

    eta: float = 0.85

    _rule = nic.Nic

    def _settings(self, n_features: int) -> dict[str, float]:
        check_number("eta", self.eta, 0, 1, open_low=True)
        return super()._settings(n_features) | {"eta": self.eta}

    def _set_basis(self, state: Any, rows: ndarray) -> None:
        state.basis = state.target = rows

    def _begin(self, state: Any) -> None:
        super()._begin(state)
        if self._starts_as_printed and not state.fades:
            state.target = 0


@dataclass(eq=False, repr=False, kw_only=True)
class IVPAST(InverseTracker):
    """PAST with an instrumental variable, for noise that is correlated across the channels.

    After Gustafsson (1998), in O(nk) a sample. It finds the signals that persist for ``lag``
    samples, however strong the interference that does not. Its state holds the last ``lag``
    samples. With ``delta="auto"`` the basis is kept orthonormal, and where nothing persists the
    rule becomes OPAST.

    Parameters
    ----------
    lag : int
        The instrument is the sample this many steps back. The noise must not last so long.
    delta : float or "auto"
        As in ``PAST``.
    """

    lag: int = 1

    _rule = ivpast.Ivpast
    _fixed_parameters = (*InverseTracker._fixed_parameters, "lag")

    def _settings(self, n_features: int) -> dict[str, float]:
        lag = check_count("lag", self.lag, 1, MAX_BASIS_SIZE // n_features)
        return super()._settings(n_features) | {"lag": lag}


class PASTd(LeastSquaresTracker):
    """PAST with deflation, in O(nk) a sample: the rows of ``basis_`` tend to the eigenvectors.

    Yang (1995). They are only roughly orthonormal. Sample t is weighed by t², since early ones
    were projected on a poor basis, and the rows are orthonormalised now and then. With an ``init``
    and ``center=False`` it is the printed recursion instead, whose energies start at zero, so that
    the first samples replace the rows.
    """

    _rule = pastd.Pastd

    def _settings(self, n_features: int) -> dict[str, float]:
        return {"fades": not self._starts_as_printed}

    def _set_scatter(self, state: Any, diagonal: ndarray) -> None:
        state.energies = diagonal


class PETRELS(InverseTracker):
    """Least squares for each channel on its own, made for streams with gaps. O(nk²) a sample.

    Chi, Eldar and Calderbank (2012). It keeps a k×k matrix for each channel, in square-root form.
    The printed basis grows without bound; here it is orthonormalised from time to time, which
    changes no subspace.

    Parameters
    ----------
    delta : float or "auto"
        As in ``PAST``.
    """

    _rule = petrels.Petrels

    def _settings(self, n_features: int) -> dict[str, float]:
        if n_features * self.n_components**2 > MAX_BASIS_SIZE:
            raise ValueError(
                f"PETRELS keeps n·k² numbers, and the limit is {MAX_BASIS_SIZE:,}. Choose "
                f"n_components up to {math.isqrt(MAX_BASIS_SIZE // n_features)}, or use GROUSE."
            )
        settings = super()._settings(n_features)
        return settings | {"slack": 1.01 if settings["fades"] or self.robust else 1e3}

    def _set_scatter(self, state: Any, diagonal: ndarray) -> None:
        state.roots = np.diag(diagonal**-0.5).reshape(-1, 1)
        state.traces = np.sum(1 / diagonal)

    def _frame(self) -> ndarray:
        return frames.orthonormal(self._state.basis)
