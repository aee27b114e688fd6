"""PAST: with h = Py and g = h/(β + yᴴh), U ← U + r·gᴴ and P ← (P − g·hᴴ)/β."""

from eigenstream.kernels.driver import subtract
from eigenstream.kernels.language import Real, kernel
from eigenstream.kernels.passes import add_outer, project
from eigenstream.kernels.rules.recursive import (
    Approximation,
    remember,
    update_inverse,
    weigh_scores,
)


class Past(Approximation):
    """The basis tends to an orthonormal one by itself."""

    @kernel
    def update(self, energy: Real) -> Real:
        memory = remember(self, energy)
        project(self.basis, self.sample, self.scores)
        share = 1 / (memory + weigh_scores(self))
        outside = subtract(self)
        add_outer(self.basis, 1, share, self.residual, self.gain)
        update_inverse(self, memory, share)
        return outside
