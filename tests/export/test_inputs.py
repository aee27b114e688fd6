"""Readings and an ADC's counts, one at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from eigenstream import PAST, export
from eigenstream.export.library import WAITING
from eigenstream.export.targets.host import HostProgram
from eigenstream.windows import Windower
from tests.programs import needs

SANITIZED = ["-O0", "-Wconversion", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


@needs("cc", "gcc")
@pytest.mark.parametrize(("window", "hop"), [(1, 1), (1, 3), (5, 1), (5, 3), (5, 5), (5, 9)])
def test_counts_become_the_windows_that_python_makes(window, hop):
    counts = np.random.default_rng(0).integers(-(2**15), 2**15, (300, 3), dtype=np.int16)
    gain, windower = np.array([1e-4, -3e-4, 2e-4]), Windower(window, hop)
    windows = windower.push(gain * counts + 7)
    tracker = PAST(1, random_state=0).fit(windows)
    library = export.build(tracker, window=window, hop=hop, gain=gain, offset=7)
    with HostProgram(library, SANITIZED) as c:
        statuses = c.call("push_int16" if hop * window > 1 else "update_int16", counts)
        restored = export.restore(tracker, c.call("save")[1])
    assert_array_equal(np.flatnonzero(statuses != WAITING), windower.ends)
    assert_allclose(restored.basis_, tracker.partial_fit(windows).basis_, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 3}, "no whole number of windows"),
        ({"window": 4, "hop": 0}, "hop=0"),
        ({"window": 4, "gain": [1, 2, 3]}, "each of the 2 signals"),
        ({"offset": np.nan}, "finite"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(tracker, options, message):
    with pytest.raises(ValueError, match=message):
        export.build(tracker, **options)
