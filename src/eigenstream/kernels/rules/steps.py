"""The automatic step of the gradient rules: g = c/(tλ), for the weakest principal variance λ.

It regulates itself. Until that direction is found, λ is the noise's and the step is large; then
the step falls like 1/t, to a level that forgetting sets. It has no units.
"""

from eigenstream.kernels.language import (
    EPSILON,
    MIN_ENERGY,
    ByPrecision,
    Counter,
    Matrix,
    Real,
    Vector,
    abs2,
    hot_kernel,
    is_finite,
    kernel,
    real,
    sqrt,
)
from eigenstream.kernels.least_squares import factorise, solve_backward, solve_forward
from eigenstream.kernels.passes import add_outer, blend, clear, copy, dot, scale, scale_rows
from eigenstream.kernels.reorthogonalisation import Reorthogonalisation, orthogonalise
from eigenstream.kernels.state import State, scratch, setting, stored

GAIN = 1.7  # c for independent samples; at 1 or less, steep spectra converge slowly
# Where samples resemble their neighbours, such a step follows the latest stretch of the record at
# the expense of the rest. So c falls to this with ρ², the scores' squared autocorrelation.
WANDERING_GAIN = 0.55
WANDERING_FLOOR = 0.25  # of the mean variance, added to λ, lest a quiet stretch free the step
SETTLED_RECORD = 400  # independent samples, t·(1 − ρ), by which c is halfway back
SCATTER_RIDGE = ByPrecision(1e-6, 1e-13)  # of the trace: rounding hides smaller eigenvalues
# Samples that can be summed into the scatter before rounding makes it indefinite.
MOST_SUMMED = ByPrecision(2.0**22, 2.0**52)
INVERSE_ITERATIONS = 2
RESTART_SHARE = 0.01  # of every axis, added to the direction so that it cannot stick at another

PROBE_GAIN = 1.5  # c for a minor basis
PROBE_RATE = 0.5  # the share of its overlap with each sample that the probe gives up
PROBE_FADING = 4  # its variance is a mean over about the last quarter of the stream
PROBE_SEARCH = 10  # times ‖x‖²/λ: the samples that it needs to find the weakest direction
PROBE_RENEWAL = 2  # the same once that search is forgotten, and it only has to keep up
PROBE_STRIDE = 4  # once λ is well found, it takes one sample in so many
PROBE_FLOOR = 1.0  # in place of WANDERING_FLOOR, as the probe sees only the latest stretch
WANDERING_FADING = 2  # as in the scores' scatter, sample t counts in proportion to t
WANDERING_DOUBT = 6.0  # in t samples, an autocorrelation of √(this/t) may be chance
PROBE_SHRINKAGE = 0.1  # of its energy, at which it is made orthogonal to the basis again
PROBE_DECAY = 0.98  # the least shrinkage that a sample counts for, since the basis moves too


class ScoreScatter(State):
    """For a basis of the principal side: tλ is the least eigenvalue of the scores' scatter."""

    longest_wait: int = setting()  # in samples, between two searches for that eigenvalue
    scatter: Matrix = stored("k", "k")
    direction: Vector = stored("k")  # its eigenvector
    least: Real = stored()  # the scatter along that direction
    gain: Real = stored()  # c
    previous: Vector = stored("k")  # the last sample's scores
    lagged: Real = stored()  # the sum of each sample's product with those
    next_search: Counter = stored()
    factor: Matrix = scratch("k", "k")


@kernel
def remembered(seen: Counter, one_minus_beta: Real) -> Real:
    """About how many of the samples are still in memory."""
    return seen / (1 + seen * one_minus_beta)


@kernel
def how_wandering(autocorrelation: Real, count: Real) -> Real:
    """From 0 for so many independent samples, to 1 where they amount to only a few."""
    positive = min(max(autocorrelation, 0), 1)
    return abs2(positive) / (1 + count * (1 - positive) / SETTLED_RECORD)


@kernel
def find_least(state: ScoreScatter, count: Real) -> None:
    """Find the least eigenvalue by inverse iteration, and choose c for so many samples."""
    k = len(state.scatter)
    trace: Real = MIN_ENERGY
    for j in range(k):
        trace += real(state.scatter[j][j])
        state.direction[j] = (state.direction[j] * (j + 1) + RESTART_SHARE) / (j + 1)
    scale_rows(1 / trace, state.scatter, state.factor)
    factorise(state.factor, SCATTER_RIDGE)
    share = 1.0  # of the trace
    for _ in range(INVERSE_ITERATIONS):
        solve_forward(state.factor, k, state.direction)
        solve_backward(state.factor, state.direction)
        share = 1 / sqrt(real(dot(state.direction, state.direction)))
        scale(share, state.direction, state.direction)
    if not (is_finite(share) and share > 0):  # rounding has made the scatter indefinite
        share = SCATTER_RIDGE
        clear(state.direction)
    state.least = share * trace
    wandering = how_wandering(state.lagged / trace, count)
    state.gain = GAIN - (GAIN - WANDERING_GAIN) * wandering
    state.gain *= share / (share + WANDERING_FLOOR * wandering / k)


@hot_kernel
def follow_scores(state: ScoreScatter, one_minus_beta: Real, seen: Counter, scores: Vector) -> None:
    """Add a sample's scores. The searches, at O(k³), grow rarer as the scatter settles.

    Sample t counts in proportion to t, so that an early outlier cannot hold the step down.
    """
    if seen * (1 - MOST_SUMMED * one_minus_beta) > MOST_SUMMED:  # λ stays, and only t grows
        if seen >= state.next_search:
            before = remembered(seen, one_minus_beta)
            state.gain *= before / remembered(seen + state.longest_wait, one_minus_beta)
            state.next_search = seen + state.longest_wait
        return
    memory = (1 - one_minus_beta) * seen / (seen + 1)
    add_outer(state.scatter, memory, 1, scores, scores)
    state.least = memory * state.least + abs2(dot(state.direction, scores))
    state.lagged = memory * state.lagged + real(dot(state.previous, scores))
    copy(scores, state.previous)
    if seen >= state.next_search:
        find_least(state, remembered(seen, one_minus_beta))
        state.gain /= 1 + 1 / (1 + seen * one_minus_beta)  # those weights sum to t/2, until β rules
        state.next_search = seen + 1 + len(scores) // 2 + min(seen // 8, state.longest_wait)


class Probe(State):
    """For a minor basis, which has no scores on the other side: one more row, that seeks λ."""

    direction: Vector = stored("n")
    freshness: Real = stored()  # the shrinkage since it was last orthogonal to the basis
    weight: Real = stored()  # t, or the memory
    variance: Real = stored()  # λ
    energy: Real = stored()  # the mean of ‖x‖², outside the basis
    smoothed: Vector = stored("n")  # an EWMA of the samples, with a weight of 1/2
    kept: Real = stored()  # the mean energy of that EWMA
    whole: Real = stored()  # the mean energy of the samples
    stride: Real = scratch()  # the samples that this one stands for, or 0 if it is passed over


@kernel
def count_sample(probe: Probe, seen: Counter, one_minus_beta: Real) -> None:
    """Add a sample's weight, and decide whether the probe takes it."""
    probe.weight += 1 - one_minus_beta * probe.weight
    probe.stride = 1
    if probe.weight * probe.variance > PROBE_STRIDE * PROBE_SEARCH * probe.energy:
        probe.stride = PROBE_STRIDE if seen % PROBE_STRIDE == 0 else 0


@kernel
def follow_wandering(probe: Probe, sample: Vector, energy: Real) -> None:
    """Find the samples' autocorrelation from how much of their energy an EWMA of them keeps."""
    blend(0.5, probe.smoothed, 0.5, sample, probe.smoothed)
    if probe.stride > 0:
        share = min(WANDERING_FADING * probe.stride / probe.weight, 1)
        probe.kept += share * (real(dot(probe.smoothed, probe.smoothed)) - probe.kept)
        probe.whole += share * (energy - probe.whole)


@kernel
def follow_residual(
    probe: Probe,
    reorth: Reorthogonalisation,
    basis: Matrix,
    residual: Vector,
    energy: Real,
) -> None:
    """Turn the probe away from the part of a sample outside the basis, which has this energy."""
    if energy <= MIN_ENERGY:
        return
    direction = probe.direction
    if probe.freshness < PROBE_SHRINKAGE:
        probe.freshness = 1
        left = orthogonalise(reorth, basis, direction)
        if left > PROBE_SHRINKAGE * PROBE_SHRINKAGE:
            scale(1 / sqrt(left), direction, direction)
        else:
            scale(1 / sqrt(energy), residual, direction)
    overlap = dot(residual, direction)
    square = abs2(overlap)
    unit = 1 / energy
    shrinkage = 1 - PROBE_RATE * (2 - PROBE_RATE) * min(square * unit, 1)
    stretch = 1 / sqrt(shrinkage)  # keeps its length at 1
    blend(stretch, direction, -PROBE_RATE * stretch * (overlap * unit), residual, direction)
    probe.freshness *= min(shrinkage, PROBE_DECAY)
    share = min(PROBE_FADING * probe.stride / probe.weight, 1)
    probe.variance += share * (square - probe.variance)
    probe.energy += share * (energy - probe.energy)


@kernel
def bounded_by_probe(probe: Probe, seen: Counter, size: Real, energy: Real, step: Real) -> Real:
    """Keep a step g‖x‖² near c‖x‖²/(tλ). It may be larger until the probe can have found λ.

    ``size`` is the number of principal directions.
    """
    # Of an AR(1) process, the EWMA keeps a share (2 + ρ)/(6 − 3ρ).
    correlation = 2 * (3 * probe.kept - probe.whole) / (3 * probe.kept + probe.whole + MIN_ENERGY)
    wandering = how_wandering(correlation - sqrt(WANDERING_DOUBT / probe.weight), probe.weight)
    unit = (PROBE_GAIN - (PROBE_GAIN - WANDERING_GAIN) * wandering) * energy
    least = energy * EPSILON + PROBE_FLOOR * wandering * probe.weight * probe.energy / size
    scatter = probe.weight * probe.variance
    search = max(PROBE_SEARCH * probe.weight / seen, PROBE_RENEWAL)
    largest = unit / (max(scatter - search * probe.energy, 0) + least)
    return min(max(step, unit / (scatter + least)), largest)
