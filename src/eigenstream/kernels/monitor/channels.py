"""Each sensor on its own, whatever the regime: its last readings, its steps and its range."""

from eigenstream.kernels.language import Real, RealVector, kernel, lanes, where
from eigenstream.kernels.state import State, scratch, stored

FIRST_READINGS = 3.0  # enough for a median, so that a spike among them is not taken as the level
MANY_MOVES = 30.0  # a channel that has moved this often is a measurement, not a set point
FINEST_GROWTH = 1.25  # at each move, so that the finest step is that of the last dozen or so
TIES_TO_ROUND = 4.0  # repeated readings that show the finest step to be the rounding
RECORD_FADE = 0.9998  # at each move: a record step is remembered for about 5,000
RECORD_GROWTH = 2.0  # the most that one step raises the record, since it may be a fault
FAR = 4.0  # one size is far above another at this many times
RECENT_RATE = 0.25  # the last reading's weight in the EWMA from which the next is predicted


class Channels(State):
    """What each sensor has done lately. A counter's readings are its rates."""

    is_input: RealVector = stored("n")  # 1 or 0, as are the other flags
    count: RealVector = stored("n")  # readings so far, up to FIRST_READINGS
    last: RealVector = stored("n")
    before_last: RealVector = stored("n")
    earlier: RealVector = stored("n")  # the EWMA of the readings before the last
    absent: RealVector = stored("n")  # samples since the last reading
    still: RealVector = stored("n")  # readings since the last move
    moves: RealVector = stored("n")  # up to MANY_MOVES
    finest: RealVector = stored("n")  # the smallest recent step
    resolution: RealVector = stored("n")  # the step to which readings are rounded
    record: RealVector = stored("n")  # the largest recent step
    spikes: RealVector = stored("n")  # a fading count of far-off readings in normal running
    has_range: RealVector = stored("n")
    low: RealVector = stored("n")  # the range of the readings that are known to be normal
    high: RealVector = stored("n")
    reading: RealVector = scratch("n")  # in a gap, the last one
    origin: RealVector = scratch("n")  # the earlier reading that this one is a step from
    recent: RealVector = scratch("n")  # the EWMA of the readings up to that one
    observed: RealVector = scratch("n")
    usable: RealVector = scratch("n")  # observed, and not frozen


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
def largest_of(vector: RealVector) -> Real:
    """The largest entry, or zero."""
    most = 0.0
    for i in range(len(vector)):
        most = max(most, vector[i])
    return most


@kernel
def look_back(channels: Channels) -> None:
    """Find what each reading is to be compared with."""
    for i in lanes(channels.reading):
        reading = channels.reading[i]
        last = channels.last[i]
        before = channels.before_last[i]
        # A record step starts the EWMA again, and the way back from a spike is no second step.
        has_leapt = abs(last - before) > channels.record[i]
        nearer = where(abs(reading - before) < abs(reading - last), before, last)
        channels.origin[i] = where(has_leapt, nearer, last)
        average = channels.earlier[i] + RECENT_RATE * (last - channels.earlier[i])
        channels.recent[i] = where(has_leapt, nearer, average)
        channels.usable[i] = channels.observed[i]


@kernel
def step_size(channels: Channels, i: int) -> Real:
    """How far a channel has moved since the sample before, or 0 beside a gap."""
    is_consecutive = positive(channels.count[i]) * (1 - positive(channels.absent[i]))
    return is_consecutive * abs(channels.reading[i] - channels.origin[i])


@kernel
def median_reading(channels: Channels, i: int) -> Real:
    """The median of a channel's last three readings."""
    low = min(channels.last[i], channels.before_last[i])
    high = max(channels.last[i], channels.before_last[i])
    return min(max(channels.reading[i], low), high)


@kernel
def outside_range(channels: Channels, i: int, reading: Real) -> Real:
    """How far a reading lies outside its channel's range, or 0."""
    outside = max(reading - channels.high[i], channels.low[i] - reading)
    return channels.has_range[i] * max(outside, 0)


@kernel
def widen_range(channels: Channels, i: int, reading: Real, is_normal: Real) -> None:
    """Take a reading into its channel's range, where it is normal."""
    has_range = channels.has_range[i] > 0
    low = where(has_range, min(channels.low[i], reading), reading)
    high = where(has_range, max(channels.high[i], reading), reading)
    channels.low[i] = where(is_normal > 0, low, channels.low[i])
    channels.high[i] = where(is_normal > 0, high, channels.high[i])
    channels.has_range[i] = max(channels.has_range[i], is_normal)


@kernel
def forget_channel(channels: Channels, i: int) -> None:
    """Make a channel one that has given no reading."""
    channels.count[i] = 0
    channels.absent[i] = 0
    channels.still[i] = 0
    channels.moves[i] = 0
    channels.finest[i] = 0
    channels.resolution[i] = 0
    channels.record[i] = 0
    channels.spikes[i] = 0
    channels.has_range[i] = 0


@kernel
def advance(channels: Channels) -> None:
    """Make the sample the last one."""
    for i in lanes(channels.last):
        observed = channels.observed[i]
        compared = observed * positive(channels.count[i])
        size = compared * abs(channels.reading[i] - channels.last[i])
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
        step = channels.usable[i] * step_size(channels, i)
        record = max(record, min(step, RECORD_GROWTH * record))
        channels.record[i] = where(moves > FIRST_READINGS, record, 0)

        is_current = channels.absent[i] + channels.still[i] < 2 / RECENT_RATE
        earlier = where(is_current, channels.recent[i], channels.reading[i])
        has_history = channels.count[i] >= FIRST_READINGS
        channels.earlier[i] = where(has_history, earlier, median_reading(channels, i))
        channels.still[i] = where(size > 0, 0, channels.still[i] + tie)
        channels.count[i] = min(channels.count[i] + observed, FIRST_READINGS)
        channels.absent[i] = (1 - observed) * (channels.absent[i] + 1)
        channels.before_last[i] = where(observed > 0, channels.last[i], channels.before_last[i])
        channels.last[i] = channels.reading[i]
