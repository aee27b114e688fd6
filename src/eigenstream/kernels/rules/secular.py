"""The eigenvalues and eigenvectors of diag(d) + wwᴴ in O(k²), with a root in each lane.

The trace must be about 1. In place of deflation, coinciding entries of d are moved apart and
vanishing entries of w raised, by no more than rounding would. Each root is held as an offset from
its nearer pole, and w is recomputed from the roots (Gu and Eisenstat, 1995), so the eigenvectors
are orthogonal however close the roots are.
"""

from eigenstream.kernels.language import (
    EPSILON,
    ByPrecision,
    Real,
    RealVector,
    Vector,
    abs2,
    across,
    any_lane,
    conj,
    kernel,
    lanes,
    rounded,
    sqrt,
    where,
)
from eigenstream.kernels.state import State, scratch

TINY = ByPrecision(1e-17, 1e-140)  # its square is still a normal number
SETTLED = ByPrecision(3e-4, 1e-8)  # convergence is quadratic, so the next step would be rounding
MOST_ITERATIONS = 60  # a bound for the loop; two to four are usual
FARTHEST = 0.75  # of the way to the other pole: a root is in the half next to its origin


class Secular(State):
    """The problem, whose d descends to a last entry of zero, and its roots."""

    poles: RealVector = scratch("k + 1")  # d
    update: Vector = scratch("k + 1")  # w
    weights: RealVector = scratch("k + 1")  # |w|²
    gaps: RealVector = scratch("k + 1")  # root j lies within this above pole j
    origins: RealVector = scratch("k + 1")  # at first, the pole above
    offsets: RealVector = scratch("k + 1")


@kernel
def separate(problem: Secular, energy: Real) -> None:
    """Give each root an interval of its own. ``energy`` is ‖w‖²."""
    least = energy * EPSILON * EPSILON + TINY
    last = len(problem.poles) - 1
    for j in range(last + 1):
        if abs2(problem.update[j]) < least:
            problem.update[j] = sqrt(least)
        problem.weights[j] = abs2(problem.update[j])
    below = problem.poles[last]
    for j in range(last, 0, -1):
        above = max(problem.poles[j - 1], below + (4 * below * EPSILON + TINY))
        problem.poles[j - 1] = above
        problem.origins[j] = above
        problem.gaps[j] = above - below
        below = above
    problem.gaps[0] = 4 * (energy + last * least + least)


@kernel
def find_root(problem: Secular, j: int) -> None:
    """Solve 1 + sum(|w|²/(d − λ)) = 0 between two poles.

    Each step solves a model with those two poles alone, which matches the sums on both sides in
    value and slope.
    """
    pole = problem.poles[j]
    gap = problem.gaps[j]
    origin = pole
    lower = 0.0  # the two poles and the root, as offsets from the origin
    upper = gap
    offset = 0.5 * gap
    for iteration in range(MOST_ITERATIONS):
        constant = 1.0
        below = 0.0
        above = 0.0
        for i in range(len(problem.poles)):
            distance = rounded(problem.poles[i] - origin)
            is_below = problem.poles[i] <= pole
            bound = where(is_below, lower, upper)
            inverse = 1 / (distance - offset)
            weight = problem.weights[i] * abs2(rounded((bound - offset) * inverse))
            constant += rounded(problem.weights[i] * inverse) * rounded(
                (distance - bound) * inverse
            )
            below += where(is_below, weight, 0)
            above += where(is_below, 0, weight)
        if iteration == 0:
            in_upper_half = constant * offset + above < below
            origin = where(in_upper_half, problem.origins[j], pole)
            lower = where(in_upper_half, -gap, 0)
            upper = where(in_upper_half, 0, gap)
        span = lower + upper
        near = where(span > 0, below, above)
        far = where(span > 0, above, below)
        constant *= span
        middle = constant + near + far
        root = sqrt(abs2(constant - near + far) + 4 * near * far)
        fraction = where(middle > 0, 2 * near, middle - root) / where(
            middle > 0, middle + root, 2 * constant
        )
        previous = offset
        offset = span * min(fraction, FARTHEST)
        if iteration > 0 and not any_lane(abs(offset - previous) > abs(offset) * SETTLED):
            break
    problem.origins[j] = origin
    problem.offsets[j] = offset


@kernel
def solve_secular(problem: Secular, energy: Real) -> None:
    """Find the roots, and the w for which they are exact. ``energy`` is ‖w‖²."""
    separate(problem, energy)
    for j in lanes(problem.poles):
        find_root(problem, j)
    for i in lanes(problem.poles):
        pole = problem.poles[i]
        weight = 1.0
        for j in range(len(problem.poles)):
            to_root = rounded(problem.origins[j] - pole) + problem.offsets[j]
            to_pole = problem.poles[j] - pole
            weight *= rounded(to_root / where(to_pole == 0, 1, to_pole))
        problem.update[i] *= sqrt(weight / max(problem.weights[i], TINY))


@kernel
def eigenvector(problem: Secular, j: int, out: Vector) -> Real:
    """Find eigenvector j, with a positive entry j, and return the inverse of its length."""
    origin = problem.origins[j]
    offset = problem.offsets[j]
    phase = -conj(problem.update[j]) / sqrt(abs2(problem.update[j]))
    energy = 0.0
    for i in lanes(out):
        ratio = rounded(abs(offset) / (rounded(problem.poles[i] - origin) - offset))
        value = phase * problem.update[i] * ratio
        out[i] = value
        energy += abs2(value)
    return 1 / sqrt(across(energy))
