"""A monitor's whole state, and its judgement of a sample."""

from eigenstream.kernels.language import Counter, Real, Vector, exp, kernel
from eigenstream.kernels.monitor.bank import (
    NONE,
    Bank,
    is_switching,
    likeliest_regime,
)
from eigenstream.kernels.monitor.blame import check_channels, expect_levels, has_bias, own_energy
from eigenstream.kernels.monitor.channels import FAR, Channels
from eigenstream.kernels.monitor.events import N_EVENTS, OPEN, Alarms, Span, set_aside
from eigenstream.kernels.monitor.limit import (
    NEARLY,
    Limit,
    margin,
    severity_of,
    spread_margin,
    usual_score,
)
from eigenstream.kernels.monitor.meters import Meters, read
from eigenstream.kernels.monitor.outages import Outages, find_outages
from eigenstream.kernels.monitor.regime import ordinary_energy
from eigenstream.kernels.monitor.score import Score, clear_averages, keep_averages, measure
from eigenstream.kernels.monitor.signs import (
    Signs,
    break_bound,
    find_jumps,
    find_strays,
    has_break,
    is_input_stepping,
    is_on_the_move,
)
from eigenstream.kernels.passes import clear, dot
from eigenstream.kernels.state import State, scratch, setting, stored

MOST_MEMORY = 10_000_000.0  # float32 counts samples exactly up to here
PRESENT = 0.35  # a sample's own share in what is judged; the rest is the EWMA of those before it
SURE = 0.1  # a log score this far past the ceiling opens an event; a channel's own sign counts so
LONGEST_TAIL = 0.5  # the average keeps at most this above the limit, so alarms end with their cause
LONGEST_SWITCH = 5.0  # in `smoothing`s: the time that a plant may take from one regime to another


class Detector(State):
    """All that a monitor knows. Spans of time are counted in samples."""

    warmup: Real = setting()
    smoothing: Real = setting()
    memory: Real = setting()
    relearn_after: int = setting()  # 0 for never
    is_unattended: bool = setting()  # whatever lasts that long becomes normal
    adapts: bool = setting()
    is_fitting: bool = setting()  # every sample is known to be normal

    meters: Meters = stored()
    channels: Channels = stored()
    bank: Bank = stored()
    parts: Score = stored()
    signs: Signs = stored()
    limit: Limit = stored()
    spread_limit: Limit = stored()
    event: Span = stored()  # the alarm in progress, or else the last
    alarms: Alarms = stored()
    outages: Outages = stored()
    has_history: bool = stored()  # it was fitted
    smoothed: Real = stored()  # the log score's EWMA
    last_t2: Real = stored()
    usual_t2: Real = stored()  # its EWMA
    far_off: Real = stored()  # consecutive samples whose levels had twice an ordinary energy
    age: Real = stored()  # samples with a reading, up to the warm-up
    streak: Real = stored()  # alarms in a row
    switching: Real = stored()  # samples spent between regimes, less those spent in one since
    seen: Counter = stored()
    n_filled: Counter = stored()
    n_alarms: Counter = stored()
    n_events: Counter = stored()
    n_regimes: Counter = stored()
    n_closed: int = stored()  # events that the latest sample closed

    chosen: int = scratch()  # the regime that judged the sample
    trust: Real = scratch()  # 0 if the step to it is no news: a switch, a recovery or an input's
    gaps: Real = scratch()
    unexplained: Real = scratch()  # the levels' energy with the open events' channels set aside
    is_switching: bool = scratch()
    is_input_stepping: bool = scratch()
    has_recovered: bool = scratch()  # the levels have just come back from far off
    is_blank: bool = scratch()  # there is nothing to judge, so the average stays as it is
    is_warming: bool = scratch()
    is_alarm: bool = scratch()
    is_mild: bool = scratch()  # normal, or an alarm so slight that it may be drift
    value: Real = scratch()  # the sample's own log score
    blend: Real = scratch()  # that and its EWMA together, which is what the limit judges
    ceiling: Real = scratch()  # the limit on the log score
    spread_ceiling: Real = scratch()
    score: Real = scratch()
    score_limit: Real = scratch()


@kernel
def smooth(state: Detector, average: Real, value: Real) -> Real:
    """An EWMA after one more value. Its noise is that of a mean of ``smoothing`` values."""
    return average + 2 / (state.smoothing + 1) * (value - average)


@kernel
def find_value(state: Detector, usual: Real) -> None:
    """Choose the sample's regime, and find its log score."""
    bank = state.bank
    state.chosen = likeliest_regime(bank, state.channels)
    regime = bank.regimes[state.chosen]
    has_fallen = regime.energy < min(ordinary_energy(regime), state.last_t2 / FAR)
    state.has_recovered = has_fallen and state.far_off >= state.smoothing
    state.is_input_stepping = is_input_stepping(regime, state.channels)
    is_no_news = state.chosen != bank.current or state.switching > 0
    is_no_news = is_no_news or state.has_recovered or state.is_input_stepping
    state.trust = 0 if is_no_news else 1
    state.value = measure(
        state.parts, regime, state.channels, bank.work, state.trust, usual, state.spread_limit.mean
    )
    state.is_switching = (
        state.value > state.ceiling
        and (state.switching > 0 or is_on_the_move(bank.regimes[bank.current], state.channels))
        and is_switching(bank, state.chosen)
    )
    state.is_blank = (
        state.gaps >= len(regime.unit)
        or (regime.gaps >= regime.n_varying and regime.energy <= 0)
        or (state.is_switching and state.switching < LONGEST_SWITCH * state.smoothing)
    )
    if state.is_blank:
        state.value = state.smoothed
    if state.has_recovered:  # the averages would only prolong the alarm
        state.parts.spread = state.spread_limit.mean


@kernel
def has_sign(state: Detector) -> bool:
    """Find the signs that need no average, and tell whether there is any."""
    regime = state.bank.regimes[state.chosen]
    is_judged = state.switching <= 0 and not state.is_blank
    # A break has only to bridge the few samples that the average needs to catch up.
    is_broken = has_break(state.signs, regime, state.channels)
    is_broken = is_broken and is_judged and regime.energy > 2 * state.usual_t2
    is_return = state.streak > 0 and 2 * regime.energy < state.last_t2
    jumps = 0.0
    if is_judged and state.trust > 0 and not is_return:
        jumps = find_jumps(state.signs, regime, state.channels)
    else:
        clear(state.signs.jumps)
    strays = find_strays(state.signs, regime, state.channels, state.meters)
    bias = regime.confidence * state.trust * state.parts.worst_bias
    is_biased = is_judged and bias > break_bound(state.signs, state.signs.record_bias)
    return is_broken or is_biased or jumps + strays > 0


@kernel
def is_any_held(state: Detector) -> bool:
    """Check the open events' channels, and tell whether any has yet to come back."""
    alarms = state.alarms
    regime = state.bank.regimes[state.chosen]
    work = state.bank.work
    # With most channels set aside, one event's would be measured from their means alone.
    set_aside(alarms, NONE)
    is_crowded = 2 * dot(alarms.aside, alarms.aside) > regime.n_varying
    for index in range(N_EVENTS):
        if is_crowded and alarms.events[index].status == OPEN:
            alarms.events[index].energy = expect_levels(alarms, regime, work, index)
    state.unexplained = expect_levels(alarms, regime, work, NONE)
    is_held = False
    for index in range(N_EVENTS):
        if alarms.events[index].status == OPEN:
            event = alarms.events[index]
            if is_crowded:
                event.energy = max(event.energy - state.unexplained, 0)
            else:  # two events' tied channels can seem far off one by one, and be normal together
                event.energy = own_energy(alarms, event, regime, work)
                event.energy = min(event.energy, max(regime.energy - state.unexplained, 0))
            strays = state.signs.strays
            check_channels(alarms, event, regime, state.channels, strays)
            if state.streak == 0 and has_bias(event, state.parts.biases):  # a weak fault stays
                event.is_away = True
            is_held = is_held or event.is_held
    return is_held


@kernel
def judge(state: Detector, sample: Vector) -> None:
    """Score a sample and set its limit. Nothing is learnt."""
    state.is_warming = state.age < state.warmup
    is_trusted = state.is_warming or state.is_fitting
    state.gaps = read(state.meters, state.channels, sample, is_trusted)
    state.outages.is_any = False
    if not is_trusted:
        regime = state.bank.regimes[state.bank.current]
        find_outages(state.outages, regime, state.channels, state.event.status == OPEN)
    usual = usual_score(state.limit)
    state.ceiling = state.limit.mean + margin(state.limit, usual)
    height_of_spread = spread_margin(state.spread_limit)
    height_of_spread = max(height_of_spread, state.signs.record_spread - state.spread_limit.mean)
    if state.event.status == OPEN:
        height_of_spread *= NEARLY
    state.spread_ceiling = state.spread_limit.mean + height_of_spread
    find_value(state, usual)

    earlier = state.limit.mean if state.has_recovered else state.smoothed
    state.blend = earlier + PRESENT * (state.value - earlier)
    worst = state.blend
    if state.event.status != OPEN and not is_trusted:  # or a score about the limit would flap
        worst -= SURE
    # In the mean of three the spread would show too little, so it has a limit of its own too.
    excess = state.parts.spread - state.spread_ceiling
    if excess > 0 and state.bank.regimes[state.chosen].owed <= 0:
        worst = max(worst, state.ceiling + SURE * (1 + excess))
    is_sure = has_sign(state)
    is_held = state.event.status == OPEN and is_any_held(state)
    is_sure = (is_sure and not is_trusted) or is_held
    state.is_mild = worst < state.ceiling + SURE and not is_sure
    if is_sure:  # such alarms still rank by their scores
        worst = max(worst, state.ceiling + SURE * severity_of(state.blend - state.ceiling))
    state.score_limit = exp(state.ceiling)
    state.score = state.score_limit * severity_of(worst - state.ceiling)
    state.is_alarm = not state.is_warming and state.score > state.score_limit


@kernel
def remember(state: Detector) -> None:
    """Take the judged sample into the averages."""
    if state.is_warming:  # until the limit is calibrated, an upset could raise it
        state.value = min(state.value, state.smoothed + 2 * LONGEST_TAIL)
    if state.has_recovered:
        state.smoothed = state.limit.mean
    if state.is_alarm and state.streak == 0 and state.event.status != OPEN:
        state.value = min(state.value, state.ceiling)  # a lone outlier's alarm ends with it
    else:
        state.bank.current = state.chosen
        if state.has_recovered or (state.is_blank and state.is_switching):
            clear_averages(state.parts)
        else:
            keep_averages(state.parts)
    state.smoothed = smooth(state, state.smoothed, state.value)
    if not state.is_warming:
        state.smoothed = min(state.smoothed, state.ceiling + LONGEST_TAIL)
    is_far = state.parts.t2 > 2 * ordinary_energy(state.bank.regimes[state.chosen])
    state.far_off = min(state.far_off + 1, state.smoothing) if is_far else 0
    state.usual_t2 = smooth(state, 0 if state.has_recovered else state.usual_t2, state.parts.t2)
    # In a history, a state that stays about the limit may still need a regime of its own.
    is_near = state.blend - state.limit.mean > NEARLY * (state.ceiling - state.limit.mean)
    goes_on = state.is_alarm or (state.is_fitting and state.streak > 0 and is_near)
    state.streak = min(state.streak + 1, MOST_MEMORY) if goes_on else 0
    switching = state.switching + (1 if state.is_switching else -1 / FAR)
    state.switching = min(max(switching, 0), 2 * LONGEST_SWITCH * state.smoothing)
    state.bank.regimes[state.bank.current].last_used = state.seen
