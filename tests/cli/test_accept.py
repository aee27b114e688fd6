import json
import os
import time
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from threading import Thread

import pytest

import eigenstream
from eigenstream import modelfile, runtime
from eigenstream.runtime.jobs import accepting
from tests.cli.streams import NAMES, command, csv_text, readings, write_csv
from tests.mosquitto import wait_until
from tests.runtime.test_delivery import free_port, scrape, webhook  # noqa: F401

X = readings(1000)
X[600:, 2] += 30
RESUME = ["--model", "m.npz", "--resume"]


def rows(start, stop):
    return csv_text(X[start:stop], first=start)


def requests():
    return list(Path().glob(".*.accept"))


def leave_request(asked):
    """As a command that was killed would."""
    path = accepting._request_path(Path("m.npz"), "0")
    accepting._write(path, accepting.Request(None, asked, []))
    return path


@pytest.fixture
def alarm(run):
    (event,) = run("monitor", write_csv("a.csv", X[:700]), *RESUME).json
    assert event["open"]
    return event


@contextmanager
def service(monkeypatch, **options):
    """A live run on a thread. Give its standard input, and the events that it tells."""
    events, (read, write) = [], os.pipe()
    hooks = runtime.Hooks(on_event=lambda event: events.append(dict(event)))
    options = runtime.MonitorOptions(sources=["-"], model="m.npz", resume=True, **options)
    with open(read) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        thread = Thread(target=runtime.monitor, args=[options, hooks])
        thread.start()
        try:
            with open(write, "w", buffering=1) as feed:
                wait_until(Path(".m.npz.lock").exists)
                yield feed, events
        finally:
            thread.join()


def test_a_stopped_model_is_changed_and_the_next_run_tells_once(run, alarm):
    before = time.time()
    (closed,) = (result := run("accept", "m.npz")).json
    assert (closed["id"], closed["kind"], closed["open"]) == (alarm["id"], "new_regime", False)
    assert closed["start_time"] == alarm["start_time"]
    assert "next run" in result.err
    assert before - 0.001 <= datetime.fromisoformat(closed["accepted_time"]).timestamp()
    assert not eigenstream.load("m.npz").open_events
    assert not requests()
    assert '"read"' not in json.dumps(modelfile.read_metadata("m.npz"))

    again = run("accept", "m.npz")
    assert again.json == []
    assert "no alarm" in again.err
    assert run("monitor", write_csv("a.csv", X[:900]), *RESUME).json == [closed]
    assert run("monitor", write_csv("a.csv", X), *RESUME).json == []


def test_a_half_written_line_does_not_undo_it(run):
    Path("a.csv").write_text(rows(0, 700)[:-2])
    run("monitor", "a.csv", *RESUME)
    (closed,) = run("accept", "m.npz").json
    assert run("monitor", write_csv("a.csv", X), *RESUME).json == [closed]


def test_one_machine_of_a_fleet(run):
    head, *lines = rows(0, 700).splitlines()
    lines = [f"unit,{head}", *(f"{key},{line}" for line in lines for key in "ab")]
    Path("f.csv").write_text("\n".join(lines) + "\n")
    line = ["monitor", "f.csv", "--by", "unit", *RESUME]
    ids = {event["key"]: event["id"] for event in run(*line).json}
    for wrong in [], ["--key", "c"]:
        status, _, err = run("accept", "m.npz", *wrong)
        assert status == 2
        assert "with --key. In alarm: 'a', 'b'." in err
    assert [event["id"] for event in run("accept", "m.npz", "--key", "b").json] == [ids["b"]]
    assert {event["key"]: event["open"] for event in run(*line).json} == {"a": True, "b": False}


def test_a_model_saved_from_python(run):
    monitor = eigenstream.Monitor()
    monitor.process(X[:700], NAMES)
    monitor.save("m.npz")
    (closed,) = run("accept", "m.npz").json
    assert closed["channels"][0] == "speed"
    assert not eigenstream.load("m.npz").open_events


def test_bad_input(run, alarm):
    eigenstream.PAST(2).partial_fit(X).save("t.npz")
    for arguments, words in [
        (["none.npz"], "Give the run's --model"),
        (["a.csv"], "a.csv"),
        (["t.npz"], "holds a tracker"),
        (["m.npz", "--key", "b"], "Leave out --key"),
    ]:
        status, _, err = run("accept", *arguments)
        assert status == 2
        assert words in err
    assert eigenstream.load("m.npz").open_events
    assert not requests()


@pytest.mark.parametrize("has_spoken", [True, False])
def test_a_silent_service_closes_it_everywhere(run, alarm, webhook, monkeypatch, has_spoken):  # noqa: F811
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    port = free_port()
    with service(monkeypatch, notify=[webhook.url], metrics=port) as (feed, events):
        if has_spoken:
            feed.write(rows(700, 720))
            wait_until(lambda: scrape(port).get(("eigenstream_samples_total", "stdin")) == 720)
            assert scrape(port)["eigenstream_alarm", "stdin"] == 1
        (closed,) = (result := run("accept", "m.npz")).json
        assert closed["id"] == alarm["id"]
        assert "The run is telling" in result.err
        assert not eigenstream.load("m.npz").open_events
        wait_until(lambda: any("new regime" in message["title"] for message in webhook.heard))
        wait_until(lambda: scrape(port).get(("eigenstream_alarm", "stdin")) == 0)
        if not has_spoken:
            feed.write(rows(700, 720))
    assert events == [closed]


def test_an_unsaved_alarm_is_accepted_but_not_by_an_earlier_request(run, monkeypatch):
    with service(monkeypatch, checkpoint_every=3600) as (feed, events):
        asked = time.time()
        feed.write(rows(0, 700))
        wait_until(lambda: events)
        assert not Path("m.npz").exists()
        with pytest.raises(ValueError, match="newer than the request"):
            accepting.accept(Path("m.npz"), None, asked, print)
        assert [event["id"] for event in run("accept", "m.npz").json] == [events[0]["id"]]


@pytest.mark.parametrize("age", [0, 1000])
def test_a_request_that_was_left_behind_accepts_no_later_alarm(run, alarm, age):
    path = leave_request(time.time() - age)
    (event,) = run("monitor", write_csv("a.csv", X[:750]), *RESUME).json
    assert event["open"]
    assert not path.exists() if age else "newer" in accepting._read(path).error


def test_it_is_published_and_survives_a_kill(run, alarm, broker):
    with (
        broker.listening("alarms/#") as heard,
        command("monitor", "-", *RESUME, "--publish", f"{broker.url}/alarms") as process,
    ):

        def state():
            return dict(heard).get("alarms/state/stdin", {}).get("state")

        process.stdin.write(rows(700, 720))
        wait_until(lambda: state() == "alarm")
        (closed,) = run("accept", "m.npz").json
        wait_until(lambda: state() == "normal" and dict(heard).get("alarms") == closed)
    later = run("monitor", write_csv("b.csv", X[720:], first=720), *RESUME).json
    assert later in ([], [closed])


@pytest.mark.parametrize("options", [["--frozen"], ["--window", 4], ["--window", 16, "--bands", 2]])
def test_with_other_options(run, options):
    values = readings(3000)
    values[2000:, 2] += 30 * readings(1000, seed=1)[:, 0]
    line = ["monitor", "a.csv", *RESUME, "--warmup", 100, *options]
    write_csv("a.csv", values[:2800])
    standing = [event["id"] for event in run(*line).json if event["open"]]
    closed = run("accept", "m.npz").json
    assert ([e["id"] for e in closed], closed[0]["channels"][0]) == (standing, "speed")
    write_csv("a.csv", values)
    assert [event for event in run(*line).json if event["open"] or event in closed] == closed


def test_a_crash_between_the_save_and_the_answer(run, alarm, monkeypatch):
    write = accepting._write

    def crash_once(path, request):
        if request.is_answered:
            monkeypatch.setattr(accepting, "_write", write)
            raise accepting.InUseError  # the holder of the lock is gone, and the command waits on
        write(path, request)

    monkeypatch.setattr(accepting, "_write", crash_once)
    (closed,) = run("accept", "m.npz").json
    assert (closed["id"], eigenstream.load("m.npz").n_regimes_) == (alarm["id"], 1)
    assert run("monitor", "a.csv", *RESUME).json == [closed]


def test_hidden_files_that_another_user_left_are_taken_over(run, alarm, monkeypatch):
    Path(".m.npz.lock").touch()
    theirs = {(path.name, path.stat().st_ino) for path in Path().glob(".m.npz.*")}
    with open(".m.npz.lock"), open(".m.npz.sqlite"):  # so that their numbers are not used again

        def access(path, mode):
            return not os.path.exists(path) or (Path(path).name, os.stat(path).st_ino) not in theirs

        monkeypatch.setattr(os, "access", access)
        assert len(run("accept", "m.npz").json) == 1
        assert all(access(path, os.W_OK) for path in Path().iterdir())
    assert "missing" not in run("monitor", "a.csv", *RESUME).err
