import gzip

import numpy as np
import pytest

from eigenstream.datasets import PLANT, TENNESSEE_EASTMAN, make_spiked


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_spiked_samples_have_the_stated_covariance(dtype):
    variances = np.array([4.0, 1.0])
    X, basis = make_spiked(
        50_000, 7, 2, variances=variances, noise_variance=0.25, dtype=dtype, random_state=0
    )
    assert X.dtype == basis.dtype == dtype
    np.testing.assert_allclose(basis @ basis.conj().T, np.eye(2), atol=1e-6)
    expected = basis.T * variances @ basis.conj() + 0.25 * np.eye(7)
    np.testing.assert_allclose(X.T @ X.conj() / len(X), expected, atol=0.04)


def test_a_seed_fixes_the_stream_whatever_its_length():
    short, basis = make_spiked(5, random_state=3)
    long, same_basis = make_spiked(5000, random_state=3)
    np.testing.assert_array_equal(basis, same_basis)
    np.testing.assert_allclose(short, long[:5], atol=1e-14)


@pytest.mark.parametrize(
    "wrong", [{"n_components": 101}, {"variances": [1]}, {"noise_variance": -1}, {"dtype": int}]
)
def test_a_bad_parameter_is_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        make_spiked(3, **wrong)


def test_the_plant_record_is_whole():
    lines = gzip.decompress(PLANT.path.read_bytes()).splitlines()
    assert (len(lines), lines[0].count(b"tag")) == (3170, 108)


def test_the_fault_starts_where_it_is_labelled():
    table = np.genfromtxt(TENNESSEE_EASTMAN.path, delimiter=",", names=True)
    assert np.argmax(np.diff(table["reactor_coolant_valve"])) + 1 == TENNESSEE_EASTMAN.fault_start
