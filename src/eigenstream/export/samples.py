"""Samples made up to suit a tracker: to test its C, and to measure it."""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eigenstream.export.library import SelfTest
from eigenstream.kernels.language import MAX_ENERGY

N_TEST_SAMPLES = 24
TOLERANCE = 1e-3  # of a test sample's energy
N_TYPICAL_SAMPLES = 200
MEASURED_PRODUCTS = 4_000_000  # the emulator is slow, so a large model gets fewer samples


def typical_samples(tracker: Any) -> NDArray[Any]:
    """Samples with the model's own subspace and noise. A fresh model gets a random subspace."""
    state, random = tracker.state, np.random.default_rng(0)
    rows = state.basis if tracker.n_samples_seen_ else random.standard_normal(state.basis.shape)
    frame = np.linalg.qr(rows.T)[0]
    count = np.clip(MEASURED_PRODUCTS // rows.size, 16, N_TYPICAL_SAMPLES)
    white = random.standard_normal((count, len(frame)))
    signal = white @ frame @ frame.T
    if state.gaps.spans_noise and tracker.n_components < len(frame):
        signal = white - signal
    energy = _energy(tracker)
    noise = max(
        tracker.noise_variance_ if tracker.n_samples_seen_ else 0, 1e-4 * energy / len(frame)
    )
    signal *= np.sqrt(energy / np.square(signal).sum(axis=1).mean())
    return _in_units(tracker, signal + np.sqrt(noise) * random.standard_normal(white.shape))


def self_test(tracker: Any, name: str) -> SelfTest:
    """Samples from a new subspace, made louder until they move the model however old it is."""
    tracker = copy.deepcopy(tracker)
    vars(tracker).pop("feature_names_in_", None)
    n, rank = tracker.n_features_in_, min(len(tracker.state.basis), 3)
    random = np.random.default_rng(0)
    shape = random.standard_normal((N_TEST_SAMPLES, rank)) @ random.standard_normal((rank, n))
    shape += 0.3 * random.standard_normal(shape.shape)
    shape *= np.sqrt(_energy(tracker) / np.square(shape).sum(axis=1).mean())
    for gain in 10.0 ** np.arange(6):
        samples = _in_units(tracker, gain * shape)
        expected, tolerances = _replay(copy.deepcopy(tracker), samples)
        if np.any(np.abs(expected - tracker.residual_energy(samples)) > 50 * tolerances):
            break
    steps = [
        f"const float found = {name}_residual_energy(state, sample);",
        f"if ({name}_update(state, sample) < 0) {{",
        "    return -1;",
        "}",
    ]
    return SelfTest(samples, expected, tolerances, steps)


def _energy(tracker: Any) -> float:
    """The mean energy of a centred and scaled sample."""
    return float(tracker.state.variances.energy.value or len(tracker.state.basis))


def _in_units(tracker: Any, normalised: NDArray[Any]) -> NDArray[Any]:
    """Undo the centring and scaling, but stay well under the energy that is refused."""
    deviations = normalised * tracker.scale_
    deviations /= max(1, 2 * np.sqrt(np.square(deviations).sum(axis=1).max() / MAX_ENERGY.single))
    return (tracker.mean_ + deviations).astype(np.float32)


def _replay(tracker: Any, samples: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each sample's residual energy before it is learnt, and the tolerance for that."""
    expected, tolerances = [], []
    for sample in samples[:, None]:
        expected.append(tracker.residual_energy(sample)[0])
        tolerances.append(TOLERANCE * np.square((sample - tracker.mean_) / tracker.scale_).sum())
        tracker.partial_fit(sample)
    return np.array(expected), np.array(tolerances)
