import io
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import eigenstream
from eigenstream.modelfile import read_metadata
from tests.cli.streams import NAMES, command, csv_text, faulty, readings, write_csv

RESUME = ["--model", "m.npz", "--resume"]


def seen(path="m.npz"):
    return eigenstream.load(path).n_samples_seen_


@pytest.mark.parametrize("options", ["", "--method past --half-life 99", "--window 7 --hop 4"])
def test_a_file_that_grew_and_changed_its_column_order_resumes(run, options):
    X = readings(500)
    X[3::50, 2] = np.nan
    (whole,) = run("track", write_csv("whole.csv", X), "--json", *options.split()).json
    run("track", write_csv("a.csv", X[:233]), *RESUME, *options.split())
    write_csv("renamed.csv", X[:, ::-1], NAMES[::-1])
    for _ in ("grown", "unchanged"):
        (resumed,) = run("track", "renamed.csv", *RESUME, "--json").json
        assert (resumed["n_samples"], resumed["gaps"]) == (whole["n_samples"], 10)
        np.testing.assert_allclose(resumed["components"], whole["components"], atol=1e-9)


def test_a_new_file_under_the_old_name_is_learnt_whole(run):
    X = readings(300)
    run("track", write_csv("a.csv", X[:100]), *RESUME)
    assert "is new to m.npz" in run("track", write_csv("a.csv", X[100:], first=100), *RESUME).err
    assert seen() == 300


def test_an_edited_file_is_refused_but_a_finished_last_line_is_not(run):
    X = readings(100)
    Path("a.csv").write_text(csv_text(X[:50])[:-3])
    run("track", "a.csv", *RESUME)
    assert run("track", write_csv("a.csv", X), *RESUME).status == 0
    X[20, 0] += 1
    status, _, err = run("track", write_csv("a.csv", X), *RESUME)
    assert (status, "--overlap skip" in err, seen()) == (2, True, 100)


def test_a_monitor_resumed_inside_an_event_tells_the_same_story(run):
    X = faulty(1200, 700, 740)
    whole = run("monitor", write_csv("a.csv", X), "--output", "whole.csv", "--model", "w.npz")
    events = []
    for rows in (150, 720, 1200):
        write_csv("a.csv", X[:rows])
        events += run("monitor", "a.csv", *RESUME, "--output", "s.csv", "--report", "r.html").json
    assert [e for e in events if not e["open"]] == [e for e in whole.json if not e["open"]]
    assert Path("s.csv").read_text() == Path("whole.csv").read_text()
    resumed, single = (
        read_metadata(name)["position"]["histories"][""] for name in ("m.npz", "w.npz")
    )
    assert (resumed["timeline"], resumed["events"]) == (single["timeline"], single["events"])
    assert "<td>2024-01-01T00:11:40</td>" in Path("r.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("track a.csv", "m.npz exists"),
        ("track a.csv --resume --overwrite", "Choose one"),
        ("track a.csv --resume -k 3", "n_components=2"),
        ("track a.csv --resume --method past", "method=StreamingPCA"),
        ("track a.csv --resume --window 4", "without --window"),
        ("track narrow.csv --resume", "amps"),
        ("track absent.csv --overwrite", "absent.csv"),
        ("track a.csv --overwrite --window 99", "only 20 rows"),
        ("monitor a.csv --resume", "holds a tracker"),
    ],
)
def test_a_model_is_not_replaced_by_accident(run, arguments, cause):
    write_csv("narrow.csv", readings(20)[:, :5], NAMES[:5])
    run("track", write_csv("a.csv", readings(20)), "-k", 2, "--model", "m.npz")
    before = Path("m.npz").read_bytes()
    status, _, err = run(*arguments.split(), "--model", "m.npz")
    assert (status, cause in err) == (2, True), err
    assert Path("m.npz").read_bytes() == before


def test_sensitivity_may_change_on_resume(run):
    run("monitor", write_csv("a.csv", readings(500)), *RESUME)
    assert "goes on with 9" in run("monitor", "a.csv", *RESUME, "--threshold", 9).err
    assert (eigenstream.load("m.npz").threshold, seen()) == (9, 500)


def test_a_model_from_python_resumes_by_column_name(run):
    X = readings(100)
    eigenstream.StreamingPCA(2).fit(pd.DataFrame(X[:60], columns=NAMES)).save("m.npz")
    (result,) = run("track", write_csv("a.csv", X[60:, ::-1], NAMES[::-1]), *RESUME, "--json").json
    np.testing.assert_allclose(result["mean"], X.mean(axis=0))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_in_mid_file_saves_and_the_run_resumes(run, monkeypatch, number):
    np.save("a.npy", readings(100_000))
    (whole,) = run("track", "a.npy", "--json").json
    learn = eigenstream.StreamingPCA.partial_fit

    def learn_and_signal(self, X):
        if len(X):
            signal.raise_signal(number)
        return learn(self, X)

    with monkeypatch.context() as patch:
        patch.setattr(eigenstream.StreamingPCA, "partial_fit", learn_and_signal)
        assert run("track", "a.npy", *RESUME, "--output", "s.csv").status == 128 + number
    assert 0 < seen() < 100_000
    assert not Path("s.csv").exists()
    (resumed,) = run("track", "a.npy", *RESUME, "--json").json
    assert resumed["n_samples"] == 100_000
    np.testing.assert_allclose(resumed["components"], whole["components"], atol=1e-9)


@pytest.mark.parametrize(
    ("name", "number"),
    [("track", signal.SIGINT), ("monitor", signal.SIGTERM), ("track", signal.SIGHUP)],
)
def test_a_signal_ends_a_waiting_live_run_with_every_row_saved(run, name, number):
    with command(name, "-", *RESUME, "--output", "-") as process:
        process.stdin.write(csv_text(readings(30)))
        assert all(process.stdout.readline() for _ in range(31))
        assert "Another run is using" in run(name, write_csv("a.csv", readings(9)), *RESUME).err
        process.send_signal(number)
        assert process.wait(30) == 0
    assert seen() == 30


def test_an_idle_live_run_checkpoints_and_survives_kill_9(pipe):
    X = readings(50)
    with command("track", "-", *RESUME, "--checkpoint-every", 0.3) as process:
        process.stdin.write(csv_text(X[:30]))
        deadline = time.monotonic() + 60
        while not (Path("m.npz").exists() and seen() == 30):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        process.kill()
    (result,) = pipe(csv_text(X[30:]), "track", "-", *RESUME, "--json").json
    np.testing.assert_allclose(result["mean"], X.mean(axis=0))


@pytest.mark.parametrize(("first", "is_replay"), [(0, True), (100, False)])
@pytest.mark.parametrize("was_live", [True, False])
def test_a_pipe_that_starts_before_what_was_learnt_says_so(run, pipe, first, is_replay, was_live):
    X = readings(200)
    if was_live:
        pipe(csv_text(X[:100]), "track", "-", *RESUME)
    else:
        run("track", write_csv("a.csv", X[:100]), *RESUME)
    status, _, err = pipe(csv_text(X[first:], first=first), "track", "-", *RESUME)
    assert (status, "has learnt up to 2024-01-01T00:01:39" in err) == (0, is_replay)


def test_a_full_disk_keeps_the_old_model_and_does_not_stop_the_watch(run, tmp_path):
    X = faulty(900, 700, 720)
    run("monitor", write_csv("a.csv", X[:600]), *RESUME)
    write_csv("a.csv", X)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        status, out, err = run("monitor", "a.csv", *RESUME, "--checkpoint-every", 0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, '"start": 700' in out, seen()) == (2, True, 600)
    assert "Could not save m.npz" in err
    assert sorted(path.name for path in tmp_path.iterdir()) == [".m.npz.sqlite", "a.csv", "m.npz"]


def test_rows_from_a_pipe_are_saved_when_an_output_fails(pipe):
    status, _, err = pipe(csv_text(readings(30)), "track", "-", *RESUME, "--output", "/dev/full")
    assert (status, "No space" in err) == (2, True)
    assert seen() > 0


@pytest.mark.parametrize("name", ["track", "monitor"])
def test_memory_is_flat_over_ten_million_samples(tmp_path, monkeypatch, name):
    # Make the allocators hand freed blocks back at once, or the size wanders by 20 MB.
    monkeypatch.setenv("ARROW_DEFAULT_MEMORY_POOL", "system")
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")
    text = io.BytesIO()
    np.savetxt(text, readings(100_000)[:, :3] * 10, fmt="%d", delimiter=",")
    options = ["--model", tmp_path / "m.npz", "--checkpoint-every", 0.5]
    with command(name, "-", *options, text=False, bufsize=0, stdout=subprocess.DEVNULL) as process:
        sizes = []
        for _ in range(100):
            process.stdin.write(text.getvalue())
            sizes.append(psutil.Process(process.pid).memory_info().rss)
        process.communicate()
    assert seen(tmp_path / "m.npz") == 10_000_000
    # One float32 kept for each sample would add 28 MB.
    assert np.median(sizes[80:]) - np.median(sizes[10:30]) < 15e6


def test_a_save_that_lacks_memory_is_a_clear_error_and_keeps_the_old_model(run, monkeypatch):
    run("track", write_csv("a.csv", readings(50)), *RESUME)
    monkeypatch.setattr(np.lib.format, "write_array", lambda *_, **__: np.empty(2**57))
    monkeypatch.setattr("eigenstream.runtime.saving.records.Records.save", lambda *_: None)
    status, _, err = run("track", write_csv("a.csv", readings(90)), *RESUME)
    assert (status, "out of memory: m.npz could not be saved" in err, seen()) == (2, True, 50)
