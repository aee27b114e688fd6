"""Find a sample's wild cells, and put the subspace's fit in their place.

Cells far outside their channel's range are set aside first. Then the sample is fitted a few times,
and each time the cells with the largest residuals take their fitted values (as in Netrapalli et
al., 2014). Each channel's scales are running medians, which wild cells cannot move far.
"""

from eigenstream.kernels.language import (
    MAX_ENERGY,
    MIN_ENERGY,
    Matrix,
    Real,
    RealVector,
    Vector,
    abs2,
    across,
    kernel,
    lanes,
    sqrt,
    where,
)
from eigenstream.kernels.moments import Moments, apply_moments, squared_scale
from eigenstream.kernels.passes import split
from eigenstream.kernels.state import State, scratch, setting, stored

FIRST_READINGS = 15  # their median starts a channel's mean, and stands 7 wild ones
SQUARED_MAD = 0.455  # the median of a squared Gaussian deviation, over its variance
OUT_OF_RANGE = 30 / SQUARED_MAD  # 5.5 standard deviations of the channel
WILD = 12 / SQUARED_MAD  # 3.5 standard deviations of its residual
AMONG_WORST = 0.4  # of the worst squared residuals: smaller ones may only have leaked from those
MOST_FITS = 6
SETTLED_MOVE = 4  # in squared median residuals: a further fit would move the cells by less
MEDIAN_STEP = 1.0625  # the factor by which each sample moves a running median
WIDEST_RATIO = 1e12  # of a square to its median; it keeps sums finite, and medians above zero


class Screen(State):
    """Each channel's usual deviation and residual, and room for the fits."""

    first_readings: int = setting()
    fills_gaps: bool = setting()
    first: Matrix = stored("first_readings", "n")  # cleared once a channel has begun
    counts: RealVector = stored("n")  # of the readings in ``first``
    is_warm: bool = stored()  # every channel has begun
    deviations: RealVector = stored("n")  # the median squared deviation, centred and scaled
    residuals: RealVector = stored("n")  # the median squared residual
    weight: Real = stored()
    wild_variances: RealVector = stored("n")  # the mean square of what was taken out, unscaled
    given: Vector = scratch("n")
    trial: Vector = scratch("n")
    fit: Vector = scratch("n")
    scores: Vector = scratch("k")
    wild_energy: Real = scratch()


@kernel
def most_central(first: Matrix, i: int) -> int:
    """The row that holds channel i's median: the reading with the least distance to the rest."""
    best = 0
    least = 0.0
    for a in range(len(first)):
        total = 0.0
        for b in range(len(first)):
            total += sqrt(abs2(first[a][i] - first[b][i]))
        if a == 0 or total < least:
            best = a
            least = total
    return best


@kernel
def begin_channel(screen: Screen, moments: Moments, i: int) -> None:
    """Start a channel's scales, and its moments unless it has some, from its first readings."""
    first = screen.first
    median = first[most_central(first, i)][i]
    for a in range(len(first)):
        first[a][i] = sqrt(abs2(first[a][i] - median))
    square = abs2(first[most_central(first, i)][i])
    for a in range(len(first)):
        first[a][i] = 0
    weight = moments.weight.value
    if screen.fills_gaps:
        weight = moments.weights[i]
        moments.weights[i] = max(weight, len(first))
    if weight == 0 and (moments.center or moments.standardize):
        moments.mean[i] = median
        if moments.standardize:
            moments.variance[i] = square / SQUARED_MAD
    if not moments.center:
        square += abs2(median)
    if moments.standardize:
        square /= squared_scale(moments, i, 0)
    screen.deviations[i] = square
    screen.residuals[i] = square


@kernel
def warm_up(screen: Screen, moments: Moments, observed: RealVector, sample: Vector) -> int:
    """Keep the readings of channels that have not begun, and make gaps of them. Count those."""
    taken = 0
    screen.is_warm = True
    for i in range(len(sample)):
        if screen.counts[i] < len(screen.first) and (not screen.fills_gaps or observed[i] > 0):
            for a in range(len(screen.first)):
                if a == screen.counts[i]:
                    screen.first[a][i] = sample[i]
            screen.counts[i] += 1
            if screen.counts[i] == len(screen.first):
                begin_channel(screen, moments, i)
            sample[i] = 0
            observed[i] = 0
            taken += 1
        if screen.counts[i] < len(screen.first):
            screen.is_warm = False
    if screen.is_warm:
        moments.weight.value = max(moments.weight.value, len(screen.first))
    return taken


@kernel
def fit_tame_cells(screen: Screen, basis: Matrix, observed: RealVector) -> None:
    """Set ``trial`` to ``given`` with its wild cells and gaps fitted, and ``fit`` to its fit."""
    for i in lanes(screen.given):
        is_far = abs2(screen.given[i]) > OUT_OF_RANGE * screen.deviations[i]
        screen.trial[i] = observed[i] * where(is_far, 0, screen.given[i])
    for _ in range(MOST_FITS):
        split(basis, screen.trial, screen.scores, screen.fit)
        total = 0.0
        squares = 0.0
        for i in lanes(screen.given):
            ratio = min(abs2(screen.fit[i]) / (screen.residuals[i] + MIN_ENERGY), WIDEST_RATIO)
            total += ratio
            squares += ratio * ratio
        limit = max(AMONG_WORST * across(squares) / (across(total) + 1), WILD)
        moved = 0.0
        for i in lanes(screen.given):
            fit = screen.trial[i] - screen.fit[i]
            is_tame = abs2(screen.given[i] - fit) < observed[i] * limit * screen.residuals[i]
            value = where(is_tame, screen.given[i], fit)
            move = abs2(value - screen.trial[i]) / (screen.residuals[i] + MIN_ENERGY)
            moved += min(move, WIDEST_RATIO)
            screen.trial[i] = value
            screen.fit[i] = fit
        if across(moved) < SETTLED_MOVE * len(screen.given) and limit <= WILD:
            return


@kernel
def tame(
    screen: Screen, moments: Moments, basis: Matrix, observed: RealVector, sample: Vector
) -> Real:
    """Replace the wild cells of a sample in the data's units, and return its energy."""
    apply_moments(moments, sample, screen.given)
    if not screen.fills_gaps:
        for i in lanes(sample):
            observed[i] = 1
    fit_tame_cells(screen, basis, observed)
    energy = 0.0
    wild_energy = 0.0
    for i in lanes(sample):
        value = screen.trial[i]
        wild = abs2(observed[i] * (screen.given[i] - value))
        if moments.standardize:
            value *= sqrt(squared_scale(moments, i, 0))
        if moments.center:
            value += moments.mean[i]
        value = where(wild > 0, value, sample[i])
        sample[i] = value
        energy += abs2(value)
        wild_energy += wild
    screen.wild_energy = min(across(wild_energy), MAX_ENERGY)
    return across(energy)


@kernel
def follow_median(medians: RealVector, i: int, square: Real, observed: RealVector) -> None:
    """Move a running median one step toward a value."""
    moved = medians[i] * where(square > medians[i], MEDIAN_STEP, 1 / MEDIAN_STEP)
    moved = max(moved, min(square, MAX_ENERGY) * (1 / WIDEST_RATIO))
    medians[i] = where(observed[i] > 0, moved, medians[i])


@kernel
def learn_scales(
    screen: Screen, moments: Moments, one_minus_beta: Real, observed: RealVector
) -> None:
    """Learn from the sample that was last tamed. A lasting change thus stops being wild."""
    screen.weight += 1 - one_minus_beta * screen.weight
    share = 1 / screen.weight
    for i in lanes(screen.given):
        wild = observed[i] * (screen.given[i] - screen.trial[i])
        if moments.standardize:
            wild *= sqrt(squared_scale(moments, i, 0))
        screen.wild_variances[i] += share * (min(abs2(wild), MAX_ENERGY) - screen.wild_variances[i])
        follow_median(screen.deviations, i, abs2(screen.given[i]), observed)
        follow_median(screen.residuals, i, abs2(screen.given[i] - screen.fit[i]), observed)
