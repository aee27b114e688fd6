import numpy as np
import pytest
from numpy.testing import assert_allclose

from eigenstream.papers import network as experiments
from eigenstream.papers.pages import network as plots
from eigenstream.report.style import figure


def drawn_lines(draw, result, path):
    with figure(9, 4, path / "plot.png") as drawing:
        draw(drawing, result)
    return [line.get_ydata() for line in drawing.axes[0].lines]


def test_theorem_1_bandwidth_and_power_grow_like_log_n(tmp_path):
    found = experiments.theorem_1()
    assert found.n_nodes.tolist() == [16, 64, 256, 1024, 4096]
    assert found.bandwidth.tolist() == [20, 36, 52, 68, 84]
    assert found.packed_bandwidth.tolist() == [14, 24, 34, 46, 59]
    assert_allclose(found.power, [4, 6, 8, 10, 12], rtol=1e-12)
    assert_allclose(found.transmissions, 4 * (found.n_nodes - 1) / 3)
    assert_allclose(found.printed_law_power, [12.9, 39.8, 115.9, 331.2, 940.0], atol=0.05)
    assert_allclose(drawn_lines(plots.draw_theorem_1, found, tmp_path)[0], found.bandwidth)


def test_theorem_2_hierarchical_converges_as_fast_as_centralized(tmp_path):
    found = experiments.theorem_2()
    scaled = {name: 6000 * errors[-1] for name, errors in found.errors.items()}
    expected = {"centralized": 1.12, "hierarchical": 1.12, "naive": 3.36, "slot-indexed": 0.61}
    assert scaled == pytest.approx(expected, rel=0.1)
    assert scaled["hierarchical"] == pytest.approx(scaled["centralized"], rel=0.01)
    assert list(found.limits.values()) == pytest.approx([1.148, 1.148, 3.443, 0.643], abs=1e-3)
    assert drawn_lines(plots.draw_theorem_2, found, tmp_path)[0][-1] == scaled["centralized"]


def test_a_slot_indexed_step_is_too_small_to_leave_a_random_start():
    errors = experiments.theorem_2(runs=60, random_start=True).errors
    assert 6000 * errors["hierarchical"][-1] == pytest.approx(1.15, rel=0.1)
    assert errors["slot-indexed"][-1] > 300 * errors["hierarchical"][-1]


def test_figure_2_hierarchical_starts_slower_and_settles_lower(tmp_path):
    found = experiments.figure_2()
    floors = {name: errors[found.slots >= 450].mean() for name, errors in found.errors.items()}
    expected = {"centralized": 0.0347, "hierarchical": 0.0102, "naive": 0.0346}
    assert floors == pytest.approx(expected, rel=0.1)
    assert floors["hierarchical"] / floors["centralized"] == pytest.approx(0.29, abs=0.02)
    assert floors["naive"] / floors["centralized"] == pytest.approx(1, abs=0.03)
    assert 90 <= found.overtakes("hierarchical", "centralized") <= 180
    assert drawn_lines(plots.draw_figure_2, found, tmp_path)[0][-1] == pytest.approx(30.9, rel=0.1)


def test_the_covariance_has_unit_columns():
    covariance = experiments.unit_column_covariance(np.random.default_rng(0))
    assert_allclose(np.linalg.norm(covariance, axis=0), 1)
    assert_allclose(np.linalg.eigvalsh(covariance)[:-3:-1], [7.99, 0.15], atol=0.02)
