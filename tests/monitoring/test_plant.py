"""What an operator expects: biases, shifts, second faults, dead sensors and baselines."""

import copy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import eigenstream
from eigenstream import Monitor
from tests.monitoring.streams import normal_running, pump, shifts

NAMES = ["flow", "current", "pressure", "vibration"]
RELEASED = Path(__file__).parents[1] / "fixtures/format-1-monitors"


def watch(X, monitor=None, names=NAMES):
    """The alarms, and every event in order of its start."""
    monitor = monitor or Monitor()
    readings = monitor.process(X, names)
    return readings.alarm, sorted(readings.events + monitor.open_events, key=lambda e: e.start)


def told(events):
    return [(event.kind, event.start, event.end, *event.channels) for event in events]


def test_a_lasting_bias_is_flagged_with_what_was_expected():
    X = pump(4000)
    healthy = X.copy()
    X[3400:, 1] *= 1.1
    monitor = Monitor()
    alarms, (event,) = watch(X, monitor)
    assert not alarms[:3400].any()
    assert alarms[3400:].mean() > 0.99
    ((channel, state, read, expected),) = event.evidence
    row = np.abs(X[:, 1] - read).argmin()
    assert (channel, state, event.start <= row < event.start + 10) == ("current", "high", True)
    assert expected == pytest.approx(healthy[row, 1], abs=0.8)
    X[:, 1] = np.nan
    assert np.abs(monitor.impute(X)[:, 1] - healthy[:, 1]).mean() < 0.3


def test_a_bias_is_flagged_in_a_pump_that_cycles():
    is_on = np.arange(4000) % 60 < 30
    X = pump(4000, is_on)
    X[3400:, 1] *= 1.1
    alarms, _ = watch(X)
    is_faulty = is_on & (np.arange(4000) >= 3400)
    assert alarms[is_faulty].mean() > 0.9
    assert alarms[~is_faulty].mean() < 0.03


@pytest.mark.parametrize(("start", "lag"), [(0, 0), (480, 0), (0, 0.5), (480, 0.8)])
def test_shifts_are_announced_once_and_are_then_no_news(start, lag):
    is_on, speed = shifts(14, start, lag)
    X = pump(len(speed), speed)
    alarms, events = watch(X)
    assert [(e.kind, e.returned) for e in events if e.kind != "alarm"] == [("new_regime", False)]
    assert not alarms[4 * 1440 :].any()
    X[13 * 1440 :, 1] *= 1.1
    assert watch(X)[0][13 * 1440 :][is_on[13 * 1440 :]].mean() > 0.95


def test_half_way_between_two_regimes_is_no_regime():
    speed = np.r_[shifts(5)[1], np.full(300, 0.5)]
    assert watch(pump(len(speed), speed))[0][-240:].all()


def test_unrelated_faults_do_not_add_up_to_a_regime():
    X = normal_running(10_000)
    for channel, start in enumerate(range(2000, 9000, 1000)):
        X[start : start + 300, channel] += 5
    _, events = watch(X, names=None)
    assert [(e.kind, e.returned, *e.channels) for e in events] == [
        ("alarm", True, f"x{channel}") for channel in range(7)
    ]


def test_an_upset_before_a_new_regime_does_not_deafen_it():
    X = pump(5000)
    X[2000:] *= 0.5
    X[2000:2200] += 50 * np.random.default_rng(0).normal(size=(200, 4))
    X[4500:, 1] *= 1.1
    alarms, _ = watch(X, Monitor(relearn_after=1000))
    assert not alarms[3400:4500].any()
    assert alarms[4510:].all()


def test_the_regime_met_least_recently_makes_room():
    levels = np.repeat([0, 50, 100, 50, 0], 1500)[:, None]
    X = normal_running(len(levels)) + levels
    for most, starts in [(2, [1500, 3000, 6000]), (3, [1500, 3000])]:
        monitor = Monitor(max_regimes=most, relearn_after=1000)
        assert [e.start for e in watch(X, monitor, None)[1]] == starts


@pytest.mark.parametrize(("gain", "delay"), [(1.1, 5), (1 + 3e-4 * np.arange(500), 100)])
def test_a_second_fault_opens_its_own_event(gain, delay):
    X = pump(4000)
    X[3200:, 1] *= 1.1
    X[3500:, 2] *= gain
    monitor = Monitor()
    _, (first, second) = watch(X, monitor)
    assert first.channels == ("current",)
    # With the current set aside, a slow rise in pressure looks much like a fall in flow.
    assert {"pressure"} <= set(second.channels) <= {"pressure", "flow" * (delay > 5)}
    assert 3500 <= second.start <= 3500 + delay
    assert monitor.open_events == [first, second]


def test_a_fault_that_ends_first_closes_first():
    X = pump(4000)
    X[3200:3600, 1] *= 1.1
    X[3400:, 2] *= 1.5
    _, (first, second) = watch(X)
    assert (first.end, first.returned) == (3599, True)
    assert (second.start, second.end, second.returned) == (3400, 3999, False)
    assert second.peak_score / second.peak_limit > first.peak_score / first.peak_limit > 1


def test_a_pump_that_stops_reads_low_in_every_channel():
    (event,) = watch(pump(1000, np.arange(1000) < 800))[1]
    assert {item.state for item in event.evidence} == {"low"}
    flow = next(item for item in event.evidence if item.channel == "flow")
    assert (flow.read, flow.expected) == pytest.approx((0, 100), abs=5)


def test_severity_stays_comparable():
    X = np.column_stack([pump(3000), np.zeros(3000)])
    X[1000:1100, 1] *= 1.1
    X[2000:2100, 4] = 1e6  # a standby pump starts
    bias, start = (e.peak_score / e.peak_limit for e in watch(X, names=None)[1])
    assert 1 < bias < 20
    assert 1 < start < 3 * bias


def test_dead_sensors_are_events_of_their_own():
    X = pump(6000, seed=1)
    X[1000:1500, 1] = np.nan
    X[2000:2500] = np.nan
    X[3000:5000, 2] = X[2999, 2]
    X[5500:] = X[5499]
    alarms, events = watch(X)
    # Until it is known to be frozen, a stuck sensor may contradict the others.
    events = [e for e in events if not (e.channels == ("pressure",) and 3000 < e.start < 3030)]
    alarms[3000:3040] = False
    assert told(events) == [
        ("sensor", 1000, 1499, "current"),
        ("sensor", 2000, 2499, *NAMES),
        ("sensor", 3000, 4999, "pressure"),
        ("sensor", 5500, 5999, *NAMES),
    ]
    assert [e.evidence[0].state for e in events] == ["missing", "missing", "frozen", "frozen"]
    assert [e.returned for e in events] == [True, True, True, False]
    assert not alarms.any()


def test_a_sensor_that_stays_dead_does_not_hide_those_that_once_failed_with_it():
    X = pump(4000, seed=1)
    X[1000:1100] = X[1000:, 3] = X[2000:2500, 1] = np.nan
    X[1100:1105, 0] = np.nan  # a little late is still the same return
    _, events = watch(X)
    assert told(events) == [
        ("sensor", 1000, 1099, *NAMES),
        ("sensor", 1100, 3999, "vibration"),
        ("sensor", 2000, 2499, "current"),
    ]
    assert [e.returned for e in events] == [False, False, True]


@pytest.mark.parametrize("start", [0, 600])
@pytest.mark.parametrize("lag", [0, 0.7])
def test_a_pump_that_reads_exact_zeros_at_rest_is_quiet_and_its_faults_are_found(start, lag):
    _, speed = shifts(8, start, lag)
    X = pump(len(speed), speed) * (speed > 0.01)[:, None]
    fault = 7 * 1440 + start + 100
    X[fault : fault + 200, 1] *= 1.1
    alarms, events = watch(X)
    assert alarms[4 * 1440 : fault].mean() < 0.002
    assert alarms[fault : fault + 200].all()
    assert [e.channels for e in events if e.start == fault] == [("current",)]


def test_a_history_that_opens_with_a_start_up_does_not_make_running_an_alarm():
    _, speed = shifts(10, lag=0.9)
    X = np.hstack([pump(len(speed), speed, seed) for seed in range(8)])
    X[speed < 0.01] *= 0.01
    fault = 9 * 1440 + 100
    X[fault:, 1] *= 1.1
    monitor = Monitor(adapt=False).fit(X[: 7 * 1440])
    assert monitor.process(X[7 * 1440 : fault]).alarm.mean() < 0.01
    assert monitor.process(X[fault : fault + 300]).alarm.mean() > 0.9
    assert monitor.open_event.channels[0] == "x1"


def test_slow_tags_set_points_and_counters_are_no_faults():
    t = np.arange(9000)
    X = pump(9000)
    sampled = np.where(t % 100 == 0, X[:, 0], np.nan)
    held = X[t - t % 60, 2]
    X = np.column_stack([X, sampled, held, t > 5, t % 4096, t % 256, t % 16])
    X[8500:, 1] *= 1.1
    *others, fault = watch(X, names=None)[1]
    assert (fault.kind, fault.channels[0]) == ("alarm", "x1")
    assert sum(e.end + 1 - e.start for e in others) <= 3  # the held tag's largest step is news


def test_a_late_channel_joins_without_an_alarm_and_is_then_watched():
    X = pump(9000)
    X[:1000, 1] = np.nan
    X[8000:, 1] *= 1.1
    alarms, (missing, event) = watch(X)
    assert told([missing]) == [("sensor", 0, 999, "current")]
    assert (event.channels[0], alarms[:8000].any()) == ("current", False)


def test_fewer_decimals_are_no_fault():
    X = pump(9000)
    X[3000:] = X[3000:].round(1)
    assert watch(X)[1] == []


@pytest.mark.parametrize("length", [150, 600, 5000])
def test_fit_learns_all_of_a_history(length):
    running = np.ones(40_000)
    running[2000 : 2000 + length] = 0
    monitor = Monitor(adapt=False).fit(pump(40_000, running))
    assert (monitor.ready, monitor.n_samples_seen_, monitor.open_events) == (True, 0, [])
    X = pump(4000, running[:4000], seed=1)
    X[1000:1100, 1] *= 1.1
    _, events = watch(X, monitor, None)
    assert [(e.start, *e.channels) for e in events] == [(1000, "x1")]


def test_a_frozen_monitor_flags_wear_that_an_adapting_one_learns():
    history, X = normal_running(2000), normal_running(62_000)[2000:]
    X[:, 3] += np.linspace(0, 1.5, len(X))
    frozen = Monitor(adapt=False, memory=2000).fit(history)
    before = frozen.impute([[1, np.nan, *np.zeros(10)]])
    assert frozen.process(X).alarm[-10_000:].all()
    np.testing.assert_allclose(frozen.impute([[1, np.nan, *np.zeros(10)]]), before, rtol=1e-6)
    assert frozen.n_regimes_ == 0
    assert not Monitor(memory=2000).fit(history).process(X).alarm.any()


def test_a_short_history_serves_and_too_short_a_one_changes_nothing():
    X = normal_running(400)
    X[350:, 2] += 2
    monitor = Monitor().fit(X[:200])
    with pytest.raises(ValueError, match="10 rows with a reading"):
        monitor.fit(X[:10])
    assert np.flatnonzero(monitor.process(X[200:]).alarm)[0] == 150


def test_scoring_on_another_thread_changes_nothing():
    X = normal_running(20_000)
    monitor = Monitor().fit(X[:1000])
    alone = copy.deepcopy(monitor).process(X)
    with ThreadPoolExecutor(1) as pool:
        scoring = pool.submit(lambda: [monitor.score_one(1e6 * x) for x in X[:2000]])
        scores = [monitor.process(rows).score for rows in np.split(X, 200)]
        scoring.result()
    np.testing.assert_array_equal(np.hstack(scores), alone.score)


@pytest.mark.parametrize("n_rows", [100, 3000])
def test_a_model_file_holds_no_rows_but_the_last_two(n_rows):
    X = pump(n_rows)
    monitor = Monitor()
    monitor.process(X)
    numbers = np.hstack([array.ravel() for array in monitor.to_saved().arrays.values()])
    assert np.flatnonzero(np.isin(X, numbers).all(axis=1)).tolist() == [n_rows - 2, n_rows - 1]


@pytest.mark.parametrize(("name", "value"), [("bank.current", 9), ("alarms.newest", -1)])
def test_a_state_that_points_outside_itself_is_refused(name, value):
    saved = Monitor().fit(pump(500)).to_saved()
    saved.arrays[name] = np.array(value)
    with pytest.raises(ValueError, match="contradict"):
        Monitor.from_saved(saved)


@pytest.mark.parametrize(
    ("name", "n_seen", "n_unscored"),
    [
        ("pump", 3000, 0),
        ("single-precision", 3000, 0),
        ("first-warm-up", 250, 151),
        ("later-warm-up", 3000, 200),
        ("wide", 3000, 0),
    ],
)
def test_a_released_monitor_carries_on_without_a_new_warm_up(name, n_seen, n_unscored):
    monitor = eigenstream.load(RELEASED / f"{name}.npz")
    assert (monitor.n_samples_seen_, monitor.memory) == (n_seen, 5000)
    X = (normal_running(6000, 130, 3, 0.5) if name == "wide" else pump(6000))[n_seen:]
    X[-100:, 1] += 4
    readings = monitor.process(X)
    assert np.isnan(readings.score).sum() == n_unscored
    assert readings.alarm[:-100].mean() < 0.001
    assert readings.alarm[-90:].all()
    assert monitor.open_event.channels[0] == "x1"


def test_a_released_monitor_that_was_never_used_opens():
    assert eigenstream.load(RELEASED / "unused.npz").threshold == 4
