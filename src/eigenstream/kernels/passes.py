"""The passes over vectors and matrices, which hold nearly all the time.

A matrix pass takes several rows at once, so that each entry of the vector is loaded once for them
all and their sums overlap. A matrix M stands for the formula's Mᵀ: its rows are the columns.
"""

from eigenstream.kernels.language import (
    GROUP,
    Fixed,
    Lanes,
    Matrix,
    Real,
    RealVector,
    Scalar,
    Vector,
    abs2,
    across,
    conj,
    first_rows,
    groups,
    hot_kernel,
    kernel,
    lanes,
    registers,
)

CACHED_ENTRIES = 4096  # of a basis that stays in the nearest cache: 32 kB in double precision


@kernel
def copy(vector: Vector, out: Vector) -> None:
    """Set out = vector."""
    for i in lanes(out):
        out[i] = vector[i]


@kernel
def copy_and_measure(vector: Vector, out: Vector) -> Real:
    """Set out = vector, and return ‖out‖²."""
    return scale(1, vector, out)


@kernel
def scale(factor: Scalar, vector: Vector, out: Vector) -> Real:
    """Set out = factor·vector, and return ‖out‖²."""
    energy = 0.0
    for i in lanes(out):
        value = factor * vector[i]
        out[i] = value
        energy += abs2(value)
    return across(energy)


@kernel
def blend(a: Scalar, first: Vector, b: Scalar, second: Vector, out: Vector) -> None:
    """Set out = a·first + b·second."""
    for i in lanes(out):
        out[i] = a * first[i] + b * second[i]


@kernel
def clear(vector: Vector) -> None:
    """Set a vector to zero."""
    for i in lanes(vector):
        vector[i] = 0


@kernel
def copy_rows(matrix: Matrix, out: Matrix) -> None:
    """Set out = matrix."""
    for j in range(len(out)):
        copy(matrix[j], out[j])


@kernel
def scale_rows(factor: Real, matrix: Matrix, out: Matrix) -> Real:
    """Set out = factor·matrix, and return its squared Frobenius norm."""
    energy = 0.0
    for j in range(len(out)):
        energy += scale(factor, matrix[j], out[j])
    return energy


@kernel
def dot(first: Vector, second: Vector) -> Scalar:
    """Return firstᴴ·second."""
    if len(first) <= GROUP:  # quicker than summing a whole vector's lanes
        short = 0.0
        for j in range(len(first)):
            short += conj(first[j]) * second[j]
        return short
    total = 0.0
    for i in lanes(first):
        total += conj(first[i]) * second[i]
    return across(total)


@kernel
def project_rows(basis: Matrix, first: int, count: Fixed, vector: Vector, scores: Vector) -> Real:
    totals = registers(count, vector)
    for i in lanes(basis[0]):
        value = vector[i]
        for j in range(count):
            totals[j] += conj(basis[first + j][i]) * value
    energy = 0.0
    for j in range(count):
        score = across(totals[j])
        scores[first + j] = score
        energy += abs2(score)
    return energy


@kernel
def project(basis: Matrix, vector: Vector, scores: Vector) -> Real:
    """Set scores = Uᴴ·vector, and return ‖scores‖²."""
    energy = 0.0
    for first, count in groups(basis):
        energy += project_rows(basis, first, count, vector, scores)
    return energy


@kernel
def combine_rows(
    basis: Matrix,
    first: int,
    count: Fixed,
    factor: Real,
    weights: Vector,
    start: Vector,
    out: Vector,
) -> Lanes:
    shares = registers(count, weights)
    for j in range(count):
        shares[j] = factor * weights[first + j]
    energy = 0.0
    for i in lanes(basis[0]):
        value = start[i]
        for j in range(count):
            value += shares[j] * basis[first + j][i]
        out[i] = value
        energy += abs2(value)
    return energy


@kernel
def combine(basis: Matrix, factor: Real, weights: Vector, start: Vector, out: Vector) -> Real:
    """Set out = start + factor·U·weights, and return ‖out‖². U must have a column."""
    energy = 0.0
    so_far = start
    for first, count in groups(basis):
        energy = combine_rows(basis, first, count, factor, weights, so_far, out)
        so_far = out
    return across(energy)


@kernel
def split(basis: Matrix, vector: Vector, scores: Vector, residual: Vector) -> Real:
    """Set scores = Uᴴ·vector and residual = vector − U·scores, and return ‖residual‖².

    Each group of rows serves both while it is in the nearest cache.
    """
    energy = 0.0
    so_far = vector
    for first, count in groups(basis):
        project_rows(basis, first, count, vector, scores)
        energy = combine_rows(basis, first, count, -1, scores, so_far, residual)
        so_far = residual
    return across(energy)


@kernel
def prefers_split(basis: Matrix) -> bool:
    """Whether ``split`` and ``add_outer`` are quicker than ``project`` and ``combine_and_add``."""
    return len(basis) > 2 * GROUP and len(basis) * len(basis[0]) > CACHED_ENTRIES


@hot_kernel
def multiply(matrix: Matrix, vector: Vector, out: Vector) -> Real:
    """Set out = M·vector, and return ‖out‖²."""
    clear(out)
    return combine(matrix, 1, vector, out, out)


@kernel
def add_outer_rows(
    matrix: Matrix,
    first: int,
    count: Fixed,
    keep: Real,
    factor: Scalar,
    left: Vector,
    right: Vector,
) -> None:
    shares = registers(count, right)
    for j in range(count):
        shares[j] = factor * conj(right[first + j])
    for i in lanes(matrix[0]):
        value = left[i]
        for j in range(count):
            matrix[first + j][i] = keep * matrix[first + j][i] + shares[j] * value


@kernel
def add_outer(matrix: Matrix, keep: Real, factor: Scalar, left: Vector, right: Vector) -> None:
    """Set M = keep·M + factor·left·rightᴴ."""
    for first, count in groups(matrix):
        add_outer_rows(matrix, first, count, keep, factor, left, right)


@kernel
def combine_and_add_rows(
    basis: Matrix,
    first: int,
    count: Fixed,
    factor: Real,
    weights: Vector,
    start: Vector,
    out: Vector,
    gain: Real,
    right: Vector,
) -> Lanes:
    shares = registers(count, weights)
    gains = registers(count, right)
    for j in range(count):
        shares[j] = factor * weights[first + j]
        gains[j] = gain * conj(right[first + j])
    energy = 0.0
    for i in lanes(basis[0]):
        value = start[i]
        for j in range(count):
            value += shares[j] * basis[first + j][i]
        for j in range(count):
            basis[first + j][i] += gains[j] * value
        if first > 0:  # the earlier rows need it
            out[i] = value
        energy += abs2(value)
    return energy


@kernel
def combine_and_add(
    basis: Matrix,
    factor: Real,
    weights: Vector,
    start: Vector,
    out: Vector,
    gain: Real,
    right: Vector,
) -> Real:
    """With v = start + factor·U·weights, set U = U + gain·v·rightᴴ, and return ‖v‖².

    The last group of rows is loaded once for both. ``out`` is room for v, and may be ``start``.
    """
    count = GROUP if len(basis) > GROUP else len(basis)
    first = len(basis) - count
    so_far = start
    if first > 0:
        combine(first_rows(basis, first), factor, weights, start, out)
        so_far = out
    sums = combine_and_add_rows(basis, first, count, factor, weights, so_far, out, gain, right)
    if first > 0:
        add_outer(first_rows(basis, first), 1, gain, out, right)
    return across(sums)


@kernel
def sweep_rows(
    basis: Matrix,
    first: int,
    count: Fixed,
    keep: RealVector,
    push: Vector,
    pull: Vector,
    start: Vector,
    carry: Vector,
) -> None:
    keeps = registers(count, keep)
    pushes = registers(count, push)
    pulls = registers(count, pull)
    for j in range(count):
        keeps[j] = keep[first + j]
        pushes[j] = push[first + j]
        pulls[j] = pull[first + j]
    for i in lanes(basis[0]):
        carried = start[i]
        for j in range(count):
            old = basis[first + j][i]
            basis[first + j][i] = keeps[j] * old + pushes[j] * carried
            carried -= pulls[j] * old
        if count < len(basis):  # other rows may need it
            carry[i] = carried


@kernel
def sweep(
    basis: Matrix, keep: RealVector, push: Vector, pull: Vector, start: Vector, carry: Vector
) -> None:
    """For each column in turn, set u, c = keep·u + push·c, c − pull·u, from c = ``start``.

    ``carry`` is room for c, and may be ``start``.
    """
    so_far = start
    for first, count in groups(basis):
        sweep_rows(basis, first, count, keep, push, pull, so_far, carry)
        so_far = carry
