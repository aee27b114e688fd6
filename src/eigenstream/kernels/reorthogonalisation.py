"""Keep a basis orthonormal against rounding, by Gram–Schmidt on one row at a time.

Each step of a rule makes some fraction of a row due, according to how much it can magnify the
error ‖UᴴU − I‖. The rows then take turns, so the cost is spread over the samples.
"""

from eigenstream.kernels.language import Matrix, Real, Vector, abs2, first_rows, kernel, real, sqrt
from eigenstream.kernels.passes import combine, dot, project, scale
from eigenstream.kernels.state import State, scratch, stored

ROUTINE_ROWS = 0.0625  # one row in 16 samples, for a step that does not magnify the error
SOUND_SHEAR = 0.01  # squared; a hundred such shears leave an error of about 100ε
LEAST_ALONG = 0.1  # the share of a step that must lie along the scores, for it to be no shear


class Reorthogonalisation(State):
    """Which basis row is reorthogonalised next, and how many are waiting."""

    rows_due: Real = stored()
    next_row: int = stored()
    overlaps: Vector = scratch("k")


@kernel
def orthogonalise(reorth: Reorthogonalisation, basis: Matrix, vector: Vector) -> Real:
    """Take the basis's span out of a vector, and return the energy that is left."""
    project(basis, vector, reorth.overlaps)
    return combine(basis, -1, reorth.overlaps, vector, vector)


@kernel
def reorthogonalise(reorth: Reorthogonalisation, basis: Matrix, more_rows: Real) -> None:
    """Add to the rows that are due, and orthonormalise as many whole rows as then are."""
    reorth.rows_due += more_rows
    for _ in range(len(basis)):
        if reorth.rows_due < 1:
            return
        reorth.rows_due -= 1
        index = reorth.next_row
        if index <= 0 or index >= len(basis):
            index = 0
        row = basis[index]
        if index > 0:
            energy = orthogonalise(reorth, first_rows(basis, index), row)
        else:
            energy = real(dot(row, row))
        scale(1 / sqrt(energy), row, row)
        reorth.next_row = index + 1
    reorth.rows_due = 0


@kernel
def reorthogonalise_all(reorth: Reorthogonalisation, basis: Matrix, more_rows: Real) -> None:
    """Add to the rows that are due, and orthonormalise them only once all are.

    A least-squares rule lets errors in strong and weak directions cancel. Correcting one row
    alone would undo that, and feed a loop that grows with the spread of the variances.
    """
    reorth.rows_due += more_rows
    if reorth.rows_due >= len(basis):
        reorth.next_row = 0
        reorthogonalise(reorth, basis, 0)


@kernel
def orthonormalise(reorth: Reorthogonalisation, basis: Matrix) -> None:
    """Gram–Schmidt on all the rows, now."""
    reorthogonalise_all(reorth, basis, len(basis))


@kernel
def rows_needed(growth: Real, n_rows: int) -> Real:
    """The rows to reorthogonalise after a step that may multiply the error by ``growth``.

    At this rate all the rows are done before the error can grow by more than e².
    """
    return ROUTINE_ROWS + max(growth - 1, 0) * n_rows / 2


@kernel
def is_mild(growth: Real, n_rows: int) -> bool:
    """Whether reorthogonalising after such a step is cheaper than projecting r a second time."""
    return growth < 2 and rows_needed(growth, n_rows) < 2


@kernel
def magnifies_error(scores: Vector, gain: Vector, reach: Real, unit: Real) -> bool:
    """Whether adding r·gᴴ/√unit would magnify the rounding error in r. ``reach`` is ‖x‖²‖g‖².

    With g along y, a step shrinks the basis's error. On a steep spectrum g lies across y, which
    shears the error, and where the data wanders the small shears add up.
    """
    if reach <= SOUND_SHEAR * unit:
        return False
    return reach > unit or abs2(dot(gain, scores)) < LEAST_ALONG * reach
