"""A monitor as a library: which kernels are public, and what the self-test expects of them."""

import copy

import numpy as np

from eigenstream.checks import check_count
from eigenstream.export import precision
from eigenstream.export.library import Library, SelfTest, check_size
from eigenstream.export.names import check_name
from eigenstream.export.translator.unit import Entry
from eigenstream.kernels.language import EPSILON, MAX_ENERGY
from eigenstream.kernels.monitor import loop, readout
from eigenstream.monitoring import Monitor
from eigenstream.monitoring.spectrum import factor_of

N_TEST_SAMPLES = 24
N_TYPICAL_SAMPLES = 200
LONGEST_TESTED_WARMUP, LONGEST_MEASURED_WARMUP = 100, 2000  # of a fresh monitor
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
    Entry("accept", loop.accept, {}),
    Entry("severity", readout.severity, {}),
    Entry("blame", readout.write_blame, {"shares": ("n",)}),
    Entry("failed_sensors", readout.write_failed_sensors, {"failed": ("n",)}),
]


def started(monitor: Monitor, method: str | None, n_features: int | None) -> Monitor:
    """A copy that has a state."""
    if method not in (None, "isvd", "monitor"):
        raise ValueError(
            f"The model is a Monitor, and cannot become {method}. Leave the method out."
        )
    n = getattr(monitor, "n_features_in_", n_features)
    if n_features not in (None, n):
        raise ValueError(f"The model has {n} channels, not {n_features}. Leave the number out.")
    if n is None:
        raise ValueError("This Monitor has seen no data. Give n_features.")
    monitor = copy.deepcopy(monitor)
    return monitor if monitor.is_started else monitor.start(check_count("n_features", n))


def monitor_library(monitor: Monitor, name: str, has_bands: bool) -> Library:
    """The library for what ``started`` gave."""
    check_name(name)
    if monitor.warming_up and monitor.n_samples_seen_:
        raise ValueError(
            f"This Monitor is warming up, which takes {monitor.warmup} samples. "
            "Give it more of normal running, or export a fresh one."
        )
    n = monitor.n_features_in_
    check_size(sum(array.size for array in monitor.state.arrays().values()))
    _check_channels(monitor)
    meters = monitor.state.meters
    only_levels = has_bands and not (meters.is_counter.any() or meters.turn.any())
    state = precision.in_single_precision(monitor.state, only_levels=only_levels)
    if monitor.ready:
        typical, age = _typical_samples(monitor), f"after {monitor.n_samples_seen_} samples"
    else:
        count = min(monitor.warmup, LONGEST_MEASURED_WARMUP) + N_TYPICAL_SAMPLES
        typical = np.random.default_rng(0).standard_normal((count, n))
        age = f"to warm up on the device for {monitor.warmup} samples"
    shown = ("warmup", "threshold", "smoothing", "memory", "relearn_after", "max_regimes", "adapt")
    description = [
        f"Anomaly monitor, {n} channels, float32, {age}.",
        ", ".join(f"{key}={getattr(monitor, key)}" for key in shown) + ".",
    ]
    return Library(
        name,
        description,
        state,
        _ENTRIES,
        {"n": "N_FEATURES", "k": "N_COMPONENTS"},
        _self_test(copy.deepcopy(monitor), name, typical),
        typical_samples=typical.astype(np.float32),
        channels=[str(channel) for channel in getattr(monitor, "feature_names_in_", ())],
    )


def _check_channels(monitor: Monitor) -> None:
    """Refuse a channel whose movements float32 would lose, since C would miss its alarms."""
    meters = monitor.state.meters
    for regime in monitor.state.bank.regimes:
        level, spread = np.abs(regime.anchor + regime.mean).astype(float), regime.unit
        level = np.where(meters.is_counter > 0, np.abs(meters.shown), level)
        movement = np.maximum(spread * np.sqrt(np.minimum(regime.steps, 1)), regime.resolution)
        finest = np.maximum(FEWEST_STEPS * EPSILON.single * level, 1 / MAX_ENERGY.single)
        is_lost = (spread > 0) & (movement < finest) | (level + 10 * spread > MAX_ENERGY.single)
        for i in np.flatnonzero(is_lost & regime.is_known):
            raise ValueError(
                f"The C library works in float32, which cannot follow "
                f"{monitor.channel_names_[i]!r}: it moves by about {movement[i]:.3g} around "
                f"{level[i]:.3g}. Subtract its offset or rescale it, and train again."
            )


def _typical_samples(monitor: Monitor) -> np.ndarray:
    """Samples that wander from the last one as the current regime's usually do."""
    state = monitor.state
    regime = state.bank.regimes[state.bank.current]
    factor = factor_of(regime.levels)
    shocks = np.random.default_rng(0).standard_normal((N_TYPICAL_SAMPLES, len(factor))) @ factor
    steps = regime.steps[regime.unit > 0]
    persistence = max(1 - 0.25 * steps.min(initial=4), 0)  # the slowest channel's suits them all
    mean = regime.anchor + regime.mean.astype(float)
    rows, level = [], state.channels.last - mean
    for shock in shocks * regime.unit * np.sqrt(1 - persistence**2):
        rows.append(level := persistence * level + shock)
    readings = np.where(regime.unit > 0, mean + rows, state.channels.last)
    counts = state.meters.shown + np.cumsum(np.maximum(readings, 0), axis=0)
    return np.where(state.meters.is_counter > 0, counts, readings)


def _self_test(monitor: Monitor, name: str, typical: np.ndarray) -> SelfTest:
    """Samples like the normal ones, and then a spike."""
    rows, n_unscored = typical[:N_TEST_SAMPLES].copy(), 0
    if monitor.warming_up:  # as in the self-test's template
        n_unscored, n = min(monitor.warmup, LONGEST_TESTED_WARMUP), rows.shape[1]
        starts = np.arange(n_unscored) * (n + 1) % ((N_TEST_SAMPLES - 2) * n)
        monitor.state.age = monitor.warmup - n_unscored
        monitor.process(rows.astype(np.float32).ravel()[starts[:, None] + np.arange(n)])
    unit = monitor.state.bank.regimes[monitor.state.bank.current].unit
    rows[-1] += 30 * unit * np.random.default_rng(0).standard_normal(len(unit))
    samples = rows.astype(np.float32)
    # A constant channel must stay constant in the precision that this monitor has.
    readings = monitor.process(np.where(unit > 0, samples, rows))
    expected = readings.score / readings.limit
    lines = [f"(void){name}_update(state, sample);", f"const float found = {name}_severity(state);"]
    return SelfTest(samples, expected, TOLERANCE * expected, lines, n_unscored)
