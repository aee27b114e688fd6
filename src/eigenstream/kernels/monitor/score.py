"""A sample's score: a sum of squared Mahalanobis distances under its regime.

Two are of the sample itself: its levels (Hotelling's T²) and its innovations (Q). Two are of their
EWMAs, in which a small lasting change adds up: a bias in the levels, a drift in the innovations.
"""

from eigenstream.kernels.language import Real, RealVector, Vector, across, kernel, lanes, sqrt
from eigenstream.kernels.monitor.channels import Channels, clip, ratio
from eigenstream.kernels.monitor.gaussian import Workspace, energy_of
from eigenstream.kernels.monitor.regime import Regime, find_innovations, rounding_variance
from eigenstream.kernels.passes import blend, clear, copy
from eigenstream.kernels.state import State, scratch, setting, stored

LARGEST_PUSH = 4.0  # bounds what one sample adds to an EWMA, so that a spike leaves no trail
MOST_DILUTION = 32.0  # one channel's bias counts as much as among this many channels, or more


class Score(State):
    """The two EWMAs, and the parts of the latest score."""

    smoothing: Real = setting()
    bias_weight: Real = setting()  # beside 1 for T² and 1 for Q
    drift_weight: Real = setting()
    bias: RealVector = stored("n")  # of each level's residual, given the other channels
    drift: Vector = stored("n")
    next_bias: RealVector = scratch("n")
    next_drift: Vector = scratch("n")
    biases: RealVector = scratch("n")  # each channel's part of `bias_energy`
    t2: Real = scratch()
    q: Real = scratch()
    bias_energy: Real = scratch()
    drift_energy: Real = scratch()


@kernel
def measure_bias(score: Score, regime: Regime, trust: Real) -> Real:
    """Move the EWMA of the levels' residuals, and return its energy."""
    rate = 1 / score.smoothing
    total = 0.0
    fourth_powers = 0.0
    for i in lanes(score.bias):
        precision = max(regime.levels.diagonal[i], 0)
        residual = clip(ratio(regime.gradient[i], sqrt(precision)), LARGEST_PUSH)
        bias = trust * (1 - rate) * score.bias[i] + rate * residual
        score.next_bias[i] = bias
        # Averaging shrinks white noise, but not a slow residual: this is about (1 + φ)/(1 − φ).
        slowness = max(4 * ratio(regime.innovations.diagonal[i], precision) - 3, 1)
        rounding = rounding_variance(regime, i) * precision  # which need not average out either
        score.biases[i] = bias * bias / min(slowness * rate / (2 - rate) + rounding, 1)
        total += score.biases[i]
        square = score.biases[i] * score.biases[i]
        fourth_powers += square * square
    # The 4-norm stands for the worst channel, whose share would vanish among thousands.
    worst = sqrt(sqrt(across(fourth_powers)))
    return across(total) + worst * max(regime.n_varying / MOST_DILUTION - 1, 0)


@kernel
def measure_drift(score: Score, regime: Regime, work: Workspace, trust: Real) -> Real:
    """Move the EWMA of the innovations, and return its energy."""
    rate = 1 / score.smoothing
    largest = LARGEST_PUSH * regime.n_varying
    push = rate * sqrt(largest / max(score.q, largest))
    blend(trust * (1 - rate), score.drift, push, regime.innovations.sample, score.next_drift)
    return energy_of(regime.innovations, work, score.next_drift) * (2 - rate) / rate


@kernel
def measure(
    score: Score, regime: Regime, channels: Channels, work: Workspace, trust: Real, usual: Real
) -> Real:
    """Return the mean energy per channel, near 1 in normal running. A gap counts as ``usual``.

    ``trust`` is 0 where the sample before was in another regime, and 1 otherwise.
    """
    gaps = find_innovations(regime, channels, work, trust)
    score.t2 = regime.energy
    q = energy_of(regime.innovations, work, regime.innovations.sample)
    score.q = regime.maturity * q
    bias = measure_bias(score, regime, trust)
    score.bias_energy = score.bias_weight * regime.maturity * bias
    drift = measure_drift(score, regime, work, trust)
    score.drift_energy = score.drift_weight * regime.maturity * drift
    filled = usual * ((1 + score.bias_weight) * regime.gaps + (1 + score.drift_weight) * gaps)
    total = score.t2 + score.q + score.bias_energy + score.drift_energy + filled
    return total / ((2 + score.bias_weight + score.drift_weight) * regime.n_varying)


@kernel
def keep_averages(score: Score) -> None:
    """Take the judged sample into the EWMAs."""
    copy(score.next_bias, score.bias)
    copy(score.next_drift, score.drift)


@kernel
def clear_averages(score: Score) -> None:
    """Start the EWMAs again."""
    clear(score.bias)
    clear(score.drift)
