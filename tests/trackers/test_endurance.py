"""Every tracker lasts, in single precision, whatever the sensor does."""

from functools import cache

import numpy as np
import pytest
from scipy.signal import lfilter

import eigenstream
from eigenstream import PAST
from eigenstream.datasets import make_spiked
from eigenstream.metrics import subspace_error
from tests.variants import VARIANTS

every_variant = pytest.mark.parametrize("variant", VARIANTS, ids=str)


@cache
def stream(n_samples, n_features=24, n_components=6, seed=0, noise=1e-3):
    return make_spiked(
        n_samples,
        n_features,
        n_components,
        noise_variance=noise,
        dtype=np.float32,
        random_state=seed,
    )


def assert_sound(variant, tracker):
    assert all(np.isfinite(array).all() for array in tracker._state.arrays().values())
    rows = (tracker.basis_ if variant.is_orthonormal else tracker.components_).astype(float)
    assert np.linalg.norm(rows @ rows.T - np.eye(len(rows))) < 1e-4


@every_variant
@pytest.mark.parametrize("tuned", [False, True], ids=["defaults", "paper"])
def test_a_million_samples(variant, tuned):
    X, signal = stream(50_000, 100, 10)
    tracker = variant.seek(signal, center=not tuned, **(variant.paper if tuned else {}))
    errors = []
    for _ in range(20):
        for block in np.split(X, 5):
            errors.append(variant.error(tracker.partial_fit(block), signal))
        assert_sound(variant, tracker)
    assert np.median(errors[-5:]) < 1.25 * np.median(errors[:5])


@every_variant
@pytest.mark.parametrize("tuned", [False, True], ids=["defaults", "paper"])
def test_noisy_data_does_not_wear_the_basis(variant, tuned):
    X, signal = stream(100_000, noise=1.0)
    tracker = variant.seek(signal, **(variant.paper if tuned else {"forgetting_factor": 0.99}))
    for block in np.split(X, 10):
        assert_sound(variant, tracker.partial_fit(block))


@every_variant
@pytest.mark.parametrize("tuned", [False, True], ids=["defaults", "paper"])
def test_a_subspace_of_the_wrong_size_does_not_wear_the_basis(variant, tuned):
    for rank in (1, 7, 9, 20):
        X, _ = stream(20_000, 40, rank)
        options = variant.paper if tuned else {"forgetting_factor": 0.99}
        tracker = variant.seek(np.eye(40)[:6], center=False, **options)
        for block in np.split(X, 10):
            assert_sound(variant, tracker.partial_fit(block))


def trouble(name):
    X, _ = stream(100_000)
    if name == "low rank":
        return stream(100_000, 24, 2, noise=0)[0]
    if name == "constant channel":
        return np.where(np.arange(24) == 3, 2.5, X)
    return {"zeros": 0 * X, "stuck": np.tile(X[0], (len(X), 1)), "spike": 1e6 * X[:1]}[name]


@every_variant
@pytest.mark.parametrize("name", ["zeros", "stuck", "low rank", "constant channel", "spike"])
@pytest.mark.parametrize("first", [False, True], ids=["midway", "first"])
def test_recovery(variant, name, first):
    before, _ = stream(0 if first else 2000, seed=1)
    after, signal = stream(8000, seed=2)
    for options in ({"center": False}, {}, {"standardize": True}):
        tracker = variant.seek(signal, forgetting_factor=0.99, **options).partial_fit(before)
        assert_sound(variant, tracker.partial_fit(trouble(name)))
        assert_sound(variant, tracker.partial_fit(after))
        assert variant.error(tracker, signal / tracker.scale_) < 0.35
        assert tracker.noise_variance_ < 0.02


@every_variant
@pytest.mark.parametrize("name", ["zeros", "stuck", "low rank", "constant channel", "spike"])
@pytest.mark.parametrize("tuned", [False, True], ids=["defaults", "paper"])
def test_survival(variant, name, tuned):
    X, signal = stream(2000, seed=1)
    tracker = variant.seek(signal, center=not tuned, **(variant.paper if tuned else {}))
    for rows in (X, trouble(name), X):
        assert_sound(variant, tracker.partial_fit(rows))


@every_variant
def test_a_large_offset_does_not_disturb_the_result(variant):
    X, signal = stream(20_000)
    shifted = X + np.float32(1e5)
    tracker = variant.seek(signal).fit(shifted)
    exact = variant.seek(signal).fit(shifted - np.float32(1e5))
    assert subspace_error(exact.components_, tracker.components_) < 1e-3
    np.testing.assert_allclose(tracker.mean_, shifted.mean(axis=0, dtype=float), rtol=0, atol=1e-4)


def test_statistics_still_move_after_2_to_the_24_samples():
    X = np.random.default_rng(0).standard_normal((2**20, 2)).astype(np.float32) * np.float32([2, 1])
    tracker = PAST(1, standardize=True, random_state=0)
    blocks = [X + np.float32(1e5)] * 17 + [3 * X + np.float32(1e5 + 1)] * 3
    for block in blocks:
        tracker.partial_fit(block)
    mean = np.mean([block.mean(axis=0, dtype=float) for block in blocks], axis=0)
    variance = np.mean([np.mean((block - mean) ** 2, axis=0) for block in blocks], axis=0)
    np.testing.assert_allclose(tracker.mean_, mean, rtol=0, atol=1e-3)
    np.testing.assert_allclose(tracker.scale_**2, variance, rtol=1e-4)


@every_variant
def test_counters_have_64_bits(variant):
    X, signal = stream(2000, seed=1)
    tracker = variant.seek(signal).fit(X)
    tracker._state.seen = 2**40
    assert_sound(variant, tracker.partial_fit(X))
    assert tracker.n_samples_seen_ == 2**40 + 2000


@every_variant
@pytest.mark.parametrize("forgetting_factor", [1, 0.99])
def test_a_steep_spectrum_does_not_wear_the_basis(variant, forgetting_factor):
    X, signal = make_spiked(50_000, 12, 4, variances=[1000, 9, 4, 1], dtype="f4", random_state=0)
    tracker = variant.seek(signal, forgetting_factor=forgetting_factor)
    for block in np.split(X, 50):
        assert_sound(variant, tracker.partial_fit(block))


@every_variant
@pytest.mark.parametrize("forgetting_factor", [1, 0.99])
@pytest.mark.parametrize("k", [4, 6])
def test_a_steep_record_that_wanders_does_not_wear_the_basis(variant, forgetting_factor, k):
    X, signal = make_spiked(4000, 12, 8, variances=10.0 ** np.linspace(7, 0, 8), random_state=0)
    X = lfilter([0.01], [1, -0.99], lfilter([0.1], [1, -0.99], X, axis=0), axis=0)
    tracker = variant.seek(signal[:k], forgetting_factor=forgetting_factor, center=False)
    for block in np.split(X.astype(np.float32), 100):
        assert_sound(variant, tracker.partial_fit(block))


@pytest.mark.parametrize("period", [1, 2, 97])
def test_occasional_reflections_keep_a_wide_minor_basis_orthonormal(period):
    random = np.random.default_rng(0)
    X = np.resize(random.standard_normal((period, 60)), (20_000, 60))
    X = (X + 0.1 * random.standard_normal(X.shape)).astype(np.float32)
    tracker = eigenstream.HFRANS(50, learning_rate=0.3, complement=False, center=False)
    for block in np.split(X, 20):
        basis = tracker.set_params(random_state=0).partial_fit(block).basis_
        assert np.abs(basis @ basis.T - np.eye(50)).max() < 1e-5
