"""Checkpoints and hidden files that release 0.2.0 made of some of 700 rows. Never remake them."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eigenstream
from eigenstream import modelfile
from eigenstream.io import ReadOptions
from eigenstream.io.mqtt.session import Session
from tests.runtime.test_delivery import delivering, webhook  # noqa: F401

RELEASED = Path(__file__).parents[1] / "fixtures/format-2-checkpoints"


@pytest.fixture
def rows(run):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    Path("log.csv").write_bytes(gzip.decompress(Path("readings.csv.gz").read_bytes()))
    return pd.read_csv("log.csv")


def hidden(model):
    return [path.name for path in Path().glob(f".{model}.*")]


def open_ids(model):
    histories = modelfile.read_metadata(model)["position"]["histories"].values()
    return {event["id"] for history in histories for event in history["open_events"]}


def test_a_monitor_carries_on_in_mid_window_and_mid_event(run, rows):
    (standing,) = open_ids("monitor.npz")
    options = ["--model", "monitor.npz", "--resume", "--output", "scores.csv.gz"]
    result = run("monitor", "log.csv", *options, "--report", "r.html")
    assert (result.json[0]["id"], result.json[0]["start_time"]) == (standing, rows.time[481])
    assert "missing" not in result.err
    assert pd.read_csv("scores.csv.gz").time.tolist() == rows.time[1::2].tolist()
    assert hidden("monitor.npz") == [".monitor.npz.sqlite"]


def test_a_fleet_carries_on_in_mid_event(run, rows):
    standing = open_ids("fleet.npz")
    rows.insert(1, "unit", ["a", "b"] * 350)
    rows.to_csv("log.csv", index=False)
    told = run("monitor", "log.csv", "--by", "unit", "--model", "fleet.npz", "--resume").json
    assert len(standing) == 2
    assert standing <= {event["id"] for event in told}
    assert eigenstream.load("fleet.npz").n_samples_seen_ == 700


@pytest.mark.parametrize("model", ["tracker.npz", "half-line.npz"])
@pytest.mark.parametrize("start", [0, 300])
def test_a_tracker_knows_a_grown_or_rolling_export(run, rows, model, start):
    rows[start:].to_csv("log.csv", index=False)
    (result,) = run("track", "log.csv", "--model", model, "--resume", "--json").json
    assert result["n_samples"] == 700
    np.testing.assert_allclose(result["mean"], rows.iloc[:, 1:].mean(), rtol=1e-12)


@pytest.mark.parametrize("start", [0, 300])
def test_a_spreadsheets_copy_is_refused_and_may_be_skipped(run, rows, start):
    rows["time"] = pd.to_datetime(rows.time).dt.strftime("%m/%d/%Y %H:%M:%S")
    rows[start:].to_csv("log.csv", index=False, float_format="%.1f")
    line = ["track", "log.csv", "--model", "tracker.npz", "--resume", "--json"]
    assert "Add --overlap skip" in run(*line).err
    assert run(*line, "--overlap", "skip").json[0]["n_samples"] == 700


def test_an_edited_file_is_refused_and_may_be_skipped(run, rows):
    rows.iloc[100, 1] += 1
    rows.to_csv("log.csv", index=False)
    line = ["track", "log.csv", "--model", "tracker.npz", "--resume", "--json"]
    assert "Add --overlap skip" in run(*line).err
    assert run(*line, "--overlap", "skip").json[0]["n_samples"] == 700


@pytest.mark.parametrize("start", [0, 200])
def test_a_part_of_a_learnt_file_is_refused(run, rows, start):
    rows[start : start + 100].to_csv("part.csv", index=False)
    assert "times alone" in run("track", "part.csv", "--model", "tracker.npz", "--resume").err


def test_an_event_that_waited_is_sent_once(rows, webhook, monkeypatch):  # noqa: F811
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    waiting = json.loads(Path(".waiting.npz.notify1.outbox").read_text())
    for _ in range(2):
        with delivering([], notify=[webhook.url], model="waiting.npz"):
            pass
    assert [heard["message"].split()[-1] for heard in webhook.heard] == [waiting["id"]]


def test_a_session_keeps_its_name(rows):
    name = json.loads(Path(".topic.npz.session").read_text())["name"]
    assert [Session("pump", ReadOptions(checkpoint="topic.npz")).name for _ in "12"] == [name] * 2
    assert hidden("topic.npz") == [".topic.npz.sqlite"]
