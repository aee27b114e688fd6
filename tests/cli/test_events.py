"""Several events at once, their evidence, baselines and silences."""

import json
import os
import threading
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import eigenstream
from eigenstream import modelfile, runtime
from eigenstream.runtime.events import pace, wording
from tests.cli.streams import NAMES, csv_text, readings, time_of, write_csv
from tests.mosquitto import wait_until

RESUME = ["--model", "m.npz", "--resume"]


def troubled():
    """A lost sensor, a frozen one and a bias, all at once."""
    X = readings(1400)
    X[900:1100, 0] = np.nan
    X[950:1200, 1] = X[949, 1] = 10.5
    X[1000:1150, 2] += 8
    return X


def gist(events):
    keys = ["kind", "start", "end", "start_time", "end_time", "peak_time", "evidence", "message"]
    closed = sorted((event for event in events if not event["open"]), key=lambda e: e["start"])
    return [{key: event[key] for key in keys} for event in closed]


def test_events_that_overlap_have_their_own_evidence(run):
    X = troubled()
    result = run("monitor", write_csv("a.csv", X))
    lost, frozen, bias = (
        event for event in gist(result.json) if event["start"] in (900, 950, 1000)
    )
    assert "flow missing" in lost["message"]
    assert "level frozen at 10.5" in frozen["message"]
    item = bias["evidence"][0]
    assert (item["channel"], item["state"], item["read"] in X[:, 2]) == ("speed", "high", True)
    assert item["read"] - item["expected"] == pytest.approx(8, abs=1.5)
    assert bias["message"] in result.err


@pytest.mark.parametrize("report", [[], ["--report", "r.html"]])
def test_restarts_change_no_events_times_or_ids(run, pipe, report):
    X, told = troubled(), []
    whole = pipe(csv_text(X), "monitor", "-").json
    cuts = [0, 910, 920, 960, 1005, 1153, 1400] if not report else [0, 1005, 1400]
    for start, stop in pairwise(cuts):
        told += pipe(csv_text(X[start:stop], first=start), "monitor", "-", *RESUME, *report).json
    assert gist(told) == gist(whole)
    assert {event["id"] for event in told} == {event["id"] for event in whole}
    assert all(event["start_time"] == time_of(event["start"]) for event in told)
    shared = json.dumps(modelfile.read_metadata("m.npz"))
    assert not any(f"{value}," in shared for value in X[1000:1100, 2])


def test_a_resumed_run_leads_with_itself(run):
    X = troubled()
    *earlier, _ = run("monitor", write_csv("a.csv", X), *RESUME, "--json").json
    later = write_csv("b.csv", readings(1500)[1400:], first=1400)
    result = run("monitor", later, *RESUME, "--json")
    (summary,) = result.json
    assert (summary["n_samples"], summary["n_events"]) == (100, 0)
    assert (summary["total"]["n_samples"], summary["total"]["n_events"]) == (1500, len(earlier))
    assert "b.csv: 100 samples, 0 in alarm, 0 events." in result.err


def test_evidence_for_a_window_goes_to_its_signal(run):
    X = readings(2400)
    X[2000:2100, 2] += 8
    event = run("monitor", write_csv("a.csv", X), "--window", 2, "--report", "r.html").json[-1]
    assert [event["evidence"][0][key] for key in ("channel", "state")] == ["speed", "high"]


@pytest.fixture
def history(run):
    X = readings(1500)
    X[1000:, 2] += np.linspace(0, 8, 500)
    write_csv("new.csv", X[900:, ::-1], NAMES[::-1], first=900)
    return X[:900], X[900:]


@pytest.mark.parametrize("rows", [150, 900])
def test_a_baseline_in_files_is_a_fit(run, history, rows):
    normal, new = history[0][:rows], history[1]
    write_csv("b1.csv", normal[:100])
    write_csv("b2.csv", normal[100:], first=100)
    run("monitor", "new.csv", "--baseline", "b?.csv", "--frozen", "--output", "s.csv")
    expected = eigenstream.Monitor(adapt=False).fit(normal).process(new).score
    scores = np.genfromtxt("s.csv", delimiter=",", skip_header=1, usecols=1)
    np.testing.assert_allclose(scores, expected)


@pytest.mark.parametrize(
    "options",
    [["--baseline", "m.npz"], ["--model", "m.npz"], RESUME, ["--baseline", "m.npz", *RESUME]],
)
def test_a_frozen_run_leaves_its_baseline_alone(run, history, options):
    run("monitor", write_csv("old.csv", history[0]), *RESUME)
    before = Path("m.npz").read_bytes()
    event = run("monitor", "new.csv", "--frozen", *options).json[-1]
    assert (event["open"], event["end"], event["channels"][0]) == (True, 599, "speed")
    assert Path("m.npz").read_bytes() == before


def test_a_frozen_service_keeps_its_own_checkpoint(run, history):
    options = ["--baseline", write_csv("old.csv", history[0]), "--frozen", *RESUME]
    run("monitor", write_csv("1.csv", history[1][:200], first=900), *options)
    assert "not read again" in run("monitor", "new.csv", *options).err
    run("monitor", write_csv("2.csv", readings(50, seed=1), first=2000), "--frozen", *RESUME)
    assert eigenstream.load("m.npz").n_samples_seen_ == 650


def test_a_column_that_only_the_baseline_has_can_be_excluded(run, history):
    write_csv("old.csv", np.c_[history[0], history[0][:, 0]], [*NAMES, "spare"])
    result = run("monitor", "new.csv", "--baseline", "old.csv", "--exclude", "spare", "--json")
    assert result.json[-1]["columns"] == NAMES


def test_a_resumed_run_with_nothing_new_has_a_page(run):
    for _ in range(2):
        result = run("monitor", write_csv("a.csv", troubled()), *RESUME, "--report", "r.html")
    assert (result.status, "a.csv: 0 samples" in result.err) == (0, True)
    assert "speed high" in Path("r.html").read_text()


def test_no_output_replaces_a_baseline(run, history):
    run("monitor", write_csv("old.csv", history[0]), *RESUME)
    files = {path: path.read_bytes() for path in Path().iterdir()}
    for name, option in [("old.csv", "--output"), ("old.csv", "--report"), ("m.npz", "--model")]:
        assert (
            run("monitor", "new.csv", "--baseline", name, option, name, "--overwrite").status == 2
        )
    assert all(path.read_bytes() == content for path, content in files.items())


def test_a_silence_is_told_and_so_is_its_end(run, monkeypatch):
    monkeypatch.setattr(pace, "LEAST_SECONDS", 0.3)
    monkeypatch.setattr(pace, "UNKNOWN_SECONDS", 0.3)
    os.mkfifo("pump")
    lines, told = csv_text(readings(60)).splitlines(keepends=True), []
    options, hooks = runtime.MonitorOptions(sources=["pump"]), runtime.Hooks(on_event=told.append)
    watching = threading.Thread(target=runtime.monitor, args=(options, hooks))
    watching.start()
    with open("pump", "w") as pump:
        print(*lines[:51], sep="", end="", file=pump, flush=True)
        wait_until(lambda: told, 90)
        print(*lines[51:], sep="", end="", file=pump, flush=True)
    watching.join()
    opened, closed = told[:2]
    assert (opened["kind"], opened["open"], opened["id"]) == ("silence", True, closed["id"])
    assert (closed["start_time"], closed["end_time"]) == (time_of(49), time_of(50))
    assert "came again" in closed["message"]


def test_silence_is_judged_by_the_usual_pace():
    fast, slow, burst = pace.Pace(), pace.Pace(), pace.Pace()
    for _ in range(100):
        fast.learn(1), slow.learn(600), burst.learn(0.01)
    assert (fast.patience, slow.patience, burst.patience) == (30, 1800, 3600)
    slow.learn(86_400)
    assert slow.patience == 5400


@pytest.mark.parametrize(
    ("read", "expected", "text"),
    [
        (44.12, 40.18, "3.9: 44.1, expected 40.2"),
        (101325.26, 101325.01, "0.25: 101,325.26, expected 101,325.01"),
        (1e300, -0.0, "1e+300: 1e+300, expected 0"),
    ],
)
def test_numbers_have_the_digits_that_tell_them_apart(read, expected, text):
    assert (
        wording.finding({"state": "high", "read": read, "expected": expected}) == f"high by {text}"
    )


@pytest.mark.parametrize("options", [[], ["--window", 2], ["--by", "unit"]])
def test_a_marker_that_a_channel_has_not_shown_is_an_event_once(run, options):
    X = readings(2400)
    X[[50, 1900], 0] = -9999  # first seen during the warm-up
    X[2000:2025, 3] = X[2300, 3] = 99.9
    text = csv_text(X)
    if "--by" in options:
        text = "".join(f"{'a' if i else 'unit'},{row}\n" for i, row in enumerate(text.split()))
    told = []
    for length in (2100, 2401):
        Path("a.csv").write_text("".join(text.splitlines(keepends=True)[:length]))
        told += run("monitor", "a.csv", *options, *RESUME, "--report", "r.html").json
    (event,) = (event for event in told if "first time" in event["message"])
    assert event["start_time"] == time_of(2000 + ("--window" in options))
    assert "torque read 99.9, for the first time" in event["message"]


def test_a_marker_that_the_baseline_shows_is_no_event(run):
    X = readings(1200)
    X[[50, 1000], 0] = -9999
    write_csv("old.csv", X[:900])
    result = run("monitor", write_csv("a.csv", X[900:], first=900), "--baseline", "old.csv")
    assert not any("first time" in event["message"] for event in result.json)
