"""The anomaly monitor's loop: judge a sample, then decide what to learn from it.

Four tests share one model. *Sudden* takes each sample's score alone, and *sustained* averages the
scores. *Shift* averages the whitened sample itself, and *bias* the readings' residual.
"""

from eigenstream.kernels.language import (
    Counter,
    Matrix,
    Real,
    RealMatrix,
    RealVector,
    Vector,
    exp,
    kernel,
    lanes,
)
from eigenstream.kernels.monitor.balance import Balance, learn_balance, weigh
from eigenstream.kernels.monitor.channels import (
    Channels,
    advance,
    learn_channels,
    read,
    recentre,
    standardise,
)
from eigenstream.kernels.monitor.events import Episode, record_alarm
from eigenstream.kernels.monitor.limits import (
    Limit,
    excess,
    forget_limit,
    learn_limit,
    log_score,
    usual_score,
)
from eigenstream.kernels.monitor.offsets import (
    Offsets,
    forget_offsets,
    learn_offsets,
    offset_excess,
)
from eigenstream.kernels.monitor.subspace import (
    Gaussian,
    complete,
    forget_subspace,
    learn_noise,
    learn_subspace,
    whiten,
)
from eigenstream.kernels.passes import copy, dot
from eigenstream.kernels.state import State, scratch, setting, stored

# What a sample did to the event.
NOTHING_CLOSED = 0
EVENT_CLOSED = 1
NEW_REGIME = 2

# When each part starts to learn, as a share of the warm-up: once those that it rests on are sound.
SUBSPACE_START = 0.0625
BALANCE_START = 0.15
VARIANCES_START = 0.25
LIMITS_START = 0.5
CALIBRATED = 0.55  # from here the sudden limit can tell an outlier

SUDDEN_MARGIN = 2.0  # standard deviations added for one sample alone, as real tails are heavy
BIAS_MARGIN = 0.5  # and for the readings' residual, which wanders
ALARM_WEIGHT = 0.6  # how much an alarm counts toward the limits, beside a normal sample


class Detector(State):
    """All that a monitor knows. Spans of time are counted in samples."""

    warmup: Real = setting()
    threshold: Real = setting()
    smoothing: Real = setting()
    memory: Real = setting()
    relearn_after: int = setting()  # 0 for never
    chance: Real = setting()  # 2/n, the variance of the log score on white Gaussian noise

    channels: Channels = stored()
    model: Gaussian = stored()
    balance: Balance = stored()
    sudden: Limit = stored()
    sustained: Limit = stored()
    shift: Offsets = stored()
    bias: Offsets = stored()
    event: Episode = stored()
    smoothed: Real = stored()  # the average log score
    age: Real = stored()  # samples learnt in this regime
    pause: Real = stored()  # samples until learning resumes
    outliers: int = stored()  # samples in a row past the sudden limit, up to 2
    seen: Counter = stored()

    innovations: Vector = scratch("n")
    gaps: Real = scratch()
    is_warming: bool = scratch()
    is_alarm: bool = scratch()
    is_outlier: bool = scratch()
    is_lasting: bool = scratch()  # a test that averages is past its limit
    score: Real = scratch()
    limit: Real = scratch()


@kernel
def judge(state: Detector, sample: Vector) -> None:
    """Score a sample and set its limit. Nothing that is stored changes."""
    state.gaps = read(state.channels, sample)
    if standardise(state.channels, state.outliers == 1, state.innovations) > 0:
        complete(state.model, state.channels.trust, state.innovations)
    weigh(state.balance, state.channels, state.model, state.gaps > 0, state.innovations)
    # A filled gap adds nothing to the energy, so it counts as the usual amount.
    energy = whiten(state.model, state.innovations)
    value = log_score((energy + state.gaps * usual_score(state.sudden)) / len(state.innovations))

    chance = state.chance
    calibration = state.age - LIMITS_START * state.warmup
    is_calibrated = state.age > CALIBRATED * state.warmup
    sudden = excess(state.sudden, value, state.threshold + SUDDEN_MARGIN, chance)
    state.is_outlier = is_calibrated and sudden > 0
    if is_calibrated:
        value = min(value, state.sudden.bound - state.sudden.deviation)

    # A lone outlier stays out of the averages, so its alarm ends with it.
    weight = 0 if state.is_outlier and state.outliers == 0 else 1 / state.smoothing
    smoothed = state.smoothed + weight * (value - state.smoothed)
    sustained = excess(
        state.sustained, smoothed, state.threshold, chance / (2 * state.smoothing - 1)
    )
    # Slow averages give few independent values, so their young limits are held wider.
    caution = 1 + 5 * state.smoothing / max(calibration, 1)
    observed = state.channels.observed
    threshold = caution * state.threshold
    shift = offset_excess(state.shift, 0.5 * weight, threshold, observed, state.model.whitened)
    threshold += caution * BIAS_MARGIN
    bias = offset_excess(state.bias, 0.5 * weight, threshold, observed, state.balance.standardised)
    lasting = max(sustained, max(shift, bias))

    state.is_warming = state.age < state.warmup
    state.is_lasting = not state.is_warming and lasting > 0
    state.limit = exp(state.sustained.bound)
    state.score = state.limit * exp(max(sudden, lasting))
    state.is_alarm = not state.is_warming and state.score > state.limit


@kernel
def learn_limits(state: Detector, weight: Real) -> None:
    """Move the limits toward the latest scores."""
    learn_limit(state.sudden, weight, True)
    learn_limit(state.sustained, weight, not state.is_warming)
    learn_limit(state.shift.limit, weight, not state.is_warming)
    learn_limit(state.bias.limit, weight, not state.is_warming)


@kernel
def learn_normal(state: Detector) -> None:
    """Learn the judged sample, or the share of it that a plausible one would have."""
    state.age += 1
    one_minus_beta = 1 / state.memory
    size = 10 * len(state.innovations)
    share = size / max(dot(state.innovations, state.innovations), size)
    if state.age > CALIBRATED * state.warmup:
        usual = state.sudden.mean + 3 * state.sudden.deviation
        share = min(share, exp(usual - state.sudden.value))

    observed = state.channels.observed
    balanced = state.age - BALANCE_START * state.warmup
    if balanced >= 1:
        learn_balance(state.balance, max(1 / balanced, one_minus_beta), share, observed)
    settled = state.age - VARIANCES_START * state.warmup
    if settled >= 1:
        learn_noise(state.model, max(2 / (settled + 1), one_minus_beta), share, state.gaps)
        learn_offsets(state.shift, max(1 / settled, one_minus_beta), observed)
        learn_offsets(state.bias, max(1 / settled, one_minus_beta), observed)
    calibration = state.age - LIMITS_START * state.warmup
    if calibration >= 1:
        learn_limits(state, max(1 / calibration, one_minus_beta))
    if state.channels.weight > SUBSPACE_START * state.warmup:
        learn_subspace(state.model, one_minus_beta, share, state.innovations)
    learn_channels(state.channels, state.memory, state.warmup)


@kernel
def add_blame(state: Detector) -> None:
    """Share out an alarm among the channels that were observed."""
    whitened = state.model.whitened
    imbalance = state.balance.standardised
    for i in lanes(whitened):
        now = whitened[i] * whitened[i] + imbalance[i] * imbalance[i]
        lately = state.shift.scores[i] + state.bias.scores[i]
        state.event.blame[i] += state.channels.observed[i] * now + lately


@kernel
def start_regime(state: Detector) -> None:
    """Forget what was normal, and warm up again."""
    recentre(state.channels)
    forget_subspace(state.model)
    forget_limit(state.sudden)
    forget_limit(state.sustained)
    forget_offsets(state.shift)
    forget_offsets(state.bias)
    state.smoothed = 0
    state.age = 0
    state.pause = 0


@kernel
def monitor_sample(state: Detector, sample: Vector) -> int:
    """Judge a sample, learn it if it is normal, and tell whether it closed the event."""
    judge(state, sample)
    event = state.event
    is_alarm = state.is_alarm
    state.smoothed = state.sustained.value
    copy(state.shift.next_average, state.shift.average)
    copy(state.bias.next_average, state.bias.average)
    state.outliers = min(state.outliers + 1, 2) if state.is_outlier else 0
    state.pause = state.smoothing if state.is_lasting else max(state.pause - 1, 0)

    status = NOTHING_CLOSED
    if is_alarm:
        record_alarm(event, state.seen, state.score, state.limit)
        add_blame(state)
        if state.relearn_after > 0 and event.end - event.start + 1 >= state.relearn_after:
            status = NEW_REGIME
    elif event.is_open and state.seen - event.end >= state.smoothing:
        status = EVENT_CLOSED

    if status == NEW_REGIME:
        start_regime(state)
    elif state.pause > 0 or (is_alarm and state.outliers > 1):
        # Limits that saw only what passed them would tighten for ever.
        if is_alarm and event.end - event.start < state.warmup:
            learn_limits(state, ALARM_WEIGHT / state.memory)
    elif state.gaps < len(state.innovations):
        learn_normal(state)
    advance(state.channels, state.innovations)
    state.seen += 1
    if status != NOTHING_CLOSED:
        event.is_open = False
    return status


@kernel
def write_reading(state: Detector, out: RealVector) -> None:
    """Write the judged sample's score, limit, T² and Q, unless the monitor is warming up."""
    if not state.is_warming:
        out[0] = state.score
        out[1] = state.limit
        out[2] = state.model.inside
        out[3] = state.model.outside


@kernel
def monitor_rows(state: Detector, rows: Matrix, readings: RealMatrix, learns: bool) -> int:
    """Go through rows until one closes an event, and return the status of the last."""
    for t in range(len(rows)):
        status = NOTHING_CLOSED
        if learns:
            status = monitor_sample(state, rows[t])
        else:
            judge(state, rows[t])
        write_reading(state, readings[t])
        if status != NOTHING_CLOSED:
            return status
    return NOTHING_CLOSED
