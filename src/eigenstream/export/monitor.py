"""A monitor as a library: which kernels are public, and what the self-test expects of them."""

import copy

import numpy as np

from eigenstream.export import precision
from eigenstream.export.library import Library, SelfTest, check_size
from eigenstream.export.names import check_name
from eigenstream.export.translator.unit import Entry
from eigenstream.kernels.language import EPSILON, MAX_ENERGY
from eigenstream.kernels.monitor import readout
from eigenstream.monitoring import Monitor

N_TEST_SAMPLES = 24
TOLERANCE = 0.02  # of a test sample's severity
FEWEST_STEPS = 4  # of float32, in a channel's usual movement

_STATUSES = {
    readout.STATUS_NORMAL: "OK",
    readout.STATUS_ALARM: "ALARM",
    readout.STATUS_NEW_REGIME: "NEW_REGIME",
    readout.STATUS_WARMING_UP: "WARMING_UP",
}
_ENTRIES = [
    Entry("update", readout.update, {"sample": ("n",)}, _STATUSES),
    Entry("severity", readout.severity, {}),
    Entry("blame", readout.write_blame, {"shares": ("n",)}),
]


def monitor_library(
    monitor: Monitor, name: str, method: str | None, n_features: int | None
) -> Library:
    check_name(name)
    if method not in (None, "isvd"):
        raise ValueError(
            f"The model is a Monitor, and cannot become {method}. Leave the method out."
        )
    if monitor.warming_up:
        raise ValueError(
            f"This Monitor is warming up, which takes {monitor.warmup} samples. "
            "Give it more of normal running, then export it."
        )
    n = monitor.n_features_in_
    if n_features not in (None, n):
        raise ValueError(f"The model has {n} channels, not {n_features}. Leave the number out.")
    monitor = copy.deepcopy(monitor)
    monitor._follow_parameters()
    check_size(sum(array.size for array in monitor._state.arrays().values()))
    _check_channels(monitor)
    state = precision.in_single_precision(monitor._state)
    shown = ("warmup", "threshold", "smoothing", "memory", "relearn_after")
    description = [
        f"Anomaly monitor, {n} channels, {monitor.n_components_} components, float32, "
        f"after {monitor.n_samples_seen_} samples.",
        ", ".join(f"{key}={getattr(monitor, key)}" for key in shown) + ".",
    ]
    return Library(
        name,
        description,
        state,
        _ENTRIES,
        {"n": "N_FEATURES", "k": "N_COMPONENTS"},
        _self_test(monitor, name),
        channels=[str(channel) for channel in getattr(monitor, "feature_names_in_", ())],
    )


def _check_channels(monitor: Monitor) -> None:
    """Refuse a channel whose movements float32 would lose, since C would miss its alarms."""
    channels = monitor._state.channels
    level = np.abs(channels.anchor + channels.mean).astype(float)
    movement = np.maximum(np.minimum(channels.spread, channels.jitter), channels.resolution)
    finest = np.maximum(FEWEST_STEPS * EPSILON.single * level, 1 / MAX_ENERGY.single)
    is_lost = (channels.spread > 0) & (movement < finest)
    for i in np.flatnonzero(is_lost | (level + 10 * channels.spread > MAX_ENERGY.single)):
        raise ValueError(
            f"The C library works in float32, which cannot follow {monitor.channel_names_[i]!r}: "
            f"it moves by about {movement[i]:.3g} around {level[i]:.3g}. Subtract its offset or "
            "rescale it, and train again."
        )


def _self_test(monitor: Monitor, name: str) -> SelfTest:
    """Samples like the normal ones, and then a spike."""
    channels, n = monitor._state.channels, monitor.n_features_in_
    random = np.random.default_rng(0)
    scores = random.standard_normal((N_TEST_SAMPLES, monitor.n_components_))
    steps = (scores * np.sqrt(monitor.explained_variance_)) @ monitor.components_
    steps[-1] += 30 * random.standard_normal(n)
    samples = (channels.last + 0.5 * channels.jitter * steps).astype(np.float32)
    # A constant channel must stay constant in the precision that this monitor has.
    rows = np.where(channels.spread > 0, samples, channels.last)
    readings = monitor.process(rows)
    expected = np.nan_to_num(readings.score / readings.limit)
    lines = [f"(void){name}_update(state, sample);", f"const float found = {name}_severity(state);"]
    return SelfTest(samples, expected, TOLERANCE * expected, lines)
