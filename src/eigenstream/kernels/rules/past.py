"""PAST: with h = Py and g = h/(β + yᴴh), U ← U + r·gᴴ and P ← (P − g·hᴴ)/β."""

from eigenstream.kernels.driver import find_residual
from eigenstream.kernels.language import Real, kernel, real
from eigenstream.kernels.passes import add_outer, dot, scale
from eigenstream.kernels.rules.recursive import (
    LARGE_STEP,
    Approximation,
    remember,
    turn_orthonormally,
    update_inverse,
    weigh_scores,
)


class Past(Approximation):
    """The basis tends to an orthonormal one by itself."""

    @kernel
    def update(self, energy: Real) -> Real:
        memory = remember(self, energy)
        outside = find_residual(self)
        share = 1 / (memory + weigh_scores(self))
        update_inverse(self, memory, share)
        # The first steps, and those after a jump, would leave the rows far too long.
        if self.fades and outside * share * (share * real(dot(self.gain, self.gain))) > LARGE_STEP:
            turn_orthonormally(self, outside, scale(share, self.gain, self.gain))
        else:
            add_outer(self.basis, 1, share, self.residual, self.gain)
        return outside
