import json
import re

import numpy as np
import pandas as pd
import pytest

import eigenstream
from eigenstream.datasets import TENNESSEE_EASTMAN
from tests.cli.streams import command, csv_text, faulty, readings, time_of, write_csv


def worst(events):
    return max(events, key=lambda event: event["severity"])


def test_a_fault_is_told_with_its_time_and_channel(run):
    X = faulty(1500, 1000, 1030)
    options = ["--output", "s.csv", "--json"]
    *events, summary = run("monitor", write_csv("a.csv", X), *options).json
    event = worst(events)
    assert (event["start"], event["channels"][0], event["open"]) == (1000, "speed", False)
    for key in ("start", "end", "peak"):
        assert event[f"{key}_time"] == time_of(event[key])
    expected, table = eigenstream.Monitor().process(X), pd.read_csv("s.csv")
    for name in ("score", "limit", "alarm", "t2", "q"):
        np.testing.assert_allclose(table[name], getattr(expected, name))
    assert (summary["n_events"], summary["n_alarms"]) == (len(events), expected.alarm.sum())


def test_a_fault_that_lasts_to_the_end_is_told_as_open(run):
    event = run("monitor", write_csv("a.csv", faulty(900, 850, 900))).json[-1]
    assert (event["start"], event["end_time"], event["open"]) == (850, time_of(899), True)


def test_blame_for_a_window_goes_to_its_signal(run):
    write_csv("a.csv", faulty(3000, 2400, 2440))
    event = worst(run("monitor", "a.csv", "--window", 2).json)
    assert (event["start_time"], event["channels"][0]) == (time_of(2401), "speed")


def test_too_short_a_stream_is_not_called_healthy(run):
    status, out, err = run("monitor", write_csv("a.csv", readings(50)), "--report", "r.html")
    assert (status, out) == (0, "")
    assert "none was scored" in err


def test_options_reach_the_monitor(run):
    options = "--threshold 4 --warmup 100 --smoothing 3 --memory 900 --relearn-after 0 -k 2"
    run("monitor", write_csv("a.csv", readings(200)), "--model", "m.npz", *options.split())
    expected = {"threshold": 4, "warmup": 100, "smoothing": 3, "memory": 900, "relearn_after": None}
    assert expected.items() <= eigenstream.load("m.npz").get_params().items()


def test_help_gives_the_monitors_own_defaults(run):
    shown = " ".join(run("monitor", "--help").out.split())
    for name, default in eigenstream.Monitor().get_params().items():
        if name not in ("dtype", "adapt", "inputs"):
            text = default if isinstance(default, str) else f"{default:g}"
            option = "--" + name.removeprefix("n_").replace("_", "-")
            assert re.search(rf"{option} [^[]*\[default: {text}]", shown), name


def test_a_live_fault_is_told_at_its_first_sample_and_again_when_over():
    lines = csv_text(faulty(900, 600, 610)).splitlines(keepends=True)
    with command("monitor", "-", "--threshold", 6) as process:
        process.stdin.writelines(lines[:602])
        opened = json.loads(process.stdout.readline())
        process.stdin.writelines(["not,a,row\n", *lines[602:]])
        closed = json.loads(process.stdout.readline())
        assert "1 malformed" in process.communicate()[1]
    assert (opened["open"], closed["open"]) == (True, False)
    assert opened["start_time"] == closed["start_time"] == time_of(600)


def test_the_demo_finds_the_labelled_fault(run, tmp_path):
    status, out, _ = run("demo")
    assert (status, "3,169 samples of 108 channels" in out) == (0, True)
    assert (tmp_path / "eigenstream-demo/plant.png").read_bytes().startswith(b"\x89PNG")
    page = (tmp_path / "eigenstream-demo/report.html").read_text()
    assert all(text in page for text in ("Fault 4", "reactor coolant valve", "Petrobras"))
    event = worst(run("monitor", TENNESSEE_EASTMAN.path).json)
    assert 0 <= event["start"] - TENNESSEE_EASTMAN.fault_start <= eigenstream.Monitor().smoothing
    assert event["channels"][0] == "reactor coolant valve"


def test_a_live_run_says_at_once_what_it_leaves_out():
    with command("monitor", "-") as process:
        process.stdin.write('{"t": 1, "a": "Stuck", "b": 2}\n{"t": 2, "a": "Stuck", "b": 1}\n')
        process.stdin.flush()
        told = [process.stderr.readline() for _ in range(2)]
    assert told == ["Left out 't': a time column.\n", "Left out 'a': text, such as 'Stuck'.\n"]


def test_blame_for_a_long_window_counts_all_its_entries(run):
    X = readings(16 * 900)[:, :2]
    X[16 * 800 : 16 * 810, 0] += 30  # spread over the window
    X[16 * 800 : 16 * 810 : 16, 1] += 150  # in one entry of it
    write_csv("a.csv", X, ["spread", "single"])
    event = worst(run("monitor", "a.csv", "--window", 16).json)
    assert event["channels"] == ["spread", "single"]
    assert sum(event["shares"]) == pytest.approx(1)


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M:%S", "%b %d %I:%M:%S %p"]
)
def test_a_log_with_its_newest_row_first_is_refused_where_order_counts(run, spelling):
    times = pd.date_range("2024-01-31 23:59:50", periods=40, freq="s").strftime(spelling)
    table = pd.DataFrame(readings(40), times.rename("time")).add_prefix("s")
    table.to_csv("a.csv")
    table[::-1].to_csv("b.csv")
    assert "newest row first" in run("monitor", "b.csv").err
    assert "newest row first" in run("track", "b.csv", "--half-life", 9).err
    assert run("monitor", "a.csv").status == run("track", "b.csv").status == 0


def test_times_before_a_trigger_do_not_run_backwards(run):
    times = pd.Index(np.arange(-99, 0) / 100, name="time")
    pd.DataFrame(readings(99), times).add_prefix("s").to_csv("a.csv")
    assert run("monitor", "a.csv").status == 0
