"""A covariance Σ that learns a vector at a time, and measures vectors by its inverse.

Of narrow samples it holds all of Σ and Σ⁻¹. Of wide ones it holds a tracked subspace: Σ = FᵀF + Ψ,
with k rows in F and a noise for each channel in the diagonal Ψ, so that Σ⁻¹ = Ψ⁻¹ − HᵀH.
"""

from eigenstream.kernels.language import (
    EPSILON,
    Matrix,
    Real,
    RealVector,
    Vector,
    across,
    kernel,
    lanes,
    log,
    sqrt,
)
from eigenstream.kernels.monitor.channels import ratio
from eigenstream.kernels.passes import add_outer, combine, copy, dot, multiply, project, scale
from eigenstream.kernels.state import State, scratch, setting, stored

RIDGE = 0.0001  # of a channel's variance: relations are trusted no closer, and float32 holds them
MOST_FILL_STEPS = 12  # of conjugate gradients, which bounds the time of a sample with gaps
FILLED = 0.001  # the filling ends once a step would lower the energy by less than about this


class Workspace(State):
    """Working space that all the Gaussians share."""

    unknown: RealVector = scratch("n")  # 1 for the entries to fill
    recent: Vector = scratch("n")  # m, standardised for the regime that last predicted
    noise: RealVector = scratch("n")
    gradient: Vector = scratch("n")
    direction: Vector = scratch("n")
    product: Vector = scratch("n")
    scores: Vector = scratch("k")
    input_scores: Vector = scratch("n_inputs + 1")
    factor: Matrix = scratch("k", "n")


class Gaussian(State):
    """The covariance Σ of standardised vectors, and its inverse as of the last refresh."""

    is_tracked: bool = setting()
    has_inputs: bool = setting()
    variances: RealVector = stored("n")  # from readings alone, where `moments` has filled gaps too
    moments: Matrix = stored("k", "n")  # Σ, or UΣ if tracked
    basis: Matrix = stored("k", "n", when="is_tracked")  # U
    rank: int = stored()  # the rows of U that are in use
    precision: Matrix = stored("k", "n")  # Σ⁻¹, or H if tracked
    inverse_noise: RealVector = stored("n", when="is_tracked")  # Ψ⁻¹
    diagonal: RealVector = stored("n")  # of Σ⁻¹
    # Rows L that whiten the inputs alone. Less ‖Lx‖², an energy is that of the rest given them.
    inputs: Matrix = stored("n_inputs", "n", when="has_inputs")
    sample: Vector = scratch("n")


@kernel
def apply_precision(model: Gaussian, work: Workspace, vector: Vector, out: Vector) -> Real:
    """Set out = Σ⁻¹·vector, and return the vector's energy, vectorᵀΣ⁻¹·vector."""
    if model.is_tracked:
        project(model.precision, vector, work.scores)
        for i in lanes(out):
            out[i] = model.inverse_noise[i] * vector[i]
        combine(model.precision, -1, work.scores, out, out)
    else:
        multiply(model.precision, vector, out)
    return max(dot(vector, out), 0)


@kernel
def energy_of_inputs(model: Gaussian, work: Workspace, vector: Vector) -> Real:
    """The part of a vector's energy that its inputs have by themselves."""
    if model.has_inputs:
        return project(model.inputs, vector, work.input_scores)
    return 0


@kernel
def energy_of(model: Gaussian, work: Workspace, vector: Vector) -> Real:
    """The squared Mahalanobis distance, vectorᵀΣ⁻¹·vector."""
    if not model.is_tracked:
        return apply_precision(model, work, vector, work.product)
    total = 0.0
    for i in lanes(vector):
        total += model.inverse_noise[i] * vector[i] * vector[i]
    return max(across(total) - project(model.precision, vector, work.scores), 0)


@kernel
def fill_unknown(model: Gaussian, work: Workspace, vector: Vector) -> None:
    """Give the unknown entries their likeliest values, by preconditioned conjugate gradients."""
    for i in lanes(vector):
        vector[i] *= 1 - work.unknown[i]
        work.gradient[i] = 0
        work.direction[i] = 0
    apply_precision(model, work, vector, work.product)
    step = 1.0
    earlier_slope = 1.0
    for _ in range(MOST_FILL_STEPS):
        slopes = 0.0
        for i in lanes(vector):
            gradient = work.gradient[i] + step * work.unknown[i] * work.product[i]
            work.gradient[i] = gradient
            work.product[i] = ratio(gradient, model.diagonal[i])
            slopes += gradient * work.product[i]
        slope = across(slopes)
        if slope < FILLED:
            return
        for i in lanes(vector):
            work.direction[i] = slope / earlier_slope * work.direction[i] - work.product[i]
        curvature = apply_precision(model, work, work.direction, work.product)
        if curvature <= EPSILON * slope:
            return
        step = slope / curvature
        for i in lanes(vector):
            vector[i] += step * work.direction[i]
        earlier_slope = slope


@kernel
def add_moments(model: Gaussian, work: Workspace, keep: Real, gain: Real) -> None:
    """Set Σ = keep·Σ + gain·x·xᵀ, where x is the sample."""
    if not model.is_tracked:
        add_outer(model.moments, keep, gain, model.sample, model.sample)
        return
    project(model.basis, model.sample, work.scores)
    if model.rank < len(model.basis):  # the first samples give the first basis
        outside = combine(model.basis, -1, work.scores, model.sample, work.direction)
        if outside > RIDGE * dot(model.sample, model.sample):
            scale(1 / sqrt(outside), work.direction, model.basis[model.rank])
            work.scores[model.rank] = sqrt(outside)
            model.rank += 1
    add_outer(model.moments, keep, gain, model.sample, work.scores)


@kernel
def invert(matrix: Matrix, column: Vector) -> Real:
    """Replace a symmetric matrix by minus its inverse, by sweeps. Return its log determinant."""
    log_determinant = 0.0
    for j in range(len(matrix)):
        pivot = max(matrix[j][j], 0.5 * RIDGE)
        copy(matrix[j], column)
        column[j] = pivot - 1  # which makes the same pass divide row j and column j by the pivot
        add_outer(matrix, 1, -1 / pivot, column, column)
        matrix[j][j] = -1 / pivot
        log_determinant += log(pivot)
    return log_determinant
