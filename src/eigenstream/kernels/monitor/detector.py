"""A monitor's whole state, and its judgement of a sample."""

from eigenstream.kernels.language import Counter, Real, Vector, exp, kernel
from eigenstream.kernels.monitor.bank import PLAUSIBLE, Bank, is_switching, likeliest_regime
from eigenstream.kernels.monitor.channels import Channels, read
from eigenstream.kernels.monitor.events import Alarms, Span, find_jumps
from eigenstream.kernels.monitor.limit import Limit, log_score, margin, severity_of, usual_score
from eigenstream.kernels.monitor.outages import Outages, find_outages
from eigenstream.kernels.monitor.score import Score, clear_averages, keep_averages, measure
from eigenstream.kernels.passes import clear
from eigenstream.kernels.state import State, scratch, setting, stored

MOST_MEMORY = 10_000_000.0  # float32 counts samples exactly up to here
MILD = 0.1  # an alarm less far past the ceiling may be drift, which its regime goes on learning
ALONE_MARGINS = 2.0  # how far above the usual one sample's levels must be to alarm at once
LONGEST_TAIL = 1.0  # the average keeps at most this above the limit, so alarms end with their cause
WARMUP_CEILING = 2.0  # the most that a log score counts for until the limit is calibrated
LONGEST_SWITCH = 5.0  # in `smoothing`s: the time that a plant may take from one regime to another
FAR = 4.0  # times the most T² that is ordinary
RECOVERY = 0.7  # in an alarm, a step that cuts T² to this share is the plant's return, not a jump


class Detector(State):
    """All that a monitor knows. Spans of time are counted in samples."""

    warmup: Real = setting()
    smoothing: Real = setting()
    memory: Real = setting()
    relearn_after: int = setting()  # 0 for never
    adapts: bool = setting()
    is_fitting: bool = setting()  # every sample is known to be normal
    deadband: Real = setting()  # once an alarm stands, its limit falls to this share of the margin

    channels: Channels = stored()
    bank: Bank = stored()
    parts: Score = stored()
    limit: Limit = stored()
    event: Span = stored()  # the alarm in progress, or else the last
    alarms: Alarms = stored()
    outages: Outages = stored()
    smoothed: Real = stored()  # the log score's EWMA
    last_t2: Real = stored()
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
    trust: Real = scratch()  # 0 if the sample before was in another: that step is no news
    gaps: Real = scratch()
    is_switching: bool = scratch()
    is_blank: bool = scratch()  # there is nothing to judge, so the average stays as it is
    is_warming: bool = scratch()
    is_alarm: bool = scratch()
    is_mild: bool = scratch()  # normal, or an alarm by less than MILD
    value: Real = scratch()  # the sample's own log score
    ceiling: Real = scratch()  # the limit on the log score, outside an alarm
    score: Real = scratch()
    score_limit: Real = scratch()


@kernel
def smooth(state: Detector, average: Real, value: Real) -> Real:
    """An EWMA after one more value. Its noise is that of a mean of ``smoothing`` values."""
    return average + 2 / (state.smoothing + 1) * (value - average)


@kernel
def find_value(state: Detector, usual: Real) -> None:
    """Choose the sample's regime, and find its log score and the ceiling."""
    bank = state.bank
    state.chosen = likeliest_regime(bank, state.channels)
    state.trust = 1 if state.chosen == bank.current else 0
    regime = bank.regimes[state.chosen]
    energy = measure(state.parts, regime, state.channels, bank.work, state.trust, usual)
    state.value = log_score(energy)
    state.ceiling = state.limit.mean + margin(state.limit, usual, regime.n_varying)
    state.is_switching = state.value > state.ceiling and is_switching(bank, state.chosen)
    state.is_blank = (
        state.gaps >= len(regime.unit)
        or (regime.gaps >= regime.n_varying and regime.energy <= 0)
        or (state.is_switching and state.switching < LONGEST_SWITCH * state.smoothing)
    )
    if state.is_blank:
        state.value = state.smoothed


@kernel
def judge(state: Detector, sample: Vector) -> None:
    """Score a sample and set its limit. Nothing is learnt."""
    state.is_warming = state.age < state.warmup
    state.gaps = read(state.channels, sample, state.streak == 1)
    state.outages.is_any = False
    if not (state.is_warming or state.is_fitting):
        find_outages(state.outages, state.bank.regimes[state.bank.current], state.channels)
    usual = usual_score(state.limit)
    find_value(state, usual)

    # The average is slow, so levels that are far off, or a jump, need not wait for it. Their
    # severity still does, so that a lone outlier ranks below a lasting fault.
    regime = state.bank.regimes[state.chosen]
    mean = state.limit.mean
    worst = smooth(state, state.smoothed, state.value)
    if state.value > state.ceiling and not state.is_blank:
        levels = log_score((regime.energy + usual * regime.gaps) / regime.n_varying)
        alone = mean + (min(state.value, levels) - mean) / ALONE_MARGINS
        worst = max(worst, min(alone, state.ceiling + MILD))
    jumps = find_jumps(state.alarms, regime, state.channels)
    is_return = state.streak > 0 and regime.energy < RECOVERY * state.last_t2
    if jumps > 0 and (state.is_blank or state.trust <= 0 or is_return):
        clear(state.alarms.jumps)
    elif jumps > 0:
        worst = max(worst, state.ceiling + MILD)

    bound = state.ceiling
    if state.streak > 1:
        bound = mean + state.deadband * (state.ceiling - mean)
    state.score_limit = exp(bound)
    state.score = state.score_limit * severity_of(worst - bound)
    state.is_alarm = not state.is_warming and state.score > state.score_limit
    state.is_mild = worst < state.ceiling + MILD


@kernel
def remember(state: Detector) -> None:
    """Take the judged sample into the averages."""
    if state.is_warming:
        state.value = min(state.value, WARMUP_CEILING)
    # When levels come back from far off, the averages would only prolong the alarm.
    ordinary = 2 * state.bank.regimes[state.chosen].n_varying + PLAUSIBLE
    is_over = state.parts.t2 < ordinary and state.last_t2 > FAR * ordinary
    if is_over:
        state.smoothed = min(state.smoothed, state.ceiling)
        state.value = min(state.value, state.ceiling)
    if state.is_alarm and state.streak == 0:  # if it is a lone outlier, its alarm ends with it
        state.value = min(state.value, state.ceiling)
    else:
        state.bank.current = state.chosen
        if state.is_blank or is_over:
            clear_averages(state.parts)
        else:
            keep_averages(state.parts)
    state.smoothed = smooth(state, state.smoothed, state.value)
    if not state.is_warming:
        state.smoothed = min(state.smoothed, state.ceiling + LONGEST_TAIL)
    state.streak = min(state.streak + 1, MOST_MEMORY) if state.is_alarm else 0
    switching = state.switching + (1 if state.is_switching else -1)
    state.switching = min(max(switching, 0), 2 * LONGEST_SWITCH * state.smoothing)
    state.last_t2 = state.parts.t2
    state.bank.regimes[state.bank.current].last_used = state.seen
