"""PAST: with h = Py and g = h/(β + yᴴh), U ← U + r·gᴴ and P ← (P − g·hᴴ)/β."""

from eigenstream.kernels.driver import find_residual
from eigenstream.kernels.language import Real, hot_kernel, real
from eigenstream.kernels.passes import (
    add_outer,
    combine,
    combine_and_add,
    dot,
    prefers_split,
    project,
    scale,
)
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

    @hot_kernel
    def update(self, energy: Real) -> Real:
        memory = remember(self, energy)
        # The gain needs only y, so one pass can find r and add it.
        defers = not prefers_split(self.basis)
        outside = energy  # a bound, until r is found
        if defers:
            project(self.basis, self.sample, self.scores)
        else:
            outside = find_residual(self)
        share = 1 / (memory + weigh_scores(self))
        update_inverse(self, memory, share)
        step = share * real(dot(self.gain, self.gain)) if self.fades else 0.0
        if defers:
            if not self.fades or outside * share * step <= LARGE_STEP:
                return combine_and_add(
                    self.basis, -1, self.scores, self.sample, self.residual, share, self.gain
                )
            outside = combine(self.basis, -1, self.scores, self.sample, self.residual)
        # The first steps, and those after a jump, would leave the rows far too long.
        if self.fades and outside * share * step > LARGE_STEP:
            turn_orthonormally(self, outside, scale(share, self.gain, self.gain))
        else:
            add_outer(self.basis, 1, share, self.residual, self.gain)
        return outside
