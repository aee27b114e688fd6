"""OPAST: PAST, with the basis made orthonormal after each step."""

from eigenstream.kernels.driver import find_residual
from eigenstream.kernels.language import Real, kernel
from eigenstream.kernels.passes import scale
from eigenstream.kernels.rules.recursive import (
    Approximation,
    remember,
    turn_and_mend,
    update_inverse,
    weigh_scores,
)


class Opast(Approximation):
    """P is updated as in PAST."""

    @kernel
    def update(self, energy: Real) -> Real:
        memory = remember(self, energy)
        outside = find_residual(self)
        share = 1 / (memory + weigh_scores(self))
        update_inverse(self, memory, share)
        turn_and_mend(self, energy, outside, scale(share, self.gain, self.gain))
        return outside
