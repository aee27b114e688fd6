"""The regimes that a monitor remembers, and those on trial, which learn during alarms."""

from eigenstream.kernels.language import Real, across, kernel, lanes, rounded
from eigenstream.kernels.monitor.channels import Channels, positive
from eigenstream.kernels.monitor.gaussian import Workspace
from eigenstream.kernels.monitor.refresh import refresh
from eigenstream.kernels.monitor.regime import (
    LARGEST_DEVIATION,
    Regime,
    find_innovations,
    forget_regime,
    is_stale,
    judge_levels,
    learn_regime,
    standardised,
)
from eigenstream.kernels.passes import copy, dot
from eigenstream.kernels.state import State, setting, stored

# Places for regimes on trial, so that a passing fault does not evict a recurring state.
ON_TRIAL = 2
NONE = -1
# Per channel: the lead in −2·log likelihood that makes another regime the current one.
LOYALTY = 1.0
PLAUSIBLE = 10.0  # a regime can have given a sample of up to this many times the usual energy
ESTABLISHED = 100.0  # the samples that a regime on trial needs before it can tell what is plausible
ON_THE_WAY = 0.8  # the share of a deviation that must point to another regime, during a switch
OVERSHOOT = 1.2  # the furthest along that way, where the other regime's mean is 1
# A moved constant adds little energy, so a regime of constants would claim every running fault.
AWAY_FROM_REST = LARGEST_DEVIATION**2


class Bank(State):
    """All the regimes."""

    n_regimes: int = setting()  # known ones, and ON_TRIAL more
    smoothing: Real = setting()
    regimes: list[Regime] = stored("n_regimes")
    current: int = stored()  # the known regime that the plant is in, or is nearest to
    visited: int = stored()  # the regime on trial that this alarm teaches
    strangers: Real = stored()  # samples in a row that it could not have given
    has_moved_on: bool = stored()  # this alarm has left one regime on trial for another
    work: Workspace = stored()


@kernel
def surprise(bank: Bank, index: int, channels: Channels) -> Real:
    """Judge the readings' levels under one regime, and return −2·log likelihood."""
    regime = bank.regimes[index]
    if is_stale(regime, channels):
        refresh(regime, channels, bank.work)
    judge_levels(regime, channels, bank.work)
    return regime.energy + regime.log_volume


@kernel
def moved_constants(regime: Regime) -> Real:
    """How many of a regime's constant channels are away, in the sample that it last judged."""
    moved = 0.0
    for i in lanes(regime.unit):
        moved += (1 - positive(regime.unit[i])) * positive(abs(regime.levels.sample[i]))
    return across(moved)


@kernel
def likeliest_regime(bank: Bank, channels: Channels) -> int:
    """The known regime that best explains the readings."""
    best = NONE
    least = 0.0
    for index in range(bank.n_regimes):
        if bank.regimes[index].is_known:
            cost = surprise(bank, index, channels)
            if bank.regimes[index].n_varying <= 1:
                cost += AWAY_FROM_REST * moved_constants(bank.regimes[index])
            if index == bank.current:
                cost -= LOYALTY * (bank.regimes[index].n_varying + PLAUSIBLE)
            if best == NONE or cost < least:
                best = index
                least = cost
    return best


@kernel
def is_plausible(regime: Regime) -> bool:
    """Whether a regime can have given the sample that it last judged."""
    return regime.energy < PLAUSIBLE * regime.n_varying + PLAUSIBLE


@kernel
def is_switching(bank: Bank, index: int) -> bool:
    """Whether the sample lies on the way from one regime to another known one."""
    regime = bank.regimes[index]
    sample = regime.levels.sample
    way = bank.work.direction
    for other in range(bank.n_regimes):
        target = bank.regimes[other]
        if target.is_known and other != index:
            for i in lanes(way):
                way[i] = standardised(regime, i, rounded(target.anchor[i] + target.mean[i]))
                way[i] *= (1 - regime.unknown[i]) * (1 - target.unknown[i])
            along = dot(sample, way)
            length = dot(way, way)
            least = max(ON_THE_WAY * (dot(sample, sample) - regime.n_varying), regime.n_varying)
            if 0 < along < OVERSHOOT * length and along / length * along > least:
                return True
    return False


@kernel
def count_known(bank: Bank) -> int:
    """The number of known regimes."""
    count = 0
    for index in range(bank.n_regimes):
        if bank.regimes[index].is_known:
            count += 1
    return count


@kernel
def start_trial(bank: Bank) -> None:
    """Visit a new regime, in the place of the one on trial that has been met least."""
    place = NONE
    for index in range(bank.n_regimes):
        regime = bank.regimes[index]
        if not regime.is_known and (place == NONE or regime.met < bank.regimes[place].met):
            place = index
    forget_regime(bank.regimes[place])
    copy(bank.regimes[bank.current].longest_still, bank.regimes[place].longest_still)
    bank.visited = place
    bank.strangers = 0


@kernel
def visit(bank: Bank, channels: Channels, memory: Real) -> None:
    """Teach an alarming sample to the regime on trial that it belongs to."""
    known = bank.regimes[bank.current]
    before = bank.visited
    match = NONE
    for index in range(bank.n_regimes):
        regime = bank.regimes[index]
        if not regime.is_known and regime.met >= bank.smoothing:
            cost = surprise(bank, index, channels)
            is_likelier = cost < known.energy + known.log_volume
            is_match = is_plausible(regime) and (is_likelier or index == before)
            if is_match and (match == NONE or regime.met > bank.regimes[match].met):
                match = index
    if match != NONE:
        bank.visited = match
        bank.strangers = 0
    elif before == NONE:
        start_trial(bank)
    elif bank.regimes[before].weight >= ESTABLISHED and not bank.has_moved_on:
        bank.strangers += 1
        if bank.strangers < bank.smoothing:
            return
        start_trial(bank)
        bank.has_moved_on = True  # only once, or a plant that never settles would alarm for ever
    if before == NONE:
        bank.has_moved_on = False

    regime = bank.regimes[bank.visited]
    if match == NONE:  # a young one needs no inverse yet, and an older one has just had its turn
        judge_levels(regime, channels, bank.work)
    trust = 1.0 if bank.visited == before else 0.0  # the step into a regime is not part of it
    find_innovations(regime, channels, bank.work, trust)
    learn_regime(regime, channels, bank.work, trust, memory)
    regime.met += 1


@kernel
def accept_visited(bank: Bank) -> None:
    """Make the visited regime known and current. If there is no room, the least recent goes."""
    if count_known(bank) >= bank.n_regimes - ON_TRIAL:
        oldest = bank.current
        for index in range(bank.n_regimes):
            regime = bank.regimes[index]
            if regime.is_known and regime.last_used < bank.regimes[oldest].last_used:
                oldest = index
        forget_regime(bank.regimes[oldest])
    bank.regimes[bank.visited].is_known = True
    bank.regimes[bank.visited].until_refresh = 0
    bank.current = bank.visited
    bank.visited = NONE
