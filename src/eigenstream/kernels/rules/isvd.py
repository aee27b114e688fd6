"""Incremental SVD in O(nk + k³): the singular vectors are kept as U = BW.

Only the small W turns with them. The tall basis B takes a rank-one change.
"""

from eigenstream.kernels.driver import REAL_RESIDUAL, Subspace, find_residual
from eigenstream.kernels.language import (
    EPSILON,
    MIN_ENERGY,
    Matrix,
    Real,
    RealVector,
    Vector,
    abs2,
    kernel,
    lanes,
    real,
    rounded,
    sqrt,
)
from eigenstream.kernels.passes import (
    blend,
    clear,
    combine_and_add,
    copy,
    multiply,
    project,
    scale,
)
from eigenstream.kernels.reorthogonalisation import (
    ROUTINE_ROWS,
    Reorthogonalisation,
    magnifies_error,
    reorthogonalise,
)
from eigenstream.kernels.rules.secular import Secular, eigenvector, solve_secular
from eigenstream.kernels.state import scratch, setting, stored
from eigenstream.kernels.sums import Total, add_at, add_to

ROTATION_ROWS = 4 * ROUTINE_ROWS  # each sample rewrites all of W, so its rounding grows faster
LEAST_HELD = 1e-12  # PIMC does not scale up singular values that hold less of the energy than this
SOUND_BASIS = 64  # ‖Bᴴr‖² over ε²‖x‖², up to which routine reorthogonalisation is enough


class Isvd(Subspace):
    """``basis`` is B and ``rotation`` is W, so ``is_factored`` must be set."""

    pimc: bool = setting()
    as_printed: bool = setting()
    n_spare: int = setting()  # the weakest rows, which are kept but count as residual
    rotation_reorth: Reorthogonalisation = stored()
    energies: RealVector = stored("k")  # the squared singular values, descending
    energies_carry: RealVector = stored("k")
    discarded: Total = stored()  # the energy that truncation has dropped
    scatter: Real = stored()  # PIMC's sum of the samples' energies
    problem: Secular = stored()
    vector: Vector = scratch("k + 1")
    dropped: Vector = scratch("k")
    turned: Matrix = scratch("k", "k")

    @kernel
    def update(self, energy: Real) -> Real:
        outside = decompose(self)
        one_minus_beta = pimc_one_minus_beta(self, energy) if self.pimc else self.one_minus_beta
        residual = outside
        for j in range(len(self.basis) - self.n_spare, len(self.basis)):
            residual += abs2(self.problem.update[j])
        include(self, one_minus_beta, energy, outside)
        return residual

    @kernel
    def discount(self, keep: Real) -> None:
        for j in lanes(self.energies):
            self.energies[j] *= keep
        clear(self.energies_carry)
        self.discarded.value *= keep
        self.discarded.carry = 0
        self.scatter *= keep


@kernel
def pimc_one_minus_beta(state: Isvd, energy: Real) -> Real:
    """The 1 − β that scales the singular values to hold all the energy seen."""
    past = (1 - state.one_minus_beta) * state.scatter
    state.scatter = past + energy
    # Scaled up to an outlier, the past would freeze the basis.
    wanted = state.scatter if state.as_printed else min(state.scatter, 2 * past)
    held = 0.0
    for j in range(len(state.energies)):
        held += state.energies[j]
    return 1 - wanted / held if held > wanted * LEAST_HELD + MIN_ENERGY else 0


@kernel
def decompose(state: Isvd) -> Real:
    """Find the sample's residual, and y = Uᴴx in ``problem.update``. Return ‖r‖²."""
    outside = find_residual(state)
    project(state.rotation, state.scores, state.problem.update)
    return outside


@kernel
def include(state: Isvd, one_minus_beta: Real, energy: Real, outside: Real) -> None:
    """Add the decomposed sample to the factorisation, and drop the weakest direction."""
    k = len(state.basis)
    problem = state.problem
    for j in lanes(state.energies):
        add_at(state.energies, state.energies_carry, j, -one_minus_beta * state.energies[j])
    add_to(state.discarded, -one_minus_beta * state.discarded.value)
    if energy <= MIN_ENERGY:
        return

    total = state.energies[0] + energy
    unit = 1 / total
    for j in range(k):
        problem.poles[j] = unit * state.energies[j]
    problem.update[k] = sqrt(outside)
    solve_secular(problem, scale(sqrt(unit), problem.update, problem.update))
    for j in range(k):
        rise = rounded(problem.origins[j] - problem.poles[j]) + problem.offsets[j]
        add_at(state.energies, state.energies_carry, j, total * rise)
    add_to(state.discarded, total * (problem.origins[k] + problem.offsets[k]))

    # A reflection takes the dropped eigenvector to the last axis, where r stands.
    unit = eigenvector(problem, k, state.vector)
    reflect = 1 / (1 + unit * real(state.vector[k]))
    multiply(state.rotation, state.vector, state.dropped)
    sine = sqrt(scale(unit, state.dropped, state.dropped))
    for j in range(k):
        unit = eigenvector(problem, j, state.vector)
        turned = state.turned[j]
        multiply(state.rotation, state.vector, turned)
        blend(unit, turned, -unit * reflect * state.vector[k], state.dropped, turned)
    for j in range(k):
        copy(state.turned[j], state.rotation[j])
    reorthogonalise(state.rotation_reorth, state.rotation, ROTATION_ROWS)

    overlaps = state.reorth.overlaps
    if magnifies_error(state.scores, state.dropped, sine * sine * energy, outside):
        error = project(state.basis, state.residual, overlaps)
        outside = outside - error if outside - error > REAL_RESIDUAL * outside else 0
        if error / EPSILON > SOUND_BASIS * (energy * EPSILON):
            state.reorth.rows_due += 1
    else:
        clear(overlaps)
    if outside > MIN_ENERGY:
        length = sqrt(outside)
        blend(length * reflect, state.dropped, -1, overlaps, overlaps)
        combine_and_add(
            state.basis, 1, overlaps, state.residual, state.residual, -1 / length, state.dropped
        )
    reorthogonalise(state.reorth, state.basis, ROUTINE_ROWS)
