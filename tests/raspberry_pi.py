"""Checks for an emulated Raspberry Pi 4. They are slow, so only `make raspberry-pi` runs them.

Run as a script, on the host, this writes the results that the monitor should give there.
"""

import os
import platform

import numpy as np
import pytest

from eigenstream import Monitor
from tests.monitoring.streams import eventful
from tests.trackers.test_iterates import assert_follows_textbook
from tests.variants import VARIANTS


def watch():
    readings = Monitor().process(eventful())
    return readings.score / readings.limit


def test_this_is_not_the_host():
    assert platform.machine() == "aarch64"


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_a_rule_follows_the_textbook(variant):
    assert_follows_textbook(variant, 17, 7, np.float64)


def test_the_monitor_gives_the_hosts_results():
    expected = np.load(os.environ["HOST_RESULTS"])
    assert np.nanmax(expected) > 1
    np.testing.assert_allclose(watch(), expected, rtol=1e-4)


if __name__ == "__main__":
    np.save(os.environ["HOST_RESULTS"], watch())
