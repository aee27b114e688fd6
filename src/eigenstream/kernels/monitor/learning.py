"""Who learns from a judged sample: its regime, a regime on trial, or no one."""

from eigenstream.kernels.language import kernel
from eigenstream.kernels.monitor.bank import (
    ON_TRIAL,
    PLAUSIBLE,
    accept_visited,
    count_known,
    is_plausible,
    visit,
)
from eigenstream.kernels.monitor.channels import FIRST_READINGS
from eigenstream.kernels.monitor.detector import MOST_MEMORY, Detector
from eigenstream.kernels.monitor.limit import learn_limit
from eigenstream.kernels.monitor.outages import learn_spells
from eigenstream.kernels.monitor.regime import learn_regime, restart_regime
from eigenstream.kernels.monitor.score import clear_averages

LIMIT_START = 0.5  # the share of the warm-up after which scores are sound enough for the limit
SHORTEST_STATE = 50.0  # samples in all: a state that a known-good history holds longer is a regime
SETTLING = 0.5  # the share of an unbroken first visit that is left out, as it holds the upset


@kernel
def visit_trial(state: Detector) -> None:
    """Teach the sample to a regime on trial."""
    visit(state.bank, state.channels, MOST_MEMORY)
    learn_spells(state.outages, state.bank.regimes[state.bank.visited], state.channels, True)


@kernel
def accept_trial(state: Detector) -> None:
    """Make the visited regime normal, which ends the alarm."""
    accept_visited(state.bank)
    clear_averages(state.parts)
    state.smoothed = state.limit.mean
    state.streak = 0


@kernel
def try_regime(state: Detector) -> bool:
    """Count an alarming sample toward a new regime, and tell whether it completed one."""
    visit_trial(state)
    trial = state.bank.regimes[state.bank.visited]
    if trial.met == int(SETTLING * state.relearn_after) and state.streak > trial.met:
        restart_regime(trial, state.channels)
    # An alarm's first sample is not learnt, as it may be a lone outlier, yet it counts.
    if trial.met + 1 < state.relearn_after:
        return False
    accept_trial(state)
    return True


@kernel
def is_own_regime(state: Detector) -> bool:
    """Give a known-good history's sample to a regime of its own, if it is in a steady state apart.

    A regime made of an upset would be so broad that it hid later faults, so upsets are pooled.
    """
    bank = state.bank
    regime = bank.regimes[state.chosen]
    if state.streak < 2 or is_plausible(regime) or count_known(bank) >= bank.n_regimes - ON_TRIAL:
        return False
    visit_trial(state)
    trial = bank.regimes[bank.visited]
    is_steady = trial.log_volume < regime.log_volume + regime.n_varying + PLAUSIBLE
    if trial.met < SHORTEST_STATE or not is_steady:
        return False
    accept_trial(state)
    return True


@kernel
def learn(state: Detector) -> bool:
    """Learn what the sample may teach, and tell whether it completed a new regime."""
    is_trusted = state.is_warming or state.is_fitting
    if state.age < FIRST_READINGS or not (state.adapts or is_trusted):
        return False
    if (state.is_blank and not state.is_warming) or (state.is_fitting and is_own_regime(state)):
        return False
    regime = state.bank.regimes[state.chosen]
    memory = MOST_MEMORY if state.is_fitting else state.memory
    learn_spells(state.outages, regime, state.channels, is_trusted)
    if is_trusted or state.is_mild:
        learn_regime(regime, state.channels, state.bank.work, state.trust, memory)
    if state.age >= LIMIT_START * state.warmup and (is_trusted or not state.is_alarm):
        value = state.smoothed if state.is_warming else min(state.smoothed, state.ceiling)
        learn_limit(state.limit, value, memory)
    return not is_trusted and state.streak > 1 and state.relearn_after > 0 and try_regime(state)
