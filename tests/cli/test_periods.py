"""`--periods`, and breaks in the rows."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import eigenstream
from eigenstream import runtime
from eigenstream.runtime.batch import Batch
from eigenstream.runtime.events import pace
from eigenstream.runtime.jobs.breaks import mark_breaks
from eigenstream.runtime.stopwatch import Stopwatch
from tests.cli.streams import NAMES, csv_text, readings, time_of, write_csv
from tests.cli.test_accept import service
from tests.cli.test_channels import table
from tests.mosquitto import wait_until

RESUME = ["--model", "m.npz", "--resume"]
X = readings(1500)
X[:, 0] = np.cumsum(X[:, 0])  # a counter


def log(*periods):
    lines = [f"{time_of(a)},{time_of(b - 1)},{kind},{key}" for a, b, kind, key in periods]
    Path("log.csv").write_text("\n".join(["start,end,kind,key", *lines]))
    return ["--periods", "log.csv"]


def spans(events, key=None):
    return [(e["start"], e["kind"]) for e in events if key in (None, e["key"])]


@pytest.mark.parametrize("options", [[], ["--report", "r.html"], ["--window", 4, "--hop", 1]])
def test_maintenance_is_neither_judged_nor_learnt(run, options):
    values = X.copy() if "--window" not in options else readings(1500)
    values[100:150, 1:] = values[700:800, 1:] = 500
    values[750:760] = np.nan
    values[1200:1210, 2] += 8
    periods = log((100, 150, "ignore", ""), (700, 800, "ignore", ""))
    result = run("monitor", write_csv("a.csv", values), *periods, *options, "--output", "s.csv")
    assert [event["start_time"] for event in result.json] == [time_of(1200)]
    assert f"nor learnt: {150 + 6 * ('--window' in options)}." in result.err
    scores = pd.read_csv("s.csv", index_col="time").score
    assert scores[time_of(700) : time_of(799)].isna().all()
    assert scores[time_of(803) :].notna().all()


@pytest.mark.parametrize("options", [["--relearn-after", 50], ["--memory", 400]])
def test_a_known_fault_is_judged_and_never_learnt(run, options):
    values = X.copy()
    values[600:1000, 2] += np.linspace(0, 6, 400)
    values[1300:1320, 2] += 6
    line = ["monitor", write_csv("a.csv", values), *options, *log((600, 1000, "fault", ""))]
    events = run(*line).json
    assert {event["kind"] for event in events} == {"alarm"}
    assert (events[-2]["end"] >= 999, events[-1]["start"]) == (True, 1300)
    for rows, name in (600, "before.npz"), (1000, "after.npz"):
        write_csv("a.csv", values[:rows])
        run(*line, "--model", name)
    before, after = (eigenstream.load(name).state for name in ("before.npz", "after.npz"))
    np.testing.assert_array_equal(before.bank.regimes[0].mean, after.bank.regimes[0].mean)
    assert before.limit.mean == after.limit.mean


@pytest.mark.parametrize("by", [[], ["--by", "unit"]])
def test_a_baseline_leaves_out_both_kinds(run, by):
    values, units = X.copy(), "ab" * bool(by)
    values[200:300, 2] += 8
    values[500:600, 3] += 8
    values[1200:1220, 2] += 8
    line = ["monitor", table("new.csv", slice(1000, None), values=values, units=units), *by]
    line += ["--baseline", table("old.csv", slice(1000), values=values, units=units)]
    assert run(*line).json == []
    result = run(*line, *log((200, 300, "fault", ""), (500, 600, "ignore", "")))
    assert spans(result.json) == [(200, "alarm")] * (len(units) or 1)
    assert f"{200 * (len(units) or 1)} more lie in the periods" in result.err


def test_a_period_is_for_its_own_machine(run):
    values = X.copy()
    values[700:720, 2] += 30
    line = ["monitor", table("a.csv", slice(None), values=values, units="ab"), "--by", "unit"]
    result = run(*line, *log((700, 720, "ignore", "a"), (700, 720, "ignore", "B")))
    assert (spans(result.json, "a"), spans(result.json, "b")) == ([], [(700, "alarm")])
    assert "names 'B', which no row" in result.err
    assert "Add --by" in run("monitor", write_csv("b.csv", X), "--periods", "log.csv").err


@pytest.mark.parametrize(("zone", "own"), [("Z", ""), ("", ""), ("Z", "+01:00")])
def test_a_log_without_zones_is_said_to_be_read_in_utc(run, zone, own):
    frame = pd.read_csv(write_csv("a.csv", X[:50]))
    frame.assign(time=frame.time + zone).to_csv("a.csv", index=False)
    Path("log.csv").write_text(f"start,end,kind\n{time_of(9)}{own},,ignore")
    result = run("monitor", "a.csv", "--periods", "log.csv")
    assert (result.status, "read in UTC" in result.err) == (0, (zone, own) == ("Z", ""))


@contextmanager
def watching(monkeypatch):
    notes, hooks = [], runtime.Hooks
    monkeypatch.setattr(runtime, "Hooks", lambda **given: hooks(notify=notes.append, **given))
    with service(monkeypatch, periods="log.csv", checkpoint_every=0) as (feed, events):

        def send(values, start, stop):
            feed.write(csv_text(values[start:stop], first=start))
            saved = lambda: Path("m.npz").exists() and eigenstream.load("m.npz").n_samples_seen_  # noqa: E731
            wait_until(lambda: saved() == stop)

        yield send, events, lambda words: wait_until(lambda: words in "".join(notes))


def test_a_live_run_follows_edits_and_outlasts_a_damaged_one(run, monkeypatch):
    values = X.copy()
    values[600:620, 2] = -9999
    values[np.r_[700:720, 800:820], 2] += 30
    log()
    with watching(monkeypatch) as (send, events, wait_for):
        send(values, 0, 550)
        log((600, 620, "ignore", ""), (700, 720, "ignore", ""))
        wait_for("again: 2 periods to ignore")
        send(values, 550, 650)
        log((700, 720, "repair", ""))
        wait_for("line 2: its kind is 'repair'")
        Path("log.csv").unlink()
        wait_for("cannot be read")
        send(values, 650, 850)
    assert spans(events) == [(800, "alarm")]


def test_the_last_good_log_outlasts_a_restart(pipe, run):
    values = X.copy()
    values[np.r_[700:720, 800:820], 2] += 30
    line = ["monitor", "-", *RESUME, *log((700, 720, "ignore", ""))]
    assert pipe(csv_text(values[:600]), *line).json == []
    assert time_of(700).encode() not in Path("m.npz").read_bytes()
    log((700, 720, "ignor", ""))
    header = csv_text(values[:1]).splitlines(keepends=True)[0]
    result = pipe(header + csv_text(values[600:900], first=600), *line)
    assert {event["start"] for event in result.json} == {800}
    assert "'ignor'" in result.err
    assert run("monitor", write_csv("a.csv", values), *line[2:]).status == 2


def test_a_machine_may_be_silent_during_its_maintenance(run, monkeypatch):
    monkeypatch.setattr(pace.Pace, "patience", 0.4)
    log((49, 52, "ignore", ""))
    with watching(monkeypatch) as (send, events, _):
        send(X, 0, 50)
        wait_until(lambda: events)
    assert (events[0]["kind"], events[0]["seconds"] > 2) == ("silence", True)


@pytest.mark.parametrize("units", ["", "ab"])
@pytest.mark.parametrize("cut", [701, 704, 1500])
def test_missing_rows_do_not_make_a_counter_fast(run, units, cut):
    rows, by = np.delete(np.arange(1500), [200, 201, 701, 702, 703]), ["--by", "unit"] * bool(units)
    for part in rows[rows < cut], rows:
        kept = np.isin(np.arange(1500), part)
        assert run("monitor", table("a.csv", kept, values=X, units=units), *by, *RESUME).json == []
    untimed = run("monitor", table("b.csv", kept, NAMES, X, timed=False)).json
    assert [event["channels"][0] for event in untimed] == ["flow"]


def test_kinds_are_checked_before_anything_is_learnt():
    monitor = eigenstream.Monitor()
    for kinds in [0, 3], [0], [0.5, 0]:
        with pytest.raises(ValueError, match="kinds must have"):
            monitor.process(X[:2], kinds=kinds)
    assert not monitor.is_started


@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from([1, 1, 1, 2, 9])), min_size=30))
def test_breaks_are_the_same_row_by_row_and_in_blocks(steps):
    keys, seconds = zip(*steps, strict=True)
    times = pa.array(map(time_of, np.cumsum(seconds).tolist()))
    batch = Batch(np.zeros((len(steps), 1)), times, pa.array(keys))

    def kinds(size):
        stopwatch, latest = Stopwatch("time", None, False), {}
        parts = (batch[start : start + size] for start in range(0, len(batch), size))
        marked = (mark_breaks(part, stopwatch, latest) for part in parts)
        return [
            k for part in marked for k in ([0] * len(part) if part.kinds is None else part.kinds)
        ]

    assert kinds(1) == kinds(25) == kinds(len(batch))
