from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import periodogram

from eigenstream.windows import Windower, band_edges, overlap_add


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


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 30)), min_size=1), st.integers(1, 20)
)
def test_each_key_is_a_stream_of_its_own(calls, hop):
    random, windower = np.random.default_rng(0), Windower(16, hop, bands=3, sample_rate=50)
    given, found = {}, {}
    for key, length in calls:
        given.setdefault(key, []).append(rows := random.normal(size=(length, 2)))
        found.setdefault(key, []).append(windower.push(rows, key))
        windower = Windower.from_state(windower.state())
    assert windower.settings == {"window": 16, "hop": hop, "bands": 3, "sample_rate": 50}
    for key, pieces in given.items():
        whole = Windower(16, hop, bands=3).push(np.vstack(pieces))
        np.testing.assert_allclose(np.vstack(found[key]), whole)


@pytest.mark.parametrize(("window", "bands"), [(256, 16), (64, 16), (4, 1), (1000, 9), (75, 5)])
def test_bands_are_sums_of_scipys_periodogram(window, bands):
    X = np.random.default_rng(0).normal(1000, 3, (window, 2))
    density = periodogram(X.T, fs=window, window=("tukey", 0.5))[1]
    edges = band_edges(window, bands)
    assert (edges[0], edges[-1], len(edges)) == (1, window // 2 + 1, bands + 1)
    powers = np.array([density[:, low:high].sum(axis=1) for low, high in pairwise(edges)])
    beside = [*powers[1:], powers[max(bands - 2, 0)]]
    powers += 0.01 * np.where(np.diff(edges)[:, None] < 4, beside, 0)
    found = Windower(window, bands=bands).push(X)
    np.testing.assert_allclose(found.reshape(2, bands), 10 * np.log10(powers.T), atol=1e-5)


def test_steady_noise_has_no_deep_dips_in_narrow_bands():
    noise = np.random.default_rng(0).standard_normal(16 * 200_000)
    levels = Windower(16, bands=4).push(noise)
    assert (levels.mean(axis=0) - levels.min(axis=0)).max() < 27


def test_bands_are_geometric_and_named_by_what_they_hold():
    windower = Windower(4096, bands=5, sample_rate=8192)
    assert band_edges(4096, 5).tolist() == [1, 5, 22, 100, 453, 2049]
    levels = windower.push(2 * np.sin(2 * np.pi * 500 * np.arange(4096) / 8192))[0]
    assert windower.names(["x"])[levels.argmax()] == "x[199.0-905.0 Hz]"
    assert levels.max() == pytest.approx(10 * np.log10(2), abs=1e-3)
    assert Windower(8, bands=2).names(["x"]) == ["x[band 1]", "x[band 2]"]


def test_silence_and_clipping_are_finite_and_a_gap_takes_only_its_signals_window():
    clipped = np.clip(1e6 * np.sin(np.arange(128.0)), -32768, 32767)
    X = np.column_stack([np.zeros(128), np.full(128, 0.1), clipped, clipped, clipped])
    X[3, 3], X[70, 4] = np.nan, np.inf
    levels = Windower(64, bands=8).push(X).reshape(2, 5, 8)
    assert (levels[:, :2] == -300).all()
    assert np.isnan(levels[[0, 1], [3, 4]]).all()
    assert np.isfinite(levels).sum() == levels.size - 16


def test_bands_that_cannot_be_made_are_refused():
    with pytest.raises(ValueError, match="needs windows of 68 readings or more"):
        Windower(64, bands=17)
    with pytest.raises(ValueError, match="`sample_rate`=0"):
        Windower(64, bands=4, sample_rate=0)
    with pytest.raises(ValueError, match="real signals"):
        Windower(64, bands=4).push([1j])
