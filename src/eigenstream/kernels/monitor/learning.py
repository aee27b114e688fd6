"""Who learns from a judged sample: its regime, a regime on trial, or no one."""

from eigenstream.kernels.language import Real, kernel
from eigenstream.kernels.monitor.bank import (
    ESTABLISHED,
    ON_TRIAL,
    PLAUSIBLE,
    accept_visited,
    count_known,
    is_plausible,
    visit,
)
from eigenstream.kernels.monitor.channels import FIRST_READINGS
from eigenstream.kernels.monitor.detector import MOST_MEMORY, Detector
from eigenstream.kernels.monitor.limit import LEAST_LOG_SCORE, learn_limit
from eigenstream.kernels.monitor.outages import learn_spells
from eigenstream.kernels.monitor.regime import learn_regime, restart_regime
from eigenstream.kernels.monitor.score import clear_averages

LIMIT_START = 0.5  # the share of the warm-up after which scores are sound enough for the limit
SHORTEST_STATE = 50.0  # samples in all: a state that a known-good history holds longer is a regime
SETTLING = 0.5  # the share of an unbroken first visit that is left out, as it holds the upset
USUAL_RATE = 0.01  # of a regime's usual score, which has to be known within one visit
QUIET = 0.5  # in margins below the noisiest regime's usual score


@kernel
def least_usual(state: Detector) -> Real:
    """The lowest log score that the limit may take as usual.

    Regimes share the limit. A machine that reads exact zeros at rest scores almost nothing there,
    which would drag the limit below its ordinary running.
    """
    noisiest = LEAST_LOG_SCORE
    for index in range(state.bank.n_regimes):
        if state.bank.regimes[index].is_known:
            noisiest = max(noisiest, state.bank.regimes[index].usual)
    return noisiest - QUIET * (state.ceiling - state.limit.mean)


@kernel
def calibrate(state: Detector, memory: Real) -> None:
    """Teach the limit a normal sample's smoothed score, unless its regime is a quiet one."""
    value = state.smoothed if state.is_warming else min(state.smoothed, state.ceiling)
    regime = state.bank.regimes[state.chosen]
    regime.usual += USUAL_RATE * (value - regime.usual)
    if regime.usual >= least_usual(state):
        learn_limit(state.limit, value, memory)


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
    if state.limit.mean < least_usual(state):  # it was learnt in a quiet regime
        state.limit.mean = state.bank.regimes[state.bank.current].usual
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
    # A start-up in the warm-up can make a regime so broad that a state which always alarms is
    # still plausible. Such a state must last longer, and be the narrower of the two.
    is_within = is_plausible(regime)
    least_streak = ESTABLISHED if is_within else 2
    if state.streak < least_streak or count_known(bank) >= bank.n_regimes - ON_TRIAL:
        return False
    visit_trial(state)
    trial = bank.regimes[bank.visited]
    allowance = 0 if is_within else regime.n_varying + PLAUSIBLE
    if trial.met < SHORTEST_STATE or trial.log_volume >= regime.log_volume + allowance:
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
        calibrate(state, memory)
    return not is_trusted and state.streak > 1 and state.relearn_after > 0 and try_regime(state)
