"""The monitor's loop: judge a sample, follow its events, and learn from it."""

from eigenstream.kernels.language import Matrix, RealMatrix, RealVector, Vector, kernel, lanes, sqrt
from eigenstream.kernels.monitor.bank import NONE, likeliest_regime
from eigenstream.kernels.monitor.blame import (
    blame_biases,
    blame_jumps,
    keep_expected,
    share_blame,
    unexplained_energy,
)
from eigenstream.kernels.monitor.channels import advance, find_counters, positive, read
from eigenstream.kernels.monitor.detector import MOST_MEMORY, Detector, judge, remember, smooth
from eigenstream.kernels.monitor.events import (
    CLOSED,
    N_EVENTS,
    OPEN,
    SIGNIFICANT,
    close_events,
    extend,
    extend_events,
    oldest_open,
    open_event,
    set_aside,
)
from eigenstream.kernels.monitor.learning import learn
from eigenstream.kernels.monitor.limit import log_score
from eigenstream.kernels.monitor.outages import N_OUTAGES, follow_outages
from eigenstream.kernels.monitor.regime import deviation
from eigenstream.kernels.passes import copy, dot, scale

SHORTEST_INTERVAL = 6  # samples: jumps that are closer belong to one event


@kernel
def gather_evidence(state: Detector) -> None:
    """Blame the largest part of the score on its channels. A later event goes by levels alone."""
    alarms = state.alarms
    parts = state.parts
    work = state.bank.work
    regime = state.bank.regimes[state.chosen]
    largest = parts.t2
    if alarms.newest == oldest_open(alarms, NONE):
        largest = max(parts.t2, parts.q)
        if largest < 2 * (regime.n_varying + SIGNIFICANT):  # the sample alone would not tell
            largest = max(largest, max(parts.bias_energy, parts.drift_energy))
    model = regime.innovations
    if largest <= max(parts.t2, parts.bias_energy):
        model = regime.levels
    if largest > parts.t2 and largest <= parts.bias_energy:
        blame_biases(alarms, parts.biases)
    else:
        if largest <= max(parts.t2, parts.q):
            copy(model.sample, alarms.vector)
        else:
            scale(sqrt(state.smoothing), parts.next_drift, alarms.vector)
        share_blame(alarms, regime, model, work)
    keep_expected(alarms, regime, state.channels, model, work)


@kernel
def follow_alarm(state: Detector) -> None:
    """Add an alarming sample to the open events, and open one if it shows a new fault.

    A new fault is a jump in a channel that no event has, or levels that turn abnormal even with
    the events' channels set aside.
    """
    alarms = state.alarms
    regime = state.bank.regimes[state.chosen]
    now = state.seen
    set_aside(alarms, NONE)
    age = now - alarms.events[alarms.newest].start
    is_young = age < int(state.smoothing)
    for i in lanes(alarms.jumps):  # an event's own channel counts only if it gets suddenly worse
        before = abs(deviation(regime, i, state.channels.origin[i]))
        is_worse = positive(abs(deviation(regime, i, state.channels.reading[i])) - before)
        alarms.jumps[i] *= max(1 - alarms.aside[i], 0 if is_young else is_worse)
    is_jump = age >= SHORTEST_INTERVAL and dot(alarms.jumps, alarms.jumps) > 0
    is_armed = alarms.calm >= state.smoothing
    is_first = state.event.status != OPEN
    if is_first or is_jump or (is_armed and alarms.unexplained > state.ceiling):
        open_event(alarms, now, is_jump and not is_first)
        alarms.unexplained = state.limit.mean
        is_young = True
    extend(state.event, now, state.score, state.score_limit)
    if is_young:
        if alarms.is_jump:
            blame_jumps(alarms, state.channels)
        else:
            gather_evidence(state)

    energy = unexplained_energy(alarms, regime, state.bank.work)
    freedom = max(regime.n_varying - regime.gaps - dot(alarms.aside, alarms.aside), 1)
    alarms.unexplained = smooth(state, alarms.unexplained, log_score(energy / freedom))
    if alarms.unexplained < state.ceiling:
        alarms.calm = min(alarms.calm + 1, MOST_MEMORY)
    elif alarms.calm < state.smoothing:
        alarms.calm = 0
    extend_events(alarms, regime, now, state.score, state.score_limit, is_young)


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
def monitor_sample(state: Detector, sample: Vector) -> bool:
    """Judge a sample, follow its events and learn from it. Tell whether it made a new regime."""
    if state.n_closed > 0:
        release_closed(state)
    judge(state, sample)
    remember(state)
    if state.is_alarm and not state.is_fitting:
        follow_alarm(state)
        state.n_alarms += 1
    if not state.is_alarm and state.event.status != OPEN:
        state.bank.visited = NONE
        find_counters(state.channels)
    is_new_regime = learn(state)

    if state.event.status == OPEN:
        state.n_closed = close_events(state.alarms, state.seen, is_new_regime)
        if oldest_open(state.alarms, NONE) == NONE:
            state.event.status = CLOSED
    if state.outages.is_any or state.outages.n_open > 0:
        closed = follow_outages(state.outages, state.channels, state.seen)
        state.n_closed += closed
    advance(state.channels)
    if state.gaps < len(state.channels.last):
        state.age = min(state.age + 1, state.warmup)
    state.seen += 1
    state.n_filled += int(state.gaps)
    state.n_events += state.n_closed
    if is_new_regime:
        state.n_regimes += 1
    return is_new_regime


@kernel
def write_reading(state: Detector, out: RealVector) -> None:
    """Write the judged sample's score, limit, T² and Q, unless the monitor is warming up."""
    if not state.is_warming:
        out[0] = state.score
        out[1] = state.score_limit
        out[2] = state.parts.t2
        out[3] = state.parts.q


@kernel
def monitor_rows(state: Detector, rows: Matrix, readings: RealMatrix, learns: bool) -> int:
    """Go through rows until one closes an event. Return its index, or else the rows' count."""
    for t in range(len(rows)):
        if learns:
            monitor_sample(state, rows[t])
        else:
            judge(state, rows[t])
        write_reading(state, readings[t])
        if learns and state.n_closed > 0:
            return t
    return len(rows)


@kernel
def impute_rows(state: Detector, rows: Matrix) -> None:
    """Replace each gap by what the likeliest regime expects, given the rest of its row."""
    for t in range(len(rows)):
        read(state.channels, rows[t], False)
        index = likeliest_regime(state.bank, state.channels)
        regime = state.bank.regimes[index]
        for i in range(len(regime.unit)):
            if state.channels.observed[i] <= 0 and regime.weights[i] > 0:
                offset = regime.mean[i] + regime.unit[i] * regime.levels.sample[i]
                rows[t][i] = regime.anchor[i] + offset
