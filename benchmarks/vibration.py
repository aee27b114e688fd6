"""A monitor of band levels: the bearing faults that it flags, and its cost on a Cortex-M4F."""

import argparse
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.signal import resample_poly

from benchmarks.publish import publish, table
from eigenstream import Monitor, export
from eigenstream.export.targets.machine import Emulator
from eigenstream.windows import Windower

WINDOW, BANDS = 256, 16
N_TRAINING, N_TESTED = 160_000, 80_000
AMPLITUDES = (0.4, 0.3, 0.2)  # of the healthy RMS
GAIN = 2.0**-15


def flagged(healthy, faults, window, bands):
    """The share of windows in alarm: with no fault, and then over the faults at each amplitude."""

    def share(fault):
        monitor = Monitor(adapt=False).fit(Windower(window, bands=bands).push(healthy[:N_TRAINING]))
        tested = healthy[N_TRAINING:][:N_TESTED] + healthy.std() * fault
        return monitor.process(Windower(window, bands=bands).push(tested)).alarm.mean()

    shares = [np.mean([share(amplitude * fault) for fault in faults]) for amplitude in AMPLITUDES]
    return [f"{value:.1%}" for value in (share(0), *shares)]


def cost(healthy, level):
    """Count every call that takes the ADC's counts of the healthy test readings."""
    fresh = Monitor(max_regimes=1)
    trained = Monitor(max_regimes=1).fit(Windower(WINDOW, bands=BANDS).push(healthy[:N_TRAINING]))
    unused, device = (
        Emulator(export.build(model, window=WINDOW, bands=BANDS, gain=GAIN), "cortex-m4f", level)
        for model in (fresh, trained)
    )
    counts, total = np.round(healthy[N_TRAINING:][: N_TESTED // WINDOW * WINDOW] / GAIN), 0
    for count in counts:
        device.call("push_int16", [count])
        total += device.instructions
    sizes = device.data_bytes + device.stack_bytes, unused.flash_bytes, device.flash_bytes
    return [*(f"{size / 1000:.1f}" for size in sizes), f"{total * WINDOW / len(counts):,.0f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds bearing/")
    folder = parser.parse_args().data / "bearing"
    healthy = loadmat(folder / "Normal_0.mat")["X097_DE_time"].ravel()
    faults = [resample_poly(x, 4, 1)[:N_TESTED] for x in np.load(folder / "faults.npz").values()]
    faults = [fault / fault.std() for fault in faults]
    shares = table(
        ["Sample", "No fault", *map(str, AMPLITUDES)],
        [
            ["16 bands of 256 readings", *flagged(healthy, faults, WINDOW, BANDS)],
            ["64 readings", *flagged(healthy, faults, 64, None)],
        ],
    )
    costs = table(
        ["GCC", "RAM (kB)", "Flash, fresh (kB)", "Trained", "Instructions a window"],
        [[f"`{level}`", *cost(healthy, level)] for level in ("-Os", "-O2")],
    )
    publish("performance.md", "vibration", f"{shares}\n\n{costs}")
