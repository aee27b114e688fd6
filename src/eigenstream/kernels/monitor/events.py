"""Group alarms into events, one for each fault."""

from eigenstream.kernels.language import (
    Counter,
    Real,
    RealVector,
    Vector,
    across,
    kernel,
    lanes,
    log,
    sqrt,
    where,
)
from eigenstream.kernels.monitor.bank import NONE
from eigenstream.kernels.monitor.channels import MANY_MOVES, Channels, positive, ratio, step_size
from eigenstream.kernels.monitor.regime import Regime, is_usual
from eigenstream.kernels.passes import clear
from eigenstream.kernels.state import State, scratch, setting, stored

# An event's status. One that closed with the latest sample keeps its cause until the next.
CLOSED = 0
OPEN = 1
RETURNED = 2
SUPERSEDED = 3  # by a new regime, or by later events, while its fault still stood
NEW_REGIME = 4

N_EVENTS = 5  # places; one is always kept free for the next fault
SIGNIFICANT = 16.0  # the energy of a channel that is off: four standard deviations
JUMP_RECORDS = 1.5  # a jump is a step of this many times the channel's record,
JUMP_DEVIATIONS = 12.0  # and of this many of its usual steps
LEAVING_RECORDS = 1.25  # in place of JUMP_RECORDS, for a step out of the channel's usual range
LARGEST_JUMP = 10.0  # in those bounds; also that of a constant channel's first move


class Span(State):
    """A run of alarms."""

    status: int = stored()
    start: Counter = stored()
    end: Counter = stored()
    peak: Counter = stored()
    peak_score: Real = stored()
    peak_limit: Real = stored()


class Episode(Span):
    """An event, with its evidence from its first samples."""

    energy: Real = scratch()  # of its channels, in the latest sample
    least_blame: Real = stored()  # that of a channel which counts as one of the event's
    blame: RealVector = stored("n")
    read: RealVector = stored("n")  # where each of its channels was furthest off
    error: RealVector = stored("n")  # that reading, less what was expected


class Alarms(State):
    """The events of the alarm in progress, or else of the last."""

    smoothing: Real = setting()
    events: list[Episode] = stored(str(N_EVENTS))
    newest: int = stored()
    is_jump: bool = stored()  # the newest event began with a jump during another
    unexplained: Real = stored()  # the smoothed log score, with the events' channels set aside
    calm: Real = stored()  # samples for which that has been normal since the newest event began
    aside: RealVector = scratch("n")  # 1 for the channels of open events
    jumps: RealVector = scratch("n")  # squared steps, in records
    vector: Vector = scratch("n")
    expected: Vector = scratch("n")


@kernel
def extend(span: Span, now: Counter, score: Real, limit: Real) -> None:
    """Extend a span to this sample, or start it."""
    if span.status != OPEN:
        span.start = now
    if span.status != OPEN or score / limit > span.peak_score / span.peak_limit:
        span.peak = now
        span.peak_score = score
        span.peak_limit = limit
    span.status = OPEN
    span.end = now


@kernel
def is_blamed(event: Episode, i: int) -> Real:
    """1 for a channel of an event."""
    return where(event.blame[i] > event.least_blame, 1, 0)


@kernel
def set_aside(alarms: Alarms, spared: int) -> None:
    """Mark the channels of the open events, but for one event."""
    clear(alarms.aside)
    for index in range(N_EVENTS):
        if alarms.events[index].status == OPEN and index != spared:
            for i in lanes(alarms.aside):
                alarms.aside[i] = max(alarms.aside[i], is_blamed(alarms.events[index], i))


@kernel
def find_jumps(alarms: Alarms, regime: Regime, channels: Channels) -> Real:
    """Find the channels that jumped, and return the sum of their squared jumps."""
    total = 0.0
    for i in lanes(alarms.jumps):
        step = step_size(channels, i) * (1 - regime.unknown[i])
        # A set point's few steps say nothing of the size of its next.
        step *= where(channels.moves[i] < MANY_MOVES, 1 - positive(channels.moves[i]), 1)
        usual = regime.unit[i] * sqrt(regime.steps[i])
        was_usual = is_usual(regime, i, channels.origin[i])
        is_leaving = was_usual > is_usual(regime, i, channels.reading[i])
        records = where(is_leaving, LEAVING_RECORDS, JUMP_RECORDS)
        bound = max(records * channels.record[i], JUMP_DEVIATIONS * usual)
        size = ratio(step, max(bound, step / LARGEST_JUMP))
        alarms.jumps[i] = where(size > 1, size * size, 0)
        total += alarms.jumps[i]
    return across(total)


@kernel
def open_event(alarms: Alarms, now: Counter, is_jump: bool) -> None:
    """Make a free place the newest event's. If it was the last, a middle event gives way."""
    first = oldest_open(alarms, NONE)
    free = 0
    for index in range(N_EVENTS):
        if alarms.events[index].status != OPEN:
            alarms.newest = index
            free += 1
    if free == 1:
        alarms.events[oldest_open(alarms, first)].status = SUPERSEDED
    event = alarms.events[alarms.newest]
    event.status = OPEN
    event.start = now
    event.end = now
    event.peak_score = 0
    event.peak_limit = 1
    clear(event.blame)
    clear(event.read)
    clear(event.error)
    alarms.is_jump = is_jump
    alarms.calm = 0


@kernel
def oldest_open(alarms: Alarms, passed_over: int) -> int:
    """The open event that began first, apart from one, or NONE."""
    oldest = NONE
    for index in range(N_EVENTS):
        event = alarms.events[index]
        is_older = oldest == NONE or event.start < alarms.events[oldest].start
        if event.status == OPEN and index != passed_over and is_older:
            oldest = index
    return oldest


@kernel
def own_energy(alarms: Alarms, regime: Regime, event: Episode) -> Real:
    """How far off an event's channels are, in squared deviations, after ``unexplained_energy``."""
    energy = 0.0
    for i in lanes(alarms.expected):
        error = regime.levels.sample[i] - alarms.expected[i]
        jump = JUMP_DEVIATIONS * JUMP_DEVIATIONS * alarms.jumps[i]
        energy += is_blamed(event, i) * (error * error * regime.levels.diagonal[i] + jump)
    return max(across(energy), 0)


@kernel
def extend_events(
    alarms: Alarms, regime: Regime, now: Counter, score: Real, limit: Real, is_young: bool
) -> None:
    """Extend the events whose channels are still off. The worst has the sample's whole score."""
    worst = alarms.newest if is_young else oldest_open(alarms, NONE)
    most = SIGNIFICANT
    for index in range(N_EVENTS):
        event = alarms.events[index]
        if event.status == OPEN:
            event.energy = own_energy(alarms, regime, event)
            if event.energy > most:
                worst = index
                most = event.energy
    for index in range(N_EVENTS):
        event = alarms.events[index]
        is_new = is_young and index == alarms.newest
        if index == worst:
            extend(event, now, score, limit)
        elif event.status == OPEN and (is_new or event.energy > SIGNIFICANT):
            share = log(2 + event.energy) / log(2 + most)
            extend(event, now, limit + share * (score - limit), limit)


@kernel
def close_events(alarms: Alarms, now: Counter, is_new_regime: bool) -> int:
    """Close the events that have been quiet, or all at a new regime. Return how many closed."""
    if is_new_regime:
        alarms.events[oldest_open(alarms, NONE)].status = NEW_REGIME
    closed = 0
    for index in range(N_EVENTS):
        event = alarms.events[index]
        if event.status == OPEN and is_new_regime:
            event.status = SUPERSEDED
        elif event.status == OPEN and now - event.end >= int(alarms.smoothing):
            event.status = RETURNED
        if event.status > OPEN:
            closed += 1
    return closed
