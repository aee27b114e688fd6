"""What the recursive least-squares rules share: fading, and P, the scores' inverse scatter."""

from eigenstream.kernels.driver import Subspace
from eigenstream.kernels.language import (
    EPSILON,
    MIN_ENERGY,
    ByPrecision,
    Matrix,
    Real,
    Vector,
    abs2,
    conj,
    hot_kernel,
    kernel,
    real,
    sqrt,
)
from eigenstream.kernels.passes import (
    add_outer,
    clear,
    combine_and_add,
    dot,
    multiply,
    scale_rows,
)
from eigenstream.kernels.reorthogonalisation import (
    ROUTINE_ROWS,
    magnifies_error,
    orthogonalise,
    reorthogonalise_all,
)
from eigenstream.kernels.state import scratch, setting, stored

# Bounds on P's condition. Past the first, rounding hides its smallest eigenvalues.
RESOLVED_CONDITION = ByPrecision(0.1 * 2.0**23, 0.1 * 2.0**52)
WORST_CONDITION = ByPrecision(1e9, 1e24)
LARGE_STEP = 0.003  # what a step may add to a row's energy, when the steps are automatic
ROUNDING_ASYMMETRY = 0.02  # added by each sample, so P is made Hermitian at least once in 50


class Recursive(Subspace):
    """A rule that solves a weighted least-squares problem, one sample at a time."""

    fades: bool = setting()  # early samples, projected on a poor basis, count for less
    age: Real = stored()
    scatter: Real = stored()  # the weighted sum of the samples' energies


class Approximation(Recursive):
    """A rule with one k×k matrix P."""

    inverse: Matrix = stored("k", "k")
    asymmetry: Real = stored()  # the log of its growth since P was last made Hermitian
    gain: Vector = scratch("k")

    @kernel
    def discount(self, keep: Real) -> None:
        discount_inverse(self, keep)


@kernel
def discount_energy(state: Recursive, keep: Real) -> None:
    """The part of ``discount`` that all these rules share."""
    state.age *= keep
    state.scatter *= keep


@kernel
def discount_inverse(state: Approximation, keep: Real) -> None:
    """The part of ``discount`` that the rules with one P share."""
    discount_energy(state, keep)
    scale_rows(1 / keep, state.inverse, state.inverse)


@kernel
def remember(state: Recursive, energy: Real) -> Real:
    """Count a sample's energy, and return β, the weight that it leaves to the past."""
    memory = 1 - state.one_minus_beta
    if state.fades and energy > MIN_ENERGY:
        state.age += 1
        memory *= abs2(state.age / (state.age + 1))
    state.scatter = max(memory * state.scatter + energy, MIN_ENERGY)
    return memory


@kernel
def restart(state: Approximation) -> None:
    """Set P as if the past energy had been spread evenly over the subspace."""
    for j in range(len(state.inverse)):
        clear(state.inverse[j])
        state.inverse[j][j] = len(state.inverse) / state.scatter


@hot_kernel
def weigh_scores(state: Approximation) -> Real:
    """Set the gain to h = Py and return Re yᴴh, restarting a P that is too large or indefinite.

    That happens when silence, or data of low rank, inflates it in the unexcited directions.
    """
    trace = 0.0
    for j in range(len(state.inverse)):
        trace += real(state.inverse[j][j])
    sound = trace > 0 and trace <= WORST_CONDITION / state.scatter
    if sound and trace > RESOLVED_CONDITION / state.scatter:
        # Lift P's smallest eigenvalues above rounding. It only enlarges the smallest steps.
        for j in range(len(state.inverse)):
            state.inverse[j][j] += 4 * trace * EPSILON
    leverage = 0.0
    for _ in range(2):
        if not sound:
            restart(state)
        multiply(state.inverse, state.scores, state.gain)
        leverage = real(dot(state.scores, state.gain))
        if leverage >= 0:
            break
        sound = False
    return leverage


@hot_kernel
def update_inverse(state: Approximation, memory: Real, share: Real) -> None:
    """Set P = (P − share·hhᴴ)/β. Rounding errors that are not Hermitian would grow like 1/βᵗ."""
    inverse = state.inverse
    growth = 1 / memory
    add_outer(inverse, growth, -growth * share, state.gain, state.gain)
    state.asymmetry += growth - (1 - ROUNDING_ASYMMETRY)
    if state.asymmetry >= 1:
        state.asymmetry = 0
        for j in range(len(inverse)):
            for i in range(j + 1):
                middle = 0.5 * (inverse[j][i] + conj(inverse[i][j]))
                inverse[j][i] = middle
                inverse[i][j] = conj(middle)


@kernel
def turn_orthonormally(state: Approximation, outside: Real, gain_energy: Real) -> Real:
    """Set U to the orthonormal basis nearest to U + r·gᴴ, and return √(1 + ‖r‖²‖g‖²)."""
    stretch = sqrt(1 + outside * gain_energy)
    factor = -outside / (1 + stretch)
    combine_and_add(
        state.basis, factor, state.gain, state.residual, state.residual, 1 / stretch, state.gain
    )
    return stretch


@kernel
def turn_and_mend(state: Approximation, energy: Real, outside: Real, gain_energy: Real) -> Real:
    """``turn_orthonormally`` for a rule whose basis must stay orthonormal against rounding."""
    if magnifies_error(state.scores, state.gain, energy * gain_energy, 1):
        outside = orthogonalise(state.reorth, state.basis, state.residual)
    stretch = turn_orthonormally(state, outside, gain_energy)
    reorthogonalise_all(state.reorth, state.basis, ROUTINE_ROWS)
    return stretch
