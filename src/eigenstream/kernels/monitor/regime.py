"""One way of running: the usual levels of the channels, and their usual errors of prediction.

A sample x is predicted as B·m, where m is the EWMA of the earlier samples; the rest is its
innovation. All but the mean is kept in the channels' own standard deviations, so that no unit
overflows float32.
"""

from eigenstream.kernels.language import (
    Counter,
    Matrix,
    Real,
    RealVector,
    across,
    any_lane,
    kernel,
    lanes,
    rounded,
    where,
)
from eigenstream.kernels.monitor.channels import RECENT_RATE, Channels, clip, positive, ratio
from eigenstream.kernels.monitor.gaussian import (
    RIDGE,
    Gaussian,
    Workspace,
    apply_precision,
    energy_of_inputs,
    fill_unknown,
)
from eigenstream.kernels.passes import copy, multiply
from eigenstream.kernels.state import State, scratch, setting, stored

LARGEST_DEVIATION = 1000.0  # in standard deviations
MOVED_CONSTANT = 30.0  # a constant channel that moves counts as this many standard deviations off
USUAL_RANGE = 4.0  # in standard deviations
PLAUSIBLE = 10.0  # a regime can have given a sample of up to this many times the usual energy
ROUNDING_VARIANCE = 1 / 12  # of an error spread evenly over one step
# The EWMA's covariance is this share of its covariance with the next sample, and the rest that
# sample's own. It is 6/7 in a steady stream; a little less keeps the regression stable in any.
LAGGED_SHARE = 0.8
CORRELATION_TIMES = 50.0  # over the samples seen, this is g, by which a refresh widens the levels
EXTRAPOLATION = 0.01  # the doubt about a prediction, for each unit of its inputs' energy


class Regime(State):
    """What is normal in one operating regime."""

    warmup: Real = setting()
    joining: Real = setting()  # the readings that a late channel needs before it is judged
    is_narrow: bool = setting()  # otherwise each channel is predicted from its own past alone
    is_known: bool = stored()  # otherwise it is free, or on trial
    is_pooled: bool = stored()  # it holds accepted states that had no room of their own
    weight: Real = stored()  # the samples that it stands for
    met: Real = stored()  # while on trial, the samples spent in it
    stay: Real = stored()  # those of them in this alarm
    left: Real = stored()  # and those in alarms from which the plant came back
    owed: Real = stored()  # samples that it has yet to learn in full, having been accepted early
    last_used: Counter = stored()
    until_refresh: Real = stored()  # samples to learn before the inverses are found again
    n_varying: Real = stored()  # the channels that are neither constant nor inputs, or 1
    maturity: Real = stored()  # below 1 while young, when it overrates new samples' energy
    log_volume: Real = stored()  # the log determinant of the readings' covariance
    usual: Real = stored()  # its recent log score, which starts at that of an exact model
    weights: RealVector = stored("n")  # each channel's own
    anchor: RealVector = stored("n")  # near the mean, so that a large offset cancels exactly
    mean: RealVector = stored("n")  # from the anchor
    unit: RealVector = stored("n")  # the standard deviation at the last refresh; 0 if constant
    resolution: RealVector = stored("n")  # the channels' rounding at the last refresh
    rounding: RealVector = stored("n")  # the variance that it adds
    steps: RealVector = stored("n")  # the mean square of x − m
    errors: RealVector = stored("n")  # the mean square of `error`
    longest_still: RealVector = stored("n")  # the most readings without a move
    lagged: Matrix = stored("n", "n", when="is_narrow")  # the covariance of x with m
    predictor: Matrix = stored("n", "n", when="is_narrow")  # B, as of the last refresh
    levels: Gaussian = stored()
    innovations: Gaussian = stored()
    unknown: RealVector = scratch("n")  # 1 for a channel that is not judged
    gradient: RealVector = scratch("n")  # C⁻¹ times the levels
    error: RealVector = scratch("n")  # each channel's innovation, less what inputs explain of it
    is_predicted: RealVector = scratch("n")  # 1 where that was read, and not filled
    gaps: Real = scratch()  # the varying channels that are not judged
    energy: Real = scratch()  # of the levels, given the inputs
    input_energy: Real = scratch()
    confidence: Real = scratch()  # scales an energy: low for a young regime, or for far-off inputs


@kernel
def deviation(regime: Regime, i: int, reading: Real) -> Real:
    """A reading's distance from its channel's mean."""
    return rounded(reading - regime.anchor[i]) - regime.mean[i]


@kernel
def standardised(regime: Regime, i: int, reading: Real) -> Real:
    """The same, in standard deviations."""
    distance = deviation(regime, i, reading)
    least_share = where(regime.unit[i] > 0, 1 / LARGEST_DEVIATION, 1 / MOVED_CONSTANT)
    return ratio(distance, max(regime.unit[i], least_share * abs(distance)))


@kernel
def in_units(regime: Regime, i: int, distance: Real) -> Real:
    """A distance in a channel's standard deviations, or 0 if it is constant."""
    return ratio(clip(distance, LARGEST_DEVIATION * regime.unit[i]), regime.unit[i])


@kernel
def persistence(regime: Regime, i: int) -> Real:
    """The regression of a channel on its own EWMA alone."""
    variance = regime.levels.variances[i]
    lagged = max(variance - (1 - 0.5 * RECENT_RATE) * regime.steps[i], 0)
    return ratio(lagged, variance + LAGGED_SHARE * (lagged - variance))


@kernel
def least_error(regime: Regime, i: int) -> Real:
    """The variance below which a channel's innovations mean nothing."""
    return RIDGE + regime.rounding[i]


@kernel
def is_stale(regime: Regime, channels: Channels) -> bool:
    """Whether a refresh is due, or the readings have become rounded more coarsely."""
    if regime.until_refresh <= 0 or not regime.is_known:
        return regime.until_refresh <= 0
    for i in lanes(regime.unit):
        growth = in_units(regime, i, max(channels.resolution[i] - 2 * regime.resolution[i], 0))
        if any_lane(ROUNDING_VARIANCE * growth * growth > RIDGE):
            return True
    return False


@kernel
def enough_readings(regime: Regime) -> Real:
    """The readings that a channel needs before it is judged."""
    return max(min(regime.joining, 0.5 * regime.weight), 1)


@kernel
def judge_levels(regime: Regime, channels: Channels, work: Workspace) -> None:
    """Standardise the readings, fill those that cannot be judged, and find their energy."""
    levels = regime.levels
    enough = enough_readings(regime)
    gaps = 0.0
    for i in lanes(regime.unknown):
        known = where(regime.weights[i] >= enough, channels.usable[i], 0)
        regime.unknown[i] = 1 - known
        levels.sample[i] = known * standardised(regime, i, channels.reading[i])
        gaps += (1 - known) * positive(regime.unit[i])
    regime.gaps = across(gaps)
    if regime.gaps > 0:
        copy(regime.unknown, work.unknown)
        fill_unknown(levels, work, levels.sample)
    regime.input_energy = energy_of_inputs(levels, work, levels.sample)
    doubt = min(EXTRAPOLATION * regime.input_energy, USUAL_RANGE * USUAL_RANGE)
    regime.confidence = regime.maturity / (1 + doubt)
    energy = apply_precision(levels, work, levels.sample, regime.gradient)
    regime.energy = regime.confidence * max(energy - regime.input_energy, 0)


@kernel
def ordinary_energy(regime: Regime) -> Real:
    """An energy that a normal sample seldom passes."""
    return 2 * regime.n_varying + PLAUSIBLE


@kernel
def is_plausible(regime: Regime) -> bool:
    """Whether a regime can have given the sample that it last judged."""
    return regime.energy < PLAUSIBLE * regime.n_varying + PLAUSIBLE


@kernel
def find_recent(regime: Regime, channels: Channels, work: Workspace, trust: Real) -> None:
    """Standardise m. Where it is out of date, the other channels' say what it would be."""
    if trust <= 0:
        copy(regime.levels.sample, work.recent)
        return
    stale = 0.0
    for i in lanes(work.recent):
        # One that has yet to join stays at 0, or the regression would come to lean on its filling.
        has_joined = 1 - regime.unknown[i] * positive(regime.joining - regime.weights[i])
        is_frozen = regime.unknown[i] * channels.observed[i]
        is_old = positive(channels.absent[i] - 1 / RECENT_RATE)
        work.unknown[i] = has_joined * max(is_frozen, is_old)
        stale += work.unknown[i] * positive(regime.unit[i])
        recent = in_units(regime, i, deviation(regime, i, channels.recent[i]))
        work.recent[i] = has_joined * (1 - work.unknown[i]) * recent
    if across(stale) > 0:
        fill_unknown(regime.levels, work, work.recent)


@kernel
def find_innovations(regime: Regime, channels: Channels, work: Workspace, trust: Real) -> Real:
    """Find and fill the innovations, and return their gaps. A ``trust`` of 0 makes all gaps."""
    sample = regime.innovations.sample
    find_recent(regime, channels, work, trust)
    if regime.is_narrow:
        multiply(regime.predictor, work.recent, sample)
    else:
        for i in lanes(sample):
            sample[i] = persistence(regime, i) * work.recent[i]
    gaps = 0.0
    for i in lanes(sample):
        regime.is_predicted[i] = (
            trust * (1 - regime.unknown[i]) * (1 - positive(channels.absent[i]))
        )
        error = clip(regime.levels.sample[i] - sample[i], LARGEST_DEVIATION)
        sample[i] = regime.is_predicted[i] * error
        work.unknown[i] = 1 - regime.is_predicted[i]
        gaps += work.unknown[i] * positive(regime.unit[i])
    if across(gaps) > 0:
        fill_unknown(regime.innovations, work, sample)
    return across(gaps)


@kernel
def judge_innovations(regime: Regime, work: Workspace) -> Real:
    """Return the innovations' energy given the inputs', and find each channel's ``error``."""
    model = regime.innovations
    energy = apply_precision(model, work, model.sample, regime.error)
    for i in lanes(regime.error):
        given_the_rest = ratio(regime.error[i], model.diagonal[i])
        regime.error[i] = given_the_rest if model.has_inputs else model.sample[i]
    of_inputs = energy_of_inputs(model, work, model.sample)
    doubt = min(EXTRAPOLATION * of_inputs, USUAL_RANGE * USUAL_RANGE)
    return regime.confidence * max(energy - of_inputs, 0) / (1 + doubt)
