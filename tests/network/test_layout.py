import numpy as np
import pytest
from numpy.testing import assert_allclose

from eigenstream.network import Layout


@pytest.mark.parametrize(
    ("n", "layers"), [(1, 1), (4, 1), (5, 2), (16, 2), (17, 3), (64, 3), (100, 4), (4096, 6)]
)
def test_layers_are_the_ceiling_of_log4(n, layers):
    assert Layout.grid(n).n_layers == layers


def test_a_grid_stands_on_the_centres_of_its_cells():
    layout = Layout.grid(np.int64(16))
    assert_allclose(layout.positions[[0, 1, 15]], np.array([[1, 1], [3, 1], [7, 7]]) / 8)
    assert np.bincount(layout.cells(1)).tolist() == [4] * 4


def test_origin_and_unit_do_not_matter():
    points = np.random.default_rng(0).random((30, 2))
    small, large = Layout(points), Layout(250 * points + [4e5, -6e6])
    assert_allclose(large.positions, small.positions, atol=1e-9)
    assert large.side == pytest.approx(250 * small.side)


@pytest.mark.parametrize(
    ("places", "km"),
    [
        ([(40, 116), (41, 116)], 111.195),
        ([(60, 10), (60, 10.2)], 11.1195),
        ([(0, 179.5), (0, -179.5)], 111.195),
        ([(89.5, 0), (89.5, 180)], 111.195),
    ],
)
def test_latitude_and_longitude_keep_distances(places, km):
    layout = Layout.from_latitude_longitude(places)
    assert np.linalg.norm(np.subtract(*layout.positions)) * layout.side == pytest.approx(km, 1e-4)


def test_north_is_up_and_east_is_right():
    home, north, east = Layout.from_latitude_longitude(
        [(-30, -70), (-29, -70), (-30, -69)]
    ).positions
    assert north[1] - home[1] > 0.4
    assert east[0] - home[0] > 0.4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Layout(np.zeros((5, 3))), "two real numbers"),
        (lambda: Layout(np.zeros((0, 2))), "from 1 to"),
        (lambda: Layout([(0, 0), (1, np.nan)]), "Node 1"),
        (lambda: Layout.grid(10**9), "from 1 to 65536"),
        (lambda: Layout.grid(2.5), "2.5"),
        (lambda: Layout.from_latitude_longitude([(116, 40)]), "swapped"),
        (lambda: Layout([*Layout.grid(3000).positions, (1e6, 1e6)]), "mistyped"),
    ],
)
def test_bad_positions_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
