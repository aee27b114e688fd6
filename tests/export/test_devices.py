"""Cross-compiled C, in Unicorn and on QEMU."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from eigenstream import PAST, export
from eigenstream.datasets import make_spiked
from eigenstream.export.targets.board import Board
from eigenstream.export.targets.emulator import measure
from eigenstream.export.targets.host import HostProgram
from eigenstream.export.targets.machine import Emulator
from eigenstream.export.targets.toolchain import PROCESSORS
from eigenstream.papers import microcontroller, settings
from tests.programs import needs
from tests.variants import VARIANTS

pytestmark = needs("arm-none-eabi-gcc", "gcc-arm-none-eabi")
needs_qemu = needs("qemu-system-arm", "qemu-system-arm")
EXAMPLE = Path(__file__).parents[2] / "examples" / "firmware"


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
@pytest.mark.parametrize(("processor", "level"), [("cortex-m7", "-Ofast"), ("cortex-m4f", "-O2")])
def test_a_cortex_m_follows_python(variant, processor, level):
    X, signal = make_spiked(130, 7, 3, dtype=np.float32, random_state=0)
    X += 100
    tracker = variant.seek(signal, standardize=True).fit(X[:30])
    device = Emulator(export.build(tracker), processor, level)
    assert device.call("update", X[0] * np.nan) == device.call("update", X[0] * 1e30) == (-1,)
    assert all(device.call("update", x) == (0,) for x in X[30:])
    found = [device.call("residual_energy", x)[0] for x in X[:10]]
    assert_allclose(found, tracker.partial_fit(X[30:]).residual_energy(X[:10]), rtol=5e-3)


@needs("riscv64-unknown-elf-gcc", "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf")
@needs_qemu
@pytest.mark.parametrize("processor", PROCESSORS)
def test_every_processor_saves_the_same_bytes_and_follows_python(tracker, data, processor):
    library = export.build(tracker)
    device = Emulator(library, processor)
    with HostProgram(library) as c:
        assert device.call("save")[1].tobytes() == c.call("save")[1].tobytes()
        c.call("update", data[300:400])
        assert device.call("load", c.call("save")[1]) == (0,)
    assert all(device.call("update", x) == (0,) for x in data[400:430])
    expected = tracker.partial_fit(data[300:430]).residual_energy(data[:1])
    assert_allclose(device.call("residual_energy", data[0]), expected, rtol=1e-3)


def test_the_worst_update_is_sought_among_gaps_too(data):
    library = export.build(PAST(3, missing="fill", random_state=0).fit(data))
    cost = measure(library, data[:40])
    assert cost.n_samples == 40
    assert (
        cost.worst_instructions
        >= cost.worst_by_input["gaps"]
        > 1.3 * cost.worst_by_input["samples"]
    )


@pytest.mark.parametrize("processor", ["cortex-m7", pytest.param("cortex-m55", marks=needs_qemu)])
def test_instructions_and_stack_are_counted_exactly(tracker, processor):
    library = export.build(tracker)
    source = library.files["src/tracker.c"].replace("tracker_update(", "unused_update(")
    library.files["src/tracker.c"] = source + (
        '__asm__(".global tracker_update; .thumb_func; tracker_update: sub sp, #400; movw r0, #50;"'
        '"1: str r0, [sp]; nop.w; subs r0, #1; bne 1b; add sp, #400; bx lr");'
    )
    cost = measure(library, processor=processor, troubles=False)
    assert measure(library, voltage=3.6, troubles=False).joules[0] == pytest.approx(
        2 * cost.joules[0]
    )
    assert cost.mean_instructions == cost.worst_instructions == 4 + 50 * 4
    assert cost.stack_bytes == 400
    assert cost.ram_bytes == cost.state_bytes + 400
    assert cost.seconds[0] == pytest.approx(204 * 1.06 / 480e6)
    assert cost.joules_with_peripherals[1] == pytest.approx(204 * 1.35 / 480e6 * 0.396)


LIMITS = {"PAST": 9_000, "GROUSE": 9_000, "Oja": 16_000, "Krasulina": 20_000, "ISVD": 33_000}
LIMITS |= {"HFRANS": 87_000, "Minor Oja": 200_000, "Minor Krasulina": 200_000}


@pytest.mark.parametrize("label", settings.CASES)
def test_an_update_stays_within_its_budget(label):
    case = settings.CASES[label]
    cost = microcontroller.cost(case, n_samples=50 if label.startswith("Minor") else 300)
    assert cost.mean_instructions < LIMITS[label]
    if case.is_minor:
        cost = microcontroller.cost(case, n_samples=50, complement=True)
        assert cost.mean_instructions < 16_000
        assert cost.ram_bytes < 7000


@pytest.mark.parametrize("samples", [np.ones((3, 2)), np.ones((0, 8)), np.full((1, 8), np.nan)])
def test_bad_samples_are_not_measured(tracker, samples):
    with pytest.raises(ValueError, match=r"Give rows of 8|Every sample"):
        measure(export.build(tracker), samples)


def test_a_missing_compiler_names_its_package(tracker, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(FileNotFoundError, match="apt install gcc-arm-none-eabi"):
        measure(export.build(tracker))


@needs_qemu
def test_the_firmware_learns_what_the_host_sends(tracker, data):
    with Board(export.build(tracker, "pump")) as board:
        assert not board.update(data[300:]).any()
        assert list(board.update(data[:1] * np.nan)) == [-1]
        assert_allclose(board.basis(), tracker.partial_fit(data[300:]).basis_, atol=1e-5)


@needs_qemu
def test_the_firmware_gives_the_papers_figure_6():
    curves = microcontroller.figure_6(["PAST", "HFRANS"], (20, 200))
    assert curves["PAST"][1] == pytest.approx([1.52, 0.079], rel=0.25)
    assert curves["HFRANS"][1] == pytest.approx([2.03, 0.33], rel=0.25)


@needs_qemu
def test_the_example_builds_and_runs(tracker, data, tmp_path):
    tracker.save(tmp_path / "model.npz")
    np.savetxt(tmp_path / "new.csv", data[300:], delimiter=",")
    command = [sys.executable, EXAMPLE / "feed.py", "model.npz", "new.csv"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    rows = np.loadtxt(printed.stdout.splitlines(), delimiter=",")
    export.to_c(tracker, tmp_path / "library")
    assert_allclose(rows, tracker.partial_fit(data[300:]).basis_, atol=1e-5)
    make = ["make", "-f", EXAMPLE / "Makefile", "LIBRARY=library", "boot"]
    subprocess.run(make, cwd=tmp_path, capture_output=True, check=True, timeout=60)
