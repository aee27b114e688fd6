import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream import HFRANS, PAST, StreamingPCA
from eigenstream.direction import ESPRIT, MUSIC, SensorArray
from tests.direction.batch import batch_music
from tests.direction.scenes import extra_path, gap, ring, snapshots

LINE = 0.5 * np.arange(8)
RING = ring(8, 0.6)
CLOUD = np.random.default_rng(1).uniform(-0.6, 0.6, (10, 3))
WALL = np.insert(RING, 1, 0, axis=1)


def exact(k):
    return StreamingPCA(k, center=False)


def past(k, **keywords):
    return PAST(k, center=False, random_state=0, **keywords)


def minor(k, **keywords):
    return HFRANS(8 - k, center=False, random_state=0, **keywords)


def test_a_wave_from_plus_y_reaches_the_sensor_at_plus_y_first():
    readings = SensorArray([[0, 0], [0, 0.25]]).steering(1.0, azimuth=90)
    assert readings[1] / readings[0] == pytest.approx(1j)


@given(st.floats(0, 360), st.floats(40, 320))
def test_music_finds_two_sources_anywhere_around_a_ring(first, apart):
    truth = np.array([first, first + apart])
    X = snapshots(RING, truth, snr=60, count=50)
    found = MUSIC(exact(2).fit(X), RING, 1.0).locate()
    assert gap(found.azimuth, truth[:, None]).min(axis=1).max() < 0.05
    assert ((found.azimuth >= 0) & (found.azimuth < 360) & (found.elevation == 0)).all()


@pytest.mark.parametrize(
    ("positions", "azimuths", "elevations"),
    [(RING, (0, 360), (10, 89)), (CLOUD, (0, 360), (-89, 89)), (WALL, (30, 150), (-50, 50))],
    ids=["plane", "cloud", "wall"],
)
@given(data=st.data())
def test_music_finds_elevation(positions, azimuths, elevations, data):
    truth = data.draw(st.floats(*azimuths)), data.draw(st.floats(*elevations))
    X = snapshots(positions, [truth[0]], [truth[1]], snr=60, count=30)
    found = MUSIC(exact(1).fit(X), positions, 1.0, elevation=True).locate()
    chord = extra_path(np.eye(3), *found) - extra_path(np.eye(3), *truth)
    assert np.degrees(np.linalg.norm(chord)) < 0.2


@pytest.mark.parametrize("seed", range(10))
def test_two_sources_with_elevation_never_share_a_peak(seed):
    rng = np.random.default_rng(seed)
    positions = np.mgrid[:5, :2].reshape(2, -1).T * 0.45  # its peaks are long ridges
    azimuth, elevation = rng.uniform(0, 180) + np.array([0, 150]), rng.uniform(20, 70, 2)
    X = snapshots(positions, azimuth, elevation, snr=20, seed=seed)
    found = MUSIC(exact(2).fit(X), positions, 1.0, elevation=True).locate()
    assert gap(found.azimuth, azimuth).max() < 1
    assert found.elevation == pytest.approx(elevation, abs=1)


@pytest.mark.parametrize("finder", [MUSIC, ESPRIT])
@pytest.mark.parametrize(
    ("direction", "truth"),
    [((1, 0), [30, 115]), ((-1, 0), [30, 115]), ((0, 1), [25, 320]), ((0.6, 0.8), [100, 190])],
)
def test_a_line_puts_sources_on_its_plus_y_side_or_else_its_plus_x_side(finder, direction, truth):
    positions = np.outer(LINE, direction)[[3, 0, 7, 1, 5, 2, 6, 4]] + 10
    found = finder(past(2), positions, 1.0).follow(snapshots(positions, truth), every=300)
    assert np.sort(found.azimuth[0]) == pytest.approx(truth, abs=0.1)


def test_music_equals_batch_music_on_the_same_subspace():
    X = snapshots(LINE, [70, 80], snr=5)
    finder = MUSIC(exact(2).fit(X), LINE, 1.0)
    grid = np.arange(0, 180, 0.01)
    expected = batch_music(X, LINE, 2, grid)
    assert finder.locate().azimuth == pytest.approx(expected, abs=0.05)
    assert gap(grid[finder.spectrum(grid).argmax()], expected).min() < 0.011


@pytest.mark.parametrize("finder", [MUSIC, ESPRIT])
def test_error_at_10_db_is_near_batch_musics(finder):
    truth, grid = np.array([60.3, 100.7]), np.arange(50, 110, 0.01)
    ours, batch = [], []
    for seed in range(60):
        X = snapshots(LINE, truth, snr=10, count=200, seed=seed)
        ours.append(finder(past(2), LINE, 1.0).follow(X, every=200).azimuth[0] - truth)
        batch.append(batch_music(X, LINE, 2, grid) - truth)
    assert np.linalg.norm(ours) < 1.5 * np.linalg.norm(batch)


@pytest.mark.parametrize("complement", [True, False])
@pytest.mark.parametrize("truth", [[50, 120], [40, 75, 105, 140]])
def test_a_minor_tracker_serves_too(complement, truth):
    finder = MUSIC(minor(len(truth), complement=complement), LINE, 1.0)
    found = finder.follow(snapshots(LINE, truth)).azimuth[-1]
    assert np.sort(found) == pytest.approx(truth, abs=0.3)


def test_moving_sources_keep_their_columns_across_north_and_across_calls():
    truth = np.linspace([340, 200], [400, 150], 2000)
    X = snapshots(RING, truth, snr=10, count=2000)
    finder = MUSIC(past(2, forgetting_factor=0.97), RING, 1.0)
    found = np.concatenate([finder.follow(part).azimuth for part in np.split(X, [900, 901])])
    if gap(found[100, 0], truth[100, 0]) > 90:
        found = found[:, ::-1]
    assert gap(found, truth)[100:].max() < 4


@pytest.mark.parametrize("tracker", [past, exact])
def test_cutting_updating_and_pickling_change_nothing(tracker):
    X = snapshots(LINE, [40, 100], count=60)
    whole = MUSIC(tracker(2), LINE, 1.0).follow(X).azimuth
    finder = MUSIC(tracker(2), LINE, 1.0)
    assert np.array([finder.update(x).azimuth for x in X[:10]])[2:] == pytest.approx(whole[2:10])
    finder = pickle.loads(pickle.dumps(finder))
    parts = [finder.follow(part, every=7).azimuth for part in np.split(X[10:], [0, 2, 23])]
    assert np.concatenate(parts) == pytest.approx(whole[13::7])
    assert finder.tracker.n_samples_seen_ == 60


def test_a_sparse_array_is_accepted_unless_it_aliases():
    sparse = np.array([0, 1, 2.5, 4.5])
    assert MUSIC(exact(1).fit(snapshots(sparse, [25])), sparse, 1.0).locate()[0] == pytest.approx(
        [25], abs=0.1
    )
    with pytest.raises(ValueError, match="Keep to wavelengths from 1 up"):
        MUSIC(exact(1), LINE, 0.9)


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: MUSIC(PAST(2), LINE, 1.0), "center=False"),
        (lambda: MUSIC(past(8), LINE, 1.0), "from 1 to 7"),
        (lambda: MUSIC(exact(None), LINE, 1.0), "number of sources"),
        (lambda: MUSIC(past(2), LINE, -1), "wavelength=-1"),
        (lambda: MUSIC(past(2), RING.T, 1.0), "transposing"),
        (lambda: MUSIC(past(1), [[0, 0], [1, np.nan]], 1.0), "Sensor 2"),
        (lambda: MUSIC(past(1), [1, 1, 1], 1.0), "own position"),
        (lambda: MUSIC(past(1), np.outer(LINE, [0, 0, 1]), 1.0), "vertical line"),
        (lambda: MUSIC(past(2), LINE, 1.0, elevation=True), "cannot tell elevation"),
        (lambda: MUSIC(past(2), RING, 1.0, elevation=True, resolution=0.01), "limit"),
        (lambda: ESPRIT(past(2), RING, 1.0), "evenly spaced"),
        (lambda: ESPRIT(past(1), [0, 0.3, 0.5], 1.0), "evenly spaced"),
        (lambda: MUSIC(past(2), LINE, 1.0).follow(np.ones((5, 8))), "no phase"),
        (lambda: MUSIC(past(2), LINE, 1.0).update(np.ones(7, complex)), "7 channels"),
        (lambda: MUSIC(past(2), LINE, 1.0).follow(np.ones((5, 8), complex), 0), "every=0"),
    ],
)
def test_bad_input_names_its_cause(attempt, cause):
    with pytest.raises(ValueError, match=cause):
        attempt()


def test_a_refused_block_teaches_nothing():
    X = snapshots(LINE, [40])
    finder = MUSIC(past(1).fit(X), LINE, 1.0)
    X[200, 3] = np.inf
    with pytest.raises(ValueError, match="200"):
        finder.follow(X)
    assert finder.tracker.n_samples_seen_ == 300


@pytest.mark.parametrize("finder", [MUSIC, ESPRIT])
@pytest.mark.parametrize("kind", [StreamingPCA, PAST, HFRANS])
def test_silence_has_no_bearing(finder, kind):
    line = 0.5 * np.arange(8)
    found = finder(kind(6 if kind is HFRANS else 2, center=False), line, 1)
    X = np.vstack([np.zeros((20, 8)), snapshots(line, [60, 100], snr=10, count=200)])
    azimuth = found.follow(X[:19]).azimuth
    assert np.isnan(azimuth).all()
    assert np.isnan(found.update(X[19]).azimuth).all()
    np.testing.assert_allclose(np.sort(found.follow(X[20:]).azimuth[-1]), [60, 100], atol=0.5)
