import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.windows import Windower, overlap_add


@given(st.integers(1, 6), st.integers(1, 9), st.integers(1, 3), st.lists(st.integers(0, 40)))
def test_cutting_and_restoring_change_nothing(window, hop, signals, cuts):
    X = np.arange(40.0 * signals).reshape(40, signals)
    starts = range(0, 41 - window, hop)
    windower, windows, ends, offset = Windower(window, hop), [], [], 0
    for piece in np.split(X, sorted(cuts)):
        windows.append(windower.push(piece))
        ends += list(windower.ends + offset)
        offset += len(piece)
        windower = Windower.from_state(windower.state())
    np.testing.assert_array_equal(np.vstack(windows), [X[s : s + window].T.ravel() for s in starts])
    assert ends == [start + window - 1 for start in starts]


def test_names_follow_the_layout():
    assert Windower(2).names(["a", "b"]) == ["a[-1]", "a[0]", "b[-1]", "b[0]"]


def test_input_is_not_kept_and_keeps_its_precision():
    signal, windower = np.arange(3, dtype=np.complex64), Windower(2)
    first = windower.push(signal)
    signal[:] = 9
    assert first.dtype == np.complex64
    assert first.tolist() == [[0, 1]]
    assert windower.push(signal[:1]).tolist() == [[2, 9]]


@pytest.mark.parametrize("hop", [1, 2, 4])
def test_overlap_add_inverts_windowing(hop):
    X = np.random.default_rng(0).normal(size=(20, 2))
    np.testing.assert_allclose(overlap_add(Windower(4, hop).push(X), 4, hop), X)


def test_overlap_add_leaves_gaps_between_distant_windows():
    np.testing.assert_array_equal(overlap_add([[1, 2], [3, 4]], 2, 3).T, [[1, 2, np.nan, 3, 4]])


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="hop=0"):
        Windower(4, 0)
    with pytest.raises(ValueError, match="limit"):
        Windower(10**9).push([1.0])
    windower = Windower(4)
    windower.push(np.ones((2, 3)))
    with pytest.raises(ValueError, match=r"not \(n_rows, 3\)"):
        windower.push(np.ones((2, 2)))
