"""The monitor's loop: judge a sample, follow its events, and learn from it."""

from eigenstream.kernels.language import Matrix, RealMatrix, RealVector, Vector, kernel, lanes
from eigenstream.kernels.monitor.bank import NONE, likeliest_regime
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
from eigenstream.kernels.monitor.meters import advance_meters, nearest_angle, read
from eigenstream.kernels.monitor.outages import N_OUTAGES, follow_outages
from eigenstream.kernels.monitor.promotion import accept_state
from eigenstream.kernels.passes import copy

#: A row's kind, beside 0 for a normal one: judged but not learnt; neither; and judged without a
#: trace. `AFTER_BREAK` is added where rows are missing before it.
FAULT, IGNORE, TRIED, AFTER_BREAK = 1, 2, 3, 4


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


@kernel
def write_reading(state: Detector, out: RealVector) -> None:
    """Write the judged sample's score, limit, T² and Q, unless the monitor is warming up."""
    if not state.is_warming:
        out[0] = state.score
        out[1] = state.score_limit
        out[2] = state.parts.t2
        out[3] = state.parts.q


@kernel
def monitor_row(state: Detector, row: Vector, kind: int, out: RealVector) -> None:
    """Treat a row as its kind asks. A fault is ignored where it would be taken for normal."""
    meters = state.meters
    channels = state.channels
    if kind >= AFTER_BREAK:
        kind -= AFTER_BREAK
        for i in lanes(meters.age):
            meters.age[i] *= 1 - meters.is_counter[i]
    if kind == IGNORE or (kind == FAULT and (state.is_fitting or state.age < state.warmup)):
        release_closed(state)
        for i in lanes(meters.age):  # the next row is no step from the last
            meters.age[i] = 0
            channels.absent[i] = max(channels.absent[i], 1)
        state.seen += 1
    else:
        monitor_sample(state, row, kind != FAULT)
        write_reading(state, out)
        if kind == FAULT:  # it does not count towards a new regime
            state.streak = min(state.streak, 2)


@kernel
def monitor_rows(state: Detector, rows: Matrix, kinds: RealVector, readings: RealMatrix) -> int:
    """Go through rows until one closes an event. Return its index, or else the rows' count."""
    for t in range(len(rows)):
        if kinds[t] == TRIED:
            judge(state, rows[t])
            write_reading(state, readings[t])
        else:
            monitor_row(state, rows[t], int(kinds[t]), readings[t])
            if state.n_closed > 0:
                return t
    return len(rows)


@kernel
def impute_rows(state: Detector, rows: Matrix) -> None:
    """Replace each gap by what the likeliest regime expects, given the rest of its row.

    Rows need not follow each other, so a counter has no rate here, and keeps its last value.
    """
    meters = state.meters
    for t in range(len(rows)):
        read(meters, state.channels, rows[t], True)
        for i in lanes(meters.is_counter):
            state.channels.usable[i] *= 1 - meters.is_counter[i]
        index = likeliest_regime(state.bank, state.channels)
        regime = state.bank.regimes[index]
        for i in range(len(regime.unit)):
            if meters.is_shown[i] <= 0 and meters.is_counter[i] > 0:
                rows[t][i] = meters.shown[i]
            elif meters.is_shown[i] <= 0 and regime.weights[i] > 0:
                offset = regime.mean[i] + regime.unit[i] * regime.levels.sample[i]
                centre = 0.5 * meters.turn[i] if meters.shown[i] >= 0 else 0
                rows[t][i] = nearest_angle(regime.anchor[i] + offset, centre, meters.turn[i])
