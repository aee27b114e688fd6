"""NIC: with PAST's y and g, V ← V + (x − Vy)·gᴴ and U ← (1 − η)U + ηV."""

from eigenstream.kernels.driver import find_residual
from eigenstream.kernels.language import MIN_ENERGY, Matrix, Real, kernel
from eigenstream.kernels.passes import add_outer, blend, combine, copy_rows, scale
from eigenstream.kernels.rules.recursive import (
    LARGE_STEP,
    Approximation,
    remember,
    turn_orthonormally,
    update_inverse,
    weigh_scores,
)
from eigenstream.kernels.state import setting, stored


class Nic(Approximation):
    """V is the least-squares basis, which U follows."""

    eta: Real = setting()
    target: Matrix = stored("k", "n")  # V

    @kernel
    def update(self, energy: Real) -> Real:
        memory = remember(self, energy)
        outside = find_residual(self)
        share = 1 / (memory + weigh_scores(self))
        update_inverse(self, memory, share)
        gain_energy = scale(share, self.gain, self.gain)
        if self.fades and outside * gain_energy > LARGE_STEP:  # as in PAST
            turn_orthonormally(self, outside, gain_energy)
            copy_rows(self.basis, self.target)
        elif energy > MIN_ENERGY:
            combine(self.target, -1, self.scores, self.sample, self.residual)
            add_outer(self.target, 1, 1, self.residual, self.gain)
            for j in range(len(self.basis)):
                blend(1 - self.eta, self.basis[j], self.eta, self.target[j], self.basis[j])
        return outside
