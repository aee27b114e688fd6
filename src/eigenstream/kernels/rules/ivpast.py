"""IV-PAST: with z = Uᴴ·(an earlier sample) and the row K = zᴴP/(β + zᴴPy), U ← U + r·K and
P ← (P − Py·K)/β. Noise that is white in time does not correlate with the instrument z.
"""

from eigenstream.kernels.driver import find_residual
from eigenstream.kernels.language import EPSILON, Matrix, Real, Vector, abs2, kernel, sqrt
from eigenstream.kernels.passes import add_outer, blend, copy, dot, multiply, project, scale
from eigenstream.kernels.rules.recursive import (
    RESOLVED_CONDITION,
    Approximation,
    discount_inverse,
    remember,
    restart,
    turn_and_mend,
)
from eigenstream.kernels.state import scratch, stored

LONGEST_STEP = 100  # the energy that a step may add to a row: β + zᴴPy can pass through zero
OFFSET_PACE = 8  # what lasts longer than the memory over this is an offset
SIGNIFICANT = 8  # N·|ρ|² above this shows that the samples persist; chance gives about 1


class Ivpast(Approximation):
    """P is the inverse of the sum of y·zᴴ, and is not Hermitian."""

    earlier: Matrix = stored("lag", "n")  # a ring of the last samples
    oldest: int = stored()
    lagged: Vector = stored("1")  # the sum of each sample's product with the earlier one
    offset: Vector = stored("k")  # the latest scores' mean
    instrument: Vector = scratch("k")  # z
    image: Vector = scratch("k")  # Py

    @kernel
    def update(self, energy: Real) -> Real:
        memory = remember(self, energy)
        outside = find_residual(self)
        slot = self.oldest
        if slot < 0 or slot >= len(self.earlier):
            slot = 0
        project(self.basis, self.earlier[slot], self.instrument)
        if self.fades:
            count = 1 / (2 / (self.age + 2) + 0.5 * self.one_minus_beta)  # N, those remembered
            self.lagged[0] = memory * self.lagged[0] + dot(self.earlier[slot], self.sample)
            if self.moments.center:  # a mean that lags behind a step lasts too, but is no signal
                self.lagged[0] -= dot(self.offset, self.scores)
                share = OFFSET_PACE / (OFFSET_PACE + count)
                blend(1 - share, self.offset, share, self.scores, self.offset)
            own = own_share(self, count)
            blend(1 - own, self.instrument, own, self.scores, self.instrument)
        copy(self.sample, self.earlier[slot])
        self.oldest = slot + 1
        size = 0.0
        for j in range(len(self.inverse)):
            size += scale(self.scatter, self.inverse[j], self.image)
        if not (size > 0 and sqrt(size) <= RESOLVED_CONDITION):
            restart(self)
        multiply(self.inverse, self.scores, self.image)
        denominator = memory + dot(self.instrument, self.image)
        if abs2(denominator) < EPSILON:
            return outside
        project(self.inverse, self.instrument, self.gain)
        gain_energy = scale(denominator / abs2(denominator), self.gain, self.gain)
        add_outer(self.inverse, 1 / memory, -1 / memory, self.image, self.gain)
        if self.fades:
            turn_and_mend(self, energy, outside, gain_energy)
        else:
            limit = sqrt(LONGEST_STEP / max(outside * gain_energy, LONGEST_STEP))
            add_outer(self.basis, 1, limit, self.residual, self.gain)
        return outside

    @kernel
    def discount(self, keep: Real) -> None:
        discount_inverse(self, keep)
        self.lagged[0] *= keep
        scale(keep, self.offset, self.offset)


@kernel
def own_share(state: Ivpast, count: Real) -> Real:
    """The part of y to mix into z: 1/√N keeps P regular, and 1, where nothing persists, is PAST."""
    evidence = count * abs2(state.lagged[0] * (1 / state.scatter)) / SIGNIFICANT
    return max(1 / sqrt(count), 1 / (1 + abs2(abs2(min(evidence, SIGNIFICANT)))))
