"""Krasulina's rule: U ← Ω(U + γ·r·yᴴ), with −γ for a minor subspace."""

from eigenstream.kernels.driver import clean_residual
from eigenstream.kernels.language import MIN_ENERGY, Real, hot_kernel
from eigenstream.kernels.passes import sweep
from eigenstream.kernels.reorthogonalisation import is_mild
from eigenstream.kernels.rules.gradient import (
    Sweeping,
    automatic_step,
    measure,
    plan_sweep,
    reorthogonalise_swept,
    rotate,
    scheduled_step,
    turns_from_residual,
)


class KrasulinaRule(Sweeping):
    """Oja's rule without its turn inside the subspace."""

    @hot_kernel
    def update(self, energy: Real) -> Real:
        # A sweep spans the same, but turns the frame of the scores from which λ is found.
        rotates = self.complement or self.follows_scores
        residual = measure(self, energy, not rotates or turns_from_residual(self))
        if energy <= MIN_ENERGY:
            return residual
        if self.automatic:
            step = automatic_step(self, energy)
            step /= 1 + step * (self.outside if self.minor else self.inside)
        else:
            step = scheduled_step(self, energy)
        if self.minor:
            step = -step
        if rotates:
            rotate(self, energy, 1, step)
            return residual
        growth = abs(1 - step * self.inside)
        if not is_mild(growth, len(self.basis)):  # it would magnify the rounding error in r
            growth = 1
            self.outside = clean_residual(self, self.outside * energy) / energy
        if self.outside > 0:
            plan_sweep(self, self.scores, step / energy, step * self.outside)
            sweep(self.basis, self.keep, self.push, self.pull, self.residual, self.residual)
        reorthogonalise_swept(self, growth)
        return residual
