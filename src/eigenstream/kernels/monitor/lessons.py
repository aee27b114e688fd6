"""How a regime learns a sample, and forgets."""

from eigenstream.kernels.language import Matrix, Real, any_lane, kernel, lanes, sqrt, where
from eigenstream.kernels.monitor.channels import (
    FAR,
    FIRST_READINGS,
    RECORD_GROWTH,
    Channels,
    clip,
    largest_of,
    median_reading,
    positive,
    ratio,
)
from eigenstream.kernels.monitor.gaussian import Gaussian, Workspace, add_moments
from eigenstream.kernels.monitor.regime import (
    LARGEST_DEVIATION,
    Regime,
    deviation,
    in_units,
    is_plausible,
    least_error,
    persistence,
    standardised,
)
from eigenstream.kernels.passes import add_outer, clear

LESSON_DEVIATIONS = 6.0  # a reading may teach this many standard deviations,
MOST_HARM = 0.1  # or more, if that raises the variance by no more than this share
SHORTEST_REFRESH = 25.0  # samples


@kernel
def largest_lesson(regime: Regime) -> Real:
    """The most standard deviations that a reading teaches: more as each comes to matter less."""
    return max(sqrt(MOST_HARM * regime.weight), LESSON_DEVIATIONS)


@kernel
def is_teaching(channels: Channels, i: int) -> Real:
    """1 for a channel whose reading can be learnt."""
    return where(channels.count[i] >= FIRST_READINGS, channels.usable[i], 0)


@kernel
def is_newcomer(regime: Regime, i: int) -> Real:
    """1 for a channel that started late, and has not had a warm-up's readings."""
    return positive(min(regime.warmup, regime.weight) - 1 - regime.weights[i])


@kernel
def start_channels(regime: Regime, channels: Channels) -> None:
    """Give a channel its anchor at its first lesson, and its unit at its first move."""
    for i in lanes(regime.unit):
        median = median_reading(channels, i)
        regime.anchor[i] = where(regime.weights[i] > 0, regime.anchor[i], median)
        unit = min(abs(deviation(regime, i, channels.reading[i])), channels.finest[i])
        unit *= (1 - positive(regime.unit[i])) * is_teaching(channels, i)
        regime.unit[i] += unit
        if regime.is_known and any_lane(unit > 0):
            regime.until_refresh = 0


@kernel
def reach_of(regime: Regime, channels: Channels, i: int) -> Real:
    """How far any lesson may go, in units: a machine may switch by as much as it has before."""
    reach = max(RECORD_GROWTH * channels.record[i], channels.resolution[i])
    return max(in_units(regime, i, reach), positive(regime.unit[i]))


@kernel
def lesson_scale(regime: Regime, channels: Channels, work: Workspace) -> Real:
    """The factor that brings a far-off sample within bounds. Clipping would bend its ties."""
    if regime.weight <= regime.joining or is_plausible(regime):
        return 1
    largest = largest_lesson(regime)
    for i in lanes(regime.unit):
        bound = reach_of(regime, channels, i) + largest * sqrt(regime.levels.variances[i])
        size = abs(standardised(regime, i, channels.reading[i]))
        work.product[i] = ratio((1 - regime.unknown[i]) * size, bound)
    return 1 / max(largest_of(work.product), 1)


@kernel
def learn_entry(
    model: Gaussian, i: int, rate: Real, is_read: Real, value: Real, reach: Real, most: Real
) -> None:
    """Clip and learn one entry's variance. A gap counts as its filling, plus the doubt about it."""
    variance = model.variances[i]
    value = where(is_read > 0, value, model.sample[i])
    value = clip(value, reach + most * sqrt(variance))
    model.sample[i] = value
    square = value * value
    if any_lane(is_read < positive(variance)):
        square += (1 - is_read) * min(ratio(1, model.diagonal[i]), variance)
    model.variances[i] = (1 - rate) * (variance + rate * square)


@kernel
def learn_regime(
    regime: Regime, channels: Channels, work: Workspace, trust: Real, share: Real, memory: Real
) -> None:
    """Learn the judged sample, each reading only as far as a plausible one would go.

    It counts as ``share`` of a sample, but as a whole one in a channel that is a newcomer.
    """
    if regime.n_varying < len(regime.unit) or regime.weight < 2 * FIRST_READINGS:
        start_channels(regime, channels)
    levels = regime.levels
    innovations = regime.innovations
    largest = largest_lesson(regime)
    joint = LARGEST_DEVIATION if regime.weight > regime.joining else largest
    factor = lesson_scale(regime, channels, work)
    until_refresh = regime.until_refresh - share
    for i in lanes(regime.unit):
        teaches = is_teaching(channels, i)
        most = where(regime.unknown[i] > 0, largest, joint)
        # A channel that has joined keeps step with the others through its gaps.
        counts = where(regime.weights[i] >= regime.joining, 1, teaches)
        counts *= max(share, is_newcomer(regime, i))
        if any_lane(teaches * is_newcomer(regime, i) * regime.unit[i] > 0):  # it changes faster
            until_refresh = min(regime.until_refresh, SHORTEST_REFRESH) - 1
        weight = min(regime.weights[i] + where(counts < 1, 0, 1), memory)
        regime.weights[i] = weight
        rate = ratio(counts, weight)
        unit = regime.unit[i]
        reach = reach_of(regime, channels, i)

        levels.sample[i] *= factor
        innovations.sample[i] *= factor
        work.recent[i] *= factor
        now = factor * standardised(regime, i, channels.reading[i])
        step = now - factor * standardised(regime, i, channels.recent[i])
        error = innovations.sample[i]
        own_error = factor * regime.error[i]
        if any_lane(teaches > regime.is_predicted[i]):  # until it is judged with the others
            alone = now - persistence(regime, i) * (now - step)
            error = where(regime.is_predicted[i] > 0, error, alone)
            own_error = where(regime.is_predicted[i] > 0, own_error, alone)
        learn_entry(levels, i, rate, teaches, now, reach, most)
        regime.mean[i] += rate * levels.sample[i] * unit
        # A prediction from readings that were clipped is no better than the mean.
        bound = abs(levels.sample[i]) + largest * sqrt(levels.variances[i])
        work.recent[i] = clip(work.recent[i], bound)
        error = clip(error, bound)

        teaches *= trust * (1 - positive(channels.absent[i]))
        learn_entry(innovations, i, trust * rate, teaches, error, reach, most)
        step = clip(step, reach + most * sqrt(regime.steps[i]))
        regime.steps[i] += teaches * rate * (step * step - regime.steps[i])
        # Bursts count for little here, or the calm between them would seem to be too quiet.
        square = min(own_error * own_error, FAR * (regime.errors[i] + least_error(regime, i)))
        if regime.owed > 0:  # it started from another regime's
            rate = max(rate, 2 / regime.warmup)
        # The first errors, from a young predictor, are soon forgotten.
        regime.errors[i] += teaches * min(FAR * rate, 1) * (square - regime.errors[i])
    if share >= 1:
        regime.weight = min(regime.weight + 1, memory)
    regime.until_refresh = until_refresh
    rate = share / regime.weight
    if regime.is_narrow:
        add_outer(regime.lagged, 1 - rate, rate * (1 - rate), levels.sample, work.recent)
    add_moments(levels, work, 1 - rate, rate * (1 - rate))
    add_moments(innovations, work, 1 - trust * rate, trust * rate * (1 - rate))


@kernel
def clear_rows(matrix: Matrix) -> None:
    """Set a matrix to zero."""
    for j in range(len(matrix)):
        clear(matrix[j])


@kernel
def forget_gaussian(model: Gaussian) -> None:
    """Drop all that was learnt."""
    clear(model.variances)
    clear_rows(model.moments)
    if model.is_tracked:
        clear_rows(model.basis)
    model.rank = 0


@kernel
def forget_moments(regime: Regime) -> None:
    """Drop what a regime has learnt of how its channels vary."""
    clear(regime.mean)
    clear(regime.steps)
    clear(regime.errors)
    forget_gaussian(regime.levels)
    forget_gaussian(regime.innovations)
    if regime.is_narrow:
        clear_rows(regime.lagged)


@kernel
def restart_regime(regime: Regime, channels: Channels) -> None:
    """Start the moments again from this sample. The old inverses serve until the next refresh."""
    forget_moments(regime)
    for i in lanes(regime.unit):
        regime.weights[i] = min(regime.weights[i], 1)
        regime.anchor[i] = channels.reading[i]
    regime.weight = 1
    regime.until_refresh = SHORTEST_REFRESH


@kernel
def forget_regime(regime: Regime) -> None:
    """Free a regime's place."""
    forget_moments(regime)
    clear(regime.weights)
    clear(regime.unit)
    clear(regime.longest_still)
    if regime.is_narrow:
        clear_rows(regime.predictor)
    regime.is_known = False
    regime.is_pooled = False
    regime.weight = 0
    regime.met = 0
    regime.stay = 0
    regime.left = 0
    regime.owed = 0
    regime.usual = 0
    regime.n_varying = 0
    regime.until_refresh = 0
