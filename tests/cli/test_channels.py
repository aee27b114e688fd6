"""Channels that are added or dropped on `--resume`."""

import json
import re
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eigenstream
from tests.cli.streams import NAMES, command, readings, time_of, write_csv
from tests.cli.test_broker import messages, wait_for_samples

RESUME = ["--model", "m.npz", "--resume"]
X = readings(1500)


def model():
    return eigenstream.load("m.npz")


def table(name, rows, columns=NAMES, values=X, timed=True, units=()):
    frame = pd.DataFrame(values, columns=NAMES)[columns]
    frame.insert(0, "time", list(map(time_of, range(len(values)))))
    frame = frame[rows]
    if units:
        frame = pd.concat(frame.assign(unit=unit) for unit in units)
    frame.iloc[:, int(not timed) :].to_csv(name, index=False)
    return name


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("start", [0, 300, 600])
@pytest.mark.parametrize("frozen", [[], ["--frozen"]])
def test_a_tag_is_swapped_and_no_row_is_learnt_twice(run, timed, start, frozen):
    values = X.copy()
    values[1400:, 5] += 20
    run("monitor", table("a.csv", slice(600), NAMES[:5], timed=timed), *RESUME, *frozen)
    line = ["monitor", table("a.csv", slice(start, None), NAMES[1:], values, timed), *RESUME]
    result = run(*line, "--columns", ",".join(NAMES[1:]), *frozen)
    assert ("Dropped 'flow'" in result.err, "Added 'amps'" in result.err) == (True, True)
    assert re.search(r"'amps' is now judged" + r", by 2024-01-01T00:1[12]" * timed, result.err)
    assert [(e["start"], e["channels"][0]) for e in result.json] == [(1400, "amps")]
    assert "Added" not in run(*line, "--columns", ",".join(NAMES[1:])).err
    assert (model().n_samples_seen_, model().channel_names_) == (1500, NAMES[1:])


def test_the_others_are_judged_at_once_and_a_dropped_channels_event_closes(run):
    values = X.copy()
    values[550:, 0] += 30
    values[605:, 2] += 30
    (standing,) = run("monitor", write_csv("a.csv", values[:600]), *RESUME).json
    closed, found = run("monitor", write_csv("a.csv", values), *RESUME, "--exclude", "flow").json
    assert (closed["id"], closed["open"], closed["returned"]) == (standing["id"], False, False)
    assert "no longer watched" in closed["message"]
    assert (found["start"], found["channels"][0]) == (605, "speed")


def test_only_a_change_of_the_options_changes_the_channels(run):
    run("monitor", table("a.csv", slice(500), NAMES[:5]), *RESUME, "--exclude", "flow,level")
    table("a.csv", slice(600))
    for options, channels in [
        (["--exclude", "flow,level"], NAMES[2:5]),
        ([], NAMES[2:5]),
        (["--exclude", "flow"], [*NAMES[2:5], "level"]),
        (["--exclude", ""], [*NAMES[2:5], "level", "flow"]),
        (["--columns", "time,*s"], ["volts", "amps"]),
    ]:
        assert run("monitor", "a.csv", *RESUME, *options).status == 0
        assert (model().channel_names_, model().n_samples_seen_) == (channels, 600)
    for wrong, cause in [("flow", "leave none"), ("volts,ams", "Did you mean 'amps'")]:
        assert cause in run("monitor", "a.csv", *RESUME, "--columns", wrong).err


def test_a_tag_that_comes_or_goes_is_no_input(run):
    line = ["monitor", table("a.csv", slice(500)), *RESUME]
    run(*line, "--exclude", "amps", "--inputs", "flow,speed")
    added = run(*line, "--columns", ",".join(NAMES), "--inputs", "flow,speed,amps")
    dropped = run(*line, "--exclude", "amps,flow", "--inputs", "flow,speed")
    assert ("has 'flow', 'speed'." in added.err, "has 'speed'." in dropped.err) == (True, True)
    assert model().channel_names_ == NAMES[:5]
    assert run(*line, "--exclude", "amps,flow", "--inputs", "speed").status == 0


def test_many_files_are_known_again(run):
    for day in range(12):
        table(f"{day}.csv", slice(100 * day, 100 * day + 100))
    for options in [], ["--exclude", "amps"], ["--exclude", "amps"]:
        assert run("monitor", "*.csv", *RESUME, *options).status == 0
        assert model().n_samples_seen_ == 1200


def test_each_machine_of_a_fleet_changes_as_a_lone_monitor_would(run):
    by, every = ["--by", "unit"], ["--columns", ",".join(NAMES[1:]), "--inputs", "speed,level"]
    first = ["--exclude", "amps", "--inputs", "speed,level"]
    run("monitor", table("a.csv", slice(600), units="ab"), *RESUME, *by, *first)
    line = ["monitor", table("a.csv", slice(650), units="ab"), *RESUME, *by, *every]
    assert "Not yet seen enough to be judged on every machine: 'amps'" in run(*line).err
    assert model().unjudged()[0].tolist() == [False] * 4 + [True]
    table("a.csv", slice(900), units="abc")
    assert "'amps' is now judged on 1 of 2 machines" in run(*line).err
    lone = eigenstream.Monitor(inputs=["speed", "level"])
    lone.process(X[:600, :5], NAMES[:5])
    (lone := lone.with_channels(NAMES[1:])).process(X[600:900, 1:])
    np.testing.assert_allclose(model()["b"].score_one(X[0, 1:])[:2], lone.score_one(X[0, 1:])[:2])
    assert model()["c"].channel_names_ == NAMES[1:]


def test_a_saved_baseline_may_lose_a_channel(run):
    run("monitor", table("a.csv", slice(600)), "--model", "m.npz")
    before, later = Path("m.npz").read_bytes(), table("b.csv", slice(600, None), NAMES[1:])
    assert run("monitor", later, "--baseline", "m.npz", "--exclude", "flow").json == []
    assert Path("m.npz").read_bytes() == before


@pytest.mark.parametrize("has_tags", [False, True])
def test_a_topic_gains_and_loses_a_tag_and_keeps_its_input(broker, has_tags):
    values = X[:400].copy()
    values[380:, 5] += 20

    def publish(rows, names):
        with broker.client() as client:
            for record in map(json.loads, messages(values)[rows]):
                time = {"time": record["time"]}
                each = [(f"pump/{name}", time | {"value": record[name]}) for name in names]
                whole = [("pump", time | {name: record[name] for name in names})]
                for topic, payload in each if has_tags else whole:
                    sent = client.publish(topic, json.dumps(payload), 1)
            sent.wait_for_publish()

    topic = "pump/+" if has_tags else "pump"
    line = ["monitor", f"{broker.url}/{topic}", *RESUME, "--checkpoint-every", 0.1]
    line += ["--warmup", "2min", "--inputs", "speed", *["--every", "1s"] * has_tags]
    for turn, (rows, names) in enumerate([(slice(200), NAMES[:5]), (slice(200, 400), NAMES[1:])]):
        with command(*line, *["--columns", ",".join(names)] * turn) as process:
            broker.wait_for_subscriber(topic)
            publish(rows, names)
            wait_for_samples(rows.stop)
            process.send_signal(signal.SIGTERM)
            out, err = process.communicate()
        assert ("is 120 samples" in err, "'amps' is now judged" in err) == (not turn, bool(turn))
    assert (model().channel_names_, model().inputs, model().warmup) == (NAMES[1:], ["speed"], 120)
    last = json.loads(out.splitlines()[-1])
    assert (last["start"], last["channels"][0], last["seconds"]) == (380, "amps", 19)
