"""OPAST: PAST, with the basis made orthonormal after each step."""

from eigenstream.kernels.driver import find_residual
from eigenstream.kernels.language import Real, kernel
from eigenstream.kernels.passes import scale
from eigenstream.kernels.reorthogonalisation import ROUTINE_ROWS, reorthogonalise_all
from eigenstream.kernels.rules.recursive import (
    Approximation,
    remember,
    turn_orthonormally,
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
        turn_orthonormally(self, outside, scale(share, self.gain, self.gain))
        reorthogonalise_all(self.reorth, self.basis, ROUTINE_ROWS)
        return outside
