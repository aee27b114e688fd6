"""Each channel on its own: what its past predicts, and how far off that usually is.

A channel is taken as x = mean + φ·(previous x − mean) + innovation. Sizes are kept as standard
deviations and updated as ratios, so that no unit of measurement overflows float32.
"""

from eigenstream.kernels.language import (
    EPSILON,
    MAX_ENERGY,
    Real,
    RealVector,
    Vector,
    across,
    is_finite,
    kernel,
    lanes,
    rounded,
    sqrt,
    where,
)
from eigenstream.kernels.state import State, scratch, stored

LARGEST_DEVIATION = 1000.0  # in standard deviations; also that of a constant channel that moves
LARGEST_LESSON = 6.0  # the most standard deviations that one sample teaches
# Sizes change more slowly than the subspace that is measured in them, or it would lag behind.
SIZE_MEMORIES = 2.0


class Channels(State):
    """The usual level and movement of every channel, and its latest readings."""

    weight: Real = stored()  # the samples that the moments stand for
    anchor: RealVector = stored("n")  # a fixed reading, so that a large offset cancels exactly
    mean: RealVector = stored("n")  # from the anchor
    spread: RealVector = stored("n")  # the standard deviation
    jitter: RealVector = stored("n")  # the root mean square of the change between samples
    resolution: RealVector = stored("n")  # the smallest lasting change ever seen
    last: RealVector = stored("n")
    before_last: RealVector = stored("n")
    streak: RealVector = stored("n")  # readings since a gap, up to 2
    still: RealVector = stored("n")  # readings since a change
    doubt: RealVector = stored("n")  # the variance of a filled `last`, in innovations
    reading: RealVector = scratch("n")
    observed: RealVector = scratch("n")  # 1 or 0
    trust: RealVector = scratch("n")  # 0 in a gap, and below 1 just after it
    origin: RealVector = scratch("n")  # the earlier reading that the prediction starts from
    persistence: RealVector = scratch("n")  # φ
    prediction: RealVector = scratch("n")  # from the mean
    scale: RealVector = scratch("n")  # the innovations' standard deviation


@kernel
def clip(value: Real, bound: Real) -> Real:
    """The nearest value within ±bound."""
    return min(max(value, -bound), bound)


@kernel
def ratio(top: Real, bottom: Real) -> Real:
    """top/bottom, where a bottom of zero comes with a top of zero and gives zero."""
    return top / where(bottom > 0, bottom, 1)


@kernel
def read(channels: Channels, sample: Vector) -> Real:
    """Take a sample in, and return how many gaps it has."""
    gaps = 0.0
    for i in lanes(channels.reading):
        value = sample[i]
        observed = where(is_finite(value), 1, 0)
        channels.reading[i] = clip(where(is_finite(value), value, 0), MAX_ENERGY)
        channels.observed[i] = observed
        gaps += 1 - observed
    return across(gaps)


@kernel
def centred(channels: Channels, i: int, reading: Real) -> Real:
    """A reading's distance from the channel's mean."""
    return rounded(reading - channels.anchor[i]) - channels.mean[i]


@kernel
def standardise(channels: Channels, after_outlier: bool, out: Vector) -> Real:
    """Write each innovation in standard deviations. Return a positive sum if any is in doubt."""
    distrust = 0.0
    for i in lanes(out):
        spread = channels.spread[i]
        roughness = ratio(min(channels.jitter[i], 2 * spread), spread)
        persistence = where(spread > 0, max(1 - 0.5 * roughness * roughness, 0), 0)
        scale = min(spread, channels.jitter[i] * sqrt(0.5 + 0.5 * persistence))
        # One step of a coarse sensor is no surprise, unless the channel has never moved.
        scale = max(scale, where(spread > 0, 0.5 * channels.resolution[i], 0))

        reading = channels.reading[i]
        origin = channels.last[i]
        if after_outlier:  # the way back from a spike is not a second spike
            earlier = channels.before_last[i]
            is_back = channels.observed[i] * abs(reading - earlier) <= abs(reading - origin)
            origin = where(is_back, earlier, origin)
        prediction = persistence * centred(channels, i, origin)
        error = channels.observed[i] * (centred(channels, i, reading) - prediction)
        out[i] = ratio(error, max(scale, abs(error) / LARGEST_DEVIATION))

        doubt = persistence * persistence * channels.doubt[i]
        channels.trust[i] = channels.observed[i] / sqrt(1 + doubt)
        distrust += 1 - channels.observed[i] + doubt
        channels.origin[i] = origin
        channels.persistence[i] = persistence
        channels.prediction[i] = prediction
        channels.scale[i] = scale
    return across(distrust)


@kernel
def blend_size(size: Real, weight: Real, value: Real, unit: Real) -> Real:
    """A root mean square, moved toward a new value. ``unit`` is at least ``size``."""
    old = ratio(size, unit)
    new = ratio(clip(value, LARGEST_LESSON * unit), unit)
    return min(unit * sqrt(old * old + weight * (new * new - old * old)), MAX_ENERGY)


@kernel
def learn_channels(channels: Channels, memory: Real, warmup: Real) -> None:
    """Learn the sample.

    A stuck channel keeps the moments that it had while it moved, and a constant one learns nothing
    until it has a resolution. The sizes from before a new regime count as one warm-up's samples.
    """
    channels.weight = min(channels.weight + 1, SIZE_MEMORIES * memory)
    mean_share = 1 / min(channels.weight, memory)
    size_share = 1 / (channels.weight + warmup)
    for i in lanes(channels.mean):
        counts = where(channels.still[i] > warmup / 8, 0, channels.observed[i])
        unit = max(channels.spread[i], channels.resolution[i])
        distance = centred(channels, i, channels.reading[i])
        channels.mean[i] += counts * mean_share * clip(distance, LARGEST_LESSON * unit)
        weight = counts * size_share
        channels.spread[i] = blend_size(channels.spread[i], weight, distance, unit)

        weight = where(channels.streak[i] > 0, weight, 0)
        unit = max(channels.jitter[i], channels.resolution[i])
        change = channels.reading[i] - channels.origin[i]
        channels.jitter[i] = blend_size(channels.jitter[i], weight, change, unit)


@kernel
def advance(channels: Channels, innovations: Vector) -> None:
    """Make the sample the last one, with its gaps filled from the given innovations."""
    for i in lanes(channels.last):
        reading = channels.reading[i]
        last = channels.last[i]
        is_observed = channels.observed[i] > 0
        streak = channels.observed[i] * (channels.streak[i] + 1)

        # A change that is undone at once may be a spike, which says nothing of the resolution.
        change = where(streak > 2, abs(last - channels.before_last[i]), 0)
        change = where(abs(reading - channels.before_last[i]) > 0, change, 0)
        known = channels.resolution[i]
        finest = where(known > 0, min(known, change), change)
        channels.resolution[i] = where(change > 0, finest, known)

        still = where(abs(reading - last) > 0, 0, channels.still[i] + 1)
        channels.still[i] = where(is_observed, still, channels.still[i])
        channels.streak[i] = min(streak, 2)
        carried = channels.persistence[i] * channels.persistence[i] * channels.doubt[i]
        channels.doubt[i] = where(is_observed, 0, carried + 1)
        filled = channels.mean[i] + channels.prediction[i] + innovations[i] * channels.scale[i]
        channels.before_last[i] = last
        channels.last[i] = where(
            is_observed, reading, clip(channels.anchor[i] + filled, MAX_ENERGY)
        )


@kernel
def recentre(channels: Channels) -> None:
    """Start the means again, from the median of three readings."""
    channels.weight = 1
    for i in lanes(channels.anchor):
        reading = where(channels.observed[i] > 0, channels.reading[i], channels.last[i])
        low = min(channels.last[i], channels.before_last[i])
        high = max(channels.last[i], channels.before_last[i])
        channels.anchor[i] = min(max(reading, low), high)
        channels.mean[i] = 0
        # A constant channel that has taken a lasting step is constant no more.
        channels.spread[i] = max(channels.spread[i], EPSILON * channels.resolution[i])
