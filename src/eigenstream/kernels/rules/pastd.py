"""PASTd: one-dimensional PAST on each row in turn, on what the earlier rows left over."""

from eigenstream.kernels.driver import find_residual
from eigenstream.kernels.language import (
    EPSILON,
    MIN_ENERGY,
    Real,
    RealVector,
    abs2,
    conj,
    kernel,
    lanes,
)
from eigenstream.kernels.passes import dot
from eigenstream.kernels.reorthogonalisation import ROUTINE_ROWS, orthogonalise, reorthogonalise
from eigenstream.kernels.rules.recursive import LARGE_STEP, Recursive, discount_energy, remember
from eigenstream.kernels.state import stored


class Pastd(Recursive):
    """The rows tend to the eigenvectors."""

    energies: RealVector = stored("k")

    @kernel
    def update(self, energy: Real) -> Real:
        memory = remember(self, energy)
        least = self.scatter * EPSILON + MIN_ENERGY  # or an unused row would fit rounding error
        if self.age == 1:
            least = max(least, energy / len(self.basis))
        find_residual(self)
        outside = orthogonalise(self.reorth, self.basis, self.residual)  # the rows overlap a little
        # Deflating by a new row only scales what deflating by the old one leaves.
        shrinkage = 1.0
        stretch = 0.0
        for j in range(len(self.basis)):
            row = self.basis[j]
            score = dot(row, self.sample)
            self.scores[j] = score
            past = max(memory * self.energies[j], least)
            self.energies[j] = past + shrinkage * abs2(score)
            unit = 1 / self.energies[j]
            gain = conj(score) * (shrinkage * unit)
            stretch += abs2(gain) * outside
            shrinkage *= abs2(past * unit)
            for i in lanes(row):
                error = self.sample[i] - score * row[i]
                row[i] += gain * error
                self.sample[i] = error
        if self.fades:  # the first steps, and those after a jump, would leave the rows far too long
            reorthogonalise(
                self.reorth, self.basis, ROUTINE_ROWS + max(stretch / LARGE_STEP - 1, 0)
            )
        return outside

    @kernel
    def discount(self, keep: Real) -> None:
        discount_energy(self, keep)
        for j in lanes(self.energies):
            self.energies[j] *= keep
