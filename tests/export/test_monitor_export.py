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
    monitor = Monitor()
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


def test_a_monitor_that_is_warming_up_is_refused():
    with pytest.raises(ValueError, match="warming up"):
        export.build(Monitor())


@pytest.mark.parametrize(("gain", "offset"), [(1, 1e9), (1e-40, 0), (1e35, 0)])
def test_a_channel_that_float32_cannot_follow_is_named(gain, offset):
    X = normal_running(500)
    X[:, 4] = gain * X[:, 4] + offset
    monitor = Monitor()
    monitor.process(X)
    with pytest.raises(ValueError, match="cannot follow 'x4'"):
        export.build(monitor)
