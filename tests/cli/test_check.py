import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.cli.streams import NAMES, readings, time_of, write_csv


def table(X, minutes=10, **columns):
    times = pd.date_range("2024-01-01", periods=len(X), freq=f"{minutes}min")
    return pd.DataFrame(X, columns=NAMES).assign(time=times, **columns)


def test_a_weeks_events_and_the_threshold_come_true_in_a_run(run):
    frame = table(readings(40_320), minutes=1)
    frame = frame[frame.time.dt.hour < 18]  # a logger that sleeps at night
    frame[frame.time < "2024-01-15"].to_csv("old.csv", index=False)
    frame[frame.time >= "2024-01-15"].to_csv("new.csv", index=False)
    (found,) = run("check", "old.csv", "--threshold", 1.7, "--false-alarms", "5/day", "--json").json
    assert found["seconds"] == pytest.approx(14 * 86_400, rel=0.03)

    def weekly(threshold):
        line = ["new.csv", "--baseline", "old.csv", "--threshold", threshold]
        return len(run("monitor", *line).json) / 2

    assert 0.5 < weekly(1.7) / found["false_events_per_week"] < 2
    assert 0.5 < weekly(found["threshold"]) / 35 < 2


def test_exports_that_overlap_are_one_history(run):
    X = readings(3000)
    write_csv("whole.csv", X)
    write_csv("part1.csv", X[:2000])
    write_csv("part2.csv", X[1200:], first=1200)
    write_csv("new.csv", readings(3300)[3000:] + np.eye(6)[2], first=3000)
    checks, scores = [], []
    for history in "whole.csv", "part*.csv":
        (found,) = run("check", history, "--json").json
        checks.append(found | {"name": None})
        run("monitor", "new.csv", "--baseline", history, "--output", f"{len(scores)}.csv")
        scores.append(pd.read_csv(f"{len(scores)}.csv"))
    assert checks[0] == checks[1]
    pd.testing.assert_frame_equal(*scores)


def test_known_faults_and_pasted_stretches(run):
    X = readings(3000)
    X[505:540, 2] += 20
    X[1700:1760, 4] -= 5
    write_csv("a.csv", X)
    log = f"start,end,kind\n{time_of(500)},{time_of(539)},fault\n"
    log += f"{time_of(2500)},{time_of(2550)},fault\n2020-01-01,2020-01-02,fault\n"
    Path("log.csv").write_text(log)
    out = run("check", "a.csv", "--periods", "log.csv", "--report", "r.html").out
    assert re.search(r"5 seconds late +speed high by .*\n.* missed\n.* not in the history", out)
    assert "It finds 1 of 2." in out
    assert "to tell the --threshold for 1/week, which takes 21 days more" in " ".join(out.split())
    pasted = out[out.index("start,end,kind") :]
    assert re.fullmatch(rf'.*\n{time_of(1700)},[^,]*,ignore,"Alarm: volts low by .*"\n', pasted)
    assert "volts low by" in Path("r.html").read_text().split("as it was watched")[1]

    Path("log.csv").write_text(log + pasted)
    (found,) = run("check", "a.csv", "--periods", "log.csv", "--json").json
    assert (found["unhealthy"], found["false_events"]) == ([], [])
    assert (found["faults"][0]["delay"], found["faults"][0]["event"]["start"]) == (5, 505)


def test_a_fleets_stretches_name_their_machine_unless_many_share_them(run):
    frames = []
    for unit in range(4):
        X = readings(1200)
        X += np.random.default_rng(unit).normal(0, 0.1, X.shape)
        X[300:330, 0] += 9 * (unit > 0)
        X[800:830, 1] += 9 * (unit == 2)
        X[1000:1030, 3] += 9 * (unit < 2)
        frames.append(table(X, unit=f'="u{unit}",'))
    pd.concat(frames).sort_values("time", kind="stable").to_csv("a.csv", index=False)
    Path("log.csv").write_text("start,end,kind\n2024-01-07 22:40,2024-01-08 03:30,fault\n")
    line = ["check", "a.csv", "--by", "unit", "--periods", "log.csv"]
    (found,) = run(*line, "--json", "--report", "r.html").json
    assert [(one["start"], one["key"]) for one in found["unhealthy"]] == [
        (300, ""),
        (800, '="u2",'),
    ]
    assert (found["faults"][0]["n_found"], found["faults"][0]["n_machines"]) == (2, 4)
    assert "3 machines" in Path("r.html").read_text()
    with open("log.csv", "a") as log:
        log.write(pasted := "start" + run(*line).out.split("\nstart")[1])
    assert """,ignore,"'=""u2"",",""" in pasted
    assert run(*line, "--json").json[0]["unhealthy"] == []


def test_a_counter_that_counts_on_through_missing_rows_is_no_false_event(run):
    X = readings(3000)
    X[:, 0] = np.random.default_rng(0).uniform(1, 2, 3000).cumsum()
    table(X).drop(range(1400, 1700)).to_csv("a.csv", index=False)
    assert run("check", "a.csv", "--json").json[0]["false_events"] == []


def test_windows_give_a_step_for_each_signal_and_bands_one_in_decibels(run):
    np.save("a.npy", np.random.default_rng(0).normal(size=(40_000, 2)))
    (found,) = run("check", "a.npy", "--window", 4, "--hop", 20, "--json").json
    assert (list(found["smallest_fault"]), found["false_events_per_week"]) == (["1", "2"], None)
    out = run("check", "a.npy", "--window", 32, "--bands", 2, "--false-alarms", "1/100").out
    assert len(re.findall(r"\[band \d\] +[\d.]+ dB", out)) == 4
    assert "in 10,000 samples" in out


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_shows_its_progress(tmp_path):
    path, (reader, terminal) = write_csv(tmp_path / "a.csv", readings(600)), os.openpty()
    line = [sys.executable, "-m", "eigenstream", "check", path]
    options = {"stdout": subprocess.PIPE, "stderr": terminal, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen(line, **options) as process:
        shown = b""
        while b"a time column" not in shown and b"Error" not in shown:
            shown += os.read(reader, 1 << 16)
        assert b"The smallest fault" in process.stdout.read()
    os.close(reader), os.close(terminal)
    assert b"Trying steps" in shown


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a.csv --false-alarms often", "--false-alarms often is no budget"),
        ("a.csv --false-alarms 0/week", "is no budget"),
        ("a.csv --false-alarms 1/0", "is no budget"),
        ("a.npy --false-alarms 1/week", "has no times"),
        ("a.csv --inputs sun", "--inputs has 'sun'"),
        ("a.csv --model m.npz", "No such option"),
        ("a.csv --window 5", "60 healthy rows"),
        ("-", "takes files"),
    ],
)
def test_refusals(run, line, cause):
    write_csv("a.csv", readings(300))
    np.save("a.npy", readings(300))
    result = run("check", *line.split())
    assert (result.status, cause in result.err) == (2, True), result.err
