"""A limit that calibrates itself on the logarithm of a score."""

from eigenstream.kernels.language import Real, exp, kernel, log, sqrt
from eigenstream.kernels.state import State, scratch, stored

LEAST_SCORE = 0.01  # scores are near 1; this keeps the logarithm of a silent one finite


class Limit(State):
    """The usual values of one log score, and its latest."""

    mean: Real = stored()
    variance: Real = stored()
    value: Real = scratch()
    deviation: Real = scratch()  # the standard deviation in force
    bound: Real = scratch()


@kernel
def log_score(score: Real) -> Real:
    """The scale on which scores are judged."""
    return log(score + LEAST_SCORE)


@kernel
def usual_score(limit: Limit) -> Real:
    """The score whose logarithm is the mean."""
    return max(exp(limit.mean) - LEAST_SCORE, 0)


@kernel
def excess(limit: Limit, value: Real, threshold: Real, least_variance: Real) -> Real:
    """How far a value lies above the mean plus ``threshold`` standard deviations.

    ``least_variance`` is what white Gaussian noise would give, so no calm can tighten the limit
    past it.
    """
    limit.value = value
    limit.deviation = sqrt(max(limit.variance, least_variance))
    limit.bound = limit.mean + threshold * limit.deviation
    return value - limit.bound


@kernel
def learn_limit(limit: Limit, weight: Real, capped: bool) -> None:
    """Learn the latest value; if ``capped``, one past the limit counts as on it."""
    value = min(limit.value, limit.bound) if capped else limit.value
    distance = value - limit.mean
    limit.mean += weight * distance
    limit.variance = (1 - weight) * (limit.variance + weight * distance * distance)


@kernel
def forget_limit(limit: Limit) -> None:
    """Drop all that was learnt."""
    limit.mean = 0
    limit.variance = 0
