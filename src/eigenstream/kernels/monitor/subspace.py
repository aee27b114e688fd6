"""The tracked subspace of a wide Gaussian: a Nyström factor, and one block power step a refresh."""

from eigenstream.kernels.language import (
    MIN_ENERGY,
    ByPrecision,
    Matrix,
    Real,
    RealVector,
    Vector,
    first_rows,
    kernel,
    lanes,
    log,
    sqrt,
)
from eigenstream.kernels.monitor.channels import ratio
from eigenstream.kernels.monitor.gaussian import RIDGE, Gaussian, Workspace
from eigenstream.kernels.passes import blend, combine, copy, dot, multiply, project, scale

ROUNDING = ByPrecision(1e-5, 1e-13)  # a bound on the relative error of a sum over the channels


@kernel
def remove_rows(rows: Matrix, count: int, probe: Vector, scores: Vector, vector: Vector) -> None:
    """Subtract RᵀR·probe from a vector, where R is the first rows."""
    if count > 0:
        project(first_rows(rows, count), probe, scores)
        combine(first_rows(rows, count), -1, scores, vector, vector)


@kernel
def turn_subspace(model: Gaussian, work: Workspace, shrink: RealVector) -> None:
    """Leave F in ``work.factor``, its channels scaled by ``shrink``, and turn U to its span.

    What F explains of each channel is taken from ``work.noise``.
    """
    factor = work.factor
    jitter = RIDGE + ROUNDING * dot(model.variances, model.variances)  # keeps Cholesky stable
    for j in range(len(factor)):
        blend(1, model.moments[j], jitter, model.basis[j], factor[j])
        remove_rows(factor, j, model.basis[j], work.scores, factor[j])
        scale(1 / sqrt(max(dot(factor[j], model.basis[j]), jitter)), factor[j], factor[j])
    for j in range(len(factor)):
        row = model.basis[j]
        for i in lanes(row):
            factor[j][i] *= shrink[i]
        copy(factor[j], row)
        for _ in range(2):  # once is not enough where rows are nearly parallel
            remove_rows(model.basis, j, row, work.scores, row)
        scale(1 / sqrt(dot(row, row) + MIN_ENERGY), row, row)
    for j in range(len(factor)):
        project(factor, model.basis[j], work.scores)
        multiply(factor, work.scores, model.moments[j])
        row = model.basis[j]
        for i in lanes(row):  # the jitter would otherwise add up from refresh to refresh
            model.moments[j][i] -= jitter * row[i]
            work.noise[i] += jitter * row[i] * row[i] - factor[j][i] * factor[j][i]


@kernel
def invert_subspace(model: Gaussian, work: Workspace) -> Real:
    """Invert FᵀF + Ψ, by Sherman and Morrison for each row of F. Return its log determinant."""
    log_determinant = 0.0
    for i in range(len(work.noise)):
        log_determinant += log(work.noise[i])
    for i in lanes(work.noise):
        model.inverse_noise[i] = ratio(1, work.noise[i])
        model.diagonal[i] = model.inverse_noise[i]
    for j in range(len(work.factor)):
        direction = work.factor[j]
        row = model.precision[j]
        for i in lanes(row):
            row[i] = model.inverse_noise[i] * direction[i]
        error = ROUNDING * dot(row, direction)
        remove_rows(model.precision, j, direction, work.scores, row)
        growth = 1 + max(dot(row, direction), 0) + error
        scale(1 / sqrt(growth), row, row)
        for i in lanes(row):
            model.diagonal[i] -= row[i] * row[i]
        log_determinant += log(growth)
    return log_determinant
