"""Fill a sample's gaps from the subspace (Balzano, Nowak and Recht, 2010)."""

from eigenstream.kernels.language import (
    MIN_ENERGY,
    ByPrecision,
    Matrix,
    Real,
    RealVector,
    Vector,
    abs2,
    across,
    any_lane,
    first_rows,
    is_nan,
    kernel,
    lanes,
    real,
    sqrt,
    where,
)
from eigenstream.kernels.least_squares import factorise, solve_backward, solve_forward
from eigenstream.kernels.passes import blend, clear, copy_and_measure, dot, multiply, project
from eigenstream.kernels.state import State, scratch, setting, stored
from eigenstream.kernels.sums import Total, add_to

LEAST_RIDGE = ByPrecision(1e-5, 1e-12)  # keeps the fit solvable when few entries are observed
RANGE_MARGIN = 0.1  # a fill may pass the range read by this share of it, so as to follow a trend
GUESSED_RANGE = 4  # standard deviations each way, for readings whose range was not kept


class Gaps(State):
    """Which entries of the sample were observed, and room to fit the others."""

    spans_noise: bool = setting()  # the stored basis is a minor one
    last: Vector = stored("n", when="fills_gaps")  # the last sample, filled
    lagged: Total = stored()  # the weighted sum of each sample's product with the one before
    squared: Total = stored()  # and with itself
    unread: RealVector = stored("n", when="fills_gaps")  # 1 until a channel's first reading
    n_unread: Real = stored(when="fills_gaps")
    # The range of each channel's readings, in their own units. For complex ones it is a disc.
    centre: Vector = stored("n", when="fills_gaps")
    radius: RealVector = stored("n", when="fills_gaps")
    count: Real = scratch()
    observed: RealVector = scratch("n")  # 1 or 0
    work: Vector = scratch("n")
    gram: Matrix = scratch("k", "k")
    weights: Vector = scratch("k")
    ridge: Matrix = scratch("k", "k")  # what the fit adds to the Gram matrix


@kernel
def mark_gaps(gaps: Gaps, source: Vector, sample: Vector) -> Real:
    """Copy a sample with its gaps as zeros, and return its energy."""
    count = 0.0
    energy = 0.0
    for i in lanes(sample):
        value = source[i]
        observed = where(is_nan(value), 0, 1)
        value = where(is_nan(value), 0, value)
        gaps.observed[i] = observed
        sample[i] = value
        count += 1 - observed
        energy += abs2(value)
    gaps.count = across(count)
    return across(energy)


@kernel
def widen_ranges(gaps: Gaps, sample: Vector) -> None:
    """Stretch each observed channel's range to its reading."""
    for i in lanes(sample):
        offset = gaps.observed[i] * (sample[i] - gaps.centre[i])
        if any_lane(abs2(offset) > abs2(gaps.radius[i])):
            distance = sqrt(abs2(offset))
            growth = 0.5 * max(distance - gaps.radius[i], 0)
            is_first = gaps.unread[i] > 0
            gaps.centre[i] += offset * where(is_first, 1, growth / max(distance, MIN_ENERGY))
            gaps.radius[i] += where(is_first, 0, growth)


@kernel
def meet_channels(gaps: Gaps) -> bool:
    """Count channels that were never read as zeros, and return whether one has just begun.

    Filling them from the basis would keep up whatever loadings it started with.
    """
    unread = 0.0
    for i in lanes(gaps.unread):
        gaps.unread[i] *= 1 - gaps.observed[i]
        gaps.observed[i] += gaps.unread[i]
        unread += gaps.unread[i]
    before = gaps.n_unread
    gaps.n_unread = across(unread)
    gaps.count -= gaps.n_unread
    return gaps.n_unread < before


@kernel
def expect_scores(gaps: Gaps, noise: Real) -> None:
    """Make the ridge noise·C⁻¹, where C, the scores' covariance, has been put in ``gram``.

    The fit is then the most probable one, which a weak component cannot lead astray.
    """
    factorise(gaps.gram, noise)
    for j in range(len(gaps.ridge)):
        clear(gaps.ridge[j])
        gaps.ridge[j][j] = noise
        solve_forward(gaps.gram, len(gaps.gram), gaps.ridge[j])
        solve_backward(gaps.gram, gaps.ridge[j])


@kernel
def fill_gaps(gaps: Gaps, basis: Matrix, sample: Vector) -> Real:
    """Fill the marked zeros so that little energy is noise, and return the sample's energy.

    A principal basis is fitted to the observed entries. With a minor one, the gaps are chosen to
    cancel the observed entries' projection.
    """
    offset = 1 if gaps.spans_noise else 0
    sign = 1 - 2 * offset
    for j in range(len(basis)):
        for i in lanes(sample):
            gaps.work[i] = (offset + sign * gaps.observed[i]) * basis[j][i]
        project(first_rows(basis, j + 1), gaps.work, gaps.gram[j])
        blend(1, gaps.gram[j], 1, gaps.ridge[j], gaps.gram[j])
    factorise(gaps.gram, LEAST_RIDGE)
    project(basis, sample, gaps.weights)
    solve_forward(gaps.gram, len(basis), gaps.weights)
    solve_backward(gaps.gram, gaps.weights)
    multiply(basis, gaps.weights, gaps.work)
    energy = 0.0
    for i in lanes(sample):
        value = sample[i] + sign * (1 - gaps.observed[i]) * gaps.work[i]
        sample[i] = value
        energy += abs2(value)
    return across(energy)


@kernel
def follow(gaps: Gaps, one_minus_beta: Real, sample: Vector) -> None:
    """Update the samples' AR(1) coefficient, which forecasts a row with no readings at all."""
    add_to(gaps.lagged, real(dot(gaps.last, sample)) - one_minus_beta * gaps.lagged.value)
    energy = copy_and_measure(sample, gaps.last)
    add_to(gaps.squared, energy - one_minus_beta * gaps.squared.value)
