"""Group alarms into events, one for each fault."""

from eigenstream.kernels.language import (
    Counter,
    Real,
    RealVector,
    Vector,
    kernel,
    lanes,
    log,
    where,
)
from eigenstream.kernels.monitor.bank import NONE
from eigenstream.kernels.passes import clear
from eigenstream.kernels.state import State, scratch, setting, stored

# An event's status. One that closed with the latest sample keeps its cause until the next.
CLOSED = 0
OPEN = 1
RETURNED = 2
NOT_RETURNED = 3  # it gave way to other events, or its channels have settled elsewhere
NEW_REGIME = 4

# The manner in which a channel is off, where it is not its level.
RATE = 1
NOISY = 2
QUIET = 3

N_EVENTS = 5  # places; one is always kept free for the next fault
SIGNIFICANT = 16.0  # the energy of a channel that is off: four standard deviations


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
    is_held: bool = scratch()  # they keep up the alarm, whatever the score
    is_off: bool = scratch()  # or at least have a part in it
    is_away: bool = scratch()  # or at least are not back
    is_unseen: bool = scratch()  # one of them has a gap
    away: Real = stored()  # the EWMA of `is_away`
    least_blame: Real = stored()  # that of a channel which counts as one of the event's
    blame: RealVector = stored("n")
    read: RealVector = stored("n")  # where each of its channels was furthest off
    error: RealVector = stored("n")  # that reading, less what was expected
    half_way: RealVector = stored("n")  # the residual of its level at which it is half way back
    moved: RealVector = stored("n")  # 1 for a channel that moved, whether or not it explains all
    manner: RealVector = stored("n")


class Alarms(State):
    """The events of the alarm in progress, or else of the last."""

    smoothing: Real = setting()
    events: list[Episode] = stored(str(N_EVENTS))
    newest: int = stored()
    is_jump: bool = stored()  # the newest event began with one channel's own sign, during another
    unexplained: Real = stored()  # the smoothed log score, with the events' channels set aside
    usual_q: Real = stored()  # Q's EWMA in this alarm
    calm: Real = stored()  # samples for which that has been normal since the newest event began
    aside: RealVector = scratch("n")  # 1 for the channels of open events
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
def open_event(alarms: Alarms, now: Counter, is_jump: bool) -> None:
    """Make a free place the newest event's. If it was the last, a middle event gives way."""
    first = oldest_open(alarms, NONE)
    free = 0
    for index in range(N_EVENTS):
        if alarms.events[index].status != OPEN:
            alarms.newest = index
            free += 1
    if free == 1:
        alarms.events[oldest_open(alarms, first)].status = NOT_RETURNED
    event = alarms.events[alarms.newest]
    event.status = OPEN
    event.start = now
    event.end = now
    event.peak_score = 0
    event.peak_limit = 1
    clear(event.blame)
    clear(event.read)
    clear(event.error)
    clear(event.moved)
    clear(event.manner)
    event.away = 1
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
def extend_events(alarms: Alarms, now: Counter, score: Real, limit: Real, is_young: bool) -> None:
    """Extend the events whose channels are still off. The worst has the sample's whole score."""
    worst = alarms.newest if is_young else oldest_open(alarms, NONE)
    most = 0.0
    for index in range(N_EVENTS):
        event = alarms.events[index]
        if event.status == OPEN and event.is_off and event.energy >= most:
            worst = index
            most = event.energy
    for index in range(N_EVENTS):
        event = alarms.events[index]
        if index == worst:
            extend(event, now, score, limit)
        elif event.status == OPEN and (event.is_off or (is_young and index == alarms.newest)):
            share = min(log(2 + event.energy) / log(2 + most), 1)
            extend(event, now, limit + share * (score - limit), limit)


@kernel
def close_quiet(alarms: Alarms, now: Counter, frozen: RealVector) -> None:
    """Close the events that have been quiet. A frozen sensor's has not returned."""
    for index in range(N_EVENTS):
        event = alarms.events[index]
        if event.status == OPEN:
            rate = 0 if event.is_unseen else 2 / (alarms.smoothing + 1)
            event.away += rate * ((1 if event.is_away else 0) - event.away)
            if now - event.end >= int(alarms.smoothing):
                event.status = NOT_RETURNED if event.away > 0.5 else RETURNED
                for i in range(len(frozen)):
                    if frozen[i] > 0 and event.blame[i] > event.least_blame:
                        event.status = NOT_RETURNED


@kernel
def close_all(alarms: Alarms, status: int) -> None:
    """Close the events at a new regime, which the oldest announces."""
    alarms.events[oldest_open(alarms, NONE)].status = NEW_REGIME
    for index in range(N_EVENTS):
        if alarms.events[index].status == OPEN:
            alarms.events[index].status = status
