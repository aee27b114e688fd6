"""HFRANS, whose Householder reflection is a rotation away from the sample."""

from eigenstream.kernels.language import MIN_ENERGY, Real, kernel
from eigenstream.kernels.rules.gradient import (
    Gradient,
    automatic_step,
    measure,
    rotate,
    turns_from_residual,
)


class Hfrans(Gradient):
    """``rate`` is γ, between 0 and 2."""

    @kernel
    def update(self, energy: Real) -> Real:
        residual = measure(self, energy, turns_from_residual(self))
        if energy > MIN_ENERGY:
            rate = self.rate
            if self.automatic:
                step = automatic_step(self, energy)
                rate = step / (1 + step)
            cosine = self.outside + (1 - rate) * self.inside
            rotate(self, energy, cosine, -rate)
        return residual
