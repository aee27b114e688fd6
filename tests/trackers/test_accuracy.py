"""With defaults and no tuning, every tracker finds the subspace and its variances."""

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.decomposition import PCA

from eigenstream import StreamingPCA
from eigenstream.datasets import make_spiked
from eigenstream.metrics import subspace_error
from tests.variants import PRINCIPAL, VARIANTS, Variant

every_variant = pytest.mark.parametrize("variant", VARIANTS, ids=str)
every_principal = pytest.mark.parametrize("variant", PRINCIPAL, ids=str)

# Median errors after 1,000 samples at the paper's tuned settings. Methods that it does not
# evaluate must beat the best of its gradient rules.
TUNED_ERRORS = {"oja": 0.29, "krasulina": 0.33, "past": 0.068, "isvd": 0.37, "hfrans": 0.33}


@every_variant
def test_defaults_beat_the_tuned_error_and_keep_improving(variant):
    X, signal = make_spiked(20_000, random_state=0)
    tracker = variant.seek(signal).fit(X[:1000])
    early = variant.error(tracker, signal)
    assert early < TUNED_ERRORS.get(variant.method, 0.27)
    assert variant.error(tracker.partial_fit(X[1000:]), signal) < early / 2
    # What lies off the subspace is the noise, and the signal that the tracker still misses.
    assert 0.98e-3 < tracker.noise_variance_ < 1.02e-3 + early**2 / 90


@every_variant
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-3), (np.float64, 1e-8)])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(variant, dtype, tolerance, unit):
    X, signal = make_spiked(1000, 30, 4, dtype=dtype, random_state=1)
    plain, scaled = variant.seek(signal).fit(X), variant.seek(signal).fit(X * dtype(unit))
    assert subspace_error(plain.components_, scaled.components_) < tolerance
    assert scaled.noise_variance_ == pytest.approx(plain.noise_variance_ * unit**2, rel=1e-2)


@every_variant
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_steep_spectrum(variant, dtype):
    X, signal = make_spiked(
        20_000,
        30,
        4,
        variances=[1000, 100, 10, 1],
        noise_variance=0.01,
        dtype=dtype,
        random_state=2,
    )
    assert variant.error(variant.seek(signal).fit(X), signal) < 0.05


@every_variant
def test_recovery_from_an_abrupt_change(variant):
    before, old = make_spiked(3000, random_state=3)
    after, new = make_spiked(3000, random_state=4)
    tracker = variant.seek(old, forgetting_factor=0.995).fit(before + 5)
    tracker.partial_fit(after - 5)  # the mean jumps too, which takes longer to forget
    assert variant.error(tracker.partial_fit(after - 5), new) < 0.35
    assert variant.error(tracker.partial_fit(before - 5), old) < 0.35


@every_principal
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize(
    ("variances", "noise"), [([8, 4, 2, 1], 0.05), ([8, 4, 2, 1], 1e-6), ([1000, 100, 10, 1], 0.01)]
)
def test_variances_agree_with_batch_pca(variant, dtype, variances, noise):
    X, _ = make_spiked(
        30_000, 20, 4, variances=variances, noise_variance=noise, dtype=dtype, random_state=5
    )
    values, vectors = np.linalg.eigh(np.cov(X.T))
    tracker = variant.make(4).fit(X + 3)
    np.testing.assert_allclose(tracker.explained_variance_, values[:-5:-1], rtol=0.05)
    np.testing.assert_allclose(
        tracker.explained_variance_ratio_, values[:-5:-1] / values.sum(), rtol=0.05
    )
    assert tracker.explained_variance_ratio_.sum() <= 1
    assert np.all(abs(np.diag(tracker.components_.conj() @ vectors[:, :-5:-1])) > 0.99)


def test_isvd_of_full_rank_is_batch_pca():
    X = np.random.default_rng(0).standard_normal((50, 5)).cumsum(axis=0)
    tracker, batch = Variant("isvd").make(5).fit(X), PCA().fit(X)
    np.testing.assert_allclose(tracker.explained_variance_, batch.explained_variance_, rtol=1e-10)
    np.testing.assert_allclose(abs(tracker.components_), abs(batch.components_), atol=1e-10)


@every_principal
@pytest.mark.parametrize("forgetting_factor", [1, 0.99])
def test_a_component_keeps_its_sign(variant, forgetting_factor):
    random = np.random.default_rng(6)
    directions = np.array([[3, -3, 0, 0], [0, 0, 1, -1]])
    X = random.standard_normal((6000, 2)) @ directions + 0.1 * random.standard_normal((6000, 4))
    tracker = variant.make(2, forgetting_factor=forgetting_factor).fit(X[:200])
    signs = {
        tuple(np.sign(np.sum(tracker.partial_fit(block).components_ * directions, axis=1)))
        for block in np.split(X[200:], 200)
    }
    assert len(signs) == 1


@every_principal
def test_signs_follow_a_turning_subspace(variant):
    random = np.random.default_rng(7)
    tracker, previous = variant.make(2, forgetting_factor=0.99), None
    for step, angle in enumerate(np.linspace(0, 2 * np.pi, 300)):
        axes = np.array([[np.cos(angle), np.sin(angle), 0], [-np.sin(angle), np.cos(angle), 0]])
        X = random.standard_normal((50, 2)) * [3, 1] @ axes + 0.05 * random.standard_normal((50, 3))
        components = tracker.partial_fit(X).components_
        if step > 5:
            assert np.all(np.sum(components * previous, axis=1) > 0.5)
        previous = components


@every_variant
def test_standardising_removes_each_channels_unit(variant):
    X, signal = make_spiked(5000, 12, 3, noise_variance=0.01, random_state=8)
    units = 10.0 ** np.linspace(-6, 6, 12)
    plain = variant.seek(signal, standardize=True).fit(X)
    scaled = variant.seek(signal, standardize=True).fit((X + 7) * units)
    np.testing.assert_allclose(scaled.scale_, X.std(axis=0) * units, rtol=1e-9)
    np.testing.assert_allclose(scaled.mean_, (X.mean(axis=0) + 7) * units, rtol=1e-12)
    assert subspace_error(plain.components_, scaled.components_) < 1e-6
    assert variant.error(scaled, PCA(3).fit(X / X.std(axis=0)).components_) < 0.1


@every_variant
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_half_of_the_entries_may_be_missing(variant, dtype):
    n = 40 if variant.form.get("complement") is False else 100  # each fill is O(k³) for 0.9n rows
    X, signal = make_spiked(8000, n, n // 10, dtype=dtype, random_state=9)
    X += 100
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.5, np.nan, X)
    tracker = variant.seek(signal, missing="fill", forgetting_factor=0.999).fit(gappy)
    assert variant.error(tracker, signal) < 0.27
    if not variant.is_minor:
        assert np.std(tracker.impute(gappy[-100:]) - X[-100:]) < 0.04


@every_variant
@pytest.mark.parametrize("standardize", [False, True])
def test_a_warm_start_carries_on_from_streaming_pca(variant, standardize):
    X, signal = make_spiked(3020, 16, 3, variances=[9, 4, 1], random_state=10)
    model = StreamingPCA(3, standardize=standardize).fit(X[:3000] + 50)
    tracker = variant.seek(signal, standardize=standardize, dtype=np.float32).start_from(model)
    assert variant.error(tracker, model.components_) < 1e-5
    np.testing.assert_allclose(tracker.mean_, model.mean_, rtol=1e-12)
    tracker.partial_fit(X[3000:] + 50)
    cold = variant.seek(signal, standardize=standardize).fit(X + 50)
    assert (
        variant.error(tracker, model.components_)
        < 2 * variant.error(cold, model.components_) + 1e-3
    )
    assert tracker.noise_variance_ == pytest.approx(model.noise_variance_, rel=0.05)
    if not variant.is_minor:
        np.testing.assert_allclose(
            tracker.explained_variance_, model.explained_variance_, rtol=0.05
        )


@every_principal
def test_a_row_with_no_readings_is_forecast_from_the_last(variant):
    X, _ = make_spiked(3000, 12, 2, random_state=11)
    slow = lfilter([1], [1, -0.98], X, axis=0) + 10
    for stream, share in (slow, 0.35), (X, 1.05):
        gappy = stream.copy()
        gappy[500::10] = np.nan
        filled = variant.make(2, missing="fill").fill_and_learn(gappy, scores=False).filled
        assert np.std(filled[500::10] - stream[500::10]) < share * stream.std()


@pytest.mark.parametrize("variant", [v for v in PRINCIPAL if v.method != "oja"], ids=str)
def test_spare_components_do_not_spoil_the_fills(variant):
    X, _ = make_spiked(4000, 20, 2, variances=[50, 5], noise_variance=0.1, random_state=12)
    hidden = np.random.default_rng(0).random(X.shape) < 0.5
    gappy = np.where(hidden, np.nan, X)
    errors = [
        np.std((variant.make(k, missing="fill").fit(gappy).impute(gappy) - X)[hidden])
        for k in (2, 10)
    ]
    assert errors[1] < 1.2 * errors[0]


@pytest.mark.parametrize("method", ["isvd", "past", "opast", "fapi", "pastd", "petrels"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("strongest", [1e5, 1e7])
def test_one_channel_in_far_larger_units(method, dtype, strongest):
    variances = np.array([strongest, 9, 4, 1, *[0.01] * 6])
    for seed in range(5):
        X = np.random.default_rng(seed).standard_normal((4000, 10)) * variances**0.5
        tracker = Variant(method).make(4, random_state=seed).fit(X.astype(dtype))
        assert subspace_error(np.eye(10)[:4], tracker.components_) < 0.02
