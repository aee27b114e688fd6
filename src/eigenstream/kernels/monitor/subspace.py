"""The channels together: a Gaussian with k tracked directions and equal noise in the others."""

from eigenstream.kernels.language import (
    Real,
    RealVector,
    Vector,
    across,
    kernel,
    lanes,
    sqrt,
    where,
)
from eigenstream.kernels.passes import blend, clear, combine, copy, multiply, scale
from eigenstream.kernels.rules.isvd import Isvd, decompose, include
from eigenstream.kernels.state import State, scratch, setting, stored

MOST_FILL_STEPS = 12


class Gaussian(State):
    """The covariance Σ of the standardised innovations."""

    least_noise: Real = setting()  # hides rounding, and the wander of the channels' scales
    isvd: Isvd = stored()
    weight: Real = stored()  # the samples that the singular values stand for
    noise: Real = stored()  # the variance outside the subspace, from samples not yet learnt
    whitened: Vector = scratch("n")
    inside: Real = scratch()  # Hotelling's T²
    outside: Real = scratch()  # Q, the residual's energy
    scaled: Vector = scratch("k")
    turned: Vector = scratch("k")
    unknown: RealVector = scratch("n")  # 1 or 0
    measured: Vector = scratch("n")
    gradient: Vector = scratch("n")
    direction: Vector = scratch("n")


@kernel
def whiten(model: Gaussian, vector: Vector) -> Real:
    """Set whitened = Σ^(−½)·vector, and return its energy: T² + Q/noise."""
    isvd = model.isvd
    copy(vector, isvd.sample)
    model.outside = decompose(isvd)
    noise = model.noise + model.least_noise
    weight = max(model.weight, 1)
    # A young model underrates the variance that new samples have along its weak directions.
    maturity = max(1 - (len(isvd.basis) + 2) / weight, 0.1)
    for j in range(len(model.scaled)):
        variance = max(isvd.energies[j] / (weight * maturity), noise)
        model.scaled[j] = isvd.problem.update[j] / sqrt(variance)
    model.inside = multiply(isvd.rotation, model.scaled, model.turned)
    scale(1 / sqrt(noise), isvd.residual, model.whitened)
    return combine(isvd.basis, 1, model.turned, model.whitened, model.whitened)


@kernel
def descend(model: Gaussian, step: Real) -> Real:
    """Subtract step·Σ^(−½)·whitened from the gradient's unknown entries. Return its energy."""
    whiten(model, model.whitened)
    energy = 0.0
    for i in lanes(model.gradient):
        value = model.gradient[i] - step * model.unknown[i] * model.whitened[i]
        model.gradient[i] = value
        energy += value * value
    return across(energy)


@kernel
def expect(model: Gaussian, trust: RealVector, least_trust: Real, sample: Vector) -> None:
    """Give the entries trusted too little their likeliest values, by conjugate gradients."""
    for i in lanes(sample):
        model.unknown[i] = where(trust[i] < least_trust, 1, 0)
        sample[i] *= 1 - model.unknown[i]
    clear(model.gradient)
    whiten(model, sample)
    slope = descend(model, 1)
    copy(model.gradient, model.direction)
    for _ in range(MOST_FILL_STEPS):
        if slope < 1e-4:
            return
        curvature = whiten(model, model.direction)
        step = slope / curvature
        blend(1, sample, step, model.direction, sample)
        earlier_slope = slope
        slope = descend(model, step)
        blend(1, model.gradient, slope / earlier_slope, model.direction, model.direction)


@kernel
def complete(model: Gaussian, trust: RealVector, sample: Vector) -> None:
    """Fill the gaps, and draw doubtful entries toward what the other channels imply."""
    copy(sample, model.measured)
    expect(model, trust, 0.99, sample)
    for i in lanes(sample):
        sample[i] += trust[i] * (model.measured[i] - sample[i])
    expect(model, trust, 1e-6, sample)


@kernel
def learn_noise(model: Gaussian, weight: Real, share: Real, gaps: Real) -> None:
    """Learn a share of the residual that ``whiten`` last found. Filled gaps have none."""
    freedom = len(model.whitened) - len(model.scaled)
    if freedom == 0:
        model.noise = 0
    elif freedom > gaps:
        model.noise += weight * (share * model.outside / (freedom - gaps) - model.noise)


@kernel
def learn_subspace(model: Gaussian, one_minus_beta: Real, share: Real, sample: Vector) -> None:
    """Learn a share of the energy of the sample that was last whitened."""
    energy = scale(sqrt(share), sample, model.isvd.sample)
    outside = decompose(model.isvd) if share < 1 else model.outside
    include(model.isvd, one_minus_beta, energy, outside)
    model.weight += 1 - one_minus_beta * model.weight


@kernel
def forget_subspace(model: Gaussian) -> None:
    """Drop all that was learnt. The basis stays, as an arbitrary start."""
    clear(model.isvd.energies)
    clear(model.isvd.energies_carry)
    model.weight = 0
    model.noise = 1
