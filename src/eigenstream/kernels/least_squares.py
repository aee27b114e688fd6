"""The least-squares fit of a vector by a basis that need not be orthonormal."""

from eigenstream.kernels.language import (
    EPSILON,
    Matrix,
    Real,
    Vector,
    abs2,
    conj,
    kernel,
    real,
    sqrt,
)


@kernel
def solve_forward(factor: Matrix, count: int, vector: Vector) -> Real:
    """Solve Rᴴz = vector in place for the first entries, and return ‖z‖²."""
    energy = 0.0
    for j in range(count):
        rest = vector[j]
        for i in range(j):
            rest -= conj(factor[j][i]) * vector[i]
        rest *= real(factor[j][j])
        vector[j] = rest
        energy += abs2(rest)
    return energy


@kernel
def solve_backward(factor: Matrix, vector: Vector) -> None:
    """Solve Rw = vector in place."""
    for j in range(len(factor) - 1, -1, -1):
        solved = vector[j] * real(factor[j][j])
        vector[j] = solved
        for i in range(j):
            vector[i] -= factor[j][i] * solved


@kernel
def factorise(gram: Matrix, ridge: Real) -> None:
    """Replace the upper triangle of G by R, where RᴴR = G + ridge·I, with 1/R on the diagonal."""
    for j in range(len(gram)):
        diagonal = real(gram[j][j]) + ridge
        pivot = diagonal - solve_forward(gram, j, gram[j])
        # Rounding can leave G indefinite. Raising such pivots only to ε would overflow the rest.
        gram[j][j] = 1 / sqrt(max(abs(pivot), diagonal * EPSILON))
