from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from eigenstream.io import ReadOptions, open_source
from eigenstream.io.markers import CUSTOMARY, Markers
from tests.io.reading import as_advised, read

CELLS = st.sampled_from([0, 20.5, 60, -3, -150, 700, 99, 99.9, 999, -200, -9999, np.nan])


def row_by_row(column):
    """The rule, with each cell judged by the readings above it."""
    earlier = []
    for cell in column:
        if cell in CUSTOMARY:
            is_switch = cell == 99 and set(earlier) == {0}
            is_opening = not earlier and 0 < cell < 9999
            yield (
                cell if is_switch or is_opening or any(x / cell >= 0.5 for x in earlier) else np.nan
            )
        else:
            earlier += [] if np.isnan(cell) else [cell]
            yield cell


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1), st.integers(1, 9))
def test_a_verdict_depends_on_earlier_rows_alone(rows, size):
    values, markers, found = np.array(rows, float), Markers(None, "ab", [].append), Counter()
    blocks = [markers.clear(values[i : i + size], found) for i in range(0, len(rows), size)]
    assert_array_equal(np.vstack(blocks).T, [list(row_by_row(column)) for column in values.T])
    assert found.total() == np.isnan(np.vstack(blocks)).sum() - np.isnan(values).sum()


@pytest.mark.parametrize("row", [0, 300, 999])
def test_a_reading_anywhere_in_a_large_block_counts(row):
    values, markers = np.full((1000, 3), 20.0), Markers(None, "abc", pytest.fail)
    values[row, 1] = 80
    markers.clear(values, Counter())
    assert_array_equal(markers.clear(np.full((1, 3), 99.9), Counter()), [[np.nan, 99.9, np.nan]])


def test_only_a_guessed_marker_is_handed_on(tmp_path):
    (path := tmp_path / "a.csv").write_text("load,b\n20.5,1\n99.9,3\n21,2\n")
    with open_source(path) as guessed, open_source(path, ReadOptions(na_values="99.9")) as named:
        (first,), (second,) = guessed, named
    assert_array_equal(first.values, second.values)
    assert (first.raw[np.isnan(first.values)].tolist(), second.raw) == ([99.9], None)


@pytest.mark.parametrize("cells", [[99, 99, 97, 99], [999.9, 999.9], [99, 0, 99], [6999, 5200]])
def test_a_channel_may_begin_at_a_marker(tmp_path, cells):
    table = read(tmp_path / "a.csv", "rh,b\n" + "".join(f"{cell},1.5\n" for cell in cells))
    assert table.values[:, 0].tolist() == cells


@pytest.mark.parametrize(("choice", "first"), [(0, [np.nan, np.nan]), (1, [999, -9999])])
def test_a_first_marker_far_from_the_next_reading_needs_the_user(tmp_path, choice, first):
    table = as_advised(tmp_path / "a.csv", "gas,b\n999,-9999\n20.5,1.5\n", choice)
    assert_array_equal(table.values, [first, [20.5, 1.5]])


def test_that_doubt_is_raised_once_however_the_rows_come():
    markers = Markers(None, "a", (doubts := []).append)
    for cell in (999.0, np.nan, 20.0, 21.0):
        markers.clear(np.array([[cell]]), Counter())
    assert [doubt[:38] for doubt in doubts] == ["'a' begins with 999 and then reads 20."]
