"""Who learns from a judged sample: its regime, a regime on trial, or no one."""

from eigenstream.kernels.language import Real, across, kernel, lanes, where
from eigenstream.kernels.monitor.bank import (
    ESTABLISHED,
    NONE,
    is_full,
    least_recent,
    visit,
)
from eigenstream.kernels.monitor.channels import (
    FIRST_READINGS,
    RECORD_FADE,
    largest_of,
    median_reading,
    positive,
    ratio,
    widen_range,
)
from eigenstream.kernels.monitor.detector import MOST_MEMORY, Detector
from eigenstream.kernels.monitor.lessons import (
    SHORTEST_REFRESH,
    is_newcomer,
    is_teaching,
    largest_lesson,
    learn_regime,
    restart_regime,
)
from eigenstream.kernels.monitor.limit import NEARLY, learn_limit
from eigenstream.kernels.monitor.outages import learn_spells
from eigenstream.kernels.monitor.promotion import has_new_inputs, least_usual, promote, widen_ranges
from eigenstream.kernels.monitor.regime import (
    PLAUSIBLE,
    find_recent,
    is_plausible,
    least_error,
)
from eigenstream.kernels.monitor.signs import learn_records

FEW_SPIKES = 9.0  # a channel that has lately shown this many is a spiky one, and they are learnt


@kernel
def is_pinned(state: Detector) -> bool:
    """Whether only a person may move the limit and the ranges, or add a regime."""
    return not state.adapts or (state.has_history and not state.is_unattended)


@kernel
def calibrate(state: Detector, memory: Real) -> None:
    """Teach the limits a normal sample's scores, unless it or its regime is a quiet one."""
    value = min(state.blend, state.ceiling)
    regime = state.bank.regimes[state.chosen]
    regime.usual += (value - regime.usual) / ESTABLISHED
    # An exact model scores 0. That is never quiet, or an upset could keep the limit up for good.
    is_quiet = min(state.limit.mean, 0) - value > min(state.ceiling - state.limit.mean, 1)
    if state.limit.count < regime.joining or (regime.usual >= least_usual(state) and not is_quiet):
        learn_limit(state.limit, value, regime.n_varying, memory)
        if regime.owed <= 0:
            learn_limit(state.spread_limit, state.parts.spread, regime.n_varying, memory)


@kernel
def visit_trial(state: Detector) -> None:
    """Teach the sample to a regime on trial."""
    visit(state.bank, state.channels, MOST_MEMORY)
    learn_spells(state.outages, state.bank.regimes[state.bank.visited], state.channels, True)


@kernel
def leave_trial(state: Detector) -> None:
    """End a visit, as the plant is back. However long it was, it takes two to make a regime."""
    bank = state.bank
    if bank.visited != NONE:
        for index in range(bank.n_regimes):
            regime = bank.regimes[index]
            regime.left += min(regime.stay, 0.5 * state.relearn_after)
            regime.stay = 0
        bank.visited = NONE


@kernel
def try_regime(state: Detector) -> bool:
    """Teach an alarming sample to a regime on trial, and tell whether that has become normal."""
    visit_trial(state)
    trial = state.bank.regimes[state.bank.visited]
    if state.relearn_after == 0 or is_pinned(state):
        return False
    if not state.is_unattended:
        return trial.left >= state.relearn_after and trial.stay >= state.smoothing
    if trial.met == int(0.5 * state.relearn_after) and state.streak > trial.met:
        restart_regime(trial, state.channels)  # the first half of the visit holds the upset
    # An alarm's first sample is not learnt, as it may be a lone outlier, yet it counts.
    return max(trial.met + 1, state.streak) >= state.relearn_after


@kernel
def keep_apart(state: Detector) -> bool:
    """Try a known-good history's sample in a regime of its own. Tell whether it stays there.

    A steady state becomes a regime. One made of an upset would be so broad that it hid later
    faults, so an upset that goes on is pooled with the nearest regime.
    """
    bank = state.bank
    regime = bank.regimes[state.chosen]
    # A start-up in the warm-up can make a regime so broad that a state which always alarms is
    # still plausible. Such a state must last longer, and be the narrower of the two.
    is_within = is_plausible(regime)
    least_streak = ESTABLISHED if is_within else 2
    if state.streak < least_streak or is_full(bank) or has_new_inputs(regime, state.channels):
        return False
    visit_trial(state)
    trial = bank.regimes[bank.visited]
    allowance = 0 if is_within else regime.n_varying + PLAUSIBLE
    if trial.met >= 0.5 * ESTABLISHED and trial.log_volume < regime.log_volume + allowance:
        promote(state, NONE)
        return True
    # A young regime is broad in every dimension, so a wide one needs longer to show its volume.
    return not is_within and trial.met < 0.5 * ESTABLISHED + PLAUSIBLE * len(bank.work.scores)


@kernel
def has_rare_spike(state: Detector) -> bool:
    """Whether a trusted sample has a far-off reading, in a channel that has shown only a few."""
    regime = state.bank.regimes[state.chosen]
    channels = state.channels
    sizes = state.signs.jumps
    largest = largest_lesson(regime)
    total = 0.0
    for i in lanes(sizes):
        level = ratio(regime.gradient[i] * regime.gradient[i], regime.levels.diagonal[i])
        usual = regime.errors[i] + least_error(regime, i)
        step = regime.is_predicted[i] * regime.error[i] * regime.error[i] / usual
        size = (
            regime.maturity * (1 - regime.unknown[i]) * positive(regime.unit[i]) * max(level, step)
        )
        sizes[i] = where(size > largest * largest, size, 0)
        total += sizes[i]
        channels.spikes[i] *= RECORD_FADE
    if across(total) <= 0 or regime.weight < SHORTEST_REFRESH + 2 * FIRST_READINGS:
        return False
    most = largest_of(sizes)
    rare = 0.0
    for i in lanes(sizes):
        is_spike = positive(sizes[i] - 0.5 * most)  # it shows less in the channels tied to it
        channels.spikes[i] += is_spike
        is_spike *= positive(FEW_SPIKES - channels.spikes[i])
        channels.usable[i] *= 1 - is_spike  # so that it is no record step either
        rare += is_spike
    return across(rare) > 0


@kernel
def is_suspect(state: Detector) -> bool:
    """Whether a sample may be the start of a fault, which the averages have yet to show."""
    regime = state.bank.regimes[state.chosen]
    height = state.spread_ceiling - state.spread_limit.mean
    is_near = state.parts.spread - state.spread_limit.mean > NEARLY * height
    return not is_plausible(regime) or (is_near and regime.owed <= 0)


@kernel
def learn_range(state: Detector, is_open: bool) -> Real:
    """Widen the ranges: all, or only those of newcomers. Return how many readings counted."""
    regime = state.bank.regimes[state.chosen]
    channels = state.channels
    count = 0.0
    for i in lanes(channels.low):
        is_normal = is_teaching(channels, i) * (1 if is_open else is_newcomer(regime, i))
        widen_range(channels, i, median_reading(channels, i), is_normal)
        count += is_normal
    return across(count)


@kernel
def learn(state: Detector) -> bool:
    """Learn what the sample may teach, and tell whether it ended an alarm as a new regime."""
    is_trusted = state.is_warming or state.is_fitting
    if state.age < FIRST_READINGS or (state.is_blank and not state.is_warming):
        return False
    regime = state.bank.regimes[state.chosen]
    if state.adapts or is_trusted:
        learn_spells(state.outages, regime, state.channels, is_trusted)
    if state.is_alarm and not is_trusted:
        is_new = state.streak > 1 and try_regime(state)
        if is_new:
            widen_ranges(state.channels, state.bank.regimes[state.bank.visited])
            promote(state, least_recent(state.bank))
        if is_new or is_pinned(state) or not state.is_mild:
            return is_new

    if state.is_fitting and keep_apart(state):
        learn_range(state, True)
        return False
    if state.streak > 1:  # a regime on trial may have put its own in the workspace
        find_recent(regime, state.channels, state.bank.work, state.trust)
    if not is_trusted and is_suspect(state):
        return False
    memory = MOST_MEMORY if state.is_fitting else state.memory
    is_open = is_trusted or not is_pinned(state)
    share = 1.0
    if not (is_open or regime.owed > 0):  # a history counts as half the memory, or more
        share = min(2 * regime.weight / memory, 1) if state.adapts else 0
    if learn_range(state, is_open or regime.owed > 0) + share > 0:
        learn_regime(regime, state.channels, state.bank.work, state.trust, share, memory)
    # A model with little of a spread's limit gets one from samples that it learns anyway.
    if 0 < regime.owed < 0.5 * state.warmup and state.spread_limit.count < state.warmup:
        learn_limit(state.spread_limit, state.parts.spread, regime.n_varying, memory)
    regime.owed = max(regime.owed - 1, 0)
    # The first half of the warm-up is scored by too young a model.
    is_normal = is_trusted or not (state.is_alarm or state.blend > state.ceiling)
    if is_open and is_normal and state.age >= 0.5 * state.warmup:
        calibrate(state, memory)
        if state.is_fitting and not state.is_warming:
            state.signs.record_spread = max(state.signs.record_spread, state.parts.spread)
        learn_records(state.signs, regime, state.parts.worst_bias, is_trusted)
    return False
