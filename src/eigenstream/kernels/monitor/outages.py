"""Sensors that have gone missing or frozen."""

from eigenstream.kernels.language import (
    Counter,
    Real,
    RealVector,
    across,
    kernel,
    lanes,
    where,
)
from eigenstream.kernels.monitor.channels import MANY_MOVES, Channels, outside_range, positive
from eigenstream.kernels.monitor.events import NOT_RETURNED, OPEN, RETURNED
from eigenstream.kernels.monitor.regime import Regime
from eigenstream.kernels.passes import clear
from eigenstream.kernels.state import State, scratch, setting, stored

N_OUTAGES = 4  # places; when all are taken, further channels join the newest
PATIENCE = 3.0  # a gap or a still spell is a fault at this many times the longest usual one


class Outage(State):
    """Channels that failed together."""

    status: int = stored()
    start: Counter = stored()
    end: Counter = stored()
    missing: RealVector = stored("n")  # 1 or 0
    frozen: RealVector = stored("n")
    read: RealVector = stored("n")  # their last readings


class Outages(State):
    """The outages in progress."""

    smoothing: Real = setting()
    memory: Real = setting()
    events: list[Outage] = stored(str(N_OUTAGES))
    newest: int = stored()
    n_open: int = stored()
    earliest: Counter = stored()  # the first sample after the last outage that ended in part
    longest_gap: RealVector = stored("n")
    missing: RealVector = scratch("n")  # for how many samples, if that is a fault
    frozen: RealVector = scratch("n")
    is_any: bool = scratch()


@kernel
def find_outages(outages: Outages, regime: Regime, channels: Channels, is_alarm: bool) -> None:
    """Find the channels that have failed.

    A frozen one becomes a gap, unless it is out of range: then its reading may be the fault. An
    input may be held on purpose. So it counts only during an alarm, and never becomes a gap, which
    could explain a true fault away.
    """
    excuse = 0 if is_alarm else 1
    total = 0.0
    for i in lanes(outages.missing):
        absent = (1 - channels.observed[i]) * (channels.absent[i] + 1)
        patience = PATIENCE * max(outages.longest_gap[i], outages.smoothing)
        outages.missing[i] = where(absent > patience, absent, 0)

        still = where(abs(channels.reading[i] - channels.last[i]) > 0, 0, channels.still[i] + 1)
        # Set points may be held, and what rests at zero is switched off.
        still *= where(channels.moves[i] >= MANY_MOVES, 1 - excuse * channels.is_input[i], 0)
        still *= positive(abs(channels.last[i]))
        patience = PATIENCE * max(regime.longest_still[i], outages.smoothing)
        frozen = where(still > patience, still, 0)
        outages.frozen[i] = frozen
        is_far = positive(outside_range(channels, i, channels.last[i]) - regime.unit[i])
        channels.usable[i] *= 1 - positive(frozen) * (1 - is_far) * (1 - channels.is_input[i])
        total += outages.missing[i] + frozen
    outages.is_any = across(total) > 0


@kernel
def longest_spell(longest: Real, length: Real, least: Real, fade: Real) -> Real:
    """The longest usual spell, after one more. A fault raises it only as far as the patience."""
    return max(fade * longest, min(length, PATIENCE * max(longest, least)))


@kernel
def learn_spells(outages: Outages, regime: Regime, channels: Channels, is_trusted: bool) -> None:
    """Learn how long channels usually stay missing or still: once a spell ends, unless trusted."""
    fade = 1 if is_trusted else 1 - 1 / outages.memory
    least = outages.smoothing
    for i in lanes(outages.longest_gap):
        gap = channels.observed[i] * positive(channels.count[i]) * channels.absent[i]
        outages.longest_gap[i] = longest_spell(outages.longest_gap[i], gap, least, fade)
        has_ended = 1 if is_trusted else positive(abs(channels.reading[i] - channels.last[i]))
        still = has_ended * positive(abs(channels.last[i])) * channels.still[i]
        regime.longest_still[i] = longest_spell(regime.longest_still[i], still, least, fade)
        if is_trusted:
            outages.longest_gap[i] = max(outages.longest_gap[i], gap)


@kernel
def is_member(outages: Outages, i: int) -> bool:
    """Whether a channel is in an open outage."""
    for index in range(N_OUTAGES):
        event = outages.events[index]
        if event.status == OPEN and event.missing[i] + event.frozen[i] > 0:
            return True
    return False


@kernel
def enrol(outages: Outages, channels: Channels, i: int, now: Counter) -> None:
    """Add a failed channel to the outage that began when it did, or to a new one."""
    start = now + 1 - int(max(outages.missing[i], outages.frozen[i]))
    if start < outages.earliest:  # the spell began in that outage, or in the history
        start = outages.earliest
    place = -1
    for index in range(N_OUTAGES):
        event = outages.events[index]
        if event.status == OPEN and abs(event.start - start) <= int(outages.smoothing):
            place = index
            break
        if event.status < OPEN:
            place = index
    if place >= 0:
        outages.newest = place
    event = outages.events[outages.newest]
    if event.status != OPEN:
        event.status = OPEN
        event.start = start
        event.end = now
        clear(event.missing)
        clear(event.frozen)
        clear(event.read)
        outages.n_open += 1
    event.missing[i] = min(outages.missing[i], 1)
    event.frozen[i] = 1 - event.missing[i]
    event.read[i] = channels.last[i]


@kernel
def follow_outages(outages: Outages, channels: Channels, now: Counter) -> int:
    """Open, extend and close outages. Return how many closed.

    If only some channels come back, the rest go on in a new outage. Otherwise one dead sensor would
    hide every later failure of those that once failed with it.
    """
    for i in range(len(outages.missing)):
        if outages.missing[i] + outages.frozen[i] > 0 and not is_member(outages, i):
            enrol(outages, channels, i, now)
    closed = 0
    for index in range(N_OUTAGES):
        event = outages.events[index]
        if event.status == OPEN:
            failing = 0.0
            members = 0.0
            for i in lanes(event.missing):
                # A frozen channel stays so until it moves, whatever regime comes meanwhile.
                is_still = 1 - positive(abs(channels.reading[i] - channels.last[i]))
                is_still *= positive(channels.still[i] - outages.smoothing)
                failing += event.missing[i] * positive(outages.missing[i])
                failing += event.frozen[i] * is_still
                members += event.missing[i] + event.frozen[i]
            if across(failing) >= across(members):
                event.end = now
            elif across(failing) <= 0:
                event.status = RETURNED
                event.end = now - 1
            elif now - event.end >= int(outages.smoothing):
                event.status = NOT_RETURNED
                outages.earliest = event.end + 1
            if event.status != OPEN:
                outages.n_open -= 1
                closed += 1
    return closed
