"""The findings on which the advice in the docs rests."""

import numpy as np
import pytest

import eigenstream
from eigenstream.metrics import subspace_error
from eigenstream.papers import comparison
from eigenstream.papers.contenders import contenders
from eigenstream.papers.pages.comparison import tables


@pytest.fixture(scope="module")
def found():
    chosen = "StreamingPCA", "Oja", "GROUSE", "ISVD", "PAST", "HFRANS"
    return comparison.compare(3, [method for method in contenders() if method.label in chosen])


def test_every_method_takes_part():
    labels = {method.label for method in contenders()}
    assert labels == {
        *eigenstream.METHODS.values(),
        "Minor Oja",
        "Minor Krasulina",
        "Minor StreamingPCA",
    }


def test_defaults_ignore_the_units_and_a_tuned_step_does_not(found):
    for result in found.tuning.values():
        assert result.default_in_other_units == pytest.approx(result.default, rel=1e-3)
    oja = found.tuning["Oja"]
    assert oja.default < oja.tuned < oja.tuned_in_other_units


def test_streaming_pca_is_batch_pca_and_no_method_beats_that(found):
    assert list(found.real["StreamingPCA"].values()) == pytest.approx([1, 1, 1], abs=1e-5)
    assert all(0 < share < 1 for share in found.real["PAST"].values())


def test_gradient_methods_are_slow_on_a_steep_spectrum(found):
    errors = {label: row["Steep, 200"] for label, row in found.spectra.items()}
    assert errors["ISVD"] == pytest.approx(errors["StreamingPCA"], rel=0.05)
    assert errors["GROUSE"] > 5 * errors["PAST"]


def test_a_minor_method_is_scored_on_what_it_leaves(found):
    assert found.spectra["HFRANS"] == pytest.approx(found.spectra["GROUSE"], rel=1e-2)


def test_forgetting_follows_drift_and_too_much_is_noisy(found):
    errors = found.drift["StreamingPCA"]
    assert errors["Turning, β = 0.99"] < errors["Turning, β = 0.9"] < errors["Turning, β = 1"]
    assert found.drift["GROUSE"]["100 after a jump"] < errors["100 after a jump"]


def test_gaps(found):
    for errors in found.gaps.values():
        assert errors["10% lost"] == pytest.approx(errors["0% lost"], rel=0.25)
        assert errors["80% lost"] > 1.5 * errors["0% lost"]
    assert found.gaps["PAST"]["50% lost"] < 2 * found.gaps["PAST"]["0% lost"]


def test_memory_holds_at_least_the_basis_or_the_covariance(found):
    assert 4 * 100 * 10 < found.costs["PAST"].memory < 8 * 100**2
    assert found.costs["StreamingPCA"].memory > 8 * 100**2


def test_a_turned_stream_ends_in_the_basis_that_it_gives():
    X, truth = comparison._turned(np.repeat([0, 1.0], 2000), seed=0)
    before, after = (np.linalg.svd(half, full_matrices=False)[2][:4] for half in np.split(X, 2))
    assert subspace_error(truth, after) < 0.03
    assert subspace_error(truth, before) == pytest.approx(2 * np.sin(1), abs=0.01)


def test_each_method_stands_once_in_each_table(found):
    for table in tables(found).values():
        labels = [label for row in table.rows for label in row[0].split(", ")]
        assert sorted(labels) == sorted(found.tuning)
        assert {len(row) for row in table.rows} == {len(table.header)}


@pytest.mark.parametrize("method", contenders(), ids=lambda method: method.label)
def test_every_candidate_setting_is_valid(method):
    for setting in method.candidates():
        assert method.seek((2, 5), 0, **setting).start(5).is_started
