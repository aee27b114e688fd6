"""Monitors that release 0.2.0 saved. Never make these files again."""

from pathlib import Path

import numpy as np
import pytest

import eigenstream
from tests.monitoring.streams import normal_running, pump

RELEASED = Path(__file__).parents[1] / "fixtures/format-2-monitors"
STREAMS = {
    "counter": np.column_stack([pump(6000), 3 * np.arange(6000)]),
    "frozen": pump(6000),
    "wide": normal_running(6000, 24, 3, 0.5),
    "warming-up": pump(6000),
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_monitor_carries_on_without_a_new_warm_up(name):
    monitor = eigenstream.load(RELEASED / f"{name}.npz")
    assert monitor.relearn_after == (None if name == "frozen" else 1000)
    X = STREAMS[name][250 if name == "warming-up" else 3000 :].copy()
    X[5:25, 1] += 8 * (name != "warming-up")
    X[-100:, 1] += 4
    readings = monitor.process(X)
    assert np.isnan(readings.score).sum() == 150 * (name == "warming-up")
    assert readings.alarm[5:25].all() or name == "warming-up"
    assert readings.alarm[40:-100].mean() < 0.001
    assert readings.alarm[-98:].all()
    assert monitor.open_event.channels[0] == "x1"


def test_its_counter_is_now_judged():
    monitor, X = eigenstream.load(RELEASED / "counter.npz"), STREAMS["counter"][3000:4500].copy()
    X[1000:, -1] = X[1000, -1]
    assert np.flatnonzero(monitor.process(X).alarm)[0] == 1001
    assert monitor.open_event.evidence == (("x4", "slow", 0, 3),)


def test_a_fleet_keeps_its_regimes_and_its_open_event(tmp_path):
    eigenstream.load(RELEASED / "fleet.npz").save(tmp_path / "fleet.npz")
    fleet, X = eigenstream.load(tmp_path / "fleet.npz"), pump(6000)
    assert list(fleet) == ["full", "faulty", "new"]
    levels = np.repeat([0, 50, 0], 500)[:, None]
    assert not fleet.process(["full"] * 1500, X[4000:5500] + levels).alarm.any()

    X[:3100, 1] += 8
    (event,) = fleet.process(["faulty"] * 200, X[3000:3200]).events
    assert (event.start, event.end, event.channels, event.returned) == (2900, 3099, ("x1",), True)
    assert np.isnan(fleet.process(["new"] * 400, pump(6000)[100:500]).score).sum() == 300
