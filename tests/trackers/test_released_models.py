"""Models saved in format 1 open whole. Never regenerate their files: migrate them."""

from pathlib import Path

import numpy as np
import pytest

import eigenstream
from eigenstream import modelfile

FILES = sorted((Path(__file__).parent.parent / "fixtures/format-1-trackers").glob("*.npz"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_released_tracker_opens_and_carries_on(path):
    tracker, then = eigenstream.load(path), modelfile.read_metadata(path)
    assert tracker.n_samples_seen_ == 100
    np.testing.assert_allclose(tracker.residual_energy(then["samples"]), then["before"], rtol=1e-9)
    tracker.partial_fit(then["samples"])
    if tracker.state.settings.get("automatic"):  # it goes on under a better step
        assert tracker.residual_energy(then["samples"]).mean() < 1.5 * np.mean(then["after"])
        assert tracker.noise_variance_ == pytest.approx(then["noise_variance"], rel=0.2)
        return
    np.testing.assert_allclose(tracker.residual_energy(then["samples"]), then["after"], rtol=1e-7)
    assert tracker.noise_variance_ == pytest.approx(then["noise_variance"], rel=1e-7)


def test_the_released_files_are_there():
    assert len(FILES) == 16
