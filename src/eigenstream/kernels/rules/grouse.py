"""GROUSE: turn the subspace toward the sample along a geodesic, by tan θ = (1 − α)‖r‖/‖p‖."""

from eigenstream.kernels.driver import find_residual
from eigenstream.kernels.language import MIN_ENERGY, Real, hot_kernel, real, sqrt
from eigenstream.kernels.passes import CACHED_ENTRIES, combine, combine_and_add, dot, project
from eigenstream.kernels.reorthogonalisation import ROUTINE_ROWS, reorthogonalise
from eigenstream.kernels.rules.gradient import Gradient, automatic_step, rotate, split_energy

# While ‖r‖²/‖x‖² lies between these, neither ‖x‖² − ‖y‖² nor p = Uy loses many digits.
LEAST_OUTSIDE = 0.002
MOST_OUTSIDE = 0.9


class Grouse(Gradient):
    """``rate`` is 1 − α."""

    @hot_kernel
    def update(self, energy: Real) -> Real:
        is_plain = False  # then r is never formed, which saves a pass
        if len(self.basis) * len(self.sample) <= CACHED_ENTRIES:
            spanned = project(self.basis, self.sample, self.scores)
            rest = energy - spanned
            is_plain = LEAST_OUTSIDE * energy + MIN_ENERGY < rest < MOST_OUTSIDE * energy
            if not is_plain:
                rest = combine(self.basis, -1, self.scores, self.sample, self.residual)
        else:
            rest = find_residual(self)
            spanned = real(dot(self.scores, self.scores))
        split_energy(self, energy, spanned, rest, self.scores)
        if energy > MIN_ENERGY:
            reach = self.rate
            if self.automatic:
                step = automatic_step(self, energy) * self.inside
                reach = step / (1 + step)
            if is_plain:
                turn_plainly(self, spanned, rest, reach)
            else:
                rotate(self, energy, sqrt(self.inside), reach * sqrt(self.outside))
        return rest


@hot_kernel
def turn_plainly(state: Grouse, spanned: Real, rest: Real, reach: Real) -> None:
    """Add [reach·x − (reach + sec θ − 1)·p]·yᴴ·cos θ/‖y‖², which does not magnify rounding."""
    slope = reach * (rest / spanned)
    secant = sqrt(1 + reach * slope)
    factor = -1 - slope / (secant + 1)
    gain = reach / (secant * spanned)
    combine_and_add(
        state.basis, factor, state.scores, state.sample, state.residual, gain, state.scores
    )
    reorthogonalise(state.reorth, state.basis, ROUTINE_ROWS)
