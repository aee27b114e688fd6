"""Start again on a channel that turns out to be of another kind: a level, a counter or an angle."""

from eigenstream.kernels.language import across, kernel, lanes, where
from eigenstream.kernels.monitor.bank import NONE
from eigenstream.kernels.monitor.channels import forget_channel
from eigenstream.kernels.monitor.detector import Detector
from eigenstream.kernels.monitor.lessons import forget_regime, is_newcomer
from eigenstream.kernels.monitor.meters import COUNTER_RISES


@kernel
def start_again(state: Detector, i: int) -> None:
    """Forget all about one channel. The next refresh clears its covariances with the others."""
    forget_channel(state.channels, i)
    for index in range(state.bank.n_regimes):
        regime = state.bank.regimes[index]
        if regime.is_known:
            regime.weights[i] = 0
            regime.mean[i] = 0
            regime.unit[i] = 0
            regime.longest_still[i] = 0
            regime.until_refresh = 0
        elif regime.weight > 0:
            forget_regime(regime)
    state.bank.visited = NONE


@kernel
def review_counters(state: Detector, admits_new: bool) -> None:
    """Find the channels that have shown themselves to be counters, or not to be."""
    meters = state.meters
    regime = state.bank.regimes[state.bank.current]
    due = state.bank.work.unknown
    changes = 0.0
    for i in lanes(meters.rises):
        has_risen = where(meters.rises[i] >= COUNTER_RISES, 1, 0)
        due[i] = meters.is_counter[i] * (1 - has_risen)
        is_admitted = 1 if admits_new else is_newcomer(regime, i)
        due[i] += is_admitted * (1 - meters.is_counter[i]) * has_risen
        changes += due[i]
    if across(changes) <= 0:
        return
    for i in range(len(meters.rises)):
        if due[i] > 0:
            meters.is_counter[i] = 1 - meters.is_counter[i]
            meters.surplus[i] = 0
            start_again(state, i)


@kernel
def review_angles(state: Detector) -> None:
    """Find the angles whose earlier crossings were learnt as steps, and those that were none."""
    meters = state.meters
    new = 0.0
    for i in lanes(meters.turn):
        new += abs(meters.next_turn[i] - meters.turn[i])
    if across(new) <= 0:
        return
    for i in range(len(meters.turn)):
        span = state.channels.high[i] - state.channels.low[i]
        if meters.next_turn[i] < meters.turn[i] or meters.turn[i] < meters.next_turn[i] < 2 * span:
            start_again(state, i)


@kernel
def restart_inputs(state: Detector) -> bool:
    """Start again on inputs that have left their one value, and tell whether there were any.

    The rest did not follow, and the few samples since would only tie them to it by chance.
    """
    regime = state.bank.regimes[state.chosen]
    has_moved = False
    if regime.levels.has_inputs:
        for i in range(len(regime.unit)):
            is_constant = regime.unit[i] <= 0 and regime.weights[i] >= regime.warmup
            if state.channels.is_input[i] > 0 and is_constant and abs(regime.levels.sample[i]) > 0:
                start_again(state, i)
                has_moved = True
    return has_moved
