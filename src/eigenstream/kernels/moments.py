"""Centring and scaling by each channel's running mean and variance."""

from eigenstream.kernels.language import (
    EPSILON,
    MIN_ENERGY,
    Real,
    RealVector,
    Vector,
    abs2,
    across,
    kernel,
    lanes,
    rounded,
    sqrt,
    where,
)
from eigenstream.kernels.state import State, scratch, setting, stored
from eigenstream.kernels.sums import Total, add_at, add_to


class Moments(State):
    """The weighted mean and variance of each channel."""

    center: bool = setting()
    standardize: bool = setting()
    fills_gaps: bool = setting()
    weight: Total = stored()
    weights: RealVector = stored("n", when="fills_gaps")  # each channel's own
    mean: Vector = stored("n", when="normalises")
    mean_carry: Vector = stored("n", when="normalises")
    variance: RealVector = stored("n", when="standardize")
    variance_carry: RealVector = stored("n", when="standardize")
    shrinkage: Real = scratch()  # the factor by which centring scaled the last sample's energy


@kernel
def squared_scale(moments: Moments, i: int, at_least: Real) -> Real:
    """A channel's variance, or 1 if it is constant."""
    variance = max(moments.variance[i], at_least)
    resolution = 0.0
    if not moments.center:
        resolution = abs2(moments.mean[i] * EPSILON)
    return where(variance > resolution + MIN_ENERGY, variance, 1)


@kernel
def apply_moments(moments: Moments, sample: Vector, out: Vector) -> None:
    """Centre and scale a sample, without learning from it."""
    for i in lanes(sample):
        value = sample[i]
        if moments.center:
            value = rounded(value - moments.mean[i]) - moments.mean_carry[i]
        if moments.standardize:
            value /= sqrt(squared_scale(moments, i, 0))
        out[i] = value


@kernel
def normalise(moments: Moments, one_minus_beta: Real, observed: RealVector, sample: Vector) -> Real:
    """Learn from a sample, centre and scale it in place, and return its energy.

    The deviation from the earlier mean is shrunk by √(1 − share), which makes its scatter exact.
    """
    add_to(moments.weight, 1 - one_minus_beta * moments.weight.value)
    share = 1 / moments.weight.value
    shrink = sqrt(1 - share)
    if moments.center:
        moments.shrinkage = 1 - share
    energy = 0.0
    for i in lanes(sample):
        value = sample[i]
        deviation = rounded(value - moments.mean[i]) - moments.mean_carry[i]
        if moments.fills_gaps:
            weight = (1 - one_minus_beta) * moments.weights[i] + observed[i]
            moments.weights[i] = weight
            share = observed[i] / max(weight, 1)
            shrink = sqrt(1 - share)
            deviation *= observed[i]
        add_at(moments.mean, moments.mean_carry, i, share * deviation)
        if moments.center:
            value = shrink * deviation
        if moments.standardize:
            # The variance is at least what this sample adds to it, so early values stay bounded.
            increment = share * (1 - share) * abs2(deviation)
            value /= sqrt(squared_scale(moments, i, increment))
            add_at(
                moments.variance, moments.variance_carry, i, increment - share * moments.variance[i]
            )
        sample[i] = value
        energy += abs2(value)
    return across(energy)
