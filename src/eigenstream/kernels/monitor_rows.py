"""What a host asks of a monitor: to go through rows of any kind, and to fill their gaps."""

from eigenstream.kernels.language import Matrix, RealMatrix, RealVector, Vector, kernel, lanes
from eigenstream.kernels.monitor.bank import likeliest_regime
from eigenstream.kernels.monitor.detector import Detector, judge
from eigenstream.kernels.monitor.loop import monitor_sample, release_closed
from eigenstream.kernels.monitor.meters import nearest_angle, read

#: A row's kind, beside 0 for a normal one: judged but not learnt; neither; and judged without a
#: trace. `AFTER_BREAK` is added where rows are missing before it.
FAULT, IGNORE, TRIED, AFTER_BREAK = 1, 2, 3, 4


@kernel
def write_reading(state: Detector, out: RealVector) -> None:
    """Write the judged sample's score, limit, T² and Q, unless the monitor is warming up."""
    if not state.is_warming:
        out[0] = state.score
        out[1] = state.score_limit
        out[2] = state.parts.t2
        out[3] = state.parts.q


@kernel
def monitor_row(state: Detector, row: Vector, kind: int, out: RealVector) -> None:
    """Treat a row as its kind asks. A fault is ignored where it would be taken for normal."""
    meters = state.meters
    channels = state.channels
    if kind >= AFTER_BREAK:
        kind -= AFTER_BREAK
        for i in lanes(meters.age):
            meters.age[i] *= 1 - meters.is_counter[i]
    if kind == IGNORE or (kind == FAULT and (state.is_fitting or state.age < state.warmup)):
        release_closed(state)
        for i in lanes(meters.age):  # the next row is no step from the last
            meters.age[i] = 0
            channels.absent[i] = max(channels.absent[i], 1)
        state.seen += 1
    else:
        monitor_sample(state, row, kind != FAULT)
        write_reading(state, out)
        if kind == FAULT:  # it does not count towards a new regime
            state.streak = min(state.streak, 2)


@kernel
def monitor_rows(state: Detector, rows: Matrix, kinds: RealVector, readings: RealMatrix) -> int:
    """Go through rows until one closes an event. Return its index, or else the rows' count."""
    for t in range(len(rows)):
        if kinds[t] == TRIED:
            judge(state, rows[t])
            write_reading(state, readings[t])
        else:
            monitor_row(state, rows[t], int(kinds[t]), readings[t])
            if state.n_closed > 0:
                return t
    return len(rows)


@kernel
def impute_rows(state: Detector, rows: Matrix) -> None:
    """Replace each gap by what the likeliest regime expects, given the rest of its row.

    Rows need not follow each other, so a counter has no rate here, and keeps its last value.
    """
    meters = state.meters
    for t in range(len(rows)):
        read(meters, state.channels, rows[t], True)
        for i in lanes(meters.is_counter):
            state.channels.usable[i] *= 1 - meters.is_counter[i]
        index = likeliest_regime(state.bank, state.channels)
        regime = state.bank.regimes[index]
        for i in range(len(regime.unit)):
            if meters.is_shown[i] <= 0 and meters.is_counter[i] > 0:
                rows[t][i] = meters.shown[i]
            elif meters.is_shown[i] <= 0 and regime.weights[i] > 0:
                offset = regime.mean[i] + regime.unit[i] * regime.levels.sample[i]
                centre = 0.5 * meters.turn[i] if meters.shown[i] >= 0 else 0
                rows[t][i] = nearest_angle(regime.anchor[i] + offset, centre, meters.turn[i])
