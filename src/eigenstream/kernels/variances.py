"""What a model reports besides its subspace: the variance along it and off it."""

from eigenstream.kernels.language import (
    MIN_ENERGY,
    Counter,
    Matrix,
    Real,
    Scalar,
    Vector,
    abs2,
    conj,
    hot_kernel,
    kernel,
    lanes,
    real,
    sqrt,
)
from eigenstream.kernels.passes import add_outer, blend, clear, dot, multiply, scale_rows
from eigenstream.kernels.reorthogonalisation import Reorthogonalisation, reorthogonalise
from eigenstream.kernels.state import State, scratch, setting, stored
from eigenstream.kernels.sums import Total, add_to

LEAST_TURN = 0.01  # a Jacobi rotation is skipped while tan²(2θ) is below this: about 3°
REFRESH_SAMPLES = 64  # between refreshes, for each component: O(k³) becomes O(k²) a sample


class Variances(State):
    """Weighted means of the samples' energy, their residual energy and their scores' products."""

    ramp: Real = setting()  # sample t counts (t/(t + ramp))², since a young basis scores badly
    keeps_covariance: bool = setting()
    ignores_signs: bool = setting()  # `axes` stands still, as on a device
    weight: Total = stored()
    energy: Total = stored()
    residual: Total = stored()
    # Recent products are summed apart, or they would be lost to rounding against the rest.
    settled: Matrix = stored("k", "k", when="keeps_covariance")
    recent: Matrix = stored("k", "k", when="keeps_covariance")
    recent_weight: Real = stored()
    next_refresh: Counter = stored()
    # The covariance's eigenvectors, tracked by Jacobi rotations so that their signs never flip.
    axes: Matrix = stored("k", "k", when="keeps_covariance")
    images: Matrix = scratch("k", "k", when="keeps_covariance")
    reorth: Reorthogonalisation = stored()


@kernel
def turn_pair(matrix: Matrix, p: int, q: int, cosine: Real, sine: Scalar) -> None:
    for i in lanes(matrix[p]):
        first = matrix[p][i]
        second = matrix[q][i]
        matrix[p][i] = cosine * first - conj(sine) * second
        matrix[q][i] = cosine * second + sine * first


@kernel
def align_axes(covariance: Matrix, axes: Matrix, images: Matrix) -> None:
    """One sweep of Jacobi rotations, none of which can flip an axis."""
    for p in range(len(axes)):
        multiply(covariance, axes[p], images[p])
    for p in range(len(axes)):
        for q in range(p):
            first = abs(real(dot(axes[p], images[p])))
            second = abs(real(dot(axes[q], images[q])))
            unit = 1 / (first + second + MIN_ENERGY)
            coupling = dot(axes[p], images[q]) * unit
            half_gap = 0.5 * (second - first) * unit
            if LEAST_TURN * half_gap * half_gap < abs2(coupling) < 1:
                spread = sqrt(half_gap * half_gap + abs2(coupling))
                tangent = coupling / (half_gap + (spread if half_gap >= 0 else -spread))
                cosine = 1 / sqrt(1 + abs2(tangent))
                turn_pair(axes, p, q, cosine, cosine * tangent)
                turn_pair(images, p, q, cosine, cosine * tangent)


@kernel
def covariance_row(variances: Variances, j: int, out: Vector) -> None:
    """Write a row of the scores' covariance."""
    share = 1 / variances.weight.value
    keep = max(1 - share * variances.recent_weight, 0)
    blend(keep, variances.settled[j], share, variances.recent[j], out)


@kernel
def refresh(variances: Variances, count: Counter) -> None:
    """Move the recent products into the settled covariance, and update its eigenvectors."""
    for j in range(len(variances.recent)):
        covariance_row(variances, j, variances.settled[j])
        clear(variances.recent[j])
    variances.recent_weight = 0
    if not variances.ignores_signs:
        align_axes(variances.settled, variances.axes, variances.images)
        reorthogonalise(variances.reorth, variances.axes, 1)
    variances.next_refresh = count + min(count // 2 + 1, REFRESH_SAMPLES * len(variances.axes))


@kernel
def discount_variances(variances: Variances, keep: Real) -> None:
    """Leave the samples so far a share ``keep`` of their weight."""
    variances.weight.value *= keep
    variances.weight.carry = 0
    variances.recent_weight *= keep
    if variances.keeps_covariance:
        scale_rows(keep, variances.recent, variances.recent)


@hot_kernel
def observe(
    variances: Variances,
    one_minus_beta: Real,
    count: Counter,
    energy: Real,
    residual: Real,
    scores: Vector,
) -> None:
    """Update the means with the sample numbered ``count``, from 1."""
    importance = abs2(count / (count + variances.ramp))
    add_to(variances.weight, importance - one_minus_beta * variances.weight.value)
    share = importance / variances.weight.value
    add_to(variances.energy, share * (energy - variances.energy.value))
    add_to(variances.residual, share * (residual - variances.residual.value))
    if variances.keeps_covariance:
        add_outer(variances.recent, 1 - one_minus_beta, importance, scores, scores)
        variances.recent_weight += importance - one_minus_beta * variances.recent_weight
        if count >= variances.next_refresh:
            refresh(variances, count)
