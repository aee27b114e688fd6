"""Make the state that is in alarm a normal one."""

from eigenstream.kernels.language import (
    Real,
    RealVector,
    across,
    kernel,
    lanes,
    rounded,
    sqrt,
    where,
)
from eigenstream.kernels.monitor.bank import NONE, is_full, start_trial
from eigenstream.kernels.monitor.channels import Channels, clip, positive, ratio, widen_range
from eigenstream.kernels.monitor.detector import Detector
from eigenstream.kernels.monitor.gaussian import Gaussian, Workspace, add_moments
from eigenstream.kernels.monitor.lessons import forget_regime
from eigenstream.kernels.monitor.limit import margin, usual_score
from eigenstream.kernels.monitor.refresh import refresh, rescale, rescale_matrix
from eigenstream.kernels.monitor.regime import (
    LARGEST_DEVIATION,
    PLAUSIBLE,
    USUAL_RANGE,
    Regime,
    deviation,
    is_plausible,
    judge_levels,
)
from eigenstream.kernels.passes import add_outer, blend, clear, copy, multiply, project


@kernel
def least_usual(state: Detector) -> Real:
    """The lowest log score that the limit may take as usual: half a margin below the noisiest.

    Regimes share the limit. A machine that reads exact zeros at rest scores almost nothing there,
    which would drag the limit below its ordinary running.
    """
    noisiest = state.bank.regimes[state.bank.current].usual
    for index in range(state.bank.n_regimes):
        if state.bank.regimes[index].is_known:
            noisiest = max(noisiest, state.bank.regimes[index].usual)
    return min(noisiest, 0) - 0.5 * margin(state.limit, usual_score(state.limit))


@kernel
def has_new_inputs(regime: Regime, channels: Channels) -> bool:
    """Whether the inputs that a regime last judged are new to it. It must learn what they do."""
    if regime.levels.has_inputs:
        far = 0.0
        for i in lanes(channels.is_input):
            far += channels.is_input[i] * positive(abs(regime.levels.sample[i]) - USUAL_RANGE)
        most = USUAL_RANGE * USUAL_RANGE * len(regime.levels.inputs)
        return across(far) > 0 or regime.input_energy > most
    return False


@kernel
def widen_ranges(channels: Channels, regime: Regime) -> None:
    """Take a new regime's readings into the ranges: the latest, and two deviations either way."""
    for i in lanes(regime.unit):
        mean = rounded(regime.anchor[i] + regime.mean[i])
        reach = 2 * regime.unit[i] * sqrt(regime.levels.variances[i])
        is_read = positive(regime.weights[i]) * positive(channels.count[i])
        widen_range(channels, i, mean - reach, is_read)
        widen_range(channels, i, mean + reach, is_read)
        widen_range(channels, i, channels.reading[i], positive(channels.count[i]))


@kernel
def promote(state: Detector, evicted: int) -> None:
    """Make the visited regime known and current, in the place of another if there is no room."""
    bank = state.bank
    regime = bank.regimes[bank.visited]
    if evicted != NONE:
        forget_regime(bank.regimes[evicted])
    regime.is_known = True
    regime.until_refresh = 0
    regime.last_used = state.seen
    bank.current = bank.visited
    bank.visited = NONE
    clear(state.meters.next_surplus)
    clear(state.parts.bias)
    clear(state.parts.excess)
    if state.limit.mean < least_usual(state):  # it was learnt in a quiet regime
        state.limit.mean = regime.usual
        state.limit.variance = min(state.limit.variance, 1 / PLAUSIBLE)
        state.limit.count = min(state.limit.count, regime.joining)
    state.smoothed = state.limit.mean
    state.streak = 0
    state.usual_t2 = regime.n_varying


@kernel
def add_gaussian(
    model: Gaussian, other: Gaussian, work: Workspace, shrink: RealVector, share: Real
) -> None:
    """Scale a covariance to another's units, and add a share of that one."""
    rescale(model, work, shrink)
    blend(1, model.variances, share, other.variances, model.variances)
    for j in range(len(model.moments)):
        if model.is_tracked:  # the other's subspace is the better known
            copy(other.basis[j], model.basis[j])
            project(work.factor, model.basis[j], work.scores)
            multiply(work.factor, work.scores, model.moments[j])
        blend(1, model.moments[j], share, other.moments[j], model.moments[j])
    model.rank = other.rank


@kernel
def add_regime(regime: Regime, other: Regime, work: Workspace, share: Real) -> None:
    """Let a regime vary as it has, and by a share of how another does."""
    shrink = work.direction
    for i in lanes(shrink):
        unit = where(other.unit[i] > 0, other.unit[i], regime.unit[i])
        shrink[i] = ratio(min(regime.unit[i], LARGEST_DEVIATION * unit), unit)
        regime.unit[i] = unit
        regime.steps[i] = regime.steps[i] * shrink[i] * shrink[i] + share * other.steps[i]
        regime.errors[i] = regime.errors[i] * shrink[i] * shrink[i] + share * other.errors[i]
        regime.longest_still[i] = max(regime.longest_still[i], other.longest_still[i])
    add_gaussian(regime.levels, other.levels, work, shrink, share)
    add_gaussian(regime.innovations, other.innovations, work, shrink, share)
    if regime.is_narrow:
        rescale_matrix(regime.lagged, shrink)
        for j in range(len(regime.lagged)):
            blend(1, regime.lagged[j], share, other.lagged[j], regime.lagged[j])


@kernel
def span_both(regime: Regime, other: Regime, work: Workspace) -> None:
    """Move a regime half way to another, and stretch it to reach both means."""
    levels = regime.levels
    for i in lanes(regime.unit):
        half = 0.5 * deviation(other, i, rounded(regime.anchor[i] + regime.mean[i]))
        half *= positive(other.weights[i])
        regime.mean[i] -= half
        regime.unit[i] = where(regime.unit[i] > 0, regime.unit[i], abs(half))
        levels.sample[i] = ratio(clip(half, LARGEST_DEVIATION * regime.unit[i]), regime.unit[i])
        levels.variances[i] += levels.sample[i] * levels.sample[i]
    add_moments(levels, work, 1, 1)
    if regime.is_narrow:
        add_outer(regime.lagged, 1, 1, levels.sample, levels.sample)


@kernel
def centre_on_readings(regime: Regime, channels: Channels, is_all: bool) -> None:
    """Put a regime's mean at the last readings: in all channels, or those it has not read."""
    for i in lanes(regime.unit):
        is_kept = (0 if is_all else regime.weights[i]) > 0
        regime.anchor[i] = where(is_kept, regime.anchor[i], channels.reading[i])
        regime.mean[i] = where(is_kept, regime.mean[i], 0)


@kernel
def accept_state(state: Detector) -> None:
    """Make the present state normal, however little has been seen of it.

    The nearest regime stands in for the samples that it lacks of a warm-up. With no room for
    another, or where the inputs are what is new, the two become one, so that neither is lost.
    """
    bank = state.bank
    channels = state.channels
    if bank.visited == NONE:
        start_trial(bank)
    regime = bank.regimes[bank.visited]
    for i in lanes(channels.usable):
        channels.usable[i] = 1 - positive(channels.absent[i])
        # A step in the very last sample may be a spike, unless it is all there is to accept.
        step = abs(channels.last[i] - channels.before_last[i]) * (1 if regime.stay > 1 else 0)
        is_new = step > max(channels.record[i], USUAL_RANGE * regime.unit[i])
        channels.reading[i] = where(is_new, channels.before_last[i], channels.last[i])
    nearest = bank.regimes[bank.current]
    refresh(nearest, channels, bank.work)
    judge_levels(nearest, channels, bank.work)
    is_pooled = is_full(bank) or has_new_inputs(nearest, channels)

    centre_on_readings(regime, channels, False)
    refresh(regime, channels, bank.work)
    widen_ranges(channels, regime)
    regime.owed = state.warmup if is_pooled else max(state.warmup - regime.weight, 0)
    if regime.owed > 0:
        # The mean of a few samples is itself off by about as much as one of them.
        share = regime.owed / state.warmup * (1 + 1 / (regime.weight + 1))
        add_regime(regime, nearest, bank.work, share)
    regime.weight = max(regime.weight, nearest.weight if is_pooled else regime.joining)
    for i in lanes(regime.unit):
        is_known = regime.weights[i] + nearest.weights[i] > 0
        regime.weights[i] = where(is_known, regime.weight, 0)
    refresh(regime, channels, bank.work)
    judge_levels(regime, channels, bank.work)
    if not is_plausible(regime):  # the plant has moved on since most of the alarm
        centre_on_readings(regime, channels, True)
    regime.is_pooled = is_pooled
    if is_pooled:
        span_both(regime, nearest, bank.work)
    promote(state, bank.current if is_pooled else NONE)
    clear(state.meters.surplus)
    copy(channels.reading, channels.earlier)
    copy(channels.reading, channels.before_last)
