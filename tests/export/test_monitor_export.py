"""An exported monitor raises the same alarms, compiled for the host."""

import numpy as np
import pytest

from eigenstream import Monitor, export
from eigenstream.export.targets.host import HostProgram
from tests.monitoring.streams import eventful, normal_running
from tests.programs import needs

ALARM, NEW_REGIME, WARMING_UP = 1, 2, 3
SANITIZED = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


@needs("cc", "gcc")
@pytest.mark.parametrize("flags", [["-O2"], ["-Ofast"], SANITIZED])
def test_c_raises_the_same_alarms(flags):
    X = eventful()
    X = (np.vstack([X, np.tile(X[4500:], (12, 1))]) + 1000).astype(np.float32)
    monitor = Monitor(relearn_after=1000)
    monitor.process(X[:600])
    library = export.build(monitor, "pump")
    readings = monitor.process(X[600:-470])  # ends in a fault
    with HostProgram(library, flags) as program:
        statuses = program.call("update", X[600:-470])
        severity, blame = program.call("severity"), program.call("blame")
        assert program.self_test() == 0
    np.testing.assert_array_equal(np.isin(statuses, [ALARM, NEW_REGIME]), readings.alarm)
    assert WARMING_UP not in statuses
    regimes = [event.end for event in readings.events if event.kind == "new_regime"]
    assert (600 + np.flatnonzero(statuses == NEW_REGIME)).tolist() == regimes == [3999]
    assert severity == pytest.approx(readings.score[-1] / readings.limit[-1], rel=1e-3)
    assert blame.argmax() == 7
    assert blame.max() == pytest.approx(monitor.open_event.shares[0], rel=1e-3)


@needs("cc", "gcc")
@pytest.mark.parametrize("flags", [["-Ofast"], SANITIZED])
@pytest.mark.parametrize(("n", "n_components"), [(4, 0.95), (16, 4)])
def test_c_accepts_and_takes_inputs_counters_and_angles_as_python_does(flags, n, n_components):
    random = np.random.default_rng(0)
    counts, angles = np.cumsum(random.poisson(9, 2400)), random.normal(0, 3, 2400) % 360
    X = np.column_stack([normal_running(2400, n, 2, 0.5), counts, angles]).astype(np.float32)
    X[1300:, 2] += 30
    X[2200:, 3] -= 5
    monitor = Monitor(n_components, inputs=[0]).fit(X[:1000])
    library = export.build(monitor, "pump")
    alarms = [monitor.process(X[1000:1350]).alarm]
    assert [event.kind for event in monitor.accept()] == ["new_regime"]
    alarms.append(monitor.process(X[1350:]).alarm)
    with HostProgram(library, flags) as program:
        statuses = [program.call("update", X[1000:1350])]
        assert [bool(program.call("accept")) for _ in range(2)] == [True, False]
        statuses.append(program.call("update", X[1350:]))
        assert program.self_test() == 0
    np.testing.assert_array_equal(np.hstack(statuses) == ALARM, np.hstack(alarms))
    assert np.flatnonzero(np.hstack(alarms)).tolist() == [*range(300, 350), *range(1200, 1400)]


@needs("cc", "gcc")
@pytest.mark.parametrize("parameters", [{}, {"n_components": 2, "warmup": 50}])
def test_a_fresh_monitor_warms_up_on_the_device_and_comes_back(parameters):
    X = normal_running(700, 8).astype(np.float32)
    X[600:, 2] += 30
    fresh = Monitor(**parameters)
    with HostProgram(export.build(fresh, n_features=8), ["-O1"]) as program:
        assert program.self_test() == 0
        statuses = program.call("update", X[:650])
        restored = export.restore(fresh, program.call("save")[1], n_features=8)
    assert not fresh.is_started
    alarms = fresh.process(X).alarm
    assert np.flatnonzero(statuses == WARMING_UP).tolist() == [*range(fresh.warmup)]
    assert [*(statuses == ALARM), *restored.process(X[650:]).alarm] == alarms.tolist()
    assert alarms[600:].all()


def test_a_monitor_needs_a_width_and_a_whole_warm_up_or_none():
    with pytest.raises(ValueError, match="Give n_features"):
        export.build(monitor := Monitor())
    monitor.process(normal_running(50))
    with pytest.raises(ValueError, match="warming up"):
        export.build(monitor)


def test_a_large_export_says_what_to_change(tmp_path):
    with pytest.warns(UserWarning, match=r"5\d0 kB of RAM.*`bands`.*`max_regimes=1`.*16 comp"):
        export.to_c(Monitor(), tmp_path, n_features=64, window=64)


@pytest.mark.parametrize(("gain", "offset"), [(1, 1e9), (1e-40, 0), (1e35, 0)])
def test_a_channel_that_float32_cannot_follow_is_named(gain, offset):
    X = normal_running(500)
    X[:, 4] = gain * X[:, 4] + offset
    monitor = Monitor()
    monitor.process(X)
    with pytest.raises(ValueError, match="cannot follow 'x4'"):
        export.build(monitor)
