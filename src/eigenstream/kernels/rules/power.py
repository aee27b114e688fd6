"""The block power method: sum x·yᴴ over a block, and then set U ← Ω(sum)."""

from eigenstream.kernels.driver import Subspace, find_residual
from eigenstream.kernels.language import MIN_ENERGY, ByPrecision, Matrix, Real, kernel
from eigenstream.kernels.passes import add_outer, blend, clear, scale_rows
from eigenstream.kernels.reorthogonalisation import orthonormalise
from eigenstream.kernels.state import setting, stored

SHIFT = ByPrecision(1e-5, 1e-13)  # of U, added to the sum so that data of low rank keeps k rows


class Power(Subspace):
    """The basis stands still during a block, and the blocks grow."""

    first_block: Real = setting()
    growth: Real = setting()
    longest_block: Real = setting()
    total: Matrix = stored("k", "n")  # the sum of x·yᴴ
    energy: Real = stored()  # and of ‖x‖²
    count: Real = stored()  # the samples in this block so far
    length: Real = stored()  # and those that it needs

    @kernel
    def update(self, energy: Real) -> Real:
        outside = find_residual(self)
        add_outer(self.total, 1, 1, self.sample, self.scores)
        self.energy += energy
        self.count += 1
        self.length = max(min(self.length, self.longest_block), self.first_block)
        if self.count >= self.length:
            unit = 1 / (self.energy + MIN_ENERGY)
            for j in range(len(self.basis)):
                blend(unit, self.total[j], SHIFT, self.basis[j], self.basis[j])
                clear(self.total[j])
            for _ in range(2):  # the rows may have been nearly dependent
                orthonormalise(self.reorth, self.basis)
            self.energy = 0
            self.count = 0
            self.length *= self.growth
        return outside

    @kernel
    def discount(self, keep: Real) -> None:
        scale_rows(keep, self.total, self.total)
        self.energy *= keep
        self.count *= keep
        self.length *= keep
