"""One way of running: the usual levels of the channels, and their usual one-step errors.

A channel is predicted as an AR(1) process, x = mean + φ·(previous x − mean) + innovation. All but
the mean is kept in the channel's own standard deviations, so no unit overflows float32.
"""

from eigenstream.kernels.language import (
    Counter,
    Real,
    RealVector,
    across,
    any_lane,
    kernel,
    lanes,
    rounded,
    sqrt,
    where,
)
from eigenstream.kernels.monitor.channels import FIRST_READINGS, Channels, clip, positive, ratio
from eigenstream.kernels.monitor.gaussian import (
    RIDGE,
    Gaussian,
    Workspace,
    apply_precision,
    fill_unknown,
    learn_moments,
)
from eigenstream.kernels.passes import clear, copy
from eigenstream.kernels.state import State, scratch, setting, stored

LARGEST_DEVIATION = 1000.0  # in standard deviations
CONSTANT_MOVED = 4.0  # a constant channel that moves counts as this far off in every channel
SHORTEST_REFRESH = 25.0  # samples
USUAL_RANGE = 4.0  # in standard deviations
LESSON_DEVIATIONS = 6.0  # a reading teaches at most this many standard deviations,
LESSON_RECORDS = 2.0  # plus this many of its record steps, so that a machine may switch on and off
ROUNDING_VARIANCE = 1 / 12  # of an error spread evenly over one step
COARSER = 1.5  # a rounding step that has grown less can wait for the next refresh
HARMLESS_STEP = (RIDGE / ROUNDING_VARIANCE) ** 0.5  # in standard deviations: the ridge covers it


class Regime(State):
    """What is normal in one operating regime."""

    joining: Real = setting()  # the readings that a late channel needs before it is judged
    correlation_times: Real = setting()  # slow features are widened by this over the samples seen
    is_known: bool = stored()  # otherwise it is free, or on trial
    weight: Real = stored()  # the samples that it stands for
    met: Real = stored()  # while on trial, the samples spent in it
    last_used: Counter = stored()
    until_refresh: Real = stored()  # samples to learn before the inverses are found again
    n_varying: Real = stored()  # the channels that are not constant, or 1
    maturity: Real = stored()  # below 1 while young, when it overrates new samples' energy
    log_volume: Real = stored()  # the log determinant of the readings' covariance
    usual: Real = stored()  # its recent log score, which starts at that of an exact model
    weights: RealVector = stored("n")  # each channel's own
    anchor: RealVector = stored("n")  # near the mean, so that a large offset cancels exactly
    mean: RealVector = stored("n")  # from the anchor
    unit: RealVector = stored("n")  # the standard deviation at the last refresh; 0 if constant
    resolution: RealVector = stored("n")  # the channels' rounding at the last refresh
    steps: RealVector = stored("n")  # the mean square step
    longest_still: RealVector = stored("n")  # the most readings without a move
    levels: Gaussian = stored()
    innovations: Gaussian = stored()
    unknown: RealVector = scratch("n")  # 1 for a channel that is not judged
    gradient: RealVector = scratch("n")  # C⁻¹ times the levels
    gaps: Real = scratch()  # the varying channels among those
    energy: Real = scratch()  # of the levels


@kernel
def deviation(regime: Regime, i: int, reading: Real) -> Real:
    """A reading's distance from its channel's mean."""
    return rounded(reading - regime.anchor[i]) - regime.mean[i]


@kernel
def standardised(regime: Regime, i: int, reading: Real) -> Real:
    """The same, in standard deviations."""
    distance = deviation(regime, i, reading)
    largest = where(regime.unit[i] > 0, LARGEST_DEVIATION, CONSTANT_MOVED * sqrt(regime.n_varying))
    return ratio(distance, max(regime.unit[i], abs(distance) / largest))


@kernel
def is_usual(regime: Regime, i: int, reading: Real) -> Real:
    """1 for a reading in its channel's usual range."""
    return positive(USUAL_RANGE * regime.unit[i] - abs(deviation(regime, i, reading)))


@kernel
def persistence(regime: Regime, i: int) -> Real:
    """φ, the correlation of a reading with the one before."""
    variance = regime.levels.variances[i]
    return ratio(max(variance - 0.5 * regime.steps[i], 0), variance)


@kernel
def rounding_variance(regime: Regime, i: int) -> Real:
    """The variance that rounding adds to a standardised reading."""
    step = ratio(min(regime.resolution[i], LARGEST_DEVIATION * regime.unit[i]), regime.unit[i])
    return ROUNDING_VARIANCE * step * step


@kernel
def is_stale(regime: Regime, channels: Channels) -> bool:
    """Whether a refresh is due, or the readings have become rounded more coarsely."""
    if regime.until_refresh <= 0:
        return True
    for i in lanes(regime.unit):
        allowed = regime.resolution[i] + HARMLESS_STEP * regime.unit[i]
        if any_lane(channels.resolution[i] > COARSER * allowed):
            return True
    return False


@kernel
def judge_levels(regime: Regime, channels: Channels, work: Workspace) -> None:
    """Standardise the readings, fill those that cannot be judged, and find their energy."""
    enough = max(min(regime.joining, 0.5 * regime.weight), 1)
    gaps = 0.0
    for i in lanes(regime.unknown):
        known = where(regime.weights[i] >= enough, channels.usable[i], 0)
        regime.unknown[i] = 1 - known
        regime.levels.sample[i] = known * standardised(regime, i, channels.reading[i])
        gaps += (1 - known) * positive(regime.unit[i])
    regime.gaps = across(gaps)
    if regime.gaps > 0:
        copy(regime.unknown, work.unknown)
        fill_unknown(regime.levels, work, regime.levels.sample)
    regime.energy = apply_precision(regime.levels, work, regime.levels.sample, regime.gradient)
    regime.energy *= regime.maturity


@kernel
def find_innovations(regime: Regime, channels: Channels, work: Workspace, trust: Real) -> Real:
    """Find and fill the innovations, and return their gaps. A ``trust`` of 0 makes all gaps."""
    gaps = 0.0
    for i in lanes(regime.unknown):
        known = trust * (1 - regime.unknown[i]) * (1 - positive(channels.absent[i]))
        predicted = persistence(regime, i) * standardised(regime, i, channels.origin[i])
        regime.innovations.sample[i] = known * (regime.levels.sample[i] - predicted)
        work.unknown[i] = 1 - known
        gaps += (1 - known) * positive(regime.unit[i])
    if across(gaps) > 0:
        fill_unknown(regime.innovations, work, regime.innovations.sample)
    return across(gaps)


@kernel
def start_channels(regime: Regime, channels: Channels) -> None:
    """Give a channel its anchor at its first lesson, and its unit at its first move."""
    for i in lanes(regime.unit):
        reading = channels.reading[i]
        low = min(channels.last[i], channels.before_last[i])
        high = max(channels.last[i], channels.before_last[i])
        median = min(max(reading, low), high)
        regime.anchor[i] = where(regime.weights[i] > 0, regime.anchor[i], median)
        unit = min(abs(deviation(regime, i, reading)), channels.finest[i])
        unit *= (1 - positive(regime.unit[i])) * is_teaching(channels, i)
        regime.unit[i] += unit
        if any_lane(unit > 0):
            regime.until_refresh = 0


@kernel
def is_teaching(channels: Channels, i: int) -> Real:
    """1 for a channel whose reading can be learnt."""
    return where(channels.count[i] >= FIRST_READINGS, channels.usable[i], 0)


@kernel
def learn_entry(
    model: Gaussian, i: int, rate: Real, is_read: Real, value: Real, reach: Real
) -> None:
    """Clip and learn one entry's variance. A gap counts as its filling, plus the doubt about it."""
    variance = model.variances[i]
    value = where(
        is_read > 0, clip(value, reach + LESSON_DEVIATIONS * sqrt(variance)), model.sample[i]
    )
    doubt = (1 - is_read) * min(ratio(1, model.diagonal[i]), variance)
    model.sample[i] = value
    model.variances[i] = (1 - rate) * (variance + rate * (value * value + doubt))


@kernel
def learn_regime(
    regime: Regime, channels: Channels, work: Workspace, trust: Real, memory: Real
) -> None:
    """Learn the judged sample, each reading only as far as a plausible one would go."""
    if regime.n_varying < len(regime.unit) or regime.weight < 2 * FIRST_READINGS:
        start_channels(regime, channels)
    levels = regime.levels
    innovations = regime.innovations
    for i in lanes(regime.unit):
        teaches = is_teaching(channels, i)
        # A channel that has joined keeps step with the others through its gaps.
        counts = where(regime.weights[i] >= regime.joining, 1, teaches)
        weight = min(regime.weights[i] + counts, memory)
        regime.weights[i] = weight
        rate = ratio(counts, weight)
        unit = regime.unit[i]
        reach = ratio(min(LESSON_RECORDS * channels.record[i], LARGEST_DEVIATION * unit), unit)
        reach = max(reach, positive(unit))

        now = standardised(regime, i, channels.reading[i])
        before = standardised(regime, i, channels.origin[i])
        error = now - persistence(regime, i) * before
        learn_entry(levels, i, rate, teaches, now, reach)
        regime.mean[i] += rate * levels.sample[i] * unit

        teaches *= trust * (1 - positive(channels.absent[i]))
        learn_entry(innovations, i, trust * rate, teaches, error, reach)
        step = clip(now - before, reach + LESSON_DEVIATIONS * sqrt(regime.steps[i]))
        regime.steps[i] += teaches * rate * (step * step - regime.steps[i])
    regime.weight = min(regime.weight + 1, memory)
    regime.until_refresh -= 1
    learn_moments(levels, work, 1 / regime.weight)
    learn_moments(innovations, work, trust / regime.weight)


@kernel
def forget_gaussian(model: Gaussian) -> None:
    """Drop all that was learnt."""
    clear(model.variances)
    for j in range(len(model.moments)):
        clear(model.moments[j])
        if model.is_tracked:
            clear(model.basis[j])
    model.rank = 0


@kernel
def restart_regime(regime: Regime, channels: Channels) -> None:
    """Start the moments again from this sample. The old inverses serve until the next refresh."""
    for i in lanes(regime.unit):
        regime.weights[i] = min(regime.weights[i], 1)
        regime.anchor[i] = channels.reading[i]
        regime.mean[i] = 0
        regime.steps[i] = 0
    forget_gaussian(regime.levels)
    forget_gaussian(regime.innovations)
    regime.weight = 1
    regime.until_refresh = SHORTEST_REFRESH


@kernel
def forget_regime(regime: Regime) -> None:
    """Free a regime's place."""
    for i in lanes(regime.unit):
        regime.weights[i] = 0
        regime.mean[i] = 0
        regime.unit[i] = 0
        regime.steps[i] = 0
        regime.longest_still[i] = 0
    forget_gaussian(regime.levels)
    forget_gaussian(regime.innovations)
    regime.is_known = False
    regime.weight = 0
    regime.met = 0
    regime.usual = 0
    regime.n_varying = 0
    regime.until_refresh = 0
