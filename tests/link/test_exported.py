"""The encoder as C: on the host, on QEMU, and through the commands."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from eigenstream import export
from eigenstream.cli import main
from eigenstream.export.targets.host import HostProgram
from tests.link.signals import ERROR, WINDOW, errors, node, receive, rms, vibration
from tests.programs import needs

RADIO = Path(__file__).parents[2] / "examples/firmware/radio.py"
SANITIZED = ["-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


def transmit(c, signal):
    for window in signal.reshape(-1, 1, WINDOW):
        c.call("update", window)
        while (answer := c.call("packet"))[0]:
            yield answer[1][: answer[0]].tobytes()


@needs("cc", "gcc")
@pytest.mark.parametrize("flags", [["-Ofast", "-Wconversion", "-Wshadow"], SANITIZED])
def test_c_sends_what_python_sends(flags):
    signal = np.concatenate([vibration(200, seed=1), vibration(600, speed=1.3)])
    expected, encoder = node().encode(signal), node()
    with HostProgram(export.build(encoder), flags) as c:
        assert c.self_test() == 0
        packets = list(transmit(c, signal))
        _, image = c.call("save")
        assert c.call("load", [image]) == [0]
        wild = np.repeat([0, 1e14, np.nan, 1e-30, -1e10, 1], 20 * WINDOW) * vibration(120)
        later = list(transmit(c, wild))
    _, windows = receive(packets + later)
    assert [window.boot for window in windows] == [0] * 800 + [1] * 100
    assert rms(errors(windows[:800], signal)) < 1.01 * ERROR
    assert sum(map(len, packets)) == pytest.approx(sum(map(len, expected)), rel=0.02)
    assert export.restore(encoder, image).n_samples_seen_ == 1000


@needs("arm-none-eabi-gcc", "gcc-arm-none-eabi")
@needs("qemu-system-arm", "qemu-system-arm")
def test_the_example_runs_from_readings_to_the_gateways_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    signal = vibration(400)
    np.savetxt("readings.csv", signal, header="hum", comments="")
    lines = subprocess.check_output([sys.executable, RADIO, "readings.csv"]).splitlines()
    Path("packets.txt").write_bytes(b"\r\n".join([b"rssi", *lines[::-1], b"00" * 9]))
    assert main(["decode", "packets.txt", "--output", "rebuilt.csv", "--names", "hum"]) == 0
    said = capsys.readouterr().err
    assert all(text in said for text in ("line 1. It is not hex", "check is wrong", "are missing"))
    table = np.genfromtxt("rebuilt.csv", delimiter=",", names=True)
    readings = table["reading"].astype(int)
    assert np.all(np.diff(readings) > 0)
    assert 0.75 * len(signal) < len(table) < len(signal)
    assert rms(table["hum"] - signal[readings]) < 0.14 * np.std(signal)


def test_overlapping_windows_give_each_reading_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    signal = vibration(20)
    Path("packets.txt").write_text("".join(p.hex() + "\n" for p in node(hop=8).encode(signal)))
    assert main(["decode", "packets.txt", "--output", "rebuilt.csv"]) == 0
    table = np.genfromtxt("rebuilt.csv", delimiter=",", names=True)
    assert table["reading"].tolist() == list(range(len(signal)))
    assert rms(table["x0"] - signal) < 1.2 * ERROR * np.std(signal)


def test_a_file_with_no_basis_exits_2(tmp_path, capsys):
    (tmp_path / "packets.txt").write_bytes(bytes(range(256)))
    assert main(["decode", str(tmp_path / "packets.txt")]) == 2
    assert "holds no whole basis" in capsys.readouterr().err
