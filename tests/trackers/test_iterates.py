"""The cheap forms give the textbook's iterates."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.datasets import make_spiked
from eigenstream.metrics import subspace_error
from eigenstream.trackers import frames
from tests.variants import ALL_FORMS, Variant

every_variant = pytest.mark.parametrize("variant", ALL_FORMS, ids=str)


def assert_follows_textbook(variant, n, k, dtype, seed=0, n_samples=300, **parameters):
    rank = n - k if variant.is_minor else k
    X, _ = make_spiked(n_samples, n, rank, noise_variance=0.01, dtype=dtype, random_state=seed)
    X = variant.suited(X)
    init = frames.random((k, n), X.dtype, seed)
    tracker = variant.make(k, center=False, init=init, **variant.paper | parameters).fit(X)
    expected, basis = variant.textbook(init.T, X, **parameters).T, tracker.basis_
    if variant.form.get("complement"):
        assert subspace_error(expected, basis) < 1e-8
        return
    if variant.method == "isvd":
        basis = basis * np.sign(np.sum(expected * basis.conj(), axis=1, keepdims=True))
    np.testing.assert_allclose(basis, expected, rtol=0, atol=1e-8)


@every_variant
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize(("n", "k"), [(2, 1), (13, 1), (13, 12), (17, 7), (37, 11)])
def test_iterates_equal_the_textbook_recursion(variant, dtype, n, k):
    assert_follows_textbook(variant, n, k, dtype)


@every_variant
@given(n=st.integers(2, 24), share=st.floats(0, 1), seed=st.integers(0, 1000))
def test_any_size_follows_the_textbook(variant, n, share, seed):
    assert_follows_textbook(variant, n, 1 + int(share * (n - 2)), np.float64, seed, n_samples=90)


@pytest.mark.parametrize("method", ["oja", "krasulina"])
def test_decaying_step(method):
    assert_follows_textbook(Variant(method), 13, 4, np.float64, learning_rate=0.7, decay=0.5)


@pytest.mark.parametrize(
    ("variant", "rate"),
    [
        (Variant("oja"), 1e4),
        (Variant("krasulina"), 3.0),
        (Variant("hfrans", {"complement": False}), 1.9),
        (Variant("hfrans", {"complement": True}), 1.9),
    ],
    ids=str,
)
def test_large_steps(variant, rate):
    assert_follows_textbook(variant, 13, 6, np.float64, n_samples=20, learning_rate=rate)


@every_variant
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_single_precision_follows_double(variant, dtype):
    X, signal = make_spiked(2000, 21, 6, dtype=dtype, random_state=1)
    single = variant.seek(signal).fit(X)
    double = variant.seek(signal).fit(frames.double(X))
    assert single.components_.dtype == dtype
    assert subspace_error(double.components_, single.components_) < 1e-3


@every_variant
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [1, 6])
def test_the_whole_space_can_be_sought(variant, dtype, n):
    X = np.random.default_rng(0).standard_normal((3000, n)).astype(dtype)
    tracker = variant.make(n).fit(X)
    np.testing.assert_allclose(tracker.inverse_transform(tracker.transform(X)), X, atol=1e-4)
    np.testing.assert_allclose(tracker.basis_ @ tracker.basis_.T, np.eye(n), atol=0.1)
