import pickle

import numpy as np
import pytest
from river import anomaly, checks, datasets, linear_model, metrics, preprocessing

from eigenstream import HFRANS, PAST, Monitor, StreamingPCA
from eigenstream.datasets import make_spiked
from eigenstream.river import AnomalyDetector, Transformer

NAMES = list("abcdef")
X = make_spiked(600, 6, 2, variances=[9, 4], random_state=0)[0] + 50


def dicts(rows):
    return [dict(zip(NAMES, row, strict=True)) for row in rows.tolist()]


def taught(model, samples):
    for x in samples:
        model.learn_one(x)
    return model


def local_data(model, scale=1):
    """In place of river's own data sets, some of which it would download."""
    faulty = np.arange(150 * scale) % 150 >= 140
    rows = np.resize(X, (len(faulty), 6)) + np.outer(faulty, [5, 0, 0, 0, 0, 0])
    yield list(zip(dicts(rows), faulty.tolist(), strict=True))


@pytest.mark.parametrize(
    "model",
    [
        Transformer(),
        Transformer(PAST(2)),
        Transformer(HFRANS(2)),
        AnomalyDetector(Monitor(warmup=60)),
    ],
    ids=["StreamingPCA", "PAST", "HFRANS", "Monitor"],
)
def test_rivers_own_checks(model, monkeypatch):
    monkeypatch.setattr(checks, "_yield_datasets", local_data)
    assert "check_emerging_features" in {check.__name__ for check in checks.yield_checks(model)}
    assert not model._unit_test_skips()
    checks.check_estimator(model)


@pytest.mark.parametrize(
    "tracker", [StreamingPCA(2, whiten=True, standardize=True), PAST(2, random_state=1)]
)
def test_without_lag_the_scores_are_the_trackers(tracker):
    model = taught(Transformer(tracker, max_lag=1), dicts(X[:150]))
    assert not hasattr(tracker, "n_features_in_")
    scores = model.transform_one(dicts(X)[200])
    assert list(scores) == ["pc1", "pc2"]
    assert list(scores.values()) == pytest.approx(tracker.fit(X[:150]).transform(X[200:201])[0])


def test_lag_loses_no_sample_and_survives_pickling():
    model = pickle.loads(pickle.dumps(taught(Transformer(), dicts(X))))
    whole = StreamingPCA(2).fit(X)
    scores = [list(model.transform_one(x).values()) for x in dicts(X)]
    assert np.linalg.norm(scores - whole.transform(X)) < 0.1 * np.linalg.norm(scores)
    assert model.tracker_.components_ == pytest.approx(whole.components_)


def test_features_may_come_late_or_go_missing():
    samples = dicts(X)
    model = taught(Transformer(), [{}, {"a": 50.0}, *samples])
    assert model.features_ == NAMES
    whole = model.transform_one(samples[7])
    assert model.transform_one(samples[7] | {"c": None}) == pytest.approx(whole, abs=0.3)
    with pytest.warns(UserWarning, match="'late'"):
        model.learn_one(samples[0] | {"late": 1.0})


@pytest.mark.parametrize("seen", [0, 5, 200])
def test_a_bad_sample_is_refused_at_once_and_harms_nothing(seen):
    samples = dicts(X)
    model = taught(Transformer(), samples[:seen])
    with pytest.raises(ValueError, match="'b' is 'Bad'"):
        model.learn_one(samples[0] | {"b": "Bad"})
    with pytest.raises(ValueError, match="inf"):
        model.learn_one(samples[0] | {"b": np.inf})
    assert taught(model, samples[seen:]).tracker_.mean_ == pytest.approx(X.mean(axis=0))


def test_a_fitted_tracker_carries_on():
    tracker = StreamingPCA(2).fit(X)
    with pytest.raises(ValueError, match="features="):
        Transformer(tracker)
    scores = Transformer(tracker, NAMES).transform_one(dicts(X)[0] | {"label": "text"})
    assert list(scores.values()) == pytest.approx(tracker.transform(X[:1])[0])


@pytest.mark.parametrize("tracker", [None, PAST(3)])
def test_in_a_pipeline(tracker):
    model = Transformer(tracker) | preprocessing.StandardScaler() | linear_model.LinearRegression()
    error = metrics.MAE()
    for x, y in datasets.TrumpApproval():
        error.update(y, model.predict_one(x))
        model.learn_one(x, y)
    assert error.get() < 3


def test_the_detector_gives_the_monitors_scores_and_events():
    rows = X.copy()
    rows[450:470, 3] += 5
    expected = Monitor().process(rows, NAMES)
    model, scores, events = AnomalyDetector(), [], []
    for x in dicts(rows):
        scores.append(model.score_one(x))
        model.learn_one(x)
        events += model.reading_.events
    assert scores == pytest.approx(np.nan_to_num(expected.score / expected.limit))
    assert [event.channels for event in events] == [event.channels for event in expected.events]
    assert anomaly.ThresholdFilter(model, threshold=1).classify(scores[455])
    assert events[0].channels[0] == "d"


def test_a_feature_in_far_larger_units_does_not_silence_the_other_components():
    rows = X * [1e8, 1, 1, 1, 1, 1]
    model = taught(Transformer(StreamingPCA(3), max_lag=1), dicts(rows[:50]))
    scores = list(model.transform_one(dicts(rows)[0]).values())
    assert scores == pytest.approx(model.tracker_.transform(rows[:1])[0])
    assert 0 not in scores


@pytest.mark.parametrize("wrapper", [Transformer, AnomalyDetector])
def test_something_other_than_a_model_is_refused(wrapper):
    with pytest.raises(ValueError, match="=3 is not an eigenstream"):
        wrapper(3)


def test_a_filter_that_withholds_alarms_is_refused_and_one_that_does_not_works():
    rows = np.vstack([X, X + 50, X + 50, X + 50, X + 50])
    with pytest.raises(ValueError, match="protect_anomaly_detector=False"):
        taught(anomaly.ThresholdFilter(AnomalyDetector(), threshold=1), dicts(rows))
    detector = AnomalyDetector(Monitor(relearn_after=400))
    model = taught(
        anomaly.ThresholdFilter(detector, 1, protect_anomaly_detector=False), dicts(rows)
    )
    assert detector.monitor_.n_regimes_ == 1
    assert not model.classify(model.score_one(dicts(rows)[-1]))
