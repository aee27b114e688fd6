"""FAPI: OPAST's step, with P carried over to the new basis."""

from eigenstream.kernels.driver import find_residual
from eigenstream.kernels.language import Real, Vector, kernel
from eigenstream.kernels.passes import add_outer, blend, dot, multiply, project, scale
from eigenstream.kernels.rules.recursive import (
    Approximation,
    remember,
    turn_and_mend,
    weigh_scores,
)
from eigenstream.kernels.state import scratch


class Fapi(Approximation):
    """Here P is not Hermitian."""

    shift: Vector = scratch("k")  # τg
    new_scores: Vector = scratch("k")  # y' = ηy + τg
    new_gain: Vector = scratch("k")  # h' = Pᴴy'
    correction: Vector = scratch("k")  # ηe

    @kernel
    def update(self, energy: Real) -> Real:
        memory = remember(self, energy)
        outside = find_residual(self)
        weigh_scores(self)
        gain_energy = scale(1 / (memory + dot(self.scores, self.gain)), self.gain, self.gain)
        stretch = turn_and_mend(self, energy, outside, gain_energy)  # 1/η

        scale(outside / (stretch * (1 + stretch)), self.gain, self.shift)
        blend(1 / stretch, self.scores, 1, self.shift, self.new_scores)
        project(self.inverse, self.new_scores, self.new_gain)
        multiply(self.inverse, self.shift, self.correction)
        blend(1, self.correction, -dot(self.new_gain, self.shift), self.gain, self.correction)
        add_outer(self.inverse, 1 / memory, -1 / memory, self.gain, self.new_gain)
        add_outer(self.inverse, 1, stretch / memory, self.correction, self.gain)
        return outside
