"""What raises an alarm, and what does not."""

import numpy as np
import pandas as pd
import pytest

from eigenstream import Monitor, datasets
from tests.monitoring.streams import eventful, normal_running


def longest(events):
    return max(events, key=lambda event: event.end - event.start)


@pytest.mark.parametrize(("persistence", "noise"), [(0, 0.5), (0.9, 0.1), (0, 0.01), (0, 0)])
def test_false_alarms_stay_under_one_per_cent_over_a_million_samples(persistence, noise):
    alarms = Monitor().process(normal_running(10**6, 12, 3, persistence, noise)).alarm
    assert alarms.reshape(10, -1).mean(axis=1).max() < 0.01


@pytest.mark.parametrize("n", [20, 50])
def test_channels_that_share_one_source_are_not_called_noisy_by_chance(n):
    n_events = 0
    for seed in range(10, 20):
        X = normal_running(45_000, n, rank=1, seed=seed)
        n_events += len(Monitor().fit(X[:5000]).process(X[5000:]).events)
    assert n_events <= 4  # one in 100,000 rows


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("persistence", "noise"), [(0, 0.5), (0.9, 0.1), (0, 0)])
def test_a_wide_stream_is_watched_through_a_tracked_subspace(dtype, persistence, noise):
    X = normal_running(10_000, 200, 20, persistence, noise)
    X[-100:, 7] += 20 * max(noise, 0.1)
    monitor = Monitor(dtype=dtype)
    alarms = monitor.process(X).alarm
    assert monitor.state.bank.regimes[0].levels.moments.shape == (32, 200)
    assert alarms[:-100].mean() < 0.001
    assert alarms[-100 + monitor.smoothing :].all()
    assert monitor.open_event.channels[0] == "x7"


@pytest.mark.parametrize("stuck", [slice(2, 3), slice(None)])
@pytest.mark.parametrize("persistence", [0, 0.95])
def test_false_alarms_return_to_normal_after_a_stuck_sensor(stuck, persistence):
    X = normal_running(100_000, persistence=persistence)
    X[10_000:50_000, stuck] = X[10_000, stuck]
    X[-100:, 5] += 5
    alarms = Monitor().process(X).alarm
    assert alarms[52_000:-100].mean() < 0.01
    assert alarms[-100:].mean() > 0.9


@pytest.mark.parametrize("step", [1e-9, 1, 1e9])
def test_a_constant_channel_that_moves_raises_an_alarm(step):
    X = np.column_stack([normal_running(3000), np.full(3000, 0.1)])
    X[1000, -1] = 1e12  # which must not become the channel's scale
    X[2000:2300, -1] += step
    readings = Monitor().process(X)
    assert readings.alarm[1000]
    assert readings.alarm[2000:2300].all()
    assert longest(readings.events).channels[0] == "x12"
    assert readings.alarm[2400:].mean() < 0.02


def test_a_stream_of_constants_is_quiet_until_one_moves():
    X = np.ones((1000, 4))
    X[900:, 1] = 2
    assert np.flatnonzero(Monitor().process(X).alarm).tolist() == list(range(900, 1000))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [1e3, 1e300])
@pytest.mark.parametrize("channels", [slice(3, 4), slice(None)])
def test_a_spike_raises_one_alarm_and_spoils_nothing(dtype, size, channels):
    X = normal_running(3000, persistence=0.9)
    clean = Monitor(dtype=dtype).process(X)
    X[2000, channels] = size
    spiked = Monitor(dtype=dtype).process(X)
    assert np.flatnonzero(spiked.alarm[1990:2050]).tolist() == [10]
    assert np.isfinite(spiked.score[400:]).all()
    np.testing.assert_allclose(spiked.score[2100:], clean.score[2100:], rtol=0.1)
    np.testing.assert_allclose(spiked.limit[2100:], clean.limit[2100:], rtol=0.05)


@pytest.mark.parametrize("row", [0, 150, 399, 1999, 2000, 2001, 2100, 2205, 2300, 2399])
def test_a_spike_in_a_warm_up_spoils_nothing(row):
    X = normal_running(4000, persistence=0.5)
    X[1000:] += 50  # relearnt from row 2,000
    X[row] = 1e12
    X[800:850, 1] += 1.5
    X[2800:2850, 1] += 1.5
    alarms = Monitor(relearn_after=1000).process(X).alarm
    assert alarms[800:850].mean() > 0.8
    assert alarms[2800:2850].mean() > 0.8
    assert alarms[3000:].mean() < 0.03


def test_a_broken_correlation_is_found_though_the_channel_looks_normal():
    X = normal_running(3000)
    X[2000:2200, 7] = X[:200, 7]
    readings = Monitor().process(X)
    assert readings.alarm[2000:2200].mean() > 0.95
    assert longest(readings.events).channels[0] == "x7"


def test_a_small_lasting_offset_is_found():
    X = normal_running(3000)
    X[2000:2200, 7] += 0.25  # the noise is 0.1
    readings = Monitor().process(X)
    assert readings.alarm[2050:2200].mean() > 0.9
    assert longest(readings.events).channels[0] == "x7"


@pytest.mark.parametrize("seed", range(3))
def test_a_bias_in_a_slow_channel_stays_in_alarm(seed):
    X = normal_running(3000, persistence=0.9, seed=seed)
    X[2000:2500, 7] += 0.5  # a quarter of the channel's standard deviation
    readings = Monitor().process(X)
    assert readings.alarm[2020:2500].all()
    assert longest(readings.events).channels[0] == "x7"


@pytest.mark.parametrize("persistence", [0, 0.95])
def test_gaps_neither_raise_nor_hide_alarms(persistence):
    X = normal_running(20_000, persistence=persistence)
    X[-100:, 0] += 5
    X[np.random.default_rng(0).random(X.shape) < 0.2] = np.nan
    X[5000:5500] = np.inf
    X[8000:9000, :3] = np.nan
    monitor = Monitor()
    readings = monitor.process(X)
    assert np.isfinite(readings.score[400:]).all()
    assert readings.alarm[:-100].mean() < 0.01
    assert readings.alarm[-100:].mean() > 0.8
    assert monitor.open_event.channels[0] == "x0"
    assert monitor.n_filled_ == (~np.isfinite(X)).sum()


@pytest.mark.parametrize("gain", [0.1, 1, 1000])
def test_a_new_regime_is_announced_and_learnt(gain):
    X = np.vstack([normal_running(2000), 30 + gain * normal_running(8000, seed=1)])
    X[-100:, 4] += 5 * gain
    monitor = Monitor(relearn_after=1000)
    readings = monitor.process(X)
    assert [(e.start, e.end) for e in readings.events if e.kind == "new_regime"] == [(2000, 2999)]
    assert np.isfinite(readings.score[400:]).all()
    assert readings.alarm[3000:-100].mean() < 0.02
    assert readings.alarm[-100:].mean() > 0.9
    assert monitor.n_regimes_ == 1


def test_without_relearning_a_fault_stays_a_fault():
    X = normal_running(50_000)
    X[2000:, 3] += 1
    assert Monitor(relearn_after=None).process(X).alarm[2010:].all()


def test_events_are_the_runs_of_alarms():
    monitor = Monitor(relearn_after=1000)
    readings = monitor.process(eventful())
    events = [*readings.events, *filter(None, [monitor.open_event])]
    alarms = np.flatnonzero(readings.alarm)
    runs = np.split(alarms, 1 + np.flatnonzero(np.diff(alarms) > monitor.smoothing))
    assert [(event.start, event.end) for event in events] == [(run[0], run[-1]) for run in runs]
    for event, run in zip(events, runs, strict=True):
        assert event.peak == run[np.argmax((readings.score / readings.limit)[run])]
        assert event.peak_score == readings.score[event.peak]
        assert event.peak_limit == readings.limit[event.peak]
        assert list(event.shares) == sorted(event.shares, reverse=True)
        assert 0 < sum(event.shares) < 1 + 1e-9
    blamed = {event.start: event.channels[0] for event in events}
    assert [blamed[row] for row in (900, 1500, 2200, 5500)] == ["x2", "x4", "x12", "x7"]
    assert (monitor.n_alarms_, monitor.n_events_) == (len(alarms), len(readings.events))


def test_a_lower_threshold_gives_more_alarms():
    X = normal_running(20_000)
    counts = [Monitor(threshold=threshold).process(X).alarm.sum() for threshold in (1, 2, 3)]
    assert counts[0] > counts[1] > counts[2]


@pytest.mark.parametrize(
    ("n", "parameters"),
    [
        (1, {}),
        (4, {"n_components": 4}),
        (12, {"smoothing": 1}),
        (12, {"warmup": 50}),
        (12, {"memory": 400}),
    ],
)
def test_the_ends_of_the_parameters_ranges_work(n, parameters):
    X = normal_running(20_000, n, rank=1)
    X[-50:, 0] += 10 if n == 1 else 1.5
    alarms = Monitor(**parameters).process(X).alarm
    assert alarms[:-50].mean() < 0.02
    assert alarms[-50:].mean() > 0.9


def test_the_tennessee_eastman_fault_is_found_in_the_reactors_coolant():
    record = datasets.TENNESSEE_EASTMAN
    frame = pd.read_csv(record.path).select_dtypes("number")
    monitor = Monitor()
    alarms = monitor.process(frame).alarm
    assert alarms[: record.fault_start].mean() < 0.01
    assert alarms[record.fault_start :].mean() > 0.95
    assert monitor.open_event.channels[0] == frame.columns[50]
