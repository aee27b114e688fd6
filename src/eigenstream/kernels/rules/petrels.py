"""PETRELS: each channel regresses on the least-squares scores of the samples that it was in."""

from eigenstream.kernels.language import (
    Matrix,
    Real,
    RealVector,
    Vector,
    abs2,
    any_lane,
    conj,
    first_rows,
    kernel,
    lanes,
    real,
    sqrt,
    where,
)
from eigenstream.kernels.least_squares import factorise, solve_backward, solve_forward
from eigenstream.kernels.passes import blend, combine, copy, project, scale_rows
from eigenstream.kernels.rules.recursive import (
    WORST_CONDITION,
    Recursive,
    discount_energy,
    remember,
)
from eigenstream.kernels.state import scratch, setting, stored


class Petrels(Recursive):
    """Channel i's P is kept as SSᴴ, which rounding cannot make asymmetric or indefinite."""

    slack: Real = setting()  # rows only grow, and are orthonormalised once one has this ‖u‖²
    roots: Matrix = stored("k * k", "n")  # row a·k + b holds every channel's S[a, b]
    traces: RealVector = stored("n")  # of each P
    gram: Matrix = scratch("k", "k")
    weights: Vector = scratch("k")  # w
    whitened: Matrix = scratch("k", "n")  # every channel's Sᴴw

    @kernel
    def update(self, energy: Real) -> Real:
        memory = remember(self, energy)
        factorise_basis(self)
        project(self.basis, self.sample, self.scores)
        solve_forward(self.gram, len(self.basis), self.scores)  # scores in an orthonormal frame
        copy(self.scores, self.weights)
        solve_backward(self.gram, self.weights)
        outside = combine(self.basis, -1, self.weights, self.sample, self.residual)
        for i in lanes(self.sample):
            regress(self, i, memory)
        if self.robust:  # the next sample is screened on rows that must be about orthonormal
            factorise_basis(self)
        return outside

    @kernel
    def discount(self, keep: Real) -> None:
        discount_energy(self, keep)
        scale_rows(1 / sqrt(keep), self.roots, self.roots)
        for i in lanes(self.traces):
            self.traces[i] /= keep


@kernel
def factorise_basis(state: Petrels) -> None:
    """Factorise the rows' Gram matrix, having made them orthonormal if they had grown."""
    for _ in range(2):
        largest = 0.0
        for j in range(len(state.basis)):
            project(first_rows(state.basis, j + 1), state.basis[j], state.gram[j])
            largest = max(largest, real(state.gram[j][j]))
        factorise(state.gram, 0)
        if largest < state.slack:
            break
        rebase(state)


@kernel
def rebase(state: Petrels) -> None:
    """Set U = UR⁻¹ and each S = R⁻ᴴS, which leaves all later subspaces as they would be."""
    k = len(state.basis)
    for j in range(k):
        unit = real(state.gram[j][j])
        for a in range(j + 1):
            keep = unit if a == j else 1
            factor = 0 if a == j else -state.gram[j][a]
            blend(keep, state.basis[j], factor, state.basis[a], state.basis[j])
            for b in range(k):
                root = state.roots[j * k + b]
                blend(keep, root, conj(factor), state.roots[a * k + b], root)


@kernel
def regress(state: Petrels, i: int, memory: Real) -> None:
    """One step of recursive least squares for channel i, in Potter's square-root form."""
    k = len(state.basis)
    roots = state.roots
    whitened = state.whitened
    weights = state.weights
    limit = WORST_CONDITION / state.scatter
    unsound = where(state.traces[i] > 0, state.traces[i], 2 * limit) > limit
    if any_lane(unsound):
        for a in range(k):
            for b in range(k):
                fresh = sqrt(k / state.scatter) if a == b else 0
                roots[a * k + b][i] = where(unsound, fresh, roots[a * k + b][i])
    leverage = 0.0
    for b in range(k):
        entry = 0.0
        for a in range(k):
            entry += conj(roots[a * k + b][i]) * weights[a]
        whitened[b][i] = entry
        leverage += abs2(entry)
    share = 1 / (memory + leverage)
    if state.fills_gaps:
        share *= state.gaps.observed[i]
    growth = 1 / sqrt(memory)
    damping = growth / (1 + sqrt(memory * share))
    trace = 0.0
    for a in range(k):
        gain = 0.0
        for b in range(k):
            gain += roots[a * k + b][i] * whitened[b][i]
        gain *= share
        state.basis[a][i] += state.residual[i] * conj(gain)
        row_energy = 0.0
        for b in range(k):
            root = growth * roots[a * k + b][i] - damping * gain * conj(whitened[b][i])
            roots[a * k + b][i] = root
            row_energy += abs2(root)
        trace += row_energy
    state.traces[i] = trace
