"""A sample's score under its regime: a mean of three logarithms, with weights 3, 2 and 1.

level       Hotelling's T² of the readings, with their EWMA, in which a small bias adds up
prediction  Q, the energy of the innovations
spread      how far the size of each channel's recent innovations is from the usual, either way
"""

from eigenstream.kernels.language import Real, RealVector, across, kernel, lanes, sqrt, where
from eigenstream.kernels.monitor.channels import FAR, Channels, clip, positive, ratio
from eigenstream.kernels.monitor.gaussian import Workspace
from eigenstream.kernels.monitor.limit import log_score
from eigenstream.kernels.monitor.regime import (
    CORRELATION_TIMES,
    USUAL_RANGE,
    Regime,
    find_innovations,
    is_plausible,
    judge_innovations,
    least_error,
)
from eigenstream.kernels.passes import clear, copy
from eigenstream.kernels.state import State, scratch, setting, stored

MOST_DILUTION = 32.0  # one channel's bias counts as much as among this many channels, or more
SPREAD_SMOOTHINGS = 3.0  # a variance needs more samples than a mean
QUIETEST = 0.1  # is added to a ratio of variances, so that silence is as far off as ten times more


class Score(State):
    """The two EWMAs, and the parts of the latest score."""

    smoothing: Real = setting()
    bias: RealVector = stored("n")  # of each level's residual, given the other channels
    excess: RealVector = stored("n")  # of each squared innovation over the usual one, less 1
    next_bias: RealVector = scratch("n")
    next_excess: RealVector = scratch("n")
    biases: RealVector = scratch("n")  # each channel's part of `bias_energy`
    spreads: RealVector = scratch("n")  # and of `spread`
    t2: Real = scratch()
    q: Real = scratch()
    bias_energy: Real = scratch()
    worst_bias: Real = scratch()
    spread: Real = scratch()  # its logarithm


@kernel
def measure_bias(score: Score, regime: Regime, channels: Channels, trust: Real) -> Real:
    """Move the EWMA of the levels' residuals, and return its energy."""
    rate = 1 / score.smoothing
    total = 0.0
    fourth_powers = 0.0
    widening = CORRELATION_TIMES / max(regime.weight, 1)  # white noise has it too
    for i in lanes(score.bias):
        precision = max(regime.levels.diagonal[i], 0)
        # Clipped, so that a spike leaves no trail.
        residual = clip(ratio(regime.gradient[i], sqrt(precision)), USUAL_RANGE)
        bias = trust * (1 - rate) * score.bias[i] + rate * residual * (1 - channels.is_input[i])
        score.next_bias[i] = bias
        # Averaging shrinks white noise, but not a slow residual: this is about (1 + φ)/(1 − φ).
        slowness = max(8 * (ratio(regime.innovations.diagonal[i], precision) - widening) - 7, 1)
        rounding = regime.rounding[i] * precision  # which need not average out either
        score.biases[i] = bias * bias / min(slowness * (rate / (2 - rate)) + rounding, 1)
        total += score.biases[i]
        square = score.biases[i] * score.biases[i]
        fourth_powers += square * square
    # The 4-norm stands for the worst channel, whose share would vanish among thousands.
    score.worst_bias = sqrt(sqrt(across(fourth_powers)))
    return across(total) + score.worst_bias * max(regime.n_varying / MOST_DILUTION - 1, 0)


@kernel
def measure_spread(score: Score, regime: Regime, channels: Channels) -> Real:
    """Move the EWMA of the innovations' size, and return its energy, which is 1 a channel."""
    rate = 1 / (SPREAD_SMOOTHINGS * score.smoothing)
    # A fault that the levels show plainly should leave no long trail here.
    # Nor is there one usual size where states are pooled, or where inputs are far off.
    is_comparable = not regime.is_pooled and regime.confidence > 0.9 * regime.maturity
    counts = 1 if is_plausible(regime) and is_comparable else 0
    total = 0.0
    for i in lanes(score.excess):
        floor = least_error(regime, i)
        size = (regime.error[i] * regime.error[i] + floor) / (regime.errors[i] + floor)
        is_judged = regime.is_predicted[i] * positive(regime.unit[i]) * (1 - channels.is_input[i])
        size = where(counts * is_judged > 0, min(size, FAR), 1)
        excess = score.excess[i] + rate * (size - 1 - score.excess[i])
        # A channel that does not move at all is switched off, held or frozen, which is not quiet.
        excess = where(channels.still[i] > score.smoothing, 0, excess)
        score.next_excess[i] = excess
        # This is about log²(1 + change), and takes a fraction of the time.
        change = excess * (1 / (1 + QUIETEST))
        root = sqrt(1 + change)
        score.spreads[i] = (root - 1) * (root - 1) / root * (4 / rate)
        total += score.spreads[i]
    return across(total)


@kernel
def measure(
    score: Score,
    regime: Regime,
    channels: Channels,
    work: Workspace,
    trust: Real,
    usual: Real,
    usual_spread: Real,
) -> Real:
    """Return the log score. A gap counts as ``usual``.

    ``trust`` is 0 where the step from the sample before is no news, and 1 otherwise.
    """
    gaps = find_innovations(regime, channels, work, trust)
    score.t2 = regime.energy
    score.q = judge_innovations(regime, work)
    bias = measure_bias(score, regime, channels, trust)
    # Where inputs are far off, only this share of the score is evidence, and the rest is usual.
    share = regime.confidence / regime.maturity
    n = regime.n_varying
    score.bias_energy = regime.confidence * share * bias
    level = 0.5 * (score.t2 + score.bias_energy) / n + usual * (regime.gaps / n + 1 - share)
    prediction = score.q / n + usual * (gaps / n + 1 - share)
    spread = measure_spread(score, regime, channels)
    spread = share * spread / n + 1 - share
    score.spread = log_score(0.5 + 0.5 * spread)  # half is constant, as chance moves it slowly
    excess_spread = 0 if regime.owed > 0 else score.spread - usual_spread
    return log_score(level) / 2 + log_score(prediction) / 3 + excess_spread / 6


@kernel
def keep_averages(score: Score) -> None:
    """Take the judged sample into the EWMAs."""
    copy(score.next_bias, score.bias)
    copy(score.next_excess, score.excess)


@kernel
def clear_averages(score: Score) -> None:
    """Drop what a fault or a switch has added to the EWMAs."""
    clear(score.bias)
    clear(score.excess)
