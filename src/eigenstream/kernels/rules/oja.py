"""Oja's rule: U ← Ω(U + γ·x·yᴴ), with −γ for a minor subspace."""

from eigenstream.kernels.language import MIN_ENERGY, Real, Vector, hot_kernel, kernel, sqrt
from eigenstream.kernels.passes import copy, project, sweep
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
    form_residual,
    measure,
    plan_sweep,
    reorthogonalise_swept,
    rotate,
    scheduled_step,
    turns_from_residual,
)
from eigenstream.kernels.state import scratch, stored

STEEP = 8  # beyond this growth, the step's own rounding needs reorthogonalisation


class OjaRule(Sweeping):
    """The rows also turn inside the subspace, which would blur the covariance of their scores.

    So a principal basis is factored: B follows the subspace by a rotation, and W takes the sweep.
    """

    rotation_reorth: Reorthogonalisation = stored()
    turned: Vector = scratch("k", when="is_factored")

    @hot_kernel
    def update(self, energy: Real) -> Real:
        rotates = self.complement or self.is_factored
        residual = measure(self, energy, rotates and turns_from_residual(self))
        if energy <= MIN_ENERGY:
            return residual
        step = automatic_step(self, energy) if self.automatic else scheduled_step(self, energy)
        if self.minor:
            step = -step / (1 + step) if self.automatic else -step
        if self.is_factored:
            sweep_rotation(self, energy, step)
        if rotates:
            rotate(self, energy, 1 + step * self.inside, step)
        else:
            sweep_minor_rows(self, energy, step)
        return residual


@hot_kernel
def sweep_rotation(state: OjaRule, energy: Real, step: Real) -> None:
    """Apply to W the part of the sweep that stays inside the subspace."""
    project(state.rotation, state.scores, state.turned)
    stretch = 1 + sqrt(1 + step * (2 + step) * state.inside)
    plan_sweep(state, state.turned, step / energy * ((2 + step) / stretch), stretch)
    sweep(state.rotation, state.keep, state.push, state.pull, state.scores, state.turned)
    reorthogonalise(state.rotation_reorth, state.rotation, ROUTINE_ROWS)


@kernel
def sweep_minor_rows(state: OjaRule, energy: Real, step: Real) -> None:
    """Take a step away from the sample, which magnifies the rows' rounding errors."""
    growth = 1 / sqrt(max(1 + step * (2 + step) * state.inside, SINGULAR))
    if growth < STEEP and not is_mild(growth, len(state.basis)):
        if not state.has_residual:
            form_residual(state)
        project(state.basis, state.residual, state.reorth.overlaps)
        cancel_error(state, energy * state.inside, 1, 0, 1 / (step * state.inside))
        copy(state.reorth.overlaps, state.scores)
        growth = 1
    if plan_sweep(state, state.scores, step / energy, 2 + step) > SINGULAR:
        sweep(state.basis, state.keep, state.push, state.pull, state.sample, state.residual)
        reorthogonalise_swept(state, growth)
