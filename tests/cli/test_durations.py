"""Lengths that are given, and told, as times."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import eigenstream
from eigenstream.io import ReadOptions
from eigenstream.runtime.batch import Batch
from eigenstream.runtime.stopwatch import Stopwatch
from tests.cli.streams import NAMES, command, csv_text, faulty, readings, write_csv
from tests.cli.test_accept import service
from tests.mosquitto import wait_until
from tests.runtime.test_delivery import webhook  # noqa: F401

RESUME = ["--model", "m.npz", "--resume"]


@pytest.mark.parametrize(
    ("start", "end", "seconds"),
    [
        ("2024-03-01T23:30:00", "2024-03-02T01:00:00.5", 5400.5),
        ("2024-03-31 01:30+01:00", "2024-03-31 03:30+02:00", 3600),
        ("3/13/24 12:10 AM", "3/13/24 12:10 PM", 43_200),
        ("13.03.2024 23:00", "14.03.2024", 3600),
        ("13.03.2024", "15.03.2024", 172_800),
        ("01/02/2024 8:00", "01/02/2024 9:00", 3600),
        ("01/02/2024 8:00", "02/02/2024 9:00", None),
        ("1700000000000", "1700000001500", 1.5),
        ("17", "19", None),
        ("first", "second", None),
    ],
)
def test_the_time_between_two_rows(start, end, seconds):
    assert (stopwatch := Stopwatch("time", None, False)).between(start, end) == seconds
    if seconds:
        both = Batch(np.zeros((2, 1)), pa.array([start, end]))
        assert np.diff(stopwatch.seconds_of(both)) == [seconds]


def export(name, values, spacing="15min", units=None, spelling=None):
    frame = pd.DataFrame(values, columns=NAMES)
    frame["time"] = pd.date_range("2024-03-01", periods=len(values), freq=spacing)
    frame = frame.drop(index=3)  # a gap does not mislead
    if units:
        frame = pd.concat(frame.assign(unit=unit) for unit in units).sort_values("time")
    frame.to_csv(name, index=False, date_format=spelling)
    return [name, *["--by", "unit"] * bool(units)]


@pytest.mark.parametrize(
    ("layout", "options", "warmup"),
    [
        ({}, [], 192),
        ({"units": "abc"}, [], 192),
        ({"spelling": "%d/%m/%Y", "spacing": "6h"}, ["--dates", "dmy"], 20),
        ({"spelling": "%d/%m/%Y %H:%M"}, ["--window", 4, "--hop", 2], 96),
        ({}, ["--baseline", "a.csv"], 192),
    ],
)
def test_times_become_counts_and_the_same_line_resumes(run, layout, options, warmup):
    line = ["monitor", *export("a.csv", readings(500), **layout), *options, *RESUME]
    line += ["--warmup", "2d", "--relearn-after", "30d"]
    assert f"--warmup 2d is {warmup} samples" in run(*line).err
    export("a.csv", readings(600), **layout)
    assert "--warmup" not in (result := run(*line)).err
    monitor = getattr(saved := eigenstream.load("m.npz"), "model", saved)
    assert (result.status, monitor.warmup) == (0, warmup)
    assert monitor.relearn_after == (120 if warmup == 20 else 15 * warmup)


def test_an_event_gives_its_length_and_a_short_one_is_not_sent(run, webhook, monkeypatch):  # noqa: F811
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    X = faulty(900, 500, 501)
    X[700:713, 2] += 30
    result = run("monitor", *export("a.csv", X), "--notify", webhook.url, "--notify-after", "2h")
    assert [e["seconds"] for e in result.json] == [
        900 * (e["end"] - e["start"]) for e in result.json
    ]
    assert ["(3 hours)" in heard["message"] for heard in webhook.heard] == [True]
    assert "1 event shorter than 2 hours" in result.err


@pytest.mark.parametrize("by", [None, "unit"])
def test_a_live_source_shows_its_spacing_row_by_row(run, monkeypatch, by):
    head, *lines = csv_text(readings(40)).splitlines()
    lines = [f"{head},unit", *(f"{line},{key}" for line in lines for key in "ab"[: 1 + bool(by)])]
    options = {"reading": ReadOptions(by=by), "parameters": {"warmup": "30s"}}
    with service(monkeypatch, checkpoint_every=0, **options) as (feed, _):
        feed.write("\n".join(lines[:4]) + "\n")
        wait_until(lambda: Path("m.npz").exists())
        feed.write("\n".join(lines[4:]) + "\n")
    monitor = eigenstream.load("m.npz")["a"] if by else eigenstream.load("m.npz")
    assert (monitor.warmup, monitor.ready, monitor.n_samples_seen_) == (30, True, 40)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--warmup 2h", "has no times"),
        ("--notify-after 2h", "has no times"),
        ("--warmup soon", "is no duration"),
        ("--relearn-after 2x", "is no duration"),
        ("--notify-after 0", "1 sample or more"),
        ("--warmup 2.5", "a time such as 2h"),
    ],
)
def test_bad_input(run, options, cause):
    np.save("a.npy", readings(50))
    status, _, err = run("monitor", "a.npy", *options.split())
    assert (status, cause in err) == (2, True), err


def test_a_fleet_takes_times_without_scikit_learn(run):
    line = ["monitor", *export("a.csv", readings(50), units="ab"), "--warmup", "6h"]
    with command(*line) as process:
        assert "is 24 samples" in process.communicate()[1]
    assert process.returncode == 0


def test_a_warm_up_that_is_over_stays(run):
    run("monitor", write_csv("a.csv", readings(500)), *RESUME)
    assert "stays at 400" in run("monitor", "a.csv", *RESUME, "--warmup", "2h").err
    assert eigenstream.load("m.npz").ready
