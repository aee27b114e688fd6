"""Move what a monitor has learnt to a state with other channels."""

from typing import Any

import numpy as np

from eigenstream.kernels.monitor.detector import Detector
from eigenstream.kernels.monitor.events import CLOSED, OPEN
from eigenstream.kernels.monitor.gaussian import RIDGE
from eigenstream.kernels.monitor.refresh import PREDICTION_RIDGE
from eigenstream.kernels.monitor.regime import LAGGED_SHARE, Regime
from eigenstream.kernels.state import State


def select_channels(old: Detector, new: Detector, choice: np.ndarray) -> None:
    """Fill a fresh state. ``choice[i, j]`` is 1 where its channel i is the old channel j.

    A channel that is none of the old ones is then like one that has yet to give a reading.
    """
    flags = new.channels.is_input.copy()
    _copy_fields(old, new, choice)
    new.channels.is_input = flags
    for index, (before, after) in enumerate(zip(old.bank.regimes, new.bank.regimes, strict=True)):
        after.until_refresh = 0
        if not before.is_narrow:
            _turn_subspace(before.levels, after.levels, choice)
            _turn_subspace(before.innovations, after.innovations, choice)
        elif before.weight > 0:
            _add_lost_prediction(before, after, choice)
            if index == old.bank.current:
                _shift_limit(new, before, after)
    _close_emptied_events(new)


def _copy_fields(old: State, new: State, choice: np.ndarray) -> None:
    for name, field in old.fields.items():
        value = old.values[name]
        if field.role != "stored" or not (old.uses(field) and new.uses(field)):
            continue
        if isinstance(value, State):
            _copy_fields(value, new.values[name], choice)
        elif isinstance(value, list):
            for before, after in zip(value, new.values[name], strict=True):
                _copy_fields(before, after, choice)
        elif value.ndim < 2:
            new.values[name][...] = choice @ value if value.ndim else value
        elif value.shape[0] == value.shape[1]:  # the others are found again, here or by a refresh
            new.values[name][...] = choice @ value @ choice.T


def _turn_subspace(old: Any, new: Any, choice: np.ndarray) -> None:
    """Cut the factor F of Σ ≈ FᵀF, and take its leading directions as the basis."""
    core = old.moments @ old.basis.T
    values, vectors = np.linalg.eigh(core + core.T)
    factor = vectors.T @ old.moments / np.sqrt(np.maximum(values / 2, RIDGE))[:, None]
    _, sizes, basis = np.linalg.svd(factor @ choice.T, full_matrices=False)
    new.rank = rank = min(old.rank, len(new.basis))
    new.basis[:rank] = basis[:rank]
    new.moments[:rank] = sizes[:rank, None] ** 2 * basis[:rank]


def _explained(regime: Regime) -> np.ndarray:
    """The covariance of a narrow regime's predictions."""
    lagged, levels = regime.lagged.astype(float), regime.levels.moments
    recent = LAGGED_SHARE * (lagged + lagged.T) / 2 + (1 - LAGGED_SHARE) * levels
    ridge = PREDICTION_RIDGE + regime.n_varying / regime.weight
    return np.asarray(lagged @ np.linalg.solve(recent + ridge * np.eye(len(recent)), lagged.T))


def _add_lost_prediction(old: Regime, new: Regime, choice: np.ndarray) -> None:
    """What the dropped channels foretold of the others is now part of those channels' errors."""
    values, vectors = np.linalg.eigh(choice @ _explained(old) @ choice.T - _explained(new))
    lost = vectors * np.maximum(values, 0) @ vectors.T
    new.innovations.moments += lost
    new.innovations.variances += lost.diagonal()
    if old.levels.has_inputs or new.levels.has_inputs:
        new.errors *= _errors(new) / np.maximum(choice @ _errors(old), RIDGE)
    else:
        new.errors += lost.diagonal()


def _errors(regime: Regime) -> np.ndarray:
    """The innovations' variances: with inputs, each given all the other channels."""
    covariance = regime.innovations.moments + PREDICTION_RIDGE * np.eye(len(regime.unit))
    if regime.levels.has_inputs:
        return np.asarray(1 / np.linalg.inv(covariance).diagonal())
    return np.asarray(covariance.diagonal())


def _shift_limit(new: Detector, before: Regime, after: Regime) -> None:
    """The score is a mean over channels, to which a redundant one adds nothing."""

    def n_varying(regime: Regime) -> int:
        return max(int(np.count_nonzero(regime.unit)), 1)

    def independence(regime: Regime) -> float:
        values = np.maximum(np.linalg.eigvalsh(regime.innovations.moments), 0)
        freedom = np.sum(values / (values + PREDICTION_RIDGE))
        return max(float(freedom), 1) / n_varying(regime)

    new.limit.mean += np.log(independence(after) / independence(before))
    kept = n_varying(after) / n_varying(before)
    for limit in (new.limit, new.spread_limit):
        limit.n_varying *= kept
        limit.variance /= kept


def _close_emptied_events(state: Detector) -> None:
    for alarm in state.alarms.events:
        if not np.any(alarm.blame > alarm.least_blame):
            alarm.status = CLOSED
    for outage in state.outages.events:
        if not np.any(outage.missing + outage.frozen):
            outage.status = CLOSED
    state.outages.n_open = sum(outage.status == OPEN for outage in state.outages.events)
    if state.event.status == OPEN and all(e.status != OPEN for e in state.alarms.events):
        state.event.status = CLOSED
        state.smoothed, state.streak = state.limit.mean, 0
        state.parts.bias[:] = state.parts.excess[:] = 0
