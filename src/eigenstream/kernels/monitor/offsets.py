"""Tests for small lasting offsets: average a vector, and compare each entry with its usual size."""

from eigenstream.kernels.language import Real, RealVector, Vector, across, kernel, lanes
from eigenstream.kernels.monitor.channels import clip
from eigenstream.kernels.monitor.limits import Limit, excess, forget_limit, log_score, usual_score
from eigenstream.kernels.passes import clear
from eigenstream.kernels.state import State, scratch, setting, stored

LARGEST_PUSH = 4.0  # the most standard deviations that one sample adds to an average
LARGEST_OFFSET_LESSON = 9.0  # in variances, so that a growing offset cannot pass for normal


class Offsets(State):
    """The running average of a vector whose entries have a variance near 1."""

    smoothing: Real = setting()
    chance: Real = setting()
    limit: Limit = stored()
    average: RealVector = stored("n")
    variances: RealVector = stored("n")
    next_average: RealVector = scratch("n")
    scores: RealVector = scratch("n")  # each channel's squared average over its variance


@kernel
def offset_variance(offsets: Offsets, variance: Real) -> Real:
    """A channel's usual squared average, or that of white noise if it is larger."""
    return max(variance, 0.25 / offsets.smoothing)


@kernel
def offset_excess(
    offsets: Offsets, weight: Real, threshold: Real, observed: RealVector, vector: Vector
) -> Real:
    """Move the average toward a vector, and return how far its log score is past the limit."""
    usual = usual_score(offsets.limit)  # what a gap counts as
    total = 0.0
    for i in lanes(offsets.average):
        push = clip(vector[i], LARGEST_PUSH) - offsets.average[i]
        average = offsets.average[i] + weight * observed[i] * push
        variance = offset_variance(offsets, offsets.variances[i])
        score = observed[i] * average * average / variance
        offsets.next_average[i] = average
        offsets.scores[i] = score
        total += score + (1 - observed[i]) * usual
    value = log_score(across(total) / len(offsets.average))
    past = excess(offsets.limit, value, threshold, offsets.chance)
    return min(past, value)  # less than white noise gives is no alarm, however unusual


@kernel
def learn_offsets(offsets: Offsets, weight: Real, observed: RealVector) -> None:
    """Learn the usual sizes of the average."""
    for i in lanes(offsets.average):
        square = offsets.average[i] * offsets.average[i]
        square = min(square, LARGEST_OFFSET_LESSON * offset_variance(offsets, offsets.variances[i]))
        offsets.variances[i] += weight * observed[i] * (square - offsets.variances[i])


@kernel
def forget_offsets(offsets: Offsets) -> None:
    """Drop all that was learnt."""
    forget_limit(offsets.limit)
    clear(offsets.average)
    clear(offsets.variances)
