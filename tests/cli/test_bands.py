"""Vibration through the command line."""

import json

import numpy as np
import pandas as pd
import pytest
import soundfile
from distributed import LocalCluster

import eigenstream
from eigenstream.windows import Windower

RATE, WINDOW = 6400, 64
BANDS = ["--window", WINDOW, "--bands", 6]


def shaking(windows=200, fault_from=150, seed=0):
    """Two signals of noise. The second gains a whine at 1,600 Hz."""
    X = np.random.default_rng(seed).normal(0, 0.02, (windows * WINDOW, 2))
    rows = np.arange(fault_from * WINDOW, len(X))
    X[rows, 1] += 0.2 * np.sin(2 * np.pi * 1600 * rows / RATE)
    return X


def write(path, X):
    pd.DataFrame(X, columns=["x", "y"]).to_csv(path, index=False)
    return path


def test_an_event_names_the_signal_and_the_band_in_a_recordings_hertz(run):
    soundfile.write("a.wav", shaking(), RATE)
    (event,) = run("monitor", "a.wav", *BANDS, "--warmup", 100, "--report", "r.html").json
    assert (event["start"], event["channels"]) == (150, ["2"])
    assert event["evidence"][0]["band"] == "1250-2050 Hz"
    assert event["evidence"][0]["read"] == pytest.approx(10 * np.log10(0.2**2 / 2), abs=0.5)
    assert "2 high at 1250-2050 Hz" in event["message"]


@pytest.mark.parametrize(
    ("rate", "band"), [([], "band 5"), (["--sample-rate", RATE], "1250-2050 Hz")]
)
def test_a_baselines_bands_are_saved_and_resumed_in_mid_window(run, rate, band):
    X = shaking()
    normal, first, second = write("n.csv", X[:6400]), X[6400:9001], X[9001:]
    start = ["--baseline", normal, *BANDS, *rate, "--model", "m.npz"]
    assert run("monitor", write("a.csv", first), *start).json == []
    (event,) = run("monitor", write("b.csv", second), "--model", "m.npz", "--resume").json
    assert (event["start"], event["channels"], event["evidence"][0]["band"]) == (50, ["y"], band)
    assert eigenstream.load("m.npz").channel_names_[10] == f"y[{band}]"


def test_track_learns_the_bands(run):
    run("track", write("a.csv", shaking()), *BANDS, "-k", 1, "--model", "m.npz")
    levels = Windower(WINDOW, bands=6).push(shaking())
    np.testing.assert_allclose(eigenstream.load("m.npz").mean_, levels.mean(axis=0))


def test_a_knock_that_clips_is_no_lost_reading(run):
    X = np.round(1000 * shaking(fault_from=200))
    X[150 * WINDOW + 30 :: WINDOW, 0] = 32767
    (event,) = run("monitor", write("a.csv", X), *BANDS, "--warmup", 100).json
    assert (event["kind"], event["start"], event["channels"]) == ("alarm", 150, ["x"])


def test_each_machine_of_a_fleet_has_its_own_windows(run):
    streams = {"a": shaking(fault_from=200), "b": shaking(seed=1)}
    frame = pd.concat(
        pd.DataFrame(X, columns=["x", "y"]).assign(unit=key) for key, X in streams.items()
    )
    frame = frame.sort_index(kind="stable")
    frame[:19_001].to_csv("1.csv", index=False)
    frame[19_001:].to_csv("2.csv", index=False)
    common = ["--by", "unit", "--model", "m.npz"]
    with LocalCluster(
        n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None
    ) as dask:
        engine = ["--engine", "dask", "--scheduler", dask.scheduler_address]
        assert run("monitor", "1.csv", *common, *BANDS, "--warmup", 100, *engine).json == []
    (event,) = run("monitor", "2.csv", *common, "--resume", "--output", "s.jsonl").json
    assert (event["key"], event["start"], event["evidence"][0]["band"]) == ("b", 150, "band 5")
    with open("s.jsonl") as file:
        rows = [json.loads(line) for line in file]
    assert [row["key"] for row in rows] == ["a", "b"] * 52
    alone = eigenstream.Monitor(warmup=100).process(Windower(WINDOW, bands=6).push(streams["b"]))
    np.testing.assert_allclose([row["score"] for row in rows[1::2]], alone.score[-52:], rtol=1e-6)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.wav --bands 4", "--bands works on windows, so it needs --window"),
        ("a.wav --window 16 --bands 5", "--bands 5 needs windows of 20 readings"),
        ("a.wav --window 16 --sample-rate 9", "needs --bands"),
        ("a.wav --window 16 --bands 4 --sample-rate 9", "recorded at 6,400 Hz"),
        ("a.wav --model m.npz --resume --bands 4", "learnt with --bands 6"),
        ("slow.wav --model m.npz --resume", "slow.wav was recorded at 3,200 Hz"),
    ],
)
def test_bands_that_do_not_fit_are_refused(run, line, message):
    soundfile.write("a.wav", shaking(20), RATE)
    soundfile.write("slow.wav", shaking(20, seed=1), RATE // 2)
    run("track", "a.wav", *BANDS, "--model", "m.npz")
    result = run("track", *line.split())
    assert result.status == 2
    assert message in result.err
