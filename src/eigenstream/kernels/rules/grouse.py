"""GROUSE: turn the subspace toward the sample along a geodesic, by tan θ = (1 − α)‖r‖/‖p‖."""

from eigenstream.kernels.language import MIN_ENERGY, Real, kernel
from eigenstream.kernels.rules.gradient import (
    Gradient,
    automatic_step,
    measure,
    rotate,
    turns_from_residual,
)


class Grouse(Gradient):
    """``rate`` is 1 − α."""

    @kernel
    def update(self, energy: Real) -> Real:
        residual = measure(self, energy, turns_from_residual(self))
        if energy > MIN_ENERGY:
            reach = self.rate
            if self.automatic:
                step = automatic_step(self, energy) * self.inside
                reach = step / (1 + step)
            rotate(self, energy, self.inside, reach)
        return residual
