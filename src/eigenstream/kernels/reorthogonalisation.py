"""Keep a basis orthonormal against rounding, a row at a time."""

from eigenstream.kernels.language import Matrix, Real, Vector, first_rows, kernel, real, sqrt
from eigenstream.kernels.passes import combine, dot, project, scale
from eigenstream.kernels.state import State, scratch, stored

ROUTINE_WEAR = 0.0625  # rows to mend per sample, for a rule that does not amplify errors


class Upkeep(State):
    """Whose turn it is, and how many rows are due."""

    wear: Real = stored()
    turn: int = stored()
    overlaps: Vector = scratch("k")


@kernel
def orthogonalise(upkeep: Upkeep, basis: Matrix, vector: Vector) -> Real:
    """Take the basis's span out of a vector, and return the energy that is left."""
    project(basis, vector, upkeep.overlaps)
    return combine(basis, -1, upkeep.overlaps, vector, vector)


@kernel
def maintain(upkeep: Upkeep, basis: Matrix, wear: Real) -> None:
    """Add to the wear. For each whole unit of it, orthonormalise the next row."""
    upkeep.wear += wear
    for _ in range(len(basis)):
        if upkeep.wear < 1:
            return
        upkeep.wear -= 1
        turn = upkeep.turn
        if turn <= 0 or turn >= len(basis):
            turn = 0
        row = basis[turn]
        if turn > 0:
            energy = orthogonalise(upkeep, first_rows(basis, turn), row)
        else:
            energy = real(dot(row, row))
        scale(1 / sqrt(energy), row, row)
        upkeep.turn = turn + 1
    upkeep.wear = 0


@kernel
def maintain_together(upkeep: Upkeep, basis: Matrix, wear: Real) -> None:
    """Add to the wear, and orthonormalise all the rows once all are due.

    A least-squares rule lets errors in strong and weak directions cancel. Mending one row alone
    would undo that, and feed a loop that grows with the spread of the variances.
    """
    upkeep.wear += wear
    if upkeep.wear >= len(basis):
        upkeep.turn = 0
        maintain(upkeep, basis, 0)


@kernel
def wear_from(growth: Real, n_rows: int) -> Real:
    """The wear of a step that may multiply the basis's error by ``growth``.

    Every row then has its turn before the error can grow by more than e².
    """
    return ROUTINE_WEAR + max(growth - 1, 0) * n_rows / 2


@kernel
def is_mild(growth: Real, n_rows: int) -> bool:
    """Whether mending such a step's wear costs less than projecting its residual twice."""
    return growth < 2 and wear_from(growth, n_rows) < 2
