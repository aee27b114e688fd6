import numpy as np
import pytest

from eigenstream.columns import extremes_of


@pytest.mark.parametrize("shape", [(1, 3), (85, 3), (86, 3), (1001, 3), (700, 1), (5, 300)])
def test_extremes_pass_over_gaps(shape):
    values = np.random.default_rng(0).normal(size=shape)
    values[1::3, 0] = np.nan
    expected = [np.nanmin(values, axis=0), np.nanmax(values, axis=0)]
    np.testing.assert_array_equal(extremes_of(np.asfortranarray(values)), expected)
