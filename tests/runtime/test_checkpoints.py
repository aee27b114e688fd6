"""What a checkpoint holds, what it must not, and the tables that keep step with it."""

import gzip
import json
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eigenstream
from eigenstream import modelfile
from eigenstream.runtime.saving.position import Position
from tests.cli.streams import csv_text, faulty, readings, write_csv

RESUME = ["--model", "m.npz", "--resume"]
RELEASED = Path(__file__).parents[1] / "fixtures/format-1-checkpoints"


def seen():
    return eigenstream.load("m.npz").n_samples_seen_


@contextmanager
def disk_full_at(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("has_model", [False, True])
def test_resuming_does_not_touch_a_file_of_readings(run, pipe, has_model):
    before = write_csv(Path("raw.csv"), readings(30, seed=1)).read_text()
    write_csv("a.csv", readings(20))
    if has_model:
        run("track", "a.csv", *RESUME)
    options = [*RESUME, "--filled", "raw.csv"]
    for result in run("track", "a.csv", *options), pipe(before, "track", "-", *options):
        assert (result.status, "raw.csv exists" in result.err) == (2, True)
    assert Path("raw.csv").read_text() == before


@pytest.mark.parametrize("name", ["track", "monitor"])
@pytest.mark.parametrize("options", [[], RESUME])
def test_a_run_on_files_spares_a_live_runs_scores(run, pipe, name, options):
    pipe(csv_text(readings(30)), name, "-", "--output", "s.csv")
    before, line = Path("s.csv").read_text(), [name, write_csv("a.csv", readings(20)), "--output"]
    assert "cannot be made again" in run(*line, "s.csv", *options).err
    assert (Path("s.csv").read_text(), Path("m.npz").exists()) == (before, False)
    assert run(*line, "s.csv", "--overwrite").status == run(*line, "s.csv").status == 0


@pytest.mark.parametrize("name", ["s.csv", "s.csv.gz", "s.jsonl"])
def test_a_full_disk_leaves_a_pipes_table_whole_and_loses_no_learnt_row(pipe, name):
    X, line = readings(9000), ["track", "-", *RESUME, "--output", name]
    pipe(csv_text(X[:8000]), *line)
    read = pd.read_csv if "csv" in name else lambda path: pd.read_json(path, lines=True)
    text = csv_text(X[8000:8500], first=8000)
    with disk_full_at(Path(name).stat().st_size + 999):
        status, _, err = pipe(text, *line)
    assert (status, f"Error: {name}: " in err, len(read(name)), seen()) == (2, True, 8000, 8500)
    assert pipe(csv_text(X[8500:], first=8500), *line).status == 0
    pipe(csv_text(X), "track", "-", "--output", f"whole.{name}")
    pd.testing.assert_frame_equal(read(name), read(f"whole.{name}"))


@pytest.mark.parametrize("name", ["s.csv", "s.csv.gz", "s.csv.bz2", "s.csv.xz"])
def test_a_pipes_rows_past_the_checkpoint_stay_and_only_a_torn_one_goes(pipe, name):
    X, line = readings(90), ["monitor", "-", *RESUME, "--output", name]
    pipe(csv_text(X[:30]), *line)
    shutil.copy("m.npz", "older.npz")
    pipe(csv_text(X[30:60], first=30), *line)
    with open(name, "ab") as table:
        table.write(Path(name).read_bytes()[:20])
    shutil.move("older.npz", "m.npz")
    pipe(csv_text(X[60:], first=60), *line)
    assert pd.read_csv(name)["time"].tolist() == [row[:19] for row in csv_text(X).split()[1:]]


@pytest.mark.parametrize("line", [["monitor", "--output"], ["track", "--filled"]])
def test_a_new_models_run_that_fails_leaves_everything_as_it_was(run, line):
    Path("bad.csv").write_text("other,names\n1.5,2.5\n2.5,1.5\n")
    line = [*line, "s.csv", "--model", "m.npz", write_csv("a.csv", readings(500))]
    assert run(*line, "bad.csv").status == 2
    assert {path.name for path in Path().iterdir()} == {"a.csv", "bad.csv"}
    assert run(*line).status == 0
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert run(*line, "bad.csv", "--overwrite").status == 2
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_table_that_a_crash_left_as_a_draft_is_taken_up(run):
    line = ["track", "a.csv", *RESUME, "--filled", "s.csv"]
    write_csv("a.csv", readings(500)[:300])
    run(*line)
    Path("s.csv").rename(".s.csv.draft")
    write_csv("a.csv", readings(500))
    assert (run(*line).status, len(pd.read_csv("s.csv"))) == (0, 500)


def test_a_damaged_table_of_unknown_past_is_not_added_to(pipe):
    pipe(csv_text(readings(30)), "track", "-", "--output", "s.csv.gz")
    Path("s.csv.gz").write_bytes(torn := Path("s.csv.gz").read_bytes()[:-99])
    result = pipe(csv_text(readings(30)), "track", "-", "--output", "s.csv.gz", *RESUME)
    assert ("s.csv.gz is damaged" in result.err, Path("s.csv.gz").read_bytes()) == (True, torn)


def test_a_model_names_no_folder_and_holds_no_row_of_an_unfinished_window(run, tmp_path):
    X, folder = readings(103), tmp_path / "secret"
    folder.mkdir()
    options = ["--window", 8, "--output", folder / "s.csv", *RESUME]
    run("monitor", write_csv(folder / "a.csv", X), *options)
    position = modelfile.read_metadata("m.npz")["position"]
    text = json.dumps(position)
    assert "secret" not in text
    assert not any(f"{value}," in text or f"{value}]" in text for value in X.flat)
    assert len(Position.from_json(position).windower.state()["tail"]) == 0
    (private,) = Path().glob(".m.npz.*")
    private.unlink()
    assert "is missing" in run("monitor", folder / "a.csv", *options).err


def edits(value):
    """``value``, with one part of it at a time replaced."""
    yield from (None, -1, 0, 10**30, "x", [], {})
    keys = value if isinstance(value, dict) else [0] if isinstance(value, list) and value else []
    for key in keys:
        for part in edits(value[key]):
            changed = value.copy()
            changed[key] = part
            yield changed


def is_well_formed(position):
    try:
        return bool(Position.from_json(position))
    except ValueError:  # which the command gives as a message
        return False


def test_an_edited_position_never_gives_a_traceback(run):
    X = faulty(260, 200, 260)
    options = ["--window", 2, "--warmup", 50, "--output", "s.csv", *RESUME]
    run("monitor", write_csv("a.csv", X[:221]), *options)
    write_csv("b.csv", X[100:], first=100)
    files = {path: path.read_bytes() for path in Path().iterdir()}
    model, position = eigenstream.load("m.npz"), modelfile.read_metadata("m.npz")["position"]
    statuses = set()
    for edited in ["x", *filter(is_well_formed, edits(position))]:
        for path, content in files.items():
            path.write_bytes(content)
        model.save("m.npz", metadata={"position": edited})
        statuses.add(run("monitor", "b.csv", *options).status)
    assert statuses == {0, 2}


@pytest.fixture
def released(run):
    """Checkpoints that release 0.1.0 made of the first 503 of these 600 rows. Never remake them."""
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    return "readings.csv.gz"


def test_a_released_tracker_carries_on_in_mid_window(run, released):
    (resumed,) = run("track", released, "--model", "windows.npz", "--resume", "--json").json
    (whole,) = run("track", released, "--window", 8, "--hop", 3, "-k", 2, "--json").json
    assert resumed["n_samples"] == whole["n_samples"]
    np.testing.assert_allclose(resumed["explained_variance"], whole["explained_variance"])
    assert "plant" not in json.dumps(modelfile.read_metadata("windows.npz"))


def test_a_released_monitor_carries_on_in_mid_event_after_a_crash(run, released):
    with open("scores.csv.gz", "ab") as table:
        table.write(gzip.compress(b"a row past the checkpoint\n"))
    options = ["--model", "monitor.npz", "--resume", "--output", "scores.csv.gz"]
    (event,) = run("monitor", released, *options, "--report", "r.html").json
    assert (event["start"], event["start_time"]) == (480, "2024-01-01T00:08:00")
    assert pd.read_csv("scores.csv.gz")["time"].tolist() == pd.read_csv(released)["time"].tolist()


def test_a_released_live_run_continues_its_table(pipe, released):
    table = pd.read_csv(released)
    options = ["--model", "live.npz", "--resume", "--filled", "filled.csv.gz", "--json"]
    assert pipe(table[503:].to_csv(index=False), "track", "-", *options).json[0]["n_samples"] == 600
    pd.testing.assert_frame_equal(pd.read_csv("filled.csv.gz"), table)
