"""A limit on a log score, which calibrates itself."""

from eigenstream.kernels.language import Real, exp, kernel, log, sqrt
from eigenstream.kernels.state import State, setting, stored

LEAST_SCORE = 0.01  # scores are near 1; this keeps the logarithm of a silent one finite
NEARLY = 0.7  # of a margin: a score or a reading this far out is not yet back to normal
RARE = 0.005  # times the log of the thousands seen, more still: a long run has rare excursions
UNSEEN = 20.0  # over the samples seen, more variance: a short history shows little of the plant
CHANCE = 0.25  # the variance that chance gives the score of one channel, were it not skewed
SPREAD_DEVIATION = 0.2  # is added to the spread's own, whose tail is long


class Limit(State):
    """The usual values of a log score."""

    threshold: Real = setting()
    count: Real = stored()
    mean: Real = stored()
    variance: Real = stored()
    n_varying: Real = stored()  # the channels that the score is a mean over


@kernel
def log_score(score: Real) -> Real:
    """The scale on which scores are judged."""
    return log(score + LEAST_SCORE)


@kernel
def usual_score(limit: Limit) -> Real:
    """The score whose logarithm is the mean."""
    return exp(limit.mean)


@kernel
def cautious_variance(limit: Limit) -> Real:
    """The measured variance, and some for what has not been seen."""
    count = max(limit.count, 1)
    return limit.variance + UNSEEN / count + RARE * log(max(count / 1000, 1))


@kernel
def skew(n_channels: Real) -> Real:
    """How much longer the tail of a mean over a few channels is than its variance says."""
    return 1 + 2 / max(n_channels, 1)


@kernel
def margin(limit: Limit, usual: Real) -> Real:
    """How far the limit lies above the mean. No calm can bring it below what chance gives."""
    # Redundant channels add nothing to the score. A lower one than this comes of calm spells.
    freedom = max(limit.n_varying * min(max(usual, 0.7), 1), 1)
    variance = cautious_variance(limit) + CHANCE * skew(freedom) / freedom
    deviations = limit.threshold * sqrt(variance)
    return 3 * log(1 + deviations / 3)  # a χ²'s cube root is nearly normal (Wilson and Hilferty)


@kernel
def spread_margin(limit: Limit) -> Real:
    """The same for the spread by itself."""
    # Channels that share a source grow noisy together, by chance too, and so count as fewer. One
    # source gives half of CHANCE; a larger variance comes of the plant's own bursts.
    freedom = min(limit.n_varying, CHANCE / min(max(limit.variance, RARE), 0.5 * CHANCE))
    deviation = sqrt(cautious_variance(limit)) + SPREAD_DEVIATION * skew(freedom)
    return limit.threshold * deviation


@kernel
def learn_limit(limit: Limit, value: Real, n_varying: Real, memory: Real) -> None:
    """Learn a normal sample's value. Early ones, from a younger model, count for less."""
    limit.count = min(limit.count + 1, 2 * memory)
    rate = 2 / (limit.count + 1)
    distance = value - limit.mean
    limit.mean += rate * distance
    limit.n_varying += rate * (n_varying - limit.n_varying)
    limit.variance = (1 - rate) * (limit.variance + rate * distance * distance)


@kernel
def severity_of(excess: Real) -> Real:
    """The score over its limit. Past the limit it grows as a logarithm, to stay comparable."""
    return 1 + excess if excess > 0 else exp(excess)
