import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import eigenstream
from eigenstream import runtime
from tests.cli.streams import csv_text, faulty, readings, write_csv


def test_a_live_run_on_a_thread_reports_and_is_stopped_by_a_call(tmp_path, capsys):
    os.mkfifo(tmp_path / "pipe")
    events, notes = [], []

    def stop_at_the_end(task, share, rows):
        if rows == 900:
            hooks.stop.set()

    hooks = runtime.Hooks(on_event=events.append, notify=notes.append, progress=stop_at_the_end)
    options = runtime.MonitorOptions(sources=[tmp_path / "pipe"], model=tmp_path / "m.npz")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(runtime.monitor, options, hooks)
        with open(tmp_path / "pipe", "w") as pipe:
            print(csv_text(faulty(900, 700, 720)), end="", file=pipe, flush=True)
            outcome = running.result(90)
    assert outcome.model.n_samples_seen_ == eigenstream.load(options.model).n_samples_seen_ == 900
    assert (700, "speed") in [(event["start"], event["channels"][0]) for event in events]
    assert "Watching 6 channels." in notes
    assert capsys.readouterr() == ("", "")


def test_a_stop_before_the_first_sample_is_an_ordinary_error(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    hooks = runtime.Hooks()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(
            runtime.track, runtime.TrackOptions(sources=[tmp_path / "pipe"]), hooks
        )
        with open(tmp_path / "pipe", "w"):
            hooks.stop.set()
            assert isinstance(running.exception(30), runtime.StoppedError)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"hop": 2}, "needs `window`"),
        ({"parameters": {"k": 2}}, "'k' is no keyword of StreamingPCA"),
        ({"engine": "spark"}, "Choose from: local"),
        ({"sources": "a.csv"}, "Give a list"),
    ],
)
def test_a_mistake_is_told_in_the_librarys_words(tmp_path, options, cause):
    source = write_csv(tmp_path / "a.csv", readings(20))
    with pytest.raises(ValueError, match=cause):
        runtime.track(runtime.TrackOptions(**{"sources": [source]} | options))
