"""Name the channels that started an event, and tell whether they are back."""

from eigenstream.kernels.language import (
    Real,
    RealVector,
    Vector,
    across,
    kernel,
    lanes,
    where,
)
from eigenstream.kernels.monitor.channels import (
    Channels,
    largest_of,
    outside_range,
    positive,
    ratio,
)
from eigenstream.kernels.monitor.events import (
    RATE,
    SIGNIFICANT,
    Alarms,
    Episode,
    is_blamed,
    set_aside,
)
from eigenstream.kernels.monitor.gaussian import (
    Gaussian,
    Workspace,
    apply_precision,
    energy_of,
    energy_of_inputs,
    fill_unknown,
)
from eigenstream.kernels.monitor.limit import NEARLY
from eigenstream.kernels.monitor.meters import Meters
from eigenstream.kernels.monitor.regime import USUAL_RANGE, Regime, deviation
from eigenstream.kernels.monitor.signs import usual_step
from eigenstream.kernels.passes import blend, copy

LEAST_RELATIVE_BLAME = 0.1  # beside the most responsible channel's
RIVAL = 0.7  # beside the largest bias or spread, which also shows in the channels tied to its own
MOST_PICKS = 5  # channels blamed for one sample, one after another


@kernel
def expect(alarms: Alarms, regime: Regime, model: Gaussian, work: Workspace, out: Vector) -> None:
    """Replace the entries that are set aside by what the others imply."""
    for i in lanes(out):
        work.unknown[i] = max(alarms.aside[i], regime.unknown[i])
    fill_unknown(model, work, out)


@kernel
def expect_levels(alarms: Alarms, regime: Regime, work: Workspace, spared: int) -> Real:
    """Find what the other channels imply of the open events', and return the energy left."""
    set_aside(alarms, spared)
    copy(regime.levels.sample, alarms.expected)
    expect(alarms, regime, regime.levels, work, alarms.expected)
    energy = energy_of(regime.levels, work, alarms.expected)
    return regime.confidence * max(energy - regime.input_energy, 0)


@kernel
def residual(alarms: Alarms, regime: Regime, channels: Channels, i: int) -> Real:
    """A reading less what ``expect_levels`` found, in its own units."""
    return deviation(regime, i, channels.reading[i]) - regime.unit[i] * alarms.expected[i]


@kernel
def share_blame(
    alarms: Alarms, regime: Regime, channels: Channels, model: Gaussian, work: Workspace
) -> None:
    """Blame the few channels whose correction makes a sample normal, by orthogonal pursuit."""
    blame = alarms.events[alarms.newest].blame
    rest = alarms.expected
    copy(model.sample, rest)
    set_aside(alarms, alarms.newest)
    expect(alarms, regime, model, work, rest)
    left = apply_precision(model, work, rest, work.gradient)
    whole = left - energy_of_inputs(model, work, rest)
    for pick in range(MOST_PICKS):
        best = 0
        most = 0.0
        for i in range(len(rest)):
            part = ratio(work.gradient[i] * work.gradient[i], model.diagonal[i])
            if work.unknown[i] + channels.is_input[i] <= 0 and part > most:
                best = i
                most = part
        if most <= 0 or (pick > 0 and most < max(SIGNIFICANT, LEAST_RELATIVE_BLAME * left)):
            break
        blame[best] += most
        work.unknown[best] = 1
        fill_unknown(model, work, rest)
        left = apply_precision(model, work, rest, work.gradient)
    # When channels move together, as when a pump stops, none stands out from the others.
    left -= energy_of_inputs(model, work, rest)
    if 2 * left > whole and left > regime.n_varying + SIGNIFICANT:
        for i in lanes(rest):
            work.unknown[i] = 1 - channels.is_input[i]
        fill_unknown(model, work, rest)  # from the inputs alone
        for i in lanes(rest):
            error = (1 - max(alarms.aside[i], regime.unknown[i])) * (model.sample[i] - rest[i])
            rest[i] = error * error
        blend(1, blame, ratio(left, largest_of(rest)), rest, blame)


@kernel
def blame_largest(event: Episode, parts: RealVector) -> None:
    """Blame the channels with the largest parts of an energy."""
    most = largest_of(parts)
    for i in lanes(parts):
        event.blame[i] += where(parts[i] > RIVAL * most, parts[i], 0)


@kernel
def note_movers(alarms: Alarms, regime: Regime, channels: Channels) -> None:
    """Mark the channels that have just moved far, or which with no inputs are far from usual."""
    event = alarms.events[alarms.newest]
    for i in lanes(event.moved):
        step = abs(channels.reading[i] - channels.recent[i]) - USUAL_RANGE * usual_step(regime, i)
        if not regime.levels.has_inputs:
            step = max(step, abs(regime.levels.sample[i]) - USUAL_RANGE)
        is_free = (1 - regime.unknown[i]) * (1 - alarms.aside[i]) * (1 - channels.is_input[i])
        event.moved[i] = max(event.moved[i], positive(step) * is_free)


@kernel
def settle_blame(event: Episode) -> None:
    """Find the least blame that makes a channel one of the event's. One that moved is."""
    event.least_blame = LEAST_RELATIVE_BLAME * largest_of(event.blame)
    for i in lanes(event.blame):
        event.blame[i] = max(event.blame[i], 2 * event.least_blame * event.moved[i])


@kernel
def blame_distances(alarms: Alarms, regime: Regime, work: Workspace, energy: Real) -> None:
    """Share an energy among the newest event's channels, by how far each is from what was expected.

    Channels that are tied hide each other from the pursuit, which so ranks them poorly.
    """
    event = alarms.events[alarms.newest]
    total = 0.0
    for i in lanes(work.product):
        error = is_blamed(event, i) * (regime.levels.sample[i] - alarms.expected[i])
        work.product[i] = error * error
        total += error * error
    if across(total) > 0:
        blend(1, event.blame, energy / across(total), work.product, event.blame)


@kernel
def keep_evidence(alarms: Alarms, regime: Regime, channels: Channels, meters: Meters) -> None:
    """Keep each reading of the newest event's channels that is the furthest off so far."""
    event = alarms.events[alarms.newest]
    for i in lanes(event.error):
        off_level = residual(alarms, regime, channels, i)
        # A slow channel was expected where it had just been, and not at its mean.
        is_slow = positive(regime.innovations.diagonal[i] - USUAL_RANGE * regime.levels.diagonal[i])
        step = channels.reading[i] - channels.recent[i]
        has_stepped = positive(abs(step) - USUAL_RANGE * usual_step(regime, i))
        error = where(is_slow * has_stepped > 0, step, off_level)
        is_news = max(has_stepped, 1 - is_slow * positive(abs(event.error[i])))
        has_leapt = abs(meters.next_surplus[i]) > 0
        error = where(has_leapt, meters.next_surplus[i], error)
        gain = is_blamed(event, i) * where(has_leapt, 1, (1 - regime.unknown[i]) * is_news)
        is_further = gain * (abs(error) - abs(event.error[i])) > 0
        # A counter's leap is told by what it shows, and so is an angle.
        is_rate = where(has_leapt, 0, meters.is_counter[i])
        shown = where(is_rate > 0, channels.reading[i], meters.value[i])
        event.read[i] = where(is_further, shown, event.read[i])
        is_plain = gain * (1 - positive(event.manner[i] - RATE)) > 0
        event.manner[i] = where(is_plain, RATE * is_rate, event.manner[i])
        event.half_way[i] = where(is_further, off_level - 0.5 * error, event.half_way[i])
        event.error[i] = where(is_further, error, event.error[i])


@kernel
def own_energy(alarms: Alarms, event: Episode, regime: Regime, work: Workspace) -> Real:
    """The energy of an event's channels' residuals, after ``expect_levels``."""
    for i in lanes(work.direction):
        work.direction[i] = is_blamed(event, i) * (regime.levels.sample[i] - alarms.expected[i])
    energy = energy_of(regime.levels, work, work.direction)
    return regime.confidence * energy


@kernel
def has_bias(event: Episode, biases: RealVector) -> bool:
    """Whether any of an event's channels is off on average."""
    count = 0.0
    for i in lanes(biases):
        count += is_blamed(event, i) * positive(biases[i] - SIGNIFICANT)
    return across(count) > 0


@kernel
def check_channels(
    alarms: Alarms,
    event: Episode,
    regime: Regime,
    channels: Channels,
    strays: RealVector,
) -> None:
    """Find whether an event's channels are away, and whether that keeps up the alarm.

    One that moved is away until it is half way back, though the score may have forgotten the move.
    """
    size = 0.0
    away = 0.0
    moved = 0.0
    outside = 0.0
    n_strays = 0.0
    missing = 0.0
    for i in lanes(event.error):
        is_own = is_blamed(event, i)
        size += is_own
        missing += is_own * (1 - channels.observed[i])
        n_strays += is_own * positive(strays[i])

        off_level = residual(alarms, regime, channels, i)
        beyond = off_level - event.half_way[i]
        is_away = event.moved[i] * positive(abs(event.error[i]))
        is_away *= positive(where(event.error[i] > 0, beyond, -beyond))
        miss = channels.reading[i] - (event.read[i] - event.error[i])
        away += is_away * positive(2 * abs(miss) - abs(event.error[i]))
        margin = NEARLY * (channels.high[i] - channels.low[i])
        is_outside = positive(outside_range(channels, i, channels.reading[i]) - margin)
        is_live = 1 - channels.observed[i] + channels.usable[i]  # a frozen one has its own event
        moved += is_away * is_live
        outside += is_away * is_live * is_outside
    is_unusual = event.energy > SIGNIFICANT + across(size)
    is_outside_range = across(outside) > 0 and not regime.levels.has_inputs
    stays = is_outside_range or (across(moved) > 0 and is_unusual)
    event.is_unseen = across(missing) > 0
    stays = stays or event.is_unseen  # it is not known to be back
    event.is_held = across(n_strays) > 0 or (stays and event.away > 0.5)
    event.is_off = event.is_held or is_unusual
    event.is_away = event.is_off or across(away) > 0
