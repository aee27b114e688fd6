"""The monitor's interface: cutting, units, saving and refusals."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

import eigenstream
from eigenstream import Monitor, modelfile
from tests.monitoring.streams import eventful, normal_running

X = eventful()


def assert_same(parts, whole):
    for field in range(5):
        np.testing.assert_array_equal(np.hstack([part[field] for part in parts]), whole[field])
    assert [event for part in parts for event in part.events] == whole.events


@given(st.lists(st.integers(0, len(X)) | st.integers(395, 410), max_size=8))
def test_cutting_changes_nothing(cuts):
    monitor = Monitor()
    parts = [monitor.process(part) for part in np.split(X, sorted(cuts))]
    assert_same(parts, Monitor().process(X))


def test_update_agrees_with_process_and_score_one_with_both():
    monitor, parts = Monitor(), []
    for row in X:
        foreseen = monitor.score_one(row)
        parts.append(monitor.update(row))
        np.testing.assert_array_equal(foreseen[:5], parts[-1][:5])
    whole = Monitor()
    assert_same(parts, whole.process(X))
    assert monitor.to_saved().details == whole.to_saved().details


@given(
    arrays(int, 13, elements=st.integers(-100, 100)),
    arrays(float, 13, elements=st.floats(-1e4, 1e4)),
    arrays(float, 13, elements=st.sampled_from([-1, 1])),
)
def test_units_change_nothing(exponents, offsets, signs):
    plain = Monitor().process(X)
    converted = Monitor().process((X + offsets) * signs * 10.0**exponents)
    np.testing.assert_array_equal(converted.alarm, plain.alarm)
    np.testing.assert_allclose(converted.score, plain.score, rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-25, 1, 1e20])
def test_single_precision_raises_the_same_alarms(unit):
    single = Monitor(dtype="float32").process(X * unit)
    np.testing.assert_array_equal(single.alarm, Monitor().process(X).alarm)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@given(arrays(float, (12, 3)), st.lists(st.integers(0, 11), min_size=150, max_size=150))
def test_no_readings_can_break_the_model(dtype, rows, order):
    monitor = Monitor(warmup=20, relearn_after=10, dtype=dtype)
    stream = np.vstack([rows[order], normal_running(300, 3, 1)])
    readings = monitor.process(stream)
    scored = ~np.isnan(readings.limit)
    assert scored.any()
    assert all(np.isfinite(field[scored]).all() for field in readings[:5])
    assert all(np.isfinite(array).all() for array in monitor.to_saved().arrays.values())


def test_t2_and_q_follow_the_textbook():
    rows = normal_running(20_040, persistence=0.6, noise=0.5)
    history, N = slice(3, 20_000), 20_000  # the first three only find the level
    centred = rows - rows[history].mean(axis=0)
    recent = pd.DataFrame(centred).ewm(alpha=0.25, adjust=False).mean().shift().to_numpy()
    innovations = centred - recent @ np.linalg.lstsq(recent[history], centred[history])[0]
    C, E = np.cov(centred[history].T), np.cov(innovations[history].T)
    E += 0.001 * np.diag(np.diag(C))
    widened = C + 50 / N * C @ np.linalg.solve(E, C)

    readings = Monitor(adapt=False).fit(rows[:N]).process(rows[N:])
    for found, x, covariance in (readings.t2, centred, widened), (readings.q, innovations, E):
        expected = np.sum(x[N:] * np.linalg.solve(covariance, x[N:].T).T, axis=1)
        assert np.median(np.abs(found / expected - 1)) < 0.02


def test_the_spectrum_is_that_of_the_correlations():
    rows = normal_running(5000)
    monitor = Monitor()
    monitor.process(rows)
    variances, vectors = np.linalg.eigh(np.corrcoef(rows.T))
    np.testing.assert_allclose(monitor.explained_variance_ratio_, variances[:-4:-1] / 12, atol=0.02)
    overlaps = np.linalg.svdvals(monitor.components_ @ vectors[:, -3:])
    np.testing.assert_allclose(overlaps, 1, atol=0.01)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("cut", [0, 200, 403, 901, 1550, 4100])
def test_a_saved_monitor_goes_on_as_if_nothing_had_happened(tmp_path, cut, dtype):
    names = [f"tag {i}" for i in range(13)]
    monitor, unbroken = Monitor(dtype=dtype), Monitor(dtype=dtype)
    first, whole = monitor.process(X[:cut], names), unbroken.process(X, names)
    monitor.save(tmp_path / "model", {"line": 7})
    assert modelfile.read_metadata(tmp_path / "model") == {"line": 7}
    loaded = eigenstream.load(tmp_path / "model")
    for resumed in (loaded, pickle.loads(pickle.dumps(monitor)), copy.deepcopy(monitor)):
        assert resumed.open_event == monitor.open_event
        assert_same([first, resumed.process(X[cut:])], whole)
        assert resumed.to_saved().details == unbroken.to_saved().details


def test_a_monitor_saved_in_format_1_still_opens():
    monitor = eigenstream.load(Path(__file__).parents[1] / "fixtures/format-1-monitor.npz")
    assert (monitor.n_samples_seen_, monitor.open_event.start) == (1550, 1500)
    readings = monitor.process(X[1550:2200])
    assert (readings.events[0].start, readings.events[0].channels[0]) == (1500, "x4")
    assert readings.alarm[:50].all()
    assert readings.alarm[150:].mean() < 0.02


def test_an_unused_monitor_saves(tmp_path):
    Monitor(threshold=4).save(tmp_path / "model")
    assert eigenstream.load(tmp_path / "model").threshold == 4


def test_memory_is_flat():
    monitor = Monitor()
    monitor.process(X[:1000])
    size = len(pickle.dumps(monitor))
    monitor.process(np.tile(X, (20, 1)))
    assert len(pickle.dumps(monitor)) < size + 100


def test_frames_name_the_channels_and_are_left_alone():
    frame = pd.DataFrame(X, columns=list("abcdefghijklm"))
    monitor = Monitor()
    events = monitor.process(frame).events
    spike = next(json.loads(json.dumps(e.to_dict())) for e in events if e.start == 900)
    assert spike["channels"][0] == "c"
    np.testing.assert_array_equal(frame, eventful())
    monitor.update(frame.iloc[-1])
    with pytest.raises(ValueError, match="same order"):
        monitor.process(frame[frame.columns[::-1]])


def test_the_warm_up_gives_no_score_and_no_model():
    monitor = Monitor()
    readings = monitor.process(X[:402])  # three of these rows are empty
    assert np.isnan(readings.score).all()
    assert not readings.alarm.any()
    assert (monitor.ready, monitor.warming_up, monitor.open_event) == (False, True, None)
    with pytest.raises(NotFittedError, match="warm-up"):
        _ = monitor.components_
    monitor.update(X[402])
    assert (monitor.ready, monitor.warming_up) == (True, False)


def test_parameters_change_in_mid_stream():
    monitor = Monitor()
    monitor.process(X[:800])
    limit = monitor.score_one(X[800]).limit
    assert monitor.set_params(threshold=5).score_one(X[800]).limit > limit
    with pytest.raises(ValueError, match="warmup cannot change from 400 to 500"):
        monitor.set_params(warmup=500).process(X[800:])


@pytest.mark.parametrize(
    "parameters",
    [
        {"n_components": 14},
        {"n_components": 1.5},
        {"max_regimes": 0},
        {"adapt": "no"},
        {"warmup": 5},
        {"warmup": 400.5},
        {"threshold": 0},
        {"threshold": np.nan},
        {"smoothing": 0},
        {"memory": 10**9},
        {"relearn_after": 0},
        {"dtype": "complex64"},
    ],
)
def test_bad_parameters_are_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        Monitor(**parameters).process(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda monitor: monitor.process(X[:, :5]), "5 features"),
        (lambda monitor: monitor.update(X[0, :5]), "5 features"),
        (lambda monitor: monitor.score_one(X[0, :5]), "5 features"),
        (lambda monitor: monitor.process(X[0]), "2D"),
        (lambda monitor: monitor.update(X[:2]), "process"),
        (lambda monitor: monitor.process(X + 1j), "Complex data"),
        (lambda monitor: monitor.process(X, names=["a"]), "one for each"),
    ],
)
def test_a_refused_call_changes_nothing(call, message):
    monitor = Monitor()
    first = monitor.process(X[:800])
    with pytest.raises(ValueError, match=message):
        call(monitor)
    assert_same([first, monitor.process(X[800:])], Monitor().process(X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_checks():
    too_short = ["check_n_features_in_after_fitting", "check_fit2d_1sample", "check_fit2d_1feature"]
    check_estimator(
        Monitor(), expected_failed_checks=dict.fromkeys(too_short, "a history needs 20 rows")
    )
