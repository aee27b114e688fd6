"""The average of a rule's iterates (Tripuraneni, Flammarion, Bach and Jordan, 2018).

Every k samples, Ū ← Ω(Ū + (UUᴴŪ − Ū)/w). Iterate m counts in proportion to m, so w = m/2.
"""

from eigenstream.kernels.language import Matrix, Real, kernel
from eigenstream.kernels.passes import combine, copy_rows, project
from eigenstream.kernels.reorthogonalisation import Reorthogonalisation, orthonormalise
from eigenstream.kernels.state import State, stored

BURN_IN = 16  # rounds of k samples in which the average is just the iterate
LARGEST_SHARE = 0.5  # any less than 1 keeps Ū of full rank


class Average(State):
    """Ū, and where it is in its rounds."""

    basis: Matrix = stored("k", "n")
    rounds: Real = stored()
    waited: int = stored()  # the samples of this round so far
    reorth: Reorthogonalisation = stored()


@kernel
def include_iterate(average: Average, one_minus_beta: Real, iterate: Matrix) -> None:
    """Count a sample, and move the average toward the iterate if that ends a round."""
    k = len(iterate)
    if average.rounds < BURN_IN:
        copy_rows(iterate, average.basis)
    average.waited += 1
    if average.waited < k:
        return
    average.waited = 0
    average.rounds += 1
    share = min(max(2 / average.rounds, k * one_minus_beta), LARGEST_SHARE)
    overlaps = average.reorth.overlaps
    for j in range(k):
        row = average.basis[j]
        project(iterate, row, overlaps)
        combine(iterate, share / (1 - share), overlaps, row, row)
    orthonormalise(average.reorth, average.basis)
