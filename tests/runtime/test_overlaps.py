"""Rows that a model has learnt are passed over, and no others."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import eigenstream
from eigenstream import modelfile
from eigenstream.datasets import PLANT
from eigenstream.io import open_source
from eigenstream.modelfile.store import Store
from eigenstream.runtime.batch import Batch
from eigenstream.runtime.resume.bookmark import Bookmark
from eigenstream.runtime.resume.overlaps import Search
from tests.cli.streams import NAMES, csv_text, faulty, readings, write_csv

RESUME = ["--model", "m.npz", "--resume"]
X = readings(5000)


def export(name, rows, values=X, timed=True, decimals=4, spelling=None):
    times = pd.date_range("2024-10-27", periods=len(values), freq="min", name="time")
    table = pd.DataFrame(values, times, NAMES[: values.shape[1]]).iloc[rows]
    table.to_csv(name, index=timed, float_format=f"%.{decimals}f", date_format=spelling)
    return name


def learnt(run, *sources):
    """The model's count after each source has had a run of its own."""
    for source in sources:
        (result,) = run("track", source, *RESUME, "--json").json
    return result["n_samples"]


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("decimals", [4, 1])
@pytest.mark.parametrize(
    ("start", "stop"), [(1000, 4000), (500, 3000), (900, 1500), (0, 4000), (2900, 3100)]
)
def test_an_export_is_learnt_where_it_is_new(run, start, stop, decimals, timed):
    learnt(run, export("a.csv", slice(500, 3000), timed=timed))
    name = "a.csv" if start % 200 else "b.csv"
    export(name, slice(start, stop), timed=timed, decimals=decimals)
    assert "passing over" in run("track", name, *RESUME).err
    expected = np.vstack([X[500:3000], X[start:500].round(decimals), X[3000:stop].round(decimals)])
    assert learnt(run, name) == len(expected)
    np.testing.assert_allclose(eigenstream.load("m.npz").mean_, expected.mean(axis=0), atol=1e-4)


@pytest.mark.parametrize("overlap", [0, 1, 15, 16, 700])
def test_files_of_one_run_that_overlap_give_the_unbroken_scores(run, overlap):
    values = faulty(3000, 2000, 2020)
    export("a1.csv", slice(1500), values)
    export("a2.csv", slice(1500 - overlap, None), values)
    parts = run("monitor", "a?.csv", "--output", "parts.csv")
    whole = run("monitor", export("b.csv", slice(None), values), "--output", "whole.csv")
    assert [e["message"] for e in parts.json] == [e["message"] for e in whole.json] != []
    assert Path("parts.csv").read_text() == Path("whole.csv").read_text()


@pytest.mark.parametrize("options", [[], RESUME])
def test_rows_that_files_share_are_scored_once(run, options):
    other = export("other.csv", slice(500), readings(500, seed=7))
    files = export("a.csv", slice(3000)), other, export("b.csv", slice(1000, 4000))
    run("track", files[0], other, export("c.csv", slice(3000, 4000)), "--output", "whole.csv")
    for _ in range(2):
        assert run("track", *files, "--output", "s.csv", *options).status == 0
        pd.testing.assert_frame_equal(pd.read_csv("s.csv"), pd.read_csv("whole.csv"))


def test_dask_refuses_files_that_overlap(run):
    files = export("a.csv", slice(3000)), export("b.csv", slice(1000, 4000))
    assert "a.csv and b.csv share rows" in run("track", *files, "--engine", "dask").err


def test_a_month_after_its_days_adds_only_what_they_lacked(run):
    days = [export(f"day{day}.csv", slice(day * 1000, day * 1000 + 900)) for day in range(4)]
    assert learnt(run, *days, export("month.csv", slice(None))) == 5000


def test_a_spreadsheets_copy_is_known_by_its_readings(run):
    copy = export("b.csv", slice(3000), decimals=2, spelling="%m/%d/%Y %H:%M")
    assert learnt(run, export("a.csv", slice(3000)), copy) == 3000


@pytest.mark.parametrize("timed", [True, False])
def test_a_copy_in_whole_numbers_is_known(run, timed):
    copy = export("b.csv", slice(3000), timed=timed, decimals=0)
    assert learnt(run, export("a.csv", slice(3000), timed=timed), copy) == 3000


@pytest.mark.parametrize("timed", [True, False])
def test_a_clock_that_restarts_is_learnt_whole(run, timed):
    other = readings(3000, seed=1)
    first = X[:3000].copy()
    first[:200] = other[:200] = first[-200:] = 0  # the machine stands still at both ends
    learnt(run, export("a.csv", slice(None), first, timed))
    assert learnt(run, export("a.csv", slice(None), other, timed)) == 6000


def test_the_hour_that_repeats_in_autumn_is_learnt(run):
    learnt(run, export("a.csv", slice(180)))
    assert learnt(run, export("b.csv", slice(120, 400), X[60:])) == 460


@pytest.mark.parametrize("values", [X, np.ones((5000, 2))], ids=["replayed", "still"])
def test_the_same_readings_at_later_times_are_new(run, values):
    twice = np.vstack([values[:900], values[:900]])
    files = export("a.csv", slice(900), twice), export("b.csv", slice(900, None), twice)
    assert learnt(run, *files) == 1800


def test_an_overlap_that_was_revised_is_refused(run):
    learnt(run, export("a.csv", slice(3000)))
    revised = X.copy()
    revised[2900:3000] += 0.5
    status, _, err = run("track", export("b.csv", slice(1000, 4000), revised), *RESUME)
    assert (status, "--overlap skip" in err) == (2, True)
    assert eigenstream.load("m.npz").n_samples_seen_ == 3000


def signal(kind, generator):
    noise = generator.normal(size=(6000, generator.integers(1, 4)))
    return {
        "noise": noise,
        "drift": noise.cumsum(axis=0) / 30,
        "coarse drift": (noise.cumsum(axis=0) / 30 + noise / 4).round(),
        "switch": (noise.cumsum(axis=0) % 20 > 10) * 1.0,
        "periodic": noise[np.arange(6000) % 47],
    }[kind]


def overlap(old, new, cuts):
    bookmark, cuts = Bookmark("a"), sorted(set(cuts) - {3000})
    for part in np.split(old, cuts):
        bookmark.advance(Batch(part))
    found = Search([bookmark]).find(lambda: map(Batch, np.split(new, cuts)))
    return [(own.rows[0], own.rows[-1] + 1) for own in found if not own.doubt]


CUTS = st.lists(st.integers(100, 3000), max_size=4)


@settings(max_examples=150)
@given(
    st.sampled_from(["noise", "drift", "coarse drift", "switch", "periodic"]),
    st.integers(0, 10**6),
    st.integers(0, 5),
    CUTS,
)
def test_a_signal_that_goes_on_is_never_taken_for_an_overlap(kind, seed, decimals, cuts):
    values = signal(kind, np.random.default_rng(seed)).round(5)
    assert overlap(values[:3000], values[3000:].round(decimals), cuts) == []


@given(st.sampled_from(["noise", "drift"]), st.integers(0, 2900), st.integers(2, 5), CUTS)
def test_an_overlap_is_found_however_the_rows_are_cut(kind, start, decimals, cuts):
    values = signal(kind, np.random.default_rng(start)).round(5)
    start = start if decimals == 5 else start // 2
    found = overlap(values[:3000], values[start : start + 3000].round(decimals), cuts)
    assert found == [(0, 3000 - start)]


@pytest.mark.parametrize("form", ["%.1f", "%.4g", "%.3g"])
def test_the_plant_record_is_known_again_without_its_times(run, form):
    with open_source(PLANT.path) as source:
        table = pd.DataFrame(np.vstack([block.values for block in source])).add_prefix("tag ")
    table = table.loc[:, table.notna().all()]
    table[:2000].to_csv("a.csv", index=False)
    table[777:].to_csv("b.csv", index=False, float_format=form)
    assert learnt(run, "a.csv", "b.csv") == len(table)


def test_a_file_too_large_to_keep_is_read_again(run, monkeypatch):
    monkeypatch.setattr("eigenstream.runtime.batch._MAX_KEPT_BYTES", 0)
    values = readings(200_000)
    for name, rows in [("a", slice(90_000)), ("b", slice(60_000, 150_000)), ("a", slice(None))]:
        np.save(name, values[rows])
        assert learnt(run, f"{name}.npy") == (rows.stop or len(values))
    np.testing.assert_allclose(eigenstream.load("m.npz").mean_, values.mean(axis=0))
    assert len(json.dumps(modelfile.read_metadata("m.npz"))) < 50_000


def test_a_growing_log_stores_each_hash_once_and_is_known_from_them(run, monkeypatch):
    monkeypatch.setattr("eigenstream.runtime.saving.records._SEGMENT_ROWS", 256)
    written, write = [], Store.write

    def noting(store, put=(), remove=()):
        write(store, items := list(put), remove)
        written.extend(name for name, _ in items if name.startswith("hashes/"))

    monkeypatch.setattr(Store, "write", noting)
    for stop in (1000, 2000, 3000):
        learnt(run, export("a.csv", slice(stop)))
    assert len(written) == len(Store("m.npz").read("hashes/")) == 2 * (3000 // 256)
    assert learnt(run, export("b.csv", np.r_[100:3500:3])) == 3000 + len(np.r_[3001:3500:3])


def test_days_with_the_same_hours_keep_their_own_hashes(run):
    for day, seed in ("2024-02-11", 1), ("2024-03-01", 2):
        times = pd.date_range(day, periods=70_000, freq="s", name="time")
        table = pd.DataFrame(readings(70_000, seed), times, NAMES)
        table.to_csv("a.csv", date_format="%d.%m.%Y %H:%M:%S")
        learnt(run, "a.csv")
    table[100:30_000].to_csv("b.csv", date_format="%d.%m.%Y %H:%M:%S")
    assert learnt(run, "b.csv") == 140_000


def test_hashes_that_no_file_needs_leave_the_store(run, monkeypatch):
    monkeypatch.setattr("eigenstream.runtime.saving.records._SEGMENT_ROWS", 256)
    learnt(run, export("a.csv", slice(3000)))
    run("track", export("b.csv", slice(3000, 3300)), "--model", "m.npz", "--overwrite")
    assert [len(Store("m.npz").read(kind)) for kind in ("files/", "hashes/")] == [1, 2]


@pytest.mark.parametrize("line", ["track --filled out.csv", "monitor --output out.csv"])
@pytest.mark.parametrize("cut", [1, 4, 7, 8, 30])
def test_half_a_line_is_learnt_again_once_it_is_whole(run, line, cut):
    name, *options = line.split()
    text = csv_text(X[:900])
    end = len(csv_text(X[:600]))
    for stop in (end - cut, end - cut, end + 20, None):
        Path("a.csv").write_text(text[:stop])
        resumed = run(name, "a.csv", *options, *RESUME, "--json")
    whole = run(name, "a.csv", options[0], "whole.csv", "--json")
    totals = resumed.json[-1]["total"] if name == "monitor" else resumed.json[-1]
    for key in ("n_samples", "explained_variance" if name == "track" else "n_alarms"):
        assert totals[key] == pytest.approx(whole.json[-1][key], rel=1e-9)
    assert Path("out.csv").read_text() == Path("whole.csv").read_text()
    assert [path.name for path in Path().glob(".*")] == [".m.npz.sqlite"]


@pytest.mark.parametrize("timed", [True, False])
def test_half_a_line_is_learnt_again_from_a_rolling_export(run, timed):
    for start, cut in (0, 5), (1000, 3), (2800, 0):
        text = Path(export("a.csv", slice(start, start + 2200), timed=timed)).read_text()
        Path("a.csv").write_text(text[: len(text) - cut])
        count = learnt(run, "a.csv")
    assert count == 5000
    np.testing.assert_allclose(eigenstream.load("m.npz").mean_, X.round(4).mean(axis=0), 1e-12)


def test_a_finished_file_without_its_last_newline_is_learnt_whole_and_once(run):
    Path("a.csv").write_text(csv_text(X[:100]).rstrip())
    assert learnt(run, "a.csv") == eigenstream.load("m.npz").n_samples_seen_ == 100
    assert learnt(run, "a.csv", write_csv("b.csv", X[100:200], first=100), "a.csv") == 200


def test_two_logs_that_are_both_being_written_resume(run):
    texts = {"a.csv": csv_text(X[:300]), "b.csv": csv_text(X[300:600], first=300)}
    for whole in (False, True):
        for name, text in texts.items():
            Path(name).write_text(text if whole else text[: text.index("\n", 9000) - 6])
        count = learnt(run, "?.csv")
    assert count == 600
    np.testing.assert_allclose(eigenstream.load("m.npz").mean_, X[:600].mean(axis=0))
