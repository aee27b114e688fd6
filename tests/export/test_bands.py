"""Vibration on a device: its transform, its cost, and the example's node."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from eigenstream import ISVD, PAST, Monitor, export, link
from eigenstream.export.library import WAITING
from eigenstream.export.targets.emulator import measure
from eigenstream.export.targets.host import HostProgram
from eigenstream.windows import Windower
from tests.programs import needs

SANITIZED = ["-O0", "-Wconversion", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
EXAMPLE = Path(__file__).parents[2] / "examples" / "firmware"
needs_arm = needs("arm-none-eabi-gcc", "gcc-arm-none-eabi")


@needs("cc", "gcc")
@pytest.mark.parametrize(
    ("window", "bands", "flags"),
    [
        (8, 1, ["-O2"]),
        (8, 2, SANITIZED),
        (64, 16, SANITIZED),
        (256, 16, ["-Ofast"]),
        (8192, 40, ["-O2"]),
    ],
)
def test_the_devices_bands_are_numpys(window, bands, flags):
    noise, phase = np.random.default_rng(0).normal(size=window), 0.7 * np.arange(window)
    signals = [noise, 1e-9 * noise, 1e12 * noise, 2048 + np.round(3 * noise), np.sin(phase)]
    signals += [0 * noise, 0.1 + 0 * noise, np.clip(1e6 * np.sin(phase), -32768, 32767)]
    signals += [np.where(phase == phase[3], gap, noise) for gap in (np.nan, np.inf)]
    X = np.float32(signals)
    library = export.build(PAST(1), n_features=2 * bands, window=window, bands=bands)
    with HostProgram(library, flags) as c:
        found = c.call("bands", X.reshape(5, -1)).reshape(10, bands)
        assert c.self_test() == 0
    expected = Windower(window, bands=bands).push(X.T).reshape(10, bands)
    assert_allclose(found[:8], expected[:8], atol=0.02, equal_nan=False)
    assert not np.isfinite(found[8:]).any()


@needs("cc", "gcc")
@pytest.mark.parametrize("hop", [5, 16, 23])
def test_counts_become_the_bands_that_python_finds(hop):
    counts = np.random.default_rng(0).integers(-(2**15), 2**15, (900, 2), dtype=np.int16)
    windower = Windower(16, hop, bands=3)
    tracker = PAST(1, random_state=0).fit(levels := windower.push(counts * [0.1, 3]))
    library = export.build(tracker, window=16, hop=hop, bands=3, gain=[0.1, 3])
    with HostProgram(library, SANITIZED) as c:
        statuses, image = c.call("push_int16", counts), c.call("save")[1]
    assert_array_equal(np.flatnonzero(statuses != WAITING), windower.ends)
    restored = export.restore(tracker, image, window=16, bands=3)
    assert_allclose(restored.basis_, tracker.partial_fit(levels).basis_, atol=1e-3)
    with pytest.raises(ValueError, match="of another model"):
        export.restore(tracker, image, window=32, bands=3)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (PAST(1), {"window": 1000, "bands": 8}, "window=1024"),
        (PAST(1), {"window": 64, "bands": 8, "n_features": 12}, "Give the `bands`"),
        (PAST(1), {"bands": 8}, "needs windows of 32 readings"),
        (link.Encoder(ISVD(2), window=8, n_features=8), {"window": 8, "bands": 2}, "A link sends"),
    ],
)
def test_bands_that_a_device_cannot_find_are_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        export.build(model, **options)


@needs_arm
def test_a_vibration_monitor_stays_within_its_budget():
    levels = Windower(256, bands=16).push(np.random.default_rng(0).normal(size=256 * 800))
    monitor = Monitor(max_regimes=1).fit(levels[:700])
    library = export.build(monitor, window=256, bands=16, gain=1)
    cost = measure(library, levels[700:], "cortex-m4f", "-Os", troubles=False)
    assert cost.ram_bytes <= 30_000
    assert cost.flash_bytes <= 40_000
    assert 25_000 < cost.mean_instructions <= 60_000
    assert library.footprint.ram == pytest.approx(cost.ram_bytes, rel=0.03)
    assert library.footprint.flash == pytest.approx(cost.flash_bytes, rel=0.15)


@needs_arm
@pytest.mark.parametrize(("n", "k"), [(8, 3), (100, 10)])
def test_a_trackers_size_is_estimated_without_a_compiler(n, k):
    library = export.build(PAST(k), n_features=n)
    cost = measure(library, library.typical_samples[:2], "cortex-m4f", "-Os", troubles=False)
    assert library.footprint.ram == pytest.approx(cost.ram_bytes, abs=400)
    assert library.footprint.flash == pytest.approx(cost.flash_bytes, rel=0.25)


@needs_arm
@needs("qemu-system-arm", "qemu-system-arm")
def test_the_node_warms_up_alarms_accepts_and_outlasts_reboots(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    random, phase = np.random.default_rng(0), 2 * np.pi * np.arange(256 * 500) / 256
    for name, bins, windows in [("new", 0, 500), ("worn", 29, 200), ("cracked", 72, 20)]:
        signal = random.normal(0, 0.02, len(phase)) + 0.1 * np.sin(bins * phase)
        soundfile.write(tmp_path / f"{name}.wav", signal[: 256 * windows], 12_000)

    def boot(happenings):
        line = f"python '{EXAMPLE}/adc.py' {happenings} | make -sf '{EXAMPLE}/Makefile' node"
        printed = subprocess.check_output(line, shell=True, cwd=tmp_path, text=True, timeout=120)
        return printed.splitlines()

    loaded = "loaded what was learnt"
    first = ["warming up", "watching", "alarm in band 10", "accepted"]
    assert boot("new.wav accept worn.wav accept worn.wav") == first
    assert boot("worn.wav new.wav cracked.wav") == [loaded, "alarm in band 14"]
    # The power failed while the acceptance was being saved.
    (tmp_path / "page0.bin").write_bytes((tmp_path / "page0.bin").read_bytes()[:9000])
    assert boot("worn.wav new.wav") == [loaded, "alarm in band 10", "all clear"]
