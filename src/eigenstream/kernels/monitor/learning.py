"""Who learns from a judged sample: its regime, a regime on trial, or no one."""

from eigenstream.kernels.language import Real, kernel
from eigenstream.kernels.monitor.bank import (
    ON_TRIAL,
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
SETTLING = 0.5  # the share of an unbroken first visit that is left out, as it holds the upset


@kernel
def try_regime(state: Detector, needed: Real) -> bool:
    """Teach the sample to a regime on trial. Tell whether that has now become a known one."""
    bank = state.bank
    visit(bank, state.channels, MOST_MEMORY)
    regime = bank.regimes[bank.visited]
    learn_spells(state.outages, regime, state.channels, True)
    if not state.is_fitting and regime.met == int(SETTLING * needed) and state.streak > regime.met:
        restart_regime(regime, state.channels)
    # An alarm's first sample is not learnt, as it may be a lone outlier, yet it counts.
    if regime.met + 1 < needed:
        return False
    accept_visited(bank)
    clear_averages(state.parts)
    state.smoothed = state.limit.mean
    state.streak = 0
    return True


@kernel
def learn(state: Detector) -> bool:
    """Learn what the sample may teach, and tell whether it completed a new regime."""
    is_trusted = state.is_warming or state.is_fitting
    if state.age < FIRST_READINGS or not (state.adapts or is_trusted):
        return False
    if state.is_blank and not state.is_warming:
        return False
    bank = state.bank
    regime = bank.regimes[state.chosen]
    memory = MOST_MEMORY if state.is_fitting else state.memory
    is_on_trial = state.streak > 1 and state.relearn_after > 0
    if state.is_fitting:
        has_room = count_known(bank) < bank.n_regimes - ON_TRIAL
        is_on_trial = state.streak > 1 and has_room and not is_plausible(regime)

    learn_spells(state.outages, regime, state.channels, is_trusted)
    if is_trusted or state.is_mild:
        learn_regime(regime, state.channels, bank.work, state.trust, memory)
    if state.age >= LIMIT_START * state.warmup and (is_trusted or not state.is_alarm):
        value = state.smoothed if state.is_warming else min(state.smoothed, state.ceiling)
        learn_limit(state.limit, value, memory)
    return is_on_trial and try_regime(
        state, state.warmup if state.is_fitting else state.relearn_after
    )
