"""Every per-sample tracker behaves as a scikit-learn transformer over a stream."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import eigenstream
from eigenstream import GROUSE, HFRANS, ISVD, PAST, PETRELS, Oja
from eigenstream.datasets import make_spiked
from tests.variants import VARIANTS

every_variant = pytest.mark.parametrize("variant", VARIANTS, ids=str)
X, SIGNAL = make_spiked(200, 9, 3, variances=[9, 4, 1], noise_variance=0.01, random_state=0)
X += 2


def assert_same_model(first, second):
    expected = first._state.arrays()
    for name, array in second._state.arrays().items():
        np.testing.assert_allclose(array, expected[name], rtol=1e-9, atol=1e-12, err_msg=name)
    np.testing.assert_allclose(second.components_, first.components_, atol=1e-9)
    assert second.noise_variance_ == pytest.approx(first.noise_variance_, rel=1e-9)


@every_variant
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_checks(variant):
    check_estimator(
        variant.make(2), expected_failed_checks={"check_complex_data": "complex data is accepted"}
    )


@every_variant
@settings(max_examples=8)
@given(cuts=st.lists(st.integers(0, len(X)), max_size=6), standardize=st.booleans())
def test_cutting_and_reading_change_nothing(variant, cuts, standardize):
    whole = variant.seek(SIGNAL, standardize=standardize, forgetting_factor=0.99).fit(X)
    pieces = clone(whole)
    for block in np.split(X, sorted(cuts)):
        assert np.isfinite(pieces.partial_fit(block).components_).all()
    assert_same_model(whole, pieces)


@every_variant
def test_update_learns_the_same_and_returns_the_earlier_residual(variant):
    tracker = variant.seek(SIGNAL)
    for x in X[:-1]:
        tracker.update(x)
    expected = tracker.residual_energy(X[-1:])[0]
    assert tracker.update(X[-1]) == pytest.approx(
        expected, rel=1e-9 if variant.is_orthonormal else 0.2
    )
    assert_same_model(variant.seek(SIGNAL).fit(X), tracker)


@every_variant
def test_a_saved_or_copied_tracker_carries_on(variant, tmp_path):
    tracker = variant.seek(SIGNAL, standardize=True, missing="fill").fit(X[:99])
    tracker.update(X[99])
    tracker.save(tmp_path / "model.npz")
    copies = [eigenstream.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(tracker))]
    copies.append(copy.deepcopy(tracker))
    tracker.partial_fit(X[100:])
    for other in copies:
        other.update(X[100])
        other.partial_fit(X[101:])
        assert_same_model(tracker, other)


@every_variant
def test_one_row_gives_what_a_block_gives(variant):
    tracker = variant.seek(SIGNAL, standardize=True).fit(X[:100])
    for x in X[100:104]:
        tracker.partial_fit(x[None])
        np.testing.assert_allclose(tracker.project(x), tracker.project([x, x])[0], atol=1e-12)
        for method in tracker.transform, tracker.residual_energy:
            np.testing.assert_allclose(method(x[None]), method([x, x])[:1], atol=1e-12)
    assert not any(name.startswith("_") for name in tracker.get_params())
    tracker.projection().components[:] = 0
    with pytest.raises(ValueError, match="read-only"):
        tracker.components_[:] = 0
    assert tracker.transform(X[:1]).all()
    for bad, cause in (np.full(9, np.nan), "NaN"), (np.ones(8), "8 features"):
        for method in tracker.project, tracker.partial_fit, tracker.transform:
            with pytest.raises(ValueError, match=cause):
                method(bad if method == tracker.project else bad[None])
    assert_same_model(variant.seek(SIGNAL, standardize=True).fit(X[:104]), tracker)


@every_variant
def test_fit_starts_afresh(variant):
    tracker = variant.seek(SIGNAL).fit(5 * X[::-1])
    tracker.update(X[0])
    tracker.fit(X[:-1]).update(X[-1])
    assert_same_model(variant.seek(SIGNAL).fit(X), tracker)


@every_variant
@pytest.mark.parametrize(
    ("bad", "message"),
    [(np.nan, "NaN"), (np.inf, "(?i)inf"), (1e200, "(?i)energy|large"), (1j, "(?i)complex")],
)
def test_a_refused_call_changes_nothing(variant, bad, message):
    tracker = variant.seek(SIGNAL).fit(X)
    tracker.update(X[0])
    before = copy.deepcopy(tracker)
    spoilt = np.where(np.arange(X.size).reshape(X.shape) == X.size - 2, bad, X)
    for call, rows in ((tracker.partial_fit, spoilt), (tracker.update, spoilt[-1])):
        with pytest.raises(ValueError, match=message):
            call(rows)
        with pytest.raises(ValueError, match="8 features"):
            call(np.ascontiguousarray(rows.real[..., 1:]))
    assert_same_model(before, tracker)


def test_any_layout_of_input_works(tmp_path):
    whole = np.round(10 * X)
    np.save(tmp_path / "samples.npy", whole)
    frozen = whole.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + whole.tobytes(), offset=1).reshape(whole.shape)
    expected = PAST(3, random_state=0).fit(whole)
    for rows in (
        whole.astype(np.int16),
        whole.astype(">f8"),
        whole.tolist(),
        frozen,
        unaligned,
        np.asfortranarray(whole),
        np.repeat(whole, 2, axis=1)[:, ::2],
        np.load(tmp_path / "samples.npy", mmap_mode="r"),
    ):
        assert_same_model(expected, clone(expected).fit(rows))
        one_by_one = clone(expected)
        for x in rows:
            one_by_one.update(x)
        assert_same_model(expected, one_by_one)
    np.testing.assert_array_equal(whole, np.round(10 * X))


@every_variant
def test_pipeline_of_data_frames(variant):
    frame = pd.DataFrame(X, columns=list("abcdefghi"))
    pipeline = make_pipeline(StandardScaler(), variant.make(2)).set_output(transform="pandas")
    scores, tracker = pipeline.fit_transform(frame), pipeline[-1]
    assert list(scores.columns) == [f"{variant.method}0", f"{variant.method}1"]
    assert list(tracker.feature_names_in_) == list(frame.columns)
    standard = (X - X.mean(axis=0)) / X.std(axis=0)
    np.testing.assert_allclose(
        scores, (standard - tracker.mean_) @ tracker.components_.T, atol=1e-9
    )


@every_variant
def test_gaps_are_skipped_or_filled(variant):
    gappy = X.copy()
    gappy[50::7, 2] = gappy[60] = np.nan
    complete = ~np.isnan(gappy).any(axis=1)
    skipping = variant.seek(SIGNAL, missing="skip").fit(gappy)
    assert_same_model(variant.seek(SIGNAL).fit(X[complete]), skipping)

    filling = variant.seek(SIGNAL, missing="fill")
    steps = filling.fill_and_learn(gappy, scores=False)
    one_by_one = clone(filling)
    np.testing.assert_allclose([one_by_one.update(x) for x in gappy], steps.residual_energy)
    assert_same_model(filling, one_by_one)
    assert filling.n_samples_seen_ == len(X) - 1
    np.testing.assert_array_equal(steps.filled[complete], X[complete])
    assert np.std(steps.filled[50::7, 2] - X[50::7, 2]) < 0.4 * X[:, 2].std()


def test_a_new_parameter_takes_effect_in_mid_stream():
    tracker = GROUSE(3, alpha=0.5, center=False, random_state=0).fit(X[:-2])
    tracker.update(X[-2])
    tracker.set_params(alpha=0).update(X[-1])
    assert tracker.residual_energy(X[-1:])[0] < 1e-20


@every_variant
def test_filling_can_begin_and_end_in_mid_stream(variant):
    gappy = X.copy()
    gappy[100:150:7, 2] = np.nan
    tracker = variant.seek(SIGNAL, standardize=True).fit(gappy[:100])
    tracker.set_params(missing="fill").partial_fit(gappy[100:150])
    throughout = variant.seek(SIGNAL, standardize=True, missing="fill").fit(gappy[:150])
    for name in ("components_", "mean_", "scale_", "noise_variance_"):
        np.testing.assert_allclose(getattr(tracker, name), getattr(throughout, name), atol=1e-9)
    assert tracker.set_params(missing="raise").partial_fit(X[150:]).n_samples_seen_ == len(X)


@pytest.mark.parametrize("model", [eigenstream.StreamingPCA(3), StandardScaler().fit(X)])
def test_a_warm_start_needs_a_fitted_streaming_pca(model):
    with pytest.raises(ValueError, match="takes a fitted StreamingPCA"):
        PAST(3).start_from(model)


def test_trackers_on_threads_do_not_interfere():
    long = np.tile(X, (200, 1))
    with ThreadPoolExecutor(4) as pool:
        trackers = list(pool.map(lambda _: PAST(3, random_state=0).fit(long), range(4)))
    for tracker in trackers:
        assert_same_model(PAST(3, random_state=0).fit(long), tracker)


@pytest.mark.parametrize(
    ("tracker", "message"),
    [
        (PAST(10), "n_components=10 exceeds the 9 features"),
        (PAST(delta=0), "delta=0.*or 'auto'"),
        (PAST(forgetting_factor=1.1), "forgetting_factor=1.1"),
        (PAST(init=np.eye(9)[:3]), r"init has shape \(3, 9\)"),
        (PAST(init=np.ones((2, 9))), "rank 1"),
        (PAST(init=1j * np.eye(9)[:2]), "float64 model"),
        (PAST(random_state="seven"), "random_state='seven'"),
        (Oja(subspace="major"), "subspace='major'"),
        (Oja(learning_rate=np.nan), "learning_rate=nan"),
        (Oja(decay=0.5), "needs a numeric learning_rate"),
        (Oja(complement=True), "minor"),
        (HFRANS(learning_rate=2), "learning_rate=2"),
        (GROUSE(alpha=1), "alpha=1"),
        (ISVD(pimc="yes"), "pimc='yes'"),
    ],
)
def test_a_bad_parameter_is_named(tracker, message):
    with pytest.raises(ValueError, match=message):
        tracker.partial_fit(X)
    assert not hasattr(tracker, "n_features_in_")


def test_petrels_refuses_more_state_than_the_limit():
    with pytest.raises(ValueError, match="n·k²"):
        PETRELS(600).fit(np.zeros((1, 1000)))


def test_data_too_small_for_single_precision_is_refused():
    with pytest.raises(ValueError, match="silence to a float32 model"):
        PAST(3).fit((X * 1e-20).astype(np.float32))
    assert PAST(3).fit(X * 1e-20).explained_variance_ratio_.sum() > 0.9


@pytest.mark.parametrize("tracker", [PAST(2), eigenstream.StreamingPCA(2)], ids=repr)
def test_an_empty_block_fits_nothing(tracker):
    tracker.partial_fit(X[:0])
    for call in (tracker.transform, tracker.inverse_transform, tracker.impute):
        with pytest.raises(NotFittedError):
            call(X)
