"""Signs of a fault that one channel gives by itself, however many others are normal."""

from eigenstream.kernels.language import (
    Real,
    RealVector,
    across,
    any_lane,
    kernel,
    lanes,
    sqrt,
    where,
)
from eigenstream.kernels.monitor.channels import (
    MANY_MOVES,
    RECORD_FADE,
    RECORD_GROWTH,
    Channels,
    outside_range,
    positive,
    ratio,
    step_size,
)
from eigenstream.kernels.monitor.lessons import is_newcomer
from eigenstream.kernels.monitor.meters import ORDINARY, Meters
from eigenstream.kernels.monitor.regime import (
    LARGEST_DEVIATION,
    USUAL_RANGE,
    Regime,
    ordinary_energy,
)
from eigenstream.kernels.state import State, scratch, setting, stored

PAST_RECORD = 1.5  # a sign is this many times the largest size in normal running
BREAK = 49.0  # a squared residual, given the other channels, that chance never gives
BIAS_RECORD_GROWTH = 1.03  # at each sample past it: a fault builds up its bias faster
LARGEST_SIGN = 10.0  # in its bounds; also that of a constant channel's first move


class Signs(State):
    """For each channel, 0 or the square of its sign's size, where 1 is the least that counts."""

    caution: Real = setting()  # the threshold over its default, or 1 if it is lower
    record_residual: Real = stored()  # about the largest squared residual in normal running
    record_energy: Real = stored()  # and T² beyond an ordinary one
    record_bias: Real = stored()  # and channel's bias
    record_spread: Real = stored()  # the largest log spread in a history, as at a start-up
    is_record: bool = scratch()
    jumps: RealVector = scratch("n")
    strays: RealVector = scratch("n")


@kernel
def sign_of(distance: Real, bound: Real) -> Real:
    """The squared distance in bounds, or 0 within one."""
    size = ratio(distance, max(bound, distance / LARGEST_SIGN))
    return where(size > 1, size * size, 0)


@kernel
def usual_step(regime: Regime, i: int) -> Real:
    """How far a reading usually is from the recent ones, in its own units."""
    return regime.unit[i] * sqrt(regime.steps[i])


@kernel
def is_input_stepping(regime: Regime, channels: Channels) -> bool:
    """Whether an input has just taken an unusual step."""
    count = 0.0
    if regime.levels.has_inputs:
        for i in lanes(channels.is_input):
            usual = max(USUAL_RANGE * usual_step(regime, i), channels.record[i])
            excess = step_size(channels, i) - usual
            count += channels.is_input[i] * positive(excess)
    return across(count) > 0


@kernel
def is_on_the_move(regime: Regime, channels: Channels) -> bool:
    """Whether the readings, each by itself, are unusually far from the recent ones."""
    total = 0.0
    for i in lanes(channels.reading):
        step = abs(channels.reading[i] - channels.recent[i])
        size = ratio(step, max(usual_step(regime, i), step / LARGEST_DEVIATION))
        total += size * size
    return across(total) > 2 * ordinary_energy(regime)


@kernel
def find_jumps(signs: Signs, regime: Regime, channels: Channels) -> Real:
    """Find the channels that stepped further than they ever do, and return the sum."""
    total = 0.0
    for i in lanes(signs.jumps):
        step = step_size(channels, i) * (1 - regime.unknown[i]) * (1 - channels.is_input[i])
        # A set point's few steps say nothing of the size of its next.
        step *= where(channels.moves[i] < MANY_MOVES, 1 - positive(channels.moves[i]), 1)
        signs.jumps[i] = 0
        if any_lane(step > PAST_RECORD * channels.record[i]):
            bound = max(PAST_RECORD * channels.record[i], ORDINARY * usual_step(regime, i))
            signs.jumps[i] = sign_of(step, signs.caution * bound)
            total += signs.jumps[i]
    return across(total)


@kernel
def break_bound(signs: Signs, record: Real) -> Real:
    """The energy past which one sample is enough."""
    return signs.caution * signs.caution * max(BREAK, PAST_RECORD * PAST_RECORD * record)


@kernel
def has_break(signs: Signs, regime: Regime, channels: Channels) -> bool:
    """Whether a reading, given the others, or the whole sample is further off than it ever is."""
    bound = break_bound(signs, signs.record_residual)
    breaks = 0.0
    records = 0.0
    for i in lanes(signs.jumps):
        is_judged = positive(regime.unit[i]) * (1 - channels.is_input[i]) * (1 - regime.unknown[i])
        size = is_judged * regime.confidence * regime.gradient[i] * regime.gradient[i]
        precision = max(regime.levels.diagonal[i], 0)
        breaks += positive(size - bound * precision)
        records += positive(size - signs.record_residual * precision)
    signs.is_record = across(records) > 0
    is_far = regime.energy - ordinary_energy(regime) > break_bound(signs, signs.record_energy)
    return is_far or across(breaks) > 0


@kernel
def next_record(record: Real, is_broken: bool) -> Real:
    """A record after one more normal sample."""
    return max((RECORD_GROWTH if is_broken else RECORD_FADE) * record, USUAL_RANGE * USUAL_RANGE)


@kernel
def learn_records(signs: Signs, regime: Regime, bias: Real, is_trusted: bool) -> None:
    """Let the records follow a normal sample."""
    signs.record_residual = next_record(signs.record_residual, signs.is_record)
    is_record = regime.energy - ordinary_energy(regime) > signs.record_energy
    signs.record_energy = next_record(signs.record_energy, is_record)
    most = (RECORD_GROWTH if is_trusted else BIAS_RECORD_GROWTH) * signs.record_bias
    signs.record_bias = max(next_record(signs.record_bias, False), min(bias, most))


@kernel
def find_strays(signs: Signs, regime: Regime, channels: Channels, meters: Meters) -> Real:
    """Find the channels whose last two readings are a whole range out, or which have leapt."""
    # Channels that follow an input leave their ranges as it does, and some of them much further.
    of_inputs = 0.0
    if regime.levels.has_inputs:
        for i in lanes(signs.strays):
            outside = max(
                outside_range(channels, i, channels.reading[i]),
                outside_range(channels, i, channels.recent[i]),
            )
            span = channels.high[i] - channels.low[i]
            of_inputs += channels.is_input[i] * ratio(min(outside, LARGEST_DEVIATION * span), span)
    margin = 1 + LARGEST_SIGN * across(of_inputs)
    if regime.levels.has_inputs:  # so they do when inputs meet in a new way
        margin += max(regime.input_energy / USUAL_RANGE - len(regime.levels.inputs), 0)
    total = 0.0
    for i in lanes(signs.strays):
        before = where(channels.observed[i] > 0, channels.last[i], channels.before_last[i])
        outside = min(
            outside_range(channels, i, channels.reading[i]), outside_range(channels, i, before)
        )
        outside *= (1 - is_newcomer(regime, i)) * (1 - channels.is_input[i])
        leap = (1 - channels.is_input[i]) * abs(meters.next_surplus[i])
        signs.strays[i] = 0
        if any_lane(outside + leap > 0):
            stray = sign_of(outside, margin * (channels.high[i] - channels.low[i]))
            signs.strays[i] = max(stray, sign_of(leap, 0))
            total += signs.strays[i]
    return across(total)
