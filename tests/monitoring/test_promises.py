"""The monitor's five promises, each over many shapes of plant."""

import copy

import numpy as np
import pytest

from eigenstream import Fleet, Monitor
from tests.monitoring.streams import normal_running, plant, pump

plants = pytest.mark.parametrize("seed", range(14))
HISTORY = 2000


def watch(monitor, X):
    """The alarms, and every event in order of its start."""
    readings = monitor.process(X)
    return readings.alarm, sorted(readings.events + monitor.open_events, key=lambda e: e.start)


def started(X, seed, **parameters):
    """A monitor that was fitted to the history, or for odd seeds streamed it; and the rest."""
    monitor = Monitor(**parameters)
    monitor.process(X[:HISTORY]) if seed % 2 else monitor.fit(X[:HISTORY])
    return monitor, X[HISTORY:].copy()


def a_channel(X, random):
    """Its position, its name, and its whole range with either sign."""
    i = int(random.integers(X.shape[1]))
    return i, f"x{i}", np.ptp(X[:HISTORY, i]) * random.choice([-1, 1])


def named(monitor):
    return {channel for event in monitor.open_events for channel in event.channels}


# 1. An event returns only when its channels are back.


@plants
@pytest.mark.parametrize("size", [0.4, 1, 5])
def test_a_step_is_returned_only_once_it_is_gone(seed, size):
    X, random = plant(seed, 5000)
    i, name, span = a_channel(X, random)
    monitor, X = started(X, seed)
    X[500:2500, i] += size * span
    first = monitor.n_samples_seen_ + 500
    _, events = watch(monitor, X)
    own = [e for e in events if name in e.channels and first <= e.start < first + 10]
    assert own or size < 1
    if size >= 1 and own[0].returned and own[0].end < first + 1990:  # it wandered back
        (item,) = (item for item in own[0].evidence if item.channel == name)
        afterwards = np.median(X[own[0].end - first + 501 :][:10, i])
        assert abs(afterwards - item.expected) < 0.5 * abs(item.read - item.expected)
    if size >= 5:
        assert [(e.start, e.returned) for e in own] == [(first, True)]
        assert 1999 <= own[0].end - first < 2030


@pytest.mark.parametrize("seed", range(12))
def test_a_step_in_a_wandering_channel_is_not_taken_for_returned(seed):
    random = np.random.default_rng(seed)
    X = np.column_stack([pump(3300, seed=seed), np.cumsum(random.normal(size=3300))])
    monitor, X = started(X, seed)
    X[1000:, 4] += random.choice([-1, 1]) * random.uniform(100, 300)
    first = monitor.n_samples_seen_ + 1000
    (event,) = (e for e in watch(monitor, X)[1] if e.start == first)
    assert (event.channels[0], event.returned) == ("x4", False)


# 2. Nothing becomes normal unasked.


@plants
@pytest.mark.parametrize("ramp", [1, 2000, 12_000])
def test_after_fit_a_far_reading_stands_however_slowly_it_came(seed, ramp):
    X, random = plant(
        seed, HISTORY + ramp + 1500, widths=(1, 2, 3, 5, 8, 20, 20 + 120 * (ramp < 5000))
    )
    i, name, span = a_channel(X, random)
    monitor, X = started(X, 0)
    X[:, i] += 2.5 * span * np.minimum(np.arange(1, len(X) + 1) / ramp, 1)
    readings = monitor.process(X)
    assert readings.alarm[ramp + 1 :].all()
    assert name in named(monitor)
    assert monitor.n_regimes_ == 0
    assert readings.limit.max() == readings.limit[0]


@plants
def test_only_without_a_history_does_a_state_that_comes_and_goes_become_normal(seed):
    X, random = plant(seed, HISTORY + 6000)
    i, _, span = a_channel(X, random)
    monitor, X = started(X, seed)
    X[np.arange(6000) % 1200 >= 600, i] += 5 * span
    alarms, _ = watch(monitor, X)
    assert monitor.n_regimes_ == seed % 2
    assert alarms[-590:].mean() == pytest.approx(1 - seed % 2, abs=0.03)


@plants
def test_a_state_that_was_never_left_stands_unless_a_number_says_otherwise(seed):
    X, random = plant(seed, HISTORY + 4000)
    i, _, span = a_channel(X, random)
    X[HISTORY + 100 : HISTORY + 120, i] += 5 * span  # a brief foretaste is no visit
    X[HISTORY + 500 :, i] += 5 * span
    monitor, rest = started(X, 1)
    assert watch(monitor, rest)[0][500:].all()
    unattended, rest = started(X, seed, relearn_after=1000)
    assert watch(unattended, rest)[0][1600:].mean() < 0.05
    assert unattended.n_regimes_ == 1


def test_severity_still_follows_the_score_while_one_channel_keeps_up_the_alarm():
    t = np.arange(3000)
    X = np.column_stack([pump(3000), t + 5000 * (t >= 2200)])
    X[2600:, 1] += 0.2  # too little to alarm by itself
    monitor, X = started(X, 0)
    readings = monitor.process(X)
    severity = readings.score / readings.limit
    assert 1 < np.median(severity[200:600]) < np.median(severity[600:]) < 1.1


# 3. No channel goes unjudged.


@plants
@pytest.mark.parametrize("gain", [0, 3])
def test_a_counter_is_judged_by_its_rate(seed, gain):
    X, random = plant(seed, HISTORY + 3000)
    rate = np.full(len(X), 20.0)
    rate[-1000:-500] *= gain
    counts = np.cumsum(random.poisson(rate) if seed % 3 else rate) + random.integers(10**6)
    monitor, X = started(np.column_stack([X, counts % random.choice([2**16, 2**32])]), seed)
    alarms, events = watch(monitor, X)
    assert alarms[:2000].mean() < 0.01
    assert alarms[2020:2500].mean() > 0.95
    assert alarms[2600:].mean() < 0.05
    longest = max((e for e in events if e.kind == "alarm"), key=lambda e: e.end - e.start)
    assert longest.evidence[0][:2] == (f"x{X.shape[1] - 1}", "fast" if gain else "slow")


@plants
def test_a_level_that_had_only_risen_stands_after_a_step(seed):
    X, random = plant(seed, HISTORY + 3000)
    t = np.arange(len(X))
    level = (20 + 30 * (1 - np.exp(-t / 500))).round(1) if seed % 3 else 0.2 + 2e-4 * t
    level[4000:] += random.choice([-1, 1]) * 2 * np.ptp(level)
    monitor, X = started(np.column_stack([X, level]), seed)
    assert watch(monitor, X)[0][2000:].all()
    (event,) = (e for e in monitor.open_events if e.channels[0] == f"x{X.shape[1] - 1}")
    assert event.evidence[0].read - event.evidence[0].expected == pytest.approx(
        level[4000] - level[3999], rel=0.01
    )


@plants
@pytest.mark.parametrize(
    ("turn", "low"), [(360, 0), (360, -180), (2 * np.pi, 0), (2 * np.pi, -np.pi)]
)
def test_an_angle_is_judged_on_the_circle(seed, turn, low):
    X, random = plant(seed, HISTORY + 2000, widths=(1, 3, 8))
    # It crosses from the start, or for the first time when the history is over.
    turns = random.normal(0, 0.005, len(X)) - (seed % 4 > 1) * np.linspace(0.045, 0, len(X))
    turns[-300:] += 0.25
    monitor, X = started(np.column_stack([X, low + turns % 1 * turn]), seed)
    alarms, _ = watch(monitor, X)
    assert alarms[:-300].mean() < 0.05
    assert alarms[-300:].all()
    assert f"x{X.shape[1] - 1}" in named(monitor)


@plants
def test_a_constant_stands_when_it_moves_in_a_table_of_any_width(seed):
    X, random = plant(seed, HISTORY + 2000)
    constant = np.full(len(X), random.normal(0, 100))
    constant[random.integers(HISTORY, size=seed % 3)] = -9999
    constant[-1500:] += 10 ** random.uniform(-3, 3)
    monitor, X = started(np.column_stack([X, constant]), seed)
    assert watch(monitor, X)[0][501:].all()
    assert f"x{X.shape[1] - 1}" in named(monitor)


@plants
@pytest.mark.parametrize("size", [2, 1e4])
def test_a_few_spikes_in_a_history_deafen_nothing(seed, size):
    X, random = plant(seed, 900)
    i, _, span = a_channel(X, random)
    X[800:, i] += 0.5 * span
    spiked = X.copy()
    spiked[random.choice(np.arange(40, 400), 5, replace=False), i] += size * span

    def severity(X):
        monitor = Monitor(adapt=False)
        monitor.process(X[:400]) if seed % 2 else monitor.fit(X[:400])
        readings = monitor.process(X[400:])
        return np.median((readings.score / readings.limit)[-80:])

    assert severity(spiked) > 0.8 * severity(X)


@plants
@pytest.mark.parametrize("is_same", [False, True])
def test_a_sensor_that_sticks_during_an_alarm_is_reported(seed, is_same):
    X, random = plant(seed, HISTORY + 1000, widths=(2, 3, 8, 20, 140))
    i, _, span = a_channel(X, random)
    stuck = i if is_same else (i + 1) % X.shape[1]
    monitor, X = started(X, seed)
    X[200:, i] += 5 * span
    X[500:, stuck] = X[500, stuck]
    alarms, events = watch(monitor, X)
    (event,) = (e for e in events if e.kind == "sensor")
    assert (event.evidence[0][:2], event.returned) == ((f"x{stuck}", "frozen"), False)
    assert alarms[200:].all()


def test_a_channel_with_no_history_is_reported_and_joins_even_a_frozen_monitor():
    X = pump(3000)
    X[:1500, 1] = np.nan
    X[2500:, 1] *= 1.5
    missing, fault = watch(Monitor(adapt=False).fit(X[:1000]), X[1000:])[1]
    assert missing.evidence == (("x1", "missing", None, None),)
    assert (missing.end, fault.start, fault.channels[0]) == (499, 1500, "x1")


@pytest.mark.parametrize("every", [2, 5])
def test_a_channel_that_is_read_less_often_is_no_counter(every):
    X = pump(5000)
    X[4000:, 3] += 3
    X[np.arange(5000) % every > 0, 3] = np.nan
    alarms, events = watch(*started(X, every))
    assert (alarms[:2000].any(), alarms[2000 + every :].all()) == (False, True)
    assert [event.channels[0] for event in events] == ["x3"]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("mishap", ["zero", "dip", "short break", "signed wrap", "standby"])
def test_a_healthy_counter_does_not_stand_in_alarm(seed, mishap):
    is_on = np.arange(6000) % 500 < (300 if mishap == "standby" else 500)
    X = pump(6000, is_on, seed)
    counts = np.cumsum(np.abs(X[:, 1]) / 4)
    if mishap == "signed wrap":
        counts = (counts + 2**15) % 2**16 - 2**15
    counts[3000] -= {"zero": counts[3000], "dip": 30}.get(mishap, 0)
    counts[3000:] += 400 * (mishap == "short break")
    assert watch(*started(np.column_stack([X, counts]), seed))[0].mean() < 0.01


def test_a_level_that_had_only_risen_stands_after_a_quick_ramp():
    t = np.arange(6000)
    level = (20 + 30 * (1 - np.exp(-t / 500)) + np.clip(3 * (t - 5000), 0, 60)).round(1)
    assert watch(*started(np.column_stack([pump(6000), level]), 0))[0][3005:].all()


@pytest.mark.parametrize("channels", [slice(1, 2), slice(None)])
def test_a_fault_is_not_returned_while_its_channel_is_missing(channels):
    X = pump(4000)
    X[2500:, 1] += 4
    X[3000:3200, channels] = np.nan
    events = [event for event in watch(*started(X, 0))[1] if event.kind == "alarm"]
    assert (events[0].start, events[0].end, events[0].returned) == (500, 1999, False)


@pytest.mark.parametrize("seed", range(4))
def test_a_fault_outlasts_a_stop_that_came_during_it(seed):
    X = pump(6000, np.arange(6000) // 500 != 6, seed)
    X[2500:, 1] += 2
    monitor, X = started(X, 0)
    first, *_ = watch(monitor, X)[1]
    assert (first.channels, monitor.open_events) == (("x1",), [first])


# 4. Accepting.


def test_a_spike_in_the_last_sample_is_not_what_is_accepted():
    X = pump(4000)
    X[3000:, 3] += 3
    X[3099, 1] = 900
    monitor = Monitor().fit(X[:2000])
    monitor.process(X[2000:3100])
    monitor.accept()
    assert monitor.process(X[3100:]).alarm.mean() < 0.01


def changed(X, random, kind):
    """The plant in another state."""
    X, mean, span = X.copy(), X.mean(axis=0), np.ptp(X, axis=0)
    if kind == "step":
        X[:, 0] += 3 * span[0]
    elif kind == "all move":
        X += span * random.uniform(2, 5, len(span))
    else:
        X = mean + 3 * span + {"louder": 4, "calmer": 0.2}[kind] * (X - mean)
    return X


@plants
@pytest.mark.parametrize(
    ("kind", "wait"), [("step", 1), ("all move", 5), ("louder", 60), ("calmer", 60), ("step", 900)]
)
def test_accept_makes_the_state_normal_and_leaves_the_rest_as_it_was(seed, kind, wait):
    X, random = plant(seed, HISTORY + 3000)
    monitor, old = started(X, seed, adapt=seed % 3 > 0)
    new, span = changed(old, random, kind), np.ptp(X[:, -1])
    monitor.process(new[:wait])
    opened = monitor.open_events
    closed = monitor.accept()
    assert [(e.kind, e.start, e.returned) for e in closed] == [
        ("new_regime", e.start, False) for e in opened
    ]
    assert (len(closed) > 0, monitor.open_events) == (True, [])

    soon = copy.deepcopy(monitor)
    assert soon.process(new[wait : wait + 50] - 40 * span * np.eye(X.shape[1])[-1]).alarm[1:].all()
    alarms = monitor.process(new[wait:2000]).alarm
    assert not alarms[:10].any()
    # A slow plant may yet swing further than it had when it was accepted.
    assert alarms.mean() < 0.05 or kind == "louder"
    assert monitor.process(old[2000:2500]).alarm.mean() < 0.05
    old[:, -1] -= 2 * span
    assert monitor.process(old[2500:]).alarm[1:].all()


@pytest.mark.parametrize("seed", range(7))
def test_every_accepted_state_stays_normal_when_there_is_no_room_for_more(seed):
    X, random = plant(seed, HISTORY + 5000, widths=(3, 8, 20))
    monitor, X = started(X, seed, max_regimes=2)
    offsets = np.vstack([0 * X[0], random.normal(0, 4, (4, X.shape[1])) * np.ptp(X, axis=0)])
    parts = iter(np.split(X, 25))
    for offset in offsets[1:]:
        monitor.process(next(parts) + offset)
        monitor.accept()
        monitor.process(np.vstack([next(parts), next(parts)]) + offset)
    for offset in offsets:
        assert (
            monitor.process(np.vstack([next(parts), next(parts)]) + offset).alarm[100:].mean() < 0.1
        )


def test_a_bias_is_seen_soon_after_an_accepted_step():
    X = pump(3000)
    X[2100:, 3] += 3
    X[2200:, 1] *= 1.1
    monitor = Monitor().fit(X[:2000])
    monitor.process(X[2000:2120])
    monitor.accept()
    alarms, (event,) = watch(monitor, X[2120:])
    assert (alarms[:80].any(), alarms[90:].all(), event.channels[0]) == (False, True, "x1")


def test_with_no_alarm_accept_does_nothing():
    assert Monitor().accept() == []
    monitor = Monitor().fit(pump(500))
    before = monitor.to_saved().arrays
    assert monitor.accept() == []
    np.testing.assert_equal(monitor.to_saved().arrays, before)


def test_a_fleet_accepts_for_one_key_as_a_lone_monitor_does():
    X = pump(2000)
    X[1200:, 1] += 30
    alone = Monitor().fit(X[:1000])
    fleet = Fleet(copy.deepcopy(alone))
    fleet.process(["a", 7] * 300, np.repeat(X[1000:1300], 2, axis=0))
    alone.process(X[1000:1300])
    assert [(e.key, e.kind) for e in fleet.accept(7)] == [("7", "new_regime")]
    assert (len(alone.accept()), fleet.accept(7)) == (1, [])
    readings = fleet.process(["a", 7] * 700, np.repeat(X[1300:], 2, axis=0))
    np.testing.assert_array_equal(readings.score[1::2], alone.process(X[1300:]).score)
    assert (readings.alarm[::2].all(), readings.alarm[1::2].any()) == (True, False)
    with pytest.raises(KeyError):
        fleet.accept("b")


# 5. Inputs, and the channels that moved.


def driven(seed, n_rows, load=None):
    """Two inputs, and channels that follow them and one hidden cause."""
    random = np.random.default_rng(seed)
    n = (1, 2, 5, 20, 140)[seed % 5]
    inputs = normal_running(n_rows, 2, 2, 0.9, 0.3, seed)
    inputs[:, 0] = inputs[:, 0] if load is None else load
    gains = random.uniform(0.5, 2, (2, n)) * random.choice([-1, 1], (2, n))
    rest = 0.1 * normal_running(n_rows, n, 1, 0.5, 1, seed + 1)
    return inputs, lambda inputs: np.hstack([inputs, inputs @ gains + rest]), gains


@plants
def test_a_new_value_of_an_input_is_no_fault_while_the_rest_follow(seed):
    inputs, follow, _ = driven(seed, HISTORY + 2000)
    # A tracked subspace knows the ties less exactly, and so cannot follow them as far.
    inputs[HISTORY + 300 :, 0] += (0.5 if seed % 5 == 4 else 2) * np.ptp(inputs[:, 0])
    inputs[HISTORY + 1000 :, 1] = inputs[HISTORY + 1000, 1]
    X = follow(inputs)
    X[-300:, -1] += 5
    monitor, X = started(X, seed, inputs=[0, "x1"])
    alarms, events = watch(monitor, X)
    assert alarms[:-300].mean() < 0.01
    assert alarms[-290:].all()
    last = [event for event in events if event.kind == "alarm"][-1]
    assert last.channels[0] == f"x{X.shape[1] - 1}"


@plants
def test_an_input_that_sticks_while_the_rest_move_on_is_reported(seed):
    inputs, follow, _ = driven(seed, HISTORY + 600)
    X = follow(inputs)
    X[-400:, 1] = X[-400, 1]
    _, events = watch(*started(X, seed, inputs=[0, 1]))
    stuck = {event.evidence[0][:2] for event in events if event.kind == "sensor"}
    assert stuck == {("x1", "frozen")}


@plants
def test_a_set_point_that_the_history_stepped_may_take_a_new_value(seed):
    load = np.repeat([1, 3, 2, 1, 5, 0], [600, 500, 500, 700, 500, 500])
    inputs, follow, _ = driven(seed, len(load), load)
    monitor, X = started(follow(inputs), 0, inputs=[0, 1])
    assert watch(monitor, X)[0].mean() < 0.01


@pytest.mark.parametrize("seed", range(2))
def test_a_constant_input_may_move_if_nothing_else_does(seed):
    X = np.column_stack([np.where(np.arange(6000) < 4000, 50, 60), pump(6000, seed=seed)])
    assert not watch(*started(X, seed, inputs=[0]))[0].any()


@plants
def test_inputs_take_no_blame_when_the_rest_do_not_follow(seed):
    inputs, follow, _ = driven(seed, HISTORY + 600)
    X = follow(inputs)
    X[-300:, 0] += 5
    monitor, X = started(X, seed, inputs=[0, 1])
    alarms, events = watch(monitor, X)
    assert alarms[-290:].all()
    assert not any(event.blame[:2].any() for event in events)


@plants
def test_without_inputs_the_channels_that_moved_are_named(seed):
    n = 3 + seed % 6
    X = normal_running(HISTORY + 300, n, 1, 0.98, 0.05, seed)
    X -= X.min(axis=0)
    gains = np.sign(np.corrcoef(X.T)[0]) * X.std(axis=0)
    X[-100:, 1:] += 3 * gains[1:]  # as if x0 alone had gone the other way
    monitor, X = started(X, seed)
    watch(monitor, X)
    assert named(monitor) >= {f"x{i}" for i in range(1, n)}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (["x9"], "not one of the 4"),
        ([4], "not one of"),
        ([1, "x1"], "twice"),
        ([0, 1, 2, 3], "every"),
        ("x1", "list"),
    ],
)
def test_bad_inputs_are_refused(inputs, message):
    with pytest.raises(ValueError, match=message):
        Monitor(inputs=inputs).fit(pump(500))


@plants
def test_a_second_state_in_a_history_deafens_nothing_in_the_first(seed):
    X, random = plant(seed, 4000)
    channel, _, span = a_channel(X, random)
    history, later = X[:3000].copy(), X[3000:].copy()
    history[2000:, channel] += 30 * span
    later[500:, channel] -= 2 * span
    alarms = Monitor().fit(history).process(later).alarm
    assert alarms[:400].mean() < 0.01
    assert alarms[550:].all()  # it may pass for a switch until then


@pytest.mark.parametrize("seed", range(5))
def test_a_step_of_two_deviations_in_one_white_channel_of_many_stands(seed):
    X = np.random.default_rng(seed).normal(size=(1600, 16))
    X[1000:, 3] += 2.2
    monitor = Monitor().fit(X[:600])
    alarms = monitor.process(X[600:]).alarm
    assert (alarms[:400].any(), alarms[450:].mean() > 0.95) == (False, True)
    assert monitor.open_event.channels[0] == "x3"


def test_tied_channels_that_leave_their_input_together_are_both_blamed():
    random = np.random.default_rng(0)
    sun = random.uniform(0, 1, 2001)
    power = 100 * sun + 2 * random.normal(size=2001)
    X = np.column_stack([sun, power, 0.1 * power + 0.01 * random.normal(size=2001)])
    X[-2:] = [1, 100, 10], [0.3, 100, 10]
    monitor = Monitor(inputs=[0]).fit(X[:1500])
    monitor.process(X[1500:])
    expected = {item.channel: item.expected for item in monitor.open_event.evidence}
    assert expected == pytest.approx({"x1": 30, "x2": 3}, rel=0.1)


def test_the_rests_between_faulty_runs_of_a_cycling_pump_raise_no_alarm():
    is_on = np.arange(4000) % 60 < 30
    X = pump(4000, is_on)
    X[3400:, 1] *= 1.1
    alarms = Monitor().process(X).alarm[3400:]
    assert alarms[is_on[3400:]].all()
    assert alarms[~is_on[3400:]].mean() < 0.03


@pytest.mark.parametrize("seed", range(3))
def test_an_early_upset_in_a_history_does_not_keep_the_limit_up(seed):
    X = normal_running(8000, seed=seed)
    growth = np.geomspace(1, 300, 300)[:, None]
    X[250:550] += 0.001 * growth * np.random.default_rng(seed).normal(size=(300, 12)).cumsum(axis=0)
    assert Monitor().fit(X).update(X[-1]).limit < 5


@pytest.mark.parametrize("seed", range(3))
def test_the_events_of_two_tied_channels_do_not_hold_each_other(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(4000, 12))
    X[:, 1] = X[:, 0] + 0.02 * random.normal(size=4000)
    X[2100:2400, 0] += 12
    X[2200:2400, 1] -= 12
    X[2400, :2] += 2
    monitor = Monitor().fit(X[:2000])
    monitor.process(X[2000:2400])
    assert len(monitor.open_events) == 2
    t2 = monitor.update(X[2400]).t2
    assert max(event.energy for event in monitor.state.alarms.events) <= t2
    assert monitor.process(X[2401:]).alarm[30:].mean() < 0.01


def test_a_history_that_ends_in_a_quiet_spell_leaves_no_alarm():
    X = normal_running(4000)
    X[2920:3000] *= 0.1
    assert not Monitor().fit(X[:3000]).process(X[3000:]).alarm.any()
