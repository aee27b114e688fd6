import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eigenstream.direction import SensorArray, WidebandMUSIC
from tests.direction.scenes import RATE, SQUARE, gap, recording, ring

LINE = 0.04 * np.arange(6)
TETRAHEDRON = 0.02 * np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])


def listen(positions, X, n_sources=1, rate=RATE, **keywords):
    finder = WidebandMUSIC(positions, rate, n_sources, **keywords)
    return finder.process(X), finder.overall()


@settings(max_examples=10)
@given(st.floats(0, 360), st.floats(-60, 60))
def test_one_source_is_found_anywhere(azimuth, elevation):
    _, found = listen(TETRAHEDRON, recording(TETRAHEDRON, [azimuth], [elevation], seconds=0.5))
    assert gap(found.azimuth, azimuth) < 1
    assert found.elevation == pytest.approx([elevation], abs=1)


@pytest.mark.parametrize(
    ("positions", "azimuth", "elevation"),
    [
        (SQUARE, [180, 225], [20, 35]),
        (SQUARE, [40, 130], [20, 30]),
        (ring(8, 0.05), [20, 70, 250], [30, 30, 50]),
        (LINE, [60, 85], [0, 0]),
        (LINE[:2], [50], [0]),
        (np.array([[0, 0], [0.06, 0], [0.06, 0.02], [0, 0.02]]), [45], [50]),
    ],
)
def test_sources_that_sound_together_are_told_apart(positions, azimuth, elevation):
    _, found = listen(positions, recording(positions, azimuth, elevation), len(azimuth))
    order = found.azimuth.argsort()
    assert found.azimuth[order] == pytest.approx(azimuth, abs=3)
    assert found.elevation[order] == pytest.approx(elevation, abs=4)


def test_a_source_that_moves_is_followed_and_one_that_stops_is_dropped():
    path = np.arange(340, 400, 2)
    steps = [recording(SQUARE, [at], seconds=0.1, seed=at) for at in path]
    X = np.concatenate([*steps, np.zeros((3 * RATE, 4))])
    reports, _ = listen(SQUARE, X, 2, half_life=0.1)
    sounding = reports.time < 3
    assert gap(reports.azimuth[sounding, 0], 340 + 20 * reports.time[sounding]).max() < 7
    assert np.isnan(reports.azimuth[sounding, 1]).all()
    assert np.isnan(reports.azimuth[-1]).all()


def test_a_faint_noise_and_a_tone_are_heard():
    tone = np.sin(2 * np.pi * 440 * np.arange(2 * RATE) / RATE)[None]
    for X in recording(SQUARE, [77], snr=-5), recording(SQUARE, [77], signals=tone):
        assert listen(SQUARE, X)[1].azimuth == pytest.approx([77], abs=4)


@pytest.mark.parametrize(
    ("positions", "n_sources"), [(SQUARE, 1), (SQUARE, 3), (LINE[:2], 1), (LINE[:4], 3), (LINE, 2)]
)
def test_noise_silence_and_an_offset_have_no_bearing(positions, n_sources):
    noise = np.random.default_rng(0).normal(size=(5 * RATE, len(positions)))
    for X in noise, noise + 100, 0 * noise[:RATE], 0 * noise[:RATE] + 0.5:
        reports, overall = listen(positions, X, n_sources)
        assert np.isnan(reports.azimuth).all()
        assert np.isnan(overall.azimuth).all()


@pytest.mark.parametrize(("rate", "gain"), [(8000, 1e-6), (44100, 1), (48000, 2**31)])
def test_sample_rate_and_loudness_do_not_matter(rate, gain):
    X = gain * recording(SQUARE, [300], seconds=0.5, rate=rate)
    reports, found = listen(SQUARE, X.astype(np.int32) if gain > 1 else X, rate=rate)
    assert found.azimuth == pytest.approx([300], abs=1)
    assert np.diff(reports.time) == pytest.approx(0.1, abs=0.01)


def test_cutting_and_pickling_change_nothing():
    X = recording(SQUARE, [40, 130], seconds=1)
    whole, _ = listen(SQUARE, X, 2)
    finder, parts = WidebandMUSIC(SQUARE, RATE, 2), []
    for part in np.split(X, [0, 1, 700, 1791, 1792, 9000]):
        parts.append(finder.process(part))
        finder = pickle.loads(pickle.dumps(finder))
    assert [len(part.time) for part in parts[:5]] == [0, 0, 0, 0, 1]
    assert whole.time[0] == 1792 / RATE
    for expected, pieces in zip(whole, zip(*parts, strict=True), strict=True):
        np.testing.assert_allclose(np.concatenate(pieces), expected, atol=0.01)


@pytest.mark.parametrize(
    ("positions", "spacing"),
    [(SQUARE, 0.0457), ([0, 0.2, 0.03], 0.03), ([[0, 0], [0.01, 0], [0, 0.1], [0.01, 0.1]], 0.1)],
)
def test_the_band_ends_before_any_dimension_aliases(positions, spacing):
    assert SensorArray(positions).shortest_wavelength == pytest.approx(2 * spacing)
    assert 0 <= 343 / (2 * spacing) - WidebandMUSIC(positions, RATE).frequencies[-1] < 32


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"max_frequency": 5000}, "alias above 3753 Hz"),
        ({"positions": 100 * SQUARE}, "in metres"),
        ({"positions": [0, 0.1, 5]}, "Choose a frame"),
        ({"min_frequency": 1001, "max_frequency": 1002}, "No bin"),
        ({"n_sources": 4}, "from 1 to 3"),
        ({"half_life": 0}, "half_life=0"),
        ({"frame": 100}, "frame"),
        ({"sample_rate": np.nan}, "sample_rate=nan"),
    ],
)
def test_bad_settings_name_their_cause(keywords, cause):
    with pytest.raises(ValueError, match=cause):
        WidebandMUSIC(**{"positions": SQUARE, "sample_rate": RATE} | keywords)


def test_bad_readings_are_refused_whole():
    finder, X = WidebandMUSIC(SQUARE, RATE), recording(SQUARE, [10], seconds=0.5)
    bad = X.copy()
    bad[7000, 2] = np.nan
    with pytest.raises(ValueError, match="Channel 3 reads nan in row 7000"):
        finder.process(bad)
    with pytest.raises(ValueError, match="each of the 4 positions"):
        finder.process(X.T)
    np.testing.assert_array_equal(finder.process(X).azimuth, listen(SQUARE, X)[0].azimuth)
