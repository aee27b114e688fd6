import runpy

import numpy as np

from examples import compression
from examples.compression import Sensor, transmit, vibration


def test_the_gateway_comes_within_a_point_of_batch_pca_and_every_byte_is_counted():
    signal = vibration(64 * 1500)
    outcome = transmit(signal)
    windows = signal.reshape(-1, 64)
    rest = np.linalg.svd(windows - windows.mean(axis=0), compute_uv=False)[16:]
    assert abs(outcome.error - np.linalg.norm(rest) / np.linalg.norm(signal)) < 0.01
    expected = 32 * (1 + 4 * 64) + 1468 * (1 + 4 * 16) + outcome.updates * (1 + 4 * 17 * 64)
    assert sum(outcome.sent.values()) == expected
    assert 3 < outcome.ratio < 4


def test_a_change_of_speed_brings_a_new_basis():
    before = vibration(64 * 500)
    signal = np.concatenate([before, vibration(64 * 3000, speed=1.3)])
    outcome = transmit(signal)
    assert outcome.updates > transmit(before).updates
    assert np.std((outcome.rebuilt - signal)[-6400:]) < 0.15 * np.std(signal)


def test_messages_do_not_depend_on_how_readings_arrive():
    signal, sensor = vibration(5000), Sensor(64, 16)
    pieces = [message for part in np.array_split(signal, 37) for message in sensor.send(part)]
    assert pieces == list(Sensor(64, 16).send(signal))


def test_it_runs_as_a_script(capsys):
    runpy.run_path(compression.__file__, run_name="__main__")
    assert "times fewer bytes" in capsys.readouterr().out
