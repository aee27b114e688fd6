"""GROUSE: turn the subspace toward the sample along a geodesic, by tan θ = (1 − α)‖r‖/‖p‖."""

from eigenstream.kernels.language import MIN_ENERGY, Real, kernel, sqrt
from eigenstream.kernels.rules.gradient import Gradient, automatic_step, measure, rotate


class Grouse(Gradient):
    """``rate`` is 1 − α."""

    @kernel
    def update(self, energy: Real) -> Real:
        residual = measure(self, energy)
        if energy > MIN_ENERGY:
            reach = self.rate
            if self.automatic:
                step = automatic_step(self, energy) * self.inside
                reach = step / (1 + step)
            rotate(self, energy, sqrt(self.inside), reach * sqrt(self.outside))
        return residual
