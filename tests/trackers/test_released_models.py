"""Models saved in formats 1 and 2 open whole. Never regenerate their files: migrate them."""

from pathlib import Path

import numpy as np
import pytest

import eigenstream
from eigenstream import modelfile

FIXTURES = Path(__file__).parent.parent / "fixtures"
FILES = sorted(FIXTURES.glob("format-[12]-trackers/*.npz"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_tracker_opens_and_carries_on(path):
    tracker, then = eigenstream.load(path), modelfile.read_metadata(path)
    assert tracker.n_samples_seen_ == 100
    np.testing.assert_allclose(tracker.residual_energy(then["samples"]), then["before"], rtol=1e-9)
    tracker.partial_fit(then["samples"])
    if "format-1" in path.parent.name and tracker.state.settings.get("automatic"):  # a new step
        assert tracker.residual_energy(then["samples"]).mean() < 1.5 * np.mean(then["after"])
        assert tracker.noise_variance_ == pytest.approx(then["noise_variance"], rel=0.2)
        return
    np.testing.assert_allclose(tracker.residual_energy(then["samples"]), then["after"], rtol=1e-7)
    assert tracker.noise_variance_ == pytest.approx(then["noise_variance"], rel=1e-7)


def test_a_released_fleet_of_trackers_opens_and_carries_on():
    path = FIXTURES / "format-2-fleet-of-trackers.npz"
    fleet, then = eigenstream.load(path), modelfile.read_metadata(path)
    assert list(fleet) == ["a", "b", "c"]
    np.testing.assert_allclose(
        fleet.update(then["keys"], then["samples"]), then["after"], rtol=1e-7
    )


@pytest.mark.parametrize("name", ["exact-fill", "short", "sketch"])
def test_a_released_streaming_pca_carries_on_with_the_summary_that_it_had(name):
    path = FIXTURES / f"format-2-streaming-pca/{name}.npz"
    model, then = eigenstream.load(path), modelfile.read_metadata(path)
    np.testing.assert_allclose(model.explained_variance_, then["before"], atol=1e-12)
    np.testing.assert_allclose(
        model.partial_fit(then["samples"]).explained_variance_[:2], then["after"]
    )
    assert model.state.is_exact == (name != "sketch")


def test_the_released_files_are_there():
    assert len(FILES) == 24
