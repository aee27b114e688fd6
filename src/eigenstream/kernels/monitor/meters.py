"""From what a meter shows to what is judged: a counter's rate, and an angle on its circle."""

import math

from eigenstream.kernels.language import (
    EPSILON,
    MAX_ENERGY,
    Real,
    RealVector,
    Vector,
    across,
    any_lane,
    is_finite,
    kernel,
    lanes,
    where,
)
from eigenstream.kernels.monitor.channels import (
    FAR,
    Channels,
    clip,
    look_back,
    positive,
)
from eigenstream.kernels.state import State, scratch, setting, stored

COUNTER_RISES = 20.0  # rises, with no fall but resets, that make a channel a counter
ORDINARY = 10.0  # the largest ordinary move, in usual ones. A surplus stands from its square
PACE_RATE = 0.06  # at each move. It falls twice as fast, so a third of the moves are smaller
DEGREES = 360.0
RADIANS = 2 * math.pi


class Meters(State):
    """What each channel has shown, before it is made a rate or turned."""

    only_levels: bool = setting()  # none can be a counter or an angle, so C leaves those out
    shown: RealVector = stored("n")  # the last value
    age: RealVector = stored("n")  # samples since then; 0 if there is none to compare with
    idle: RealVector = stored("n")  # samples since it moved
    pace: RealVector = stored("n")  # a low quantile of its moves' sizes, so that wraps do not count
    rises: RealVector = stored("n")  # up to COUNTER_RISES; −1 once it has fallen
    run: RealVector = stored("n")  # those since it last fell
    is_counter: RealVector = stored("n")
    has_reset: RealVector = stored("n")
    floor: RealVector = stored("n")  # where a counter starts again
    surplus: RealVector = stored("n")  # the leap that a counter has not taken back
    least: RealVector = stored("n")  # the range of zero and of the values shown twice running
    most: RealVector = stored("n")
    turn: RealVector = stored("n")  # an angle's whole circle, or 0
    value: RealVector = scratch("n")  # in a gap, the last one
    is_shown: RealVector = scratch("n")
    next_surplus: RealVector = scratch("n")
    next_turn: RealVector = scratch("n")


@kernel
def leap_of(meters: Meters, channels: Channels, i: int, is_trusted: bool) -> Real:
    """Above 0 for a step far beyond what a channel could have counted since its last value."""
    fastest = meters.is_counter[i] * channels.has_range[i] * channels.high[i]
    usual = (ORDINARY if is_trusted else 1) * meters.pace[i]  # the fastest may be yet to come
    largest = ORDINARY * max(fastest, usual) * meters.age[i]
    return max(min(abs(meters.value[i] - meters.shown[i]) - largest, largest), 0)


@kernel
def reset_of(meters: Meters, i: int) -> Real:
    """Above 0 for a fall to about where a channel starts, if it was counting or has done so."""
    value = meters.value[i]
    fall = min(meters.age[i], 1) * (meters.shown[i] - value)
    # A signed count wraps to minus what it had reached, which is 127 or more.
    signed_miss = ORDINARY * abs(value + max(meters.shown[i], 127))
    miss = min(abs(value - meters.floor[i]), signed_miss)
    is_expected = min(COUNTER_RISES - meters.idle[i] + meters.has_reset[i], 1)
    return max(fall - ORDINARY * miss, 0) * is_expected


@kernel
def read_counter(meters: Meters, channels: Channels, i: int, is_trusted: bool) -> None:
    """Make a counter's reading its rate.

    A level that had only ever risen passes for a counter. Its step must stand, so leaps are kept
    apart, as a surplus, until they are taken back.
    """
    change = meters.value[i] - meters.shown[i]
    has_rate = meters.age[i] > 0 and reset_of(meters, i) <= 0
    surplus = meters.surplus[i]
    if has_rate and leap_of(meters, channels, i, is_trusted) > 0:
        is_undoing_reset = meters.has_reset[i] > 0 and meters.run[i] <= 0 and change > 0
        is_undoing_reset = is_undoing_reset and ORDINARY * abs(meters.shown[i]) < change
        surplus += 0 if is_trusted or is_undoing_reset else change
        has_rate = False
    elif surplus > 0 and change < 0:
        has_rate = False
        surplus = max(surplus + change, 0)
    is_small = abs(surplus) <= ORDINARY * ORDINARY * meters.pace[i]
    if is_small and (has_rate or abs(surplus) < abs(meters.surplus[i])):
        surplus = 0  # as after a short break in the rows
    meters.next_surplus[i] = clip(surplus, MAX_ENERGY)

    reading = channels.last[i]
    if not has_rate:
        channels.observed[i] = 0
    elif abs(change / meters.age[i] - reading) > EPSILON * abs(ORDINARY * meters.value[i]):
        reading = change / meters.age[i]  # a smaller difference is the count's own rounding
    channels.reading[i] = reading


@kernel
def is_on_circle(low: Real, high: Real, turn: Real) -> bool:
    """Whether a range lies within one turn, counted from zero or either side of it."""
    return high <= turn if low >= 0 else max(high, -low) <= 0.5 * turn


@kernel
def has_crossed(meters: Meters, i: int, turn: Real) -> bool:
    """Whether a step is an ordinary one across the end of a circle that holds all the readings."""
    low = min(min(meters.value[i], meters.shown[i]), meters.least[i])
    high = max(max(meters.value[i], meters.shown[i]), meters.most[i])
    step = abs(meters.value[i] - meters.shown[i])
    is_short_way = turn - step < ORDINARY * meters.pace[i] < step / FAR
    return is_short_way and is_on_circle(low, high, turn)


@kernel
def nearest_angle(angle: Real, centre: Real, turn: Real) -> Real:
    """The same angle, within half a turn of a centre."""
    if angle - centre > 0.5 * turn:
        return angle - turn
    return angle + turn if centre - angle > 0.5 * turn else angle


@kernel
def find_turn(meters: Meters, i: int) -> Real:
    """An angle's whole circle, or 0. A channel shows itself an angle by its first crossing."""
    if meters.turn[i] > 0:
        return (
            meters.turn[i] if is_on_circle(meters.least[i], meters.most[i], meters.turn[i]) else 0
        )
    if has_crossed(meters, i, DEGREES):
        return DEGREES
    return RADIANS if has_crossed(meters, i, RADIANS) else 0


@kernel
def read(meters: Meters, channels: Channels, sample: Vector, is_trusted: bool) -> Real:
    """Take a sample in, and return how many gaps it has."""
    gaps = 0.0
    unusual = 0.0
    for i in lanes(meters.value):
        is_shown = where(is_finite(sample[i]), 1, 0)
        value = clip(where(is_shown > 0, sample[i], meters.shown[i]), MAX_ENERGY)
        meters.value[i] = value
        meters.is_shown[i] = is_shown
        meters.next_surplus[i] = meters.surplus[i]
        meters.next_turn[i] = meters.turn[i]
        channels.reading[i] = where(is_shown > 0, value, channels.last[i])
        channels.observed[i] = is_shown
        gaps += 1 - is_shown
        step = abs(value - meters.shown[i])
        could_cross = positive(step - max(0.5 * RADIANS, FAR * ORDINARY * meters.pace[i]))
        unusual += meters.is_counter[i] + meters.turn[i] + could_cross
    has_angle = False
    if not meters.only_levels and across(unusual) > 0:
        for i in range(len(meters.value)):
            if meters.is_shown[i] > 0 and meters.is_counter[i] > 0:
                read_counter(meters, channels, i, is_trusted)
            elif meters.is_shown[i] > 0:
                turn = find_turn(meters, i)
                meters.next_turn[i] = turn
                if turn > 0 and is_on_circle(meters.value[i], meters.value[i], turn):
                    has_angle = True
                    middle = 0.5 * (channels.low[i] + channels.high[i])
                    centre = middle if channels.has_range[i] > 0 else channels.last[i]
                    channels.reading[i] = nearest_angle(meters.value[i], centre, turn)
    look_back(channels)
    if has_angle:  # its steps go the short way round
        for i in range(len(meters.value)):
            turn = meters.next_turn[i] * (1 - meters.is_counter[i])
            channels.origin[i] = nearest_angle(channels.origin[i], channels.reading[i], turn)
            channels.recent[i] = nearest_angle(channels.recent[i], channels.reading[i], turn)
    return across(gaps)


@kernel
def advance_meters(meters: Meters, channels: Channels, is_trusted: bool) -> None:
    """Make the sample the last one."""
    for i in lanes(meters.shown):
        change = positive(meters.age[i]) * (meters.value[i] - meters.shown[i])
        size = abs(change)
        if any_lane(meters.rises[i] * size + size > 0):  # one that has never fallen has moved
            leap = positive(leap_of(meters, channels, i, is_trusted))
            reset = positive(reset_of(meters, i))
            # A channel may fall to start again after many rises. A known counter may also dip once.
            has_run = positive(meters.run[i] + 1 - 0.5 * COUNTER_RISES)
            excuses = has_run + max(leap, reset) + meters.is_counter[i]
            fall = positive(-change) * positive(2 - excuses)
            rises = min(meters.rises[i] + positive(change), COUNTER_RISES)
            meters.rises[i] = where(fall + positive(-meters.rises[i]) > 0, -1, rises)
            run = min(meters.run[i] + positive(change), COUNTER_RISES)
            meters.run[i] = where(change < 0, 0, run)
            meters.has_reset[i] = max(meters.has_reset[i], reset)
            if is_trusted:
                meters.floor[i] = where(leap * change < 0, meters.value[i], meters.floor[i])
        if is_trusted:
            meters.least[i] = min(meters.least[i], max(meters.value[i], meters.shown[i]))
            meters.most[i] = max(meters.most[i], min(meters.value[i], meters.shown[i]))

        pace = meters.pace[i]
        pace *= where(size > pace, 1 + PACE_RATE, 1 - 2 * PACE_RATE)
        pace = where(meters.pace[i] > 0, min(pace, MAX_ENERGY), size)
        meters.pace[i] = where(size > 0, pace, meters.pace[i])
        meters.idle[i] = where(size > 0, 0, min(meters.idle[i] + 1, COUNTER_RISES))
        meters.age[i] = where(meters.is_shown[i] > 0, 1, meters.age[i] + positive(meters.age[i]))
        meters.shown[i] = meters.value[i]
        meters.surplus[i] = meters.next_surplus[i]
        meters.turn[i] = meters.next_turn[i]
