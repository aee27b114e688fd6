"""The regimes that a monitor remembers, and those on trial, which learn during alarms."""

from eigenstream.kernels.language import Real, across, kernel, lanes, rounded
from eigenstream.kernels.monitor.channels import Channels
from eigenstream.kernels.monitor.gaussian import Workspace
from eigenstream.kernels.monitor.lessons import forget_regime, learn_regime
from eigenstream.kernels.monitor.refresh import refresh
from eigenstream.kernels.monitor.regime import (
    PLAUSIBLE,
    USUAL_RANGE,
    Regime,
    find_innovations,
    is_plausible,
    is_stale,
    judge_innovations,
    judge_levels,
    standardised,
)
from eigenstream.kernels.passes import copy, dot
from eigenstream.kernels.state import State, setting, stored

NONE = -1
ESTABLISHED = 100.0  # the samples that a regime on trial needs before it can tell what is plausible
ON_THE_WAY = 0.8  # the share of a deviation that must point to another regime, during a switch


class Bank(State):
    """All the regimes."""

    n_regimes: int = setting()  # one more than may be known; any free place can hold a trial
    smoothing: Real = setting()
    regimes: list[Regime] = stored("n_regimes")
    current: int = stored()  # the known regime that the plant is in, or is nearest to
    visited: int = stored()  # the regime on trial that this alarm teaches
    misfits: Real = stored()  # consecutive samples that are implausible under that regime
    work: Workspace = stored()


@kernel
def cost_of(regime: Regime) -> Real:
    """−2·log likelihood of the sample that a regime last judged, inputs and all."""
    return regime.energy + regime.input_energy + regime.log_volume


@kernel
def surprise(bank: Bank, index: int, channels: Channels) -> Real:
    """Judge the readings' levels under one regime, and return their cost."""
    regime = bank.regimes[index]
    if is_stale(regime, channels):
        refresh(regime, channels, bank.work)
    judge_levels(regime, channels, bank.work)
    return cost_of(regime)


@kernel
def nearest_regime(bank: Bank) -> int:
    """The known regime that most channels fit. A likelihood would go by the few faulty ones."""
    best = bank.current
    least = -1.0
    for index in range(bank.n_regimes):
        regime = bank.regimes[index]
        if regime.is_known:
            misfit = 0.0
            for i in lanes(regime.unit):
                square = regime.levels.sample[i] * regime.levels.sample[i]
                misfit += square / (square + USUAL_RANGE * USUAL_RANGE)
            cost = across(misfit) + (0 if index == bank.current else 0.5)
            if least < 0 or cost < least:
                best = index
                least = cost
    return best


@kernel
def likeliest_regime(bank: Bank, channels: Channels) -> int:
    """The known regime that best explains the readings."""
    best = NONE
    least = 0.0
    for index in range(bank.n_regimes):
        if bank.regimes[index].is_known:
            cost = surprise(bank, index, channels)
            if index == bank.current:  # another must lead by more than chance gives
                cost -= bank.regimes[index].n_varying + PLAUSIBLE
            if best == NONE or cost < least:
                best = index
                least = cost
    return best if is_plausible(bank.regimes[best]) else nearest_regime(bank)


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
            if 0 < ON_THE_WAY * along < length and along / length * along > least:
                return True
    return False


@kernel
def is_full(bank: Bank) -> bool:
    """Whether as many regimes are known as may be."""
    count = 0
    for index in range(bank.n_regimes):
        if bank.regimes[index].is_known:
            count += 1
    return count >= bank.n_regimes - 1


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
    bank.misfits = 0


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
            is_likelier = cost < cost_of(known)
            # A young regime discounts every energy, which must not win it another fault's samples.
            is_close = regime.energy < regime.maturity * PLAUSIBLE * regime.n_varying
            is_match = is_plausible(regime) if index == before else is_likelier and is_close
            if is_match and (match == NONE or regime.met > bank.regimes[match].met):
                match = index
    if match != NONE:
        bank.visited = match
        bank.misfits = 0
    elif before == NONE:
        start_trial(bank)
    elif bank.regimes[before].weight >= ESTABLISHED:
        bank.misfits += 1
        if bank.misfits < bank.smoothing:
            return
        start_trial(bank)

    regime = bank.regimes[bank.visited]
    if match == NONE:  # a young one needs no inverse yet, and an older one has just had its turn
        judge_levels(regime, channels, bank.work)
    trust = 1.0 if bank.visited == before else 0.0  # the step into a regime is not part of it
    find_innovations(regime, channels, bank.work, trust)
    judge_innovations(regime, bank.work)
    learn_regime(regime, channels, bank.work, trust, 1, memory)
    regime.met += 1
    regime.stay += 1


@kernel
def least_recent(bank: Bank) -> int:
    """The known regime that has to make room for another, or NONE if there is room."""
    oldest = bank.current
    for index in range(bank.n_regimes):
        regime = bank.regimes[index]
        if regime.is_known and regime.last_used < bank.regimes[oldest].last_used:
            oldest = index
    return oldest if is_full(bank) else NONE
