"""Name the channels that started an event, and what was expected of them."""

from eigenstream.kernels.language import (
    Real,
    RealVector,
    Vector,
    kernel,
    lanes,
    where,
)
from eigenstream.kernels.monitor.bank import NONE
from eigenstream.kernels.monitor.channels import Channels, positive, ratio
from eigenstream.kernels.monitor.events import SIGNIFICANT, Alarms, Episode, is_blamed, set_aside
from eigenstream.kernels.monitor.gaussian import (
    Gaussian,
    Workspace,
    apply_precision,
    energy_of,
    fill_unknown,
)
from eigenstream.kernels.monitor.regime import Regime
from eigenstream.kernels.passes import copy

LEAST_RELATIVE_BLAME = 0.1  # beside the most responsible channel's
RIVAL_BIAS = 0.7  # beside the largest
MOST_PICKS = 5  # channels blamed for one sample, one after another


@kernel
def expect(alarms: Alarms, regime: Regime, model: Gaussian, work: Workspace, out: Vector) -> None:
    """Replace the entries that are set aside by what the others imply."""
    for i in lanes(out):
        work.unknown[i] = max(alarms.aside[i], regime.unknown[i])
    fill_unknown(model, work, out)


@kernel
def share_blame(alarms: Alarms, regime: Regime, model: Gaussian, work: Workspace) -> None:
    """Blame the few channels whose correction makes ``vector`` normal, by orthogonal pursuit."""
    blame = alarms.events[alarms.newest].blame
    rest = alarms.vector
    set_aside(alarms, alarms.newest)
    expect(alarms, regime, model, work, rest)
    whole = apply_precision(model, work, rest, work.gradient)
    left = whole
    for pick in range(MOST_PICKS):
        best = 0
        most = 0.0
        for i in range(len(rest)):
            part = ratio(work.gradient[i] * work.gradient[i], model.diagonal[i])
            if work.unknown[i] <= 0 and part > most:
                best = i
                most = part
        if most <= 0 or (pick > 0 and most < max(SIGNIFICANT, LEAST_RELATIVE_BLAME * left)):
            break
        blame[best] += most
        work.unknown[best] = 1
        fill_unknown(model, work, rest)
        left = apply_precision(model, work, rest, work.gradient)
    # When channels move together, as when a pump stops, none stands out from the others.
    if left > 0.5 * whole and left > 2 * regime.n_varying + SIGNIFICANT:
        for i in lanes(rest):
            blame[i] += (1 - work.unknown[i]) * max(rest[i] * work.gradient[i], 0)


@kernel
def blame_biases(alarms: Alarms, biases: RealVector) -> None:
    """Blame the largest biases. A channel's bias also shows, more weakly, in those tied to it."""
    most = largest_of(biases)
    blame = alarms.events[alarms.newest].blame
    for i in lanes(blame):
        blame[i] += where(biases[i] > RIVAL_BIAS * most, biases[i], 0)


@kernel
def largest_of(vector: RealVector) -> Real:
    """The largest entry, or zero."""
    most = 0.0
    for i in range(len(vector)):
        most = max(most, vector[i])
    return most


@kernel
def settle_blame(event: Episode) -> None:
    """Find the least blame that makes a channel one of the event's."""
    event.least_blame = LEAST_RELATIVE_BLAME * largest_of(event.blame)


@kernel
def keep_evidence(event: Episode, i: int, reading: Real, error: Real) -> None:
    """Keep a reading of an event's channel, if it is the furthest off so far."""
    gain = is_blamed(event, i) * (abs(error) - abs(event.error[i]))
    event.read[i] = where(gain > 0, reading, event.read[i])
    event.error[i] = where(gain > 0, error, event.error[i])


@kernel
def blame_jumps(alarms: Alarms, channels: Channels) -> None:
    """Give the newest event the channels that jumped. Each was expected where it had been."""
    event = alarms.events[alarms.newest]
    for i in lanes(alarms.jumps):
        event.blame[i] += alarms.jumps[i]
    settle_blame(event)
    for i in lanes(alarms.jumps):
        error = positive(alarms.jumps[i]) * (channels.reading[i] - channels.origin[i])
        keep_evidence(event, i, channels.reading[i], error)


@kernel
def keep_expected(
    alarms: Alarms, regime: Regime, channels: Channels, model: Gaussian, work: Workspace
) -> None:
    """Keep what a Gaussian expected of the newest event's channels, given the others."""
    event = alarms.events[alarms.newest]
    settle_blame(event)
    set_aside(alarms, NONE)
    copy(model.sample, alarms.expected)
    expect(alarms, regime, model, work, alarms.expected)
    for i in lanes(alarms.expected):
        # Going from the mean keeps the true size of a reading that standardising clipped.
        level = regime.levels.sample[i] - model.sample[i] + alarms.expected[i]
        error = channels.reading[i] - regime.anchor[i] - regime.mean[i] - regime.unit[i] * level
        keep_evidence(event, i, channels.reading[i], (1 - regime.unknown[i]) * error)


@kernel
def unexplained_energy(alarms: Alarms, regime: Regime, work: Workspace) -> Real:
    """The levels' energy with all the open events' channels set aside."""
    set_aside(alarms, NONE)
    copy(regime.levels.sample, alarms.expected)
    expect(alarms, regime, regime.levels, work, alarms.expected)
    energy = energy_of(regime.levels, work, alarms.expected)
    return regime.maturity * energy
