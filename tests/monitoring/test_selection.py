"""Channels may be added, dropped and reordered, and the rest keep what they have learnt."""

import numpy as np
import pytest

from eigenstream import Monitor, load
from tests.monitoring.streams import normal_running, pump


def names_of(columns):
    return [f"x{i}" for i in columns]


def test_a_new_order_changes_no_score():
    X, order = normal_running(3000, 8, 3, 0.9), [3, 0, 7, 1, 2, 6, 5, 4]
    X[2500:, 2] += 3
    monitor = Monitor(inputs=[0]).fit(X[:2000])
    turned = monitor.with_channels(names_of(order))
    assert turned.inputs == ["x0"]
    expected = monitor.process(X[2000:]).score
    assert turned.process(X[2000:, order]).score == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("adapt", [True, False])
@pytest.mark.parametrize(
    ("n", "n_components", "before", "after"),
    [
        (8, 0.95, range(8), range(1, 8)),
        (8, 0.95, range(8), range(2)),
        (8, 0.95, range(6), range(1, 8)),
        (16, 4, range(15), range(16)),  # 16 channels would have had a tracked subspace
        (16, 4, range(16), range(1, 13)),  # and these none
        (60, 5, range(58), range(3, 60)),
    ],
)
def test_the_rest_stay_calm_and_all_are_watched(n, n_components, before, after, adapt, tmp_path):
    X = normal_running(8000, n, 3, 0.9)
    old = Monitor(n_components, adapt=adapt).fit(X[:3000, before], names=names_of(before))
    old.with_channels(names_of(after)).save(tmp_path / "model.npz")
    monitor = load(tmp_path / "model.npz")
    assert monitor.unjudged_channels == names_of(i for i in after if i not in before)
    assert monitor.process(X[3000:3110, after]).alarm.sum() == 0
    assert monitor.unjudged_channels == []
    assert monitor.process(X[3110:7000, after]).alarm.mean() < 0.002
    for place in (0, -1):
        watching, rows = monitor.with_channels(names_of(after)), X[7000:, after]
        rows[:, place] += 2 * np.ptp(rows[:, place])
        assert watching.process(rows).alarm.mean() > 0.95
        assert watching.open_event.channels[0] == f"x{after[place]}"


@pytest.mark.parametrize("inputs", [None, [0], [0, 2]])
def test_dropping_the_channel_that_foretold_another_raises_no_alarm(inputs):
    random = np.random.default_rng(0)
    cause = random.normal(size=6001)
    effect = np.convolve(cause, 0.25 * 0.75 ** np.arange(40))[:6000]
    X = np.column_stack([cause[1:], effect, random.normal(size=6000), effect])
    X += 0.01 * random.normal(size=X.shape)
    monitor = Monitor(adapt=False, inputs=inputs).fit(X[:3000]).with_channels(["x1", "x2"])
    assert not monitor.process(X[3000:, 1:3]).alarm.any()


def test_dropping_a_faulty_channel_ends_its_alarm_but_no_other():
    X = pump(4000)
    X[3000:, 1] += 30
    X[3300:, 3] += 3
    monitor = Monitor().fit(X[:2500])
    monitor.process(X[2500:3500])
    assert [event.channels for event in monitor.open_events] == [("x1",), ("x3",)]
    without_one = monitor.with_channels(["x0", "x2", "x3"])
    assert without_one.process(X[3500:, [0, 2, 3]]).alarm.all()
    assert [event.channels for event in without_one.open_events] == [("x3",)]
    without_both = monitor.with_channels(["x0", "x2"])
    assert not without_both.process(X[3500:, [0, 2]]).alarm.any()
    assert without_both.open_events == []


def test_a_new_counter_is_judged_by_its_rate_in_a_frozen_monitor():
    rate = np.where(np.arange(5000) < 4500, 20, 60)
    X = np.column_stack([pump(5000), np.cumsum(np.random.default_rng(0).poisson(rate))])
    monitor = Monitor(adapt=False).fit(X[:2000, :4]).with_channels(names_of(range(5)))
    assert not monitor.process(X[2000:4500]).alarm.any()
    assert monitor.process(X[4500:]).alarm.mean() > 0.95
    assert monitor.open_event.evidence[0][:2] == ("x4", "fast")


@pytest.mark.parametrize("names", [[], ["other"], ["x0", "x0"]])
def test_channels_that_keep_nothing_or_repeat_are_refused(names):
    with pytest.raises(ValueError, match="must differ from each other, and include one of"):
        Monitor().fit(pump(500)).with_channels(names)
