"""Follow an alarm: open an event for each new fault, and gather its evidence."""

from eigenstream.kernels.language import Real, across, kernel, lanes, where
from eigenstream.kernels.monitor.bank import NONE
from eigenstream.kernels.monitor.blame import (
    RIVAL,
    blame_distances,
    blame_largest,
    expect_levels,
    keep_evidence,
    note_movers,
    settle_blame,
    share_blame,
)
from eigenstream.kernels.monitor.channels import FAR, largest_of, positive, ratio
from eigenstream.kernels.monitor.detector import MOST_MEMORY, Detector, is_any_held, smooth
from eigenstream.kernels.monitor.events import (
    NOISY,
    OPEN,
    QUIET,
    SIGNIFICANT,
    extend,
    extend_events,
    oldest_open,
    open_event,
    set_aside,
)
from eigenstream.kernels.monitor.gaussian import apply_precision
from eigenstream.kernels.monitor.limit import log_score
from eigenstream.kernels.monitor.regime import deviation
from eigenstream.kernels.passes import dot


@kernel
def find_break(state: Detector) -> None:
    """Where Q suddenly rises in an alarm, give a jump to the channels that best explain it."""
    regime = state.bank.regimes[state.chosen]
    work = state.bank.work
    has_risen = state.parts.q > 2 * state.alarms.usual_q + FAR * SIGNIFICANT
    if not has_risen or state.parts.t2 < state.last_t2:
        return
    for i in lanes(work.direction):
        work.direction[i] = regime.is_predicted[i] * (regime.levels.sample[i] - work.recent[i])
    apply_precision(regime.innovations, work, work.direction, work.gradient)
    for i in lanes(work.gradient):
        size = ratio(work.gradient[i] * work.gradient[i], regime.innovations.diagonal[i])
        work.product[i] = size * abs(work.direction[i]) * (1 - state.channels.is_input[i])
    most = largest_of(work.product)
    for i in lanes(work.gradient):
        is_best = positive(work.product[i] - RIVAL * most)
        state.signs.jumps[i] = max(state.signs.jumps[i], is_best)


@kernel
def new_signs(state: Detector, is_young: bool) -> Real:
    """Drop the jumps that an open event accounts for, and return the sum of the new signs."""
    regime = state.bank.regimes[state.chosen]
    signs = state.signs
    total = 0.0
    for i in lanes(signs.jumps):  # an event's own channel counts only if it gets suddenly worse
        before = abs(deviation(regime, i, state.channels.origin[i]))
        is_worse = positive(abs(deviation(regime, i, state.channels.reading[i])) - before)
        is_free = 1 - state.alarms.aside[i]
        signs.jumps[i] *= max(is_free, 0 if is_young else is_worse)
        total += signs.jumps[i] + is_free * signs.strays[i]
    return across(total)


@kernel
def blame_score(state: Detector) -> None:
    """Blame the largest part of the score on its channels. A later event goes by levels alone."""
    alarms = state.alarms
    event = alarms.events[alarms.newest]
    parts = state.parts
    regime = state.bank.regimes[state.chosen]
    is_first = alarms.newest == oldest_open(alarms, NONE)
    largest = max(parts.t2, parts.q) if is_first else parts.t2
    # The averages decide only where the sample alone would not tell.
    is_plain = largest > 2 * (regime.n_varying + SIGNIFICANT) or not is_first
    if (
        not is_plain
        and state.parts.spread > state.spread_ceiling
        and parts.bias_energy < 2 * largest + SIGNIFICANT
    ):
        blame_largest(event, parts.spreads)
        for i in lanes(event.manner):
            manner = where(parts.next_excess[i] > 0, NOISY, QUIET)
            event.manner[i] = where(
                parts.spreads[i] > SIGNIFICANT + parts.biases[i] * FAR, manner, event.manner[i]
            )
    elif not is_plain and parts.bias_energy > largest:
        blame_largest(event, parts.biases)
    elif largest > parts.t2:
        share_blame(alarms, regime, state.channels, regime.innovations, state.bank.work)
    else:
        share_blame(alarms, regime, state.channels, regime.levels, state.bank.work)


@kernel
def gather_evidence(state: Detector) -> None:
    """Add a sample to the evidence of the newest event."""
    alarms = state.alarms
    event = alarms.events[alarms.newest]
    regime = state.bank.regimes[state.chosen]
    if not alarms.is_jump:
        blame_score(state)
    set_aside(alarms, alarms.newest)
    if not state.is_input_stepping:
        note_movers(alarms, regime, state.channels)
    for i in lanes(event.blame):
        sign = state.signs.jumps[i] + (1 - alarms.aside[i]) * state.signs.strays[i]
        event.blame[i] += SIGNIFICANT * SIGNIFICANT * sign
        event.moved[i] = where(sign > 0, 1, event.moved[i])
    settle_blame(event)
    of_others = expect_levels(alarms, regime, state.bank.work, alarms.newest)
    unexplained = expect_levels(alarms, regime, state.bank.work, NONE)
    blame_distances(alarms, regime, state.bank.work, FAR * max(of_others - unexplained, 0))
    settle_blame(event)
    keep_evidence(alarms, regime, state.channels, state.meters)
    is_any_held(state)


@kernel
def follow_alarm(state: Detector) -> None:
    """Add an alarming sample to the open events, and open one if it shows a new fault.

    A new fault is a sign in a channel that no event has, or levels that turn abnormal even with
    the events' channels set aside.
    """
    alarms = state.alarms
    regime = state.bank.regimes[state.chosen]
    now = state.seen
    set_aside(alarms, NONE)
    is_first = state.event.status != OPEN
    is_young = now - alarms.events[alarms.newest].start < int(state.smoothing)
    is_jump = new_signs(state, is_young) > 0 and not is_young
    if not (is_first or is_young or is_jump):
        find_break(state)
        is_jump = largest_of(state.signs.jumps) > 0
    is_armed = alarms.calm >= state.smoothing
    level_ceiling = state.limit.mean + 1.5 * (state.ceiling - state.limit.mean)
    if is_first or is_jump or (is_armed and alarms.unexplained > level_ceiling):
        open_event(alarms, now, is_jump and not is_first)
        alarms.unexplained = state.limit.mean
        is_young = True
    if is_young:
        alarms.usual_q = max(0 if is_first else alarms.usual_q, state.parts.q)
    alarms.usual_q = smooth(state, alarms.usual_q, state.parts.q)
    extend(state.event, now, state.score, state.score_limit)
    if is_young:
        gather_evidence(state)

    freedom = max(regime.n_varying - regime.gaps - dot(alarms.aside, alarms.aside), 1)
    value = log_score(state.unexplained / freedom)
    alarms.unexplained = smooth(state, alarms.unexplained, value)
    if alarms.unexplained < level_ceiling:
        alarms.calm = min(alarms.calm + 1, MOST_MEMORY)
    elif alarms.calm < state.smoothing:
        alarms.calm = 0
    extend_events(alarms, now, state.score, state.score_limit, is_young)
