"""Oja's rule: U ← Ω(U + γ·x·yᴴ), with −γ for a minor subspace."""

from eigenstream.kernels.language import MIN_ENERGY, ByPrecision, Matrix, Real, Vector, kernel, sqrt
from eigenstream.kernels.passes import combine, copy, multiply, project, scale, sweep
from eigenstream.kernels.reorthogonalisation import (
    ROUTINE_ROWS,
    Reorthogonalisation,
    is_mild,
    reorthogonalise,
)
from eigenstream.kernels.rules.gradient import (
    SINGULAR,
    Sweeping,
    automatic_step,
    cancel_error,
    plan_sweep,
    reorthogonalise_swept,
    rotate,
    scheduled_step,
    split_energy,
)
from eigenstream.kernels.rules.steps import count_sample
from eigenstream.kernels.state import scratch, setting, stored

STEEP = 8  # beyond this growth, the step's own rounding needs reorthogonalisation
CANCELS = ByPrecision(3e-3, 1e-5)  # the share of ‖x‖² under which ‖x‖² − ‖y‖² has few digits left


class OjaRule(Sweeping):
    """The rows also turn inside the subspace. ``rotation`` holds them in a frame that does not."""

    keeps_covariance: bool = setting()
    rotation: Matrix = stored("k", "k", when="keeps_covariance")
    rotation_reorth: Reorthogonalisation = stored()
    steady_scores: Vector = scratch("k", when="keeps_covariance")

    @kernel
    def update(self, energy: Real) -> Real:
        spanned = project(self.basis, self.sample, self.scores)
        rest = energy - spanned
        is_probed = False
        if self.has_probe:
            count_sample(self.probe, self.seen, self.one_minus_beta)
            is_probed = self.probe.stride > 0
        if self.complement or is_probed or rest < energy * CANCELS:
            rest = combine(self.basis, -1, self.scores, self.sample, self.residual)
        steady = self.scores
        if self.keeps_covariance:
            multiply(self.rotation, self.scores, self.steady_scores)
            steady = self.steady_scores
        residual = split_energy(self, energy, spanned, rest, steady)
        if energy <= MIN_ENERGY:
            return residual
        step = automatic_step(self, energy) if self.automatic else scheduled_step(self, energy)
        if self.minor:
            step = -step / (1 + step) if self.automatic else -step
        if self.complement:
            rotate(self, energy, 1 + step * self.inside, step * sqrt(self.inside * self.outside))
            return residual
        growth = 1.0
        if self.minor:
            growth = 1 / sqrt(max(1 + step * (2 + step) * self.inside, SINGULAR))
            if growth < STEEP and not is_mild(growth, len(self.basis)):
                combine(self.basis, -1, self.scores, self.sample, self.residual)
                project(self.basis, self.residual, self.reorth.overlaps)
                cancel_error(self, spanned, 1, 0, 1 / (step * self.inside))
                copy(self.reorth.overlaps, self.scores)
                growth = 1
        determinant = plan_sweep(self, step / energy, 2 + step)
        if determinant > SINGULAR:
            sweep(self.basis, self.keep, self.push, self.pull, self.sample)
            reorthogonalise_swept(self, growth)
            if self.keeps_covariance:
                follow_rows(self, (2 + step) / (1 + sqrt(determinant)))
        return residual


@kernel
def follow_rows(state: OjaRule, factor: Real) -> None:
    """Apply the part of the sweep that stays inside the subspace to the rotation."""
    copy(state.steady_scores, state.scores)
    scale(factor, state.scores, state.steady_scores)
    sweep(state.rotation, state.keep, state.push, state.pull, state.steady_scores)
    reorthogonalise(state.rotation_reorth, state.rotation, ROUTINE_ROWS)
