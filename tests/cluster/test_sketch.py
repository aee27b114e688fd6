import numpy as np
import pytest
from numpy.testing import assert_allclose

from eigenstream.cluster.sketch import eigenpairs
from eigenstream.datasets import make_spiked


@pytest.mark.parametrize("values", [[9, 4, 1], [1e-90, 1e-95, 0], [1e90, 0, 0], [0, 0, 0]])
@pytest.mark.parametrize("dtype", [float, complex])
def test_any_basis_recovers_a_scatter_of_low_rank(values, dtype):
    (_, vectors), (_, basis) = (make_spiked(0, 20, 3, dtype=dtype, random_state=s) for s in (0, 1))
    scatter = vectors.conj().T * values @ vectors
    rows, found = eigenpairs(basis, basis @ scatter)
    assert_allclose(found, values, atol=1e-10 * values[0])
    assert_allclose(rows.conj().T * found @ rows, scatter, atol=1e-10 * values[0])
    assert_allclose(rows @ rows.conj().T, np.eye(3), atol=1e-14)


@pytest.mark.parametrize("dtype", [float, complex])
def test_signs_do_not_depend_on_the_basis(dtype):
    vectors, *bases = (make_spiked(0, 20, 3, dtype=dtype, random_state=s)[1] for s in range(6))
    scatter = vectors.conj().T * [9, 4, 1] @ vectors
    first, *others = (eigenpairs(basis, basis @ scatter)[0] for basis in bases)
    assert_allclose(others, [first] * 4, atol=1e-9)
