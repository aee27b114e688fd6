"""The monitor's loop: judge a sample, follow its events, and learn from it."""

from eigenstream.kernels.language import Vector, kernel
from eigenstream.kernels.monitor.bank import NONE
from eigenstream.kernels.monitor.channels import advance
from eigenstream.kernels.monitor.detector import Detector, judge, remember
from eigenstream.kernels.monitor.events import (
    CLOSED,
    N_EVENTS,
    NEW_REGIME,
    NOT_RETURNED,
    OPEN,
    close_all,
    close_quiet,
    oldest_open,
)
from eigenstream.kernels.monitor.following import follow_alarm
from eigenstream.kernels.monitor.kinds import restart_inputs, review_angles, review_counters
from eigenstream.kernels.monitor.learning import has_rare_spike, is_pinned, learn, leave_trial
from eigenstream.kernels.monitor.meters import advance_meters
from eigenstream.kernels.monitor.outages import N_OUTAGES, follow_outages
from eigenstream.kernels.monitor.promotion import accept_state
from eigenstream.kernels.passes import copy


@kernel
def release_closed(state: Detector) -> None:
    """Free the places of the events that the sample before closed."""
    for index in range(N_EVENTS):
        if state.alarms.events[index].status > OPEN:
            state.alarms.events[index].status = CLOSED
    for index in range(N_OUTAGES):
        if state.outages.events[index].status > OPEN:
            state.outages.events[index].status = CLOSED
    state.n_closed = 0


@kernel
def count_closed(state: Detector) -> None:
    """Count the events that have just closed. The alarm ends with its last."""
    for index in range(N_EVENTS):
        if state.alarms.events[index].status > OPEN:
            state.n_closed += 1
            state.n_events += 1
        if state.alarms.events[index].status == NEW_REGIME:
            state.n_regimes += 1
    if oldest_open(state.alarms, NONE) == NONE:
        state.event.status = CLOSED


@kernel
def monitor_sample(state: Detector, sample: Vector, teaches: bool) -> bool:
    """Judge a sample, follow its events and learn from it. Tell whether it made a new regime."""
    if state.n_closed > 0:
        release_closed(state)
    judge(state, sample)
    is_trusted = state.is_warming or state.is_fitting
    is_spike = is_trusted and has_rare_spike(state)
    if not is_spike:
        remember(state)
    if state.is_alarm and not state.is_fitting:
        follow_alarm(state)
        state.n_alarms += 1
    state.last_t2 = state.parts.t2
    is_calm = not state.is_alarm and state.event.status != OPEN
    if is_calm:
        leave_trial(state)
    is_unlearnt = is_spike or not teaches or (is_calm and not is_trusted and restart_inputs(state))
    is_new_regime = not is_unlearnt and learn(state)

    if is_new_regime:
        close_all(state.alarms, NOT_RETURNED)
    if state.event.status == OPEN:
        close_quiet(state.alarms, state.seen, state.outages.frozen)
        count_closed(state)
    if state.outages.is_any or state.outages.n_open > 0:
        closed = follow_outages(state.outages, state.channels, state.seen)
        state.n_closed += closed
        state.n_events += closed

    if state.trust <= 0:  # what came before a switch does not foretell what follows
        copy(state.channels.reading, state.channels.recent)
    advance(state.channels)
    if not state.meters.only_levels:
        if is_trusted:
            review_angles(state)
        advance_meters(state.meters, state.channels, is_trusted)
        if teaches and (is_calm or is_trusted or is_new_regime):
            review_counters(state, is_trusted or not is_pinned(state))
    if state.gaps < len(state.channels.last):
        state.age = min(state.age + 1, state.warmup)
    state.seen += 1
    state.n_filled += int(state.gaps)
    return is_new_regime


@kernel
def accept(state: Detector) -> bool:
    """Make the state that is in alarm normal, beside those that were, and close its events.
    With no alarm it does nothing. It returns whether there was one.
    """
    if state.event.status != OPEN:
        return False
    release_closed(state)
    accept_state(state)
    if not state.meters.only_levels:
        review_counters(state, True)
    close_all(state.alarms, NEW_REGIME)
    count_closed(state)
    return True
