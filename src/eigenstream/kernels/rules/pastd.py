"""PASTd: one-dimensional PAST on each row in turn, on what the earlier rows left over."""

from eigenstream.kernels.driver import subtract
from eigenstream.kernels.language import (
    EPSILON,
    SILENCE,
    Real,
    RealVector,
    abs2,
    conj,
    kernel,
    lanes,
)
from eigenstream.kernels.passes import dot, project
from eigenstream.kernels.rules.recursive import Recursive, remember
from eigenstream.kernels.state import stored


class Pastd(Recursive):
    """The rows tend to the eigenvectors."""

    energies: RealVector = stored("k")

    @kernel
    def update(self, energy: Real) -> Real:
        memory = remember(self, energy)
        project(self.basis, self.sample, self.scores)
        outside = subtract(self)
        least = self.scatter * EPSILON + SILENCE  # an idle row must not chase rounding error
        for j in range(len(self.basis)):
            row = self.basis[j]
            score = dot(row, self.sample)
            past = max(memory * self.energies[j], least)
            self.energies[j] = past + abs2(score)
            unit = 1 / self.energies[j]
            for i in lanes(row):
                error = self.sample[i] - score * row[i]
                row[i] += conj(score) * unit * error
                self.sample[i] = past * unit * error  # x − score·(the new row)
        return outside
