"""StreamingPCA's quicker arithmetic for float32 stays far inside the sampling error."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

from eigenstream import StreamingPCA
from eigenstream.datasets import make_spiked
from eigenstream.kernels import integer_gram
from eigenstream.kernels.native.halves import widened
from eigenstream.trackers.covariance import choice, leading, precision


@pytest.fixture
def bits_used(monkeypatch):
    """Let a short stream use integers, and collect the sizes of those that it does use."""
    used, compiled = set(), integer_gram._compiled
    monkeypatch.setattr(precision, "_LEAST_WORK", 0)
    monkeypatch.setattr(precision, "_BREAK_EVEN", dict.fromkeys([False, True], (0, 1)))
    monkeypatch.setattr(
        integer_gram, "_compiled", lambda *given: used.update(given[2:]) or compiled(*given)
    )
    with threadpool_limits(1):
        yield used


def assert_within_a_twentieth(model, X):
    X = X.astype(float) / (X.std(axis=0, dtype=float) if model.standardize else 1)
    values, k = np.linalg.eigvalsh(np.cov(X.T))[::-1], model.n_components_
    allowed = np.sqrt(2 / len(X)) / 20
    assert_allclose(model.explained_variance_, values[:k], rtol=allowed)
    assert_allclose(
        model.noise_variance_, values[k:].mean(), rtol=allowed / np.sqrt(len(values) - k)
    )


@pytest.mark.parametrize("keywords", [{}, {"standardize": True}], ids=str)
@pytest.mark.parametrize(
    ("noise", "k", "bits"), [(0.25, 5, 8), (1e-3, 5, 16), (1e-2, 0.7, 16), (1e-9, 5, None)]
)
def test_the_bits_follow_the_span_of_the_variances(bits_used, noise, k, bits, keywords):
    X = (make_spiked(20_000, 100, 5, noise_variance=noise, random_state=0)[0] + 3).astype(
        np.float32
    )
    assert_within_a_twentieth(StreamingPCA(k, **keywords).fit(X), X)
    assert min(bits_used, default=None) == (bits if integer_gram.quickest_instructions() else None)


@pytest.mark.parametrize("trouble", ["spike", "step", "louder", "binary"])
def test_a_stream_that_changes_under_integers(bits_used, trouble):
    X = make_spiked(20_000, 100, 5, noise_variance=0.25, dtype=np.float32, random_state=0)[0]
    if trouble == "binary":
        X = np.sign(X)
    else:
        rows = slice(15_000, 15_001 if trouble == "spike" else None)
        X[rows, :50] += 1e4 if trouble != "louder" else 300 * X[rows, :1]
    assert_within_a_twentieth(StreamingPCA(5).fit(X), X)


@pytest.mark.parametrize("unit", [1e-22, 1e-30])
def test_tiny_channels_that_start_late_count_in_full_when_standardised(bits_used, unit):
    X = make_spiked(20_000, 100, 5, noise_variance=0.25, dtype=np.float32, random_state=0)[0]
    X[:10_000, :20] = 0
    X[:, :20] *= unit
    assert_within_a_twentieth(StreamingPCA(5, standardize=True).fit(X), X)


def test_double_precision_is_never_rounded(bits_used):
    X = make_spiked(20_000, 100, 5, noise_variance=0.25, random_state=0)[0]
    expected = np.linalg.eigvalsh(np.cov(X.T))[:-6:-1]
    assert_allclose(StreamingPCA(5).fit(X).explained_variance_, expected, rtol=1e-12)


def test_a_small_job_loads_no_compiler():
    program = (
        "import sys, numpy, eigenstream\n"
        "eigenstream.StreamingPCA(5).fit(numpy.random.rand(20_000, 256).astype('f')).components_\n"
        "assert not {'numba', 'llvmlite'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("offset", [0, 1e3])
@pytest.mark.parametrize("keywords", [{}, {"standardize": True}, {"center": False}], ids=str)
def test_a_sketch_of_float32_equals_that_of_its_doubles(offset, keywords, monkeypatch):
    monkeypatch.setattr(choice, "ALWAYS_EXACT", 0)
    X = make_spiked(5000, 200, 3, variances=[9, 4, 1], noise_variance=0.01, random_state=0)[0]
    X = (X + offset).astype(np.float32)
    single, double = (StreamingPCA(3, **keywords).fit(rows) for rows in (X, X.astype(float)))
    for name in "explained_variance_", "noise_variance_", "var_":
        assert_allclose(getattr(single, name), getattr(double, name), rtol=1e-5)
    assert_allclose(single.mean_, double.mean_, rtol=0, atol=1e-6)


@pytest.mark.parametrize("dtype", [float, np.float32])
@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("k", [8, 0.6])
@pytest.mark.parametrize("spectrum", ["flat", "repeated", "low rank"])
def test_wide_eigenpairs_are_lapacks(spectrum, k, unit, dtype, monkeypatch):
    monkeypatch.setattr(leading, "_WIDE", 64)
    spreads = np.linspace(2, 1, 128)
    if spectrum == "repeated":
        spreads[:6] = 3
    elif spectrum == "low rank":
        spreads[5:] = 0
    X = (np.vstack([np.diag(spreads), -np.diag(spreads)]) * unit).astype(dtype)
    model = StreamingPCA(k).fit(X)
    expected = X.var(axis=0, ddof=1, dtype=float)[: model.n_components_]
    assert_allclose(model.explained_variance_, expected, rtol=1e-6)
    assert_allclose(model.transform(X).var(axis=0, ddof=1), expected, 1e-5, 1e-9 * unit**2)


def test_every_float16_is_widened_exactly():
    halves = np.arange(2**16 + 7).astype(np.uint16).view(np.float16)
    for given in halves, halves[1:], halves[:5], halves[:60].reshape(6, 10).T:
        np.testing.assert_array_equal(widened(given), given.astype(np.float32), strict=True)


def test_float16_gives_the_model_of_its_float32_copy(bits_used):
    X = make_spiked(30_000, 100, 5, noise_variance=0.25, random_state=0)[0].astype(np.float16)
    halves, singles = (StreamingPCA(5).fit(rows) for rows in (X, X.astype(np.float32)))
    np.testing.assert_array_equal(halves.components_, singles.components_)
