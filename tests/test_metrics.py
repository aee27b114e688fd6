import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import subspace_angles

from eigenstream.metrics import subspace_error


@pytest.mark.parametrize("angle", [1e-12, 1e-6, 1.0])
@pytest.mark.parametrize("phase", [1, 1j])
def test_small_angles_stay_accurate(angle, phase):
    estimate = [np.cos(angle), phase * np.sin(angle), 0]
    assert subspace_error([1, 0, 0], estimate) == pytest.approx(np.sin(angle), rel=1e-6, abs=0)


@given(seed=st.integers(0, 999), k=st.integers(1, 4))
def test_it_is_the_norm_of_the_principal_sines(seed, k):
    random = np.random.default_rng(seed)
    truth, estimate = random.normal(size=(2, k, 9)) + 1j * random.normal(size=(2, k, 9))
    expected = np.linalg.norm(np.sin(subspace_angles(truth.T, estimate.T)))
    assert subspace_error(truth, estimate) == pytest.approx(expected)


def test_a_collapsed_estimate_gets_no_credit_for_directions_that_it_lacks():
    assert subspace_error(np.eye(2), [[1, 0], [1, 0]]) == pytest.approx(1)
    assert subspace_error(np.eye(2), np.zeros((2, 2))) == pytest.approx(np.sqrt(2))


@pytest.mark.parametrize(
    ("estimate", "message"),
    [(np.eye(3, 2), "Transpose"), (np.eye(2), "same length"), ([np.nan, 0, 0], "NaN")],
)
def test_what_is_no_basis_is_refused(estimate, message):
    with pytest.raises(ValueError, match=message):
        subspace_error(np.eye(2, 3), estimate)
