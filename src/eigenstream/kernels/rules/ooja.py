"""OOja: the orthonormal basis nearest to U − γ·r·yᴴ, which is a rotation by tan θ = −γ‖p‖‖r‖."""

from eigenstream.kernels.language import EPSILON, MIN_ENERGY, Real, kernel
from eigenstream.kernels.rules.gradient import (
    LARGEST_STEP,
    Gradient,
    automatic_step,
    measure,
    rotate,
    turns_from_residual,
)
from eigenstream.kernels.state import setting


class Ooja(Gradient):
    """``rate`` is γ, or NOOja's α, where γ = α/‖r‖²."""

    normalises_step: bool = setting()

    @kernel
    def update(self, energy: Real) -> Real:
        residual = measure(self, energy, turns_from_residual(self))
        if energy > MIN_ENERGY:
            if self.automatic:
                step = automatic_step(self, energy)
                step /= 1 + step * self.outside
            elif self.normalises_step:
                step = self.rate / (self.outside + EPSILON)
            else:
                step = min(self.rate * energy, LARGEST_STEP)
            rotate(self, energy, 1, -step)
        return residual
