import numpy as np
import pandas as pd
import pytest

from eigenstream import Monitor
from eigenstream.monitoring import check
from eigenstream.windows import Windower
from tests.monitoring.streams import normal_running, pump


def share_flagged(fitted, fresh, columns, size):
    """Of steps up and down at 12 places, those that are in alarm for half of 100 samples."""
    hits, learnt = [], fitted.state.arrays()
    for index, rows in enumerate(np.split(fresh[:2400].copy(), 12)):
        rows[100:, columns] += size * (-1) ** index
        hits.append(fitted.process(rows).alarm[100:].mean() >= 0.5)
        fitted.state.restore(learnt)
    return np.mean(hits)


@pytest.mark.parametrize(("seed", "persistence"), [(0, 0), (1, 0.9)])
def test_its_figures_come_true_on_fresh_data(seed, persistence):
    X = normal_running(70_000, 4, 2, persistence, [0.05, 0.1, 0.3, 1], seed) * [1, 1e3, 1e-3, 7]
    history, fresh = X[:20_000], X[20_000:]
    found = check(Monitor(threshold=1.8), history, false_alarms=0.004)

    fitted = Monitor(threshold=1.8).fit(history)
    for column, size in enumerate(found.smallest_fault.values()):
        assert share_flagged(fitted, fresh, column, 2 * size) == 1
        assert share_flagged(fitted, fresh, column, size / 2) < 0.5
    assert 0.5 < len(fitted.process(fresh).events) / len(fresh) / found.false_rate < 2
    events = Monitor(threshold=found.threshold).fit(history).process(fresh).events
    assert 0.5 < len(events) / len(fresh) / 0.004 < 2
    assert (found.blind, found.n_samples) == ([], 20_000)


def test_each_kind_of_channel_has_its_figure_and_nothing_given_is_changed():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(pump(3000)[:, :2], columns=["flow", "current"])
    tide = np.sin(np.arange(3000) / 30) + 0.01 * random.normal(size=3000)  # tied to nothing
    frame = frame.assign(tide=tide, flag=1.0, dead=np.inf)
    frame["sun"] = random.normal(size=3000)
    monitor, before = Monitor(inputs=["sun"]), frame.copy()
    found = check(monitor, frame)
    assert 0.2 < found.smallest_fault["current"] < 1
    assert found.smallest_fault["flag"] == 0
    assert np.isnan(found.smallest_fault["dead"])
    assert found.smallest_fault["sun"] > found.ranges["sun"]  # nothing follows it
    assert found.blind == ["tide"]
    assert not monitor.is_started
    pd.testing.assert_frame_equal(frame, before)


def test_empty_rows_are_no_history_and_a_late_channel_is_not_called_blind():
    X = pump(3000)
    X[:700, 1] = X[800:] = np.nan
    found = check(Monitor(), X)
    assert (found.n_samples, np.isnan(found.smallest_fault["x1"])) == (800, True)
    assert "x1" not in found.blind


def test_known_faults_are_looked_for_and_never_learnt():
    X = pump(5000)
    X[1000:1300, 1] += 3
    X[2020:2300, 1] += 3  # the same again, logged early
    X[3000:3100, 2] = np.nan
    X[4000:4200] = 0
    faults = [(1000, 1299), (2000, 2299), (3000, 3099), (3500, 3599)]
    found = check(Monitor(), X, faults=faults, kinds=2 * (X[:, 0] == 0))
    first, second, gap, missed = found.detections
    assert (first.delay, second.delay, first.event.channels[0]) == (0, 20, "x1")
    assert (gap.event.kind, gap.event.start, gap.delay, missed) == ("sensor", 3000, 30, None)
    assert (found.false_events, found.n_samples) == ([], 4000)


@pytest.mark.parametrize("start", [1300, 1900, 4800])
def test_an_unmarked_fault_looks_unhealthy_even_across_two_parts(start):
    X = pump(5000)
    X[start : start + 200, 1] += 3
    found = check(Monitor(), X)
    ((first, last),) = found.unhealthy
    assert (first, last) == (start, pytest.approx(start + 199, abs=10))
    assert check(Monitor(), X, faults=found.unhealthy).false_events == []


def test_a_budget_needs_a_long_history_and_no_standing_alarm():
    X = normal_running(2000, 4, 2)
    short = check(Monitor(), X, false_alarms=1 / 1000)
    assert (short.threshold, short.is_too_short) == (None, True)
    X[1600:, 1] += 100
    standing = check(Monitor(), X, false_alarms=1 / 100)
    assert (standing.threshold, standing.is_too_short) == (None, False)
    assert (standing.severity[1601:] > 1).all()


@pytest.mark.parametrize("length", [150, 1200])
def test_a_fleets_machines_are_watched_apart(length):
    machines = [pump(length, seed=seed) for seed in range(10)]
    machines[2][-40:, 1] += 5
    machines[3][:40, 2] += 1
    found = check(Monitor(), np.vstack(machines), lengths=[length] * 10)
    (one, two), edge = found.unhealthy, 3 * length
    assert (one, two[0]) == ((edge - 40, edge - 1), edge)


def test_a_step_in_a_windowed_signal_moves_all_its_entries():
    windows = Windower(3).push(normal_running(18_000, 3, 1))
    found = check(Monitor(), windows[:3600], signals=["a", "b", "c"])
    fitted, size = Monitor().fit(windows[:3600]), found.smallest_fault["b"]
    assert share_flagged(fitted, windows[3600:], slice(3, 6), 2 * size) == 1
    assert share_flagged(fitted, windows[3600:], slice(3, 6), size / 2) < 0.5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"faults": [(0, 220)]}, "79 healthy rows"),
        ({"faults": [(250, 300)]}, "no span of the 300 rows"),
        ({"lengths": [100, 100]}, "add up to 200"),
        ({"false_alarms": 0}, "false_alarms"),
        ({"signals": ["a", "b", "c"]}, "3 signals"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(ValueError, match=cause):
        check(Monitor(), pump(300), **options)
