"""Each sensor on its own, whatever the regime: its last readings, its steps and its gaps."""

from eigenstream.kernels.language import (
    MAX_ENERGY,
    Real,
    RealVector,
    Vector,
    across,
    is_finite,
    kernel,
    lanes,
    where,
)
from eigenstream.kernels.state import State, scratch, stored

FIRST_READINGS = 3.0  # enough for a median, so that a spike among them is not taken as the level
MANY_MOVES = 30.0  # a channel that has moved this often is a measurement, not a set point
FINEST_GROWTH = 1.25  # at each move, so that the finest step is that of the last dozen or so
TIES_TO_ROUND = 4.0  # repeated readings that show the finest step to be the rounding
RECORD_FADE = 0.9998  # at each move: a record step is remembered for about 5,000
RECORD_GROWTH = 2.0  # the most that one step raises the record, since it may be a fault
COUNTER_RISES = 20.0  # rises in a row that make a counter of a channel that has only ever wrapped
RISES_PER_WRAP = 8.0  # a channel that falls again sooner is no counter
NO_COUNTER = -1e9  # as `rises`: too low ever to climb back


class Channels(State):
    """What each sensor has done lately."""

    count: RealVector = stored("n")  # readings so far, up to FIRST_READINGS
    last: RealVector = stored("n")
    before_last: RealVector = stored("n")
    absent: RealVector = stored("n")  # samples since the last reading
    still: RealVector = stored("n")  # readings since the last move
    moves: RealVector = stored("n")  # up to MANY_MOVES
    arrival: RealVector = stored("n")  # the size of the last move
    finest: RealVector = stored("n")  # the smallest recent step
    resolution: RealVector = stored("n")  # the step to which readings are rounded
    record: RealVector = stored("n")  # the largest recent step
    rises: RealVector = stored("n")  # since the last wrap, less RISES_PER_WRAP
    is_counter: RealVector = stored("n")  # 1 or 0, as are the other flags
    reading: RealVector = scratch("n")  # in a gap, the last one
    origin: RealVector = scratch("n")  # the earlier reading that this one is a step from
    observed: RealVector = scratch("n")
    usable: RealVector = scratch("n")  # observed, and neither a counter nor frozen


@kernel
def clip(value: Real, bound: Real) -> Real:
    """The nearest value within ±bound."""
    return min(max(value, -bound), bound)


@kernel
def ratio(top: Real, bottom: Real) -> Real:
    """top/bottom, or zero where the bottom is zero."""
    return where(bottom > 0, top / where(bottom > 0, bottom, 1), 0)


@kernel
def positive(value: Real) -> Real:
    """1 where a value is above zero, and 0 elsewhere."""
    return where(value > 0, 1, 0)


@kernel
def read(channels: Channels, sample: Vector, after_outlier: bool) -> Real:
    """Take a sample in, and return how many gaps it has."""
    gaps = 0.0
    for i in lanes(channels.reading):
        value = sample[i]
        observed = where(is_finite(value), 1, 0)
        origin = channels.last[i]
        reading = clip(where(is_finite(value), value, origin), MAX_ENERGY)
        if after_outlier:  # the way back from a spike is not a second spike
            earlier = channels.before_last[i]
            origin = where(abs(reading - earlier) < abs(reading - origin), earlier, origin)
        channels.reading[i] = reading
        channels.origin[i] = origin
        channels.observed[i] = observed
        channels.usable[i] = observed * (1 - channels.is_counter[i])
        gaps += 1 - observed
    return across(gaps)


@kernel
def step_size(channels: Channels, i: int) -> Real:
    """How far a channel has moved since the sample before, or 0 beside a gap."""
    is_consecutive = positive(channels.count[i]) * (1 - positive(channels.absent[i]))
    return is_consecutive * abs(channels.reading[i] - channels.origin[i])


@kernel
def find_counters(channels: Channels) -> None:
    """Mark the channels that have only ever risen or wrapped."""
    for i in lanes(channels.rises):
        channels.is_counter[i] = where(
            channels.rises[i] >= COUNTER_RISES, 1, channels.is_counter[i]
        )


@kernel
def advance(channels: Channels) -> None:
    """Make the sample the last one."""
    for i in lanes(channels.last):
        observed = channels.observed[i]
        compared = observed * positive(channels.count[i])
        change = compared * (channels.reading[i] - channels.last[i])
        size = abs(change)
        tie = compared * (1 - positive(size))

        finest = where(channels.finest[i] > 0, min(FINEST_GROWTH * channels.finest[i], size), size)
        finest = where(size > 0, finest, channels.finest[i])
        channels.finest[i] = finest
        # Readings that are not rounded never tie, so their resolution only falls.
        resolution = where(channels.resolution[i] > 0, channels.resolution[i], size)
        resolution = min(resolution + tie * finest / TIES_TO_ROUND, finest)
        channels.resolution[i] = resolution

        moves = min(channels.moves[i] + positive(size), MANY_MOVES)
        channels.moves[i] = moves
        record = max(where(size > 0, RECORD_FADE, 1) * channels.record[i], resolution)
        record = max(record, min(step_size(channels, i), RECORD_GROWTH * record))
        channels.record[i] = where(moves > FIRST_READINGS, record, resolution)

        rises = channels.rises[i] + positive(change)
        rises = where(change < 0, where(rises < 0, NO_COUNTER, -RISES_PER_WRAP), rises)
        channels.rises[i] = min(rises, COUNTER_RISES)
        channels.is_counter[i] *= positive(rises + 2 * RISES_PER_WRAP)

        channels.arrival[i] = where(size > 0, size, channels.arrival[i])
        channels.still[i] = where(size > 0, 0, channels.still[i] + tie)
        channels.count[i] = min(channels.count[i] + observed, FIRST_READINGS)
        channels.absent[i] = (1 - observed) * (channels.absent[i] + positive(channels.count[i]))
        channels.before_last[i] = where(observed > 0, channels.last[i], channels.before_last[i])
        channels.last[i] = channels.reading[i]
