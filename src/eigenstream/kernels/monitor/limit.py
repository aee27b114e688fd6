"""The limit on the smoothed log score, which calibrates itself."""

import math

from eigenstream.kernels.language import Real, exp, kernel, log, sqrt
from eigenstream.kernels.state import State, setting, stored

LEAST_SCORE = 0.01  # scores are near 1; this keeps the logarithm of a silent one finite
LEAST_LOG_SCORE = math.log(LEAST_SCORE)
FIRST_COUNT = 200.0  # the values that a default warm-up gives the limit
LOG_FIRST_COUNT = math.log(FIRST_COUNT)
LEAST_DEVIATION = 0.05  # of the log score: a change of a few per cent is never a fault


class Limit(State):
    """The usual values of the smoothed log score."""

    threshold: Real = setting()
    smoothing: Real = setting()
    measured_part: Real = setting()  # below 1, as heavy tails inflate the measured variance
    chance_part: Real = setting()  # above 1, as the score of a few channels is skewed
    count: Real = stored()
    mean: Real = stored()
    variance: Real = stored()


@kernel
def log_score(score: Real) -> Real:
    """The scale on which scores are judged."""
    return log(score + LEAST_SCORE)


@kernel
def usual_score(limit: Limit) -> Real:
    """The score whose logarithm is the mean."""
    return exp(limit.mean)


@kernel
def margin(limit: Limit, usual: Real, n_varying: Real) -> Real:
    """How far the limit lies above the mean. No calm can bring it below what chance gives."""
    freedom = max(n_varying * min(usual, 1), 1)  # redundant channels add nothing to the score
    chance = 2 / (freedom * limit.smoothing)
    variance = limit.measured_part * limit.variance + limit.chance_part * chance
    # The longer a plant runs, the rarer the excursions that it shows, so the limit rises slowly.
    age = log(max(limit.count, FIRST_COUNT)) / LOG_FIRST_COUNT
    deviations = age * limit.threshold * sqrt(variance + LEAST_DEVIATION * LEAST_DEVIATION)
    return 3 * log(1 + deviations / 3)  # a χ²'s cube root is nearly normal (Wilson and Hilferty)


@kernel
def learn_limit(limit: Limit, value: Real, memory: Real) -> None:
    """Learn a normal sample's value. Early ones, from a younger model, count for less."""
    limit.count = min(limit.count + 1, 2 * memory)
    rate = 2 / (limit.count + 1)
    distance = value - limit.mean
    limit.mean += rate * distance
    limit.variance = (1 - rate) * (limit.variance + rate * distance * distance)


@kernel
def severity_of(excess: Real) -> Real:
    """The score over its limit. Past the limit it grows as a logarithm, to stay comparable."""
    return 1 + excess if excess > 0 else exp(excess)
