"""No new row is passed over, no row is learnt twice, and what cannot be told is refused."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import eigenstream
from eigenstream import runtime
from eigenstream.io import ReadOptions
from eigenstream.runtime.batch import Batch
from eigenstream.runtime.resume.bookmark import Bookmark
from tests.cli.streams import csv_text, readings
from tests.runtime.test_overlaps import RESUME, X, export, learnt


def table(name, values, clock=True):
    frame = pd.DataFrame(values).add_prefix("s")
    frame.index = pd.Index(np.arange(len(values)) / 2, name="time")
    frame.to_csv(name, index=clock)
    return name


def count(run, *line):
    return run("track", *line, *RESUME, "--json").json[0]["n_samples"]


@pytest.mark.parametrize("clock", [True, False])
@pytest.mark.parametrize("together", [True, False])
def test_machines_that_share_their_weather_are_both_learnt(run, clock, together):
    generator = np.random.default_rng(0)
    weather = generator.normal(size=(2000, 8))
    files = [
        table(name, np.c_[weather, generator.normal(size=2000).cumsum()].round(3), clock)
        for name in ("a.csv", "b.csv")
    ]
    assert (count(run, *files) if together else learnt(run, *files)) == 4000


@pytest.mark.parametrize("clock", [True, False])
@pytest.mark.parametrize("rows", [slice(900, None), slice(1001, 1002), slice(0, 40)])
def test_a_faulty_run_after_a_healthy_one_is_never_passed_over(run, monkeypatch, clock, rows):
    # The fault lies between two marks.
    monkeypatch.setattr("eigenstream.runtime.resume.record.MAX_MARKS", 64)
    faulty = X[:2000].copy()
    faulty[rows, 5] += 3.0001
    learnt(run, table("a.csv", X[:2000], clock))
    files = {path: path.read_bytes() for path in Path().iterdir()}
    status, _, err = run("track", table("b.csv", faulty.round(4), clock), *RESUME)
    assert (status, "--overlap skip" in err, "--overlap learn" in err) == (2, True, True)
    assert all(path.read_bytes() == content for path, content in files.items())
    assert count(run, "b.csv", "--overlap", "skip") == 2000
    for path, content in files.items():
        path.write_bytes(content)
    assert count(run, "b.csv", "--overlap", "learn") == count(run, "b.csv") == 4000


@pytest.mark.parametrize("flicker", [0.0005, 0.02, 0.3])
def test_quiet_runs_whose_clocks_start_at_zero_are_all_learnt(run, flicker):
    generator = np.random.default_rng(1)
    runs = [20 + 0.1 * (generator.random((1500, 10)) < flicker) for _ in range(6)]
    assert count(run, *(table(f"{i}.csv", values) for i, values in enumerate(runs))) == 9000


def test_a_blip_at_another_time_makes_another_run(run, monkeypatch):
    monkeypatch.setattr("eigenstream.runtime.resume.record.MAX_MARKS", 16)
    first, second = np.full((2, 500, 3), 20.5)
    first[101, 1] = second[303, 1] = 29.5
    assert learnt(run, table("a.csv", first), table("b.csv", second)) == 1000


@pytest.mark.parametrize("length", [2, 30])
def test_a_new_short_run_with_the_same_name_and_first_row_is_learnt(run, length):
    for seed in range(3):
        learnt(run, table("run.csv", np.vstack([X[0], readings(length - 1, seed + 1)])))
    assert eigenstream.load("m.npz").n_samples_seen_ == 3 * length


def test_a_log_in_which_a_marker_turns_out_to_be_a_reading_carries_on(run):
    values = X[:900].copy()
    values[100, 0] = 99.9
    values[600:, 0] = np.linspace(90, 110, 300).round(2)
    assert learnt(run, table("a.csv", values[:500])) == 500
    assert learnt(run, table("a.csv", values)) == 900


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("decimals", [4, 2])
def test_a_partial_export_and_then_the_full_one_are_learnt_once(run, timed, decimals):
    values = readings(120_000)
    part = export("part.csv", slice(100_000, 101_000), values, timed)
    assert count(run, part, export("full.csv", slice(None), values, timed, decimals)) == 120_000


@pytest.mark.parametrize("timed", [True, False])
def test_a_small_file_inside_one_of_many_is_learnt_once(run, timed):
    others = [export(f"{i}.csv", slice(None), readings(40, i + 1), timed) for i in range(40)]
    count(run, export("large.csv", slice(None), timed=timed), *others)
    assert count(run, export("small.csv", slice(1234, 1274), timed=timed)) == 5000 + 1600


def test_a_wide_rolling_export_resumes_by_its_few_marks(run):
    values = np.random.default_rng(0).normal(size=(300, 20_000)).astype(np.float32)
    for rows in slice(200), slice(90, 300):
        np.save("a.npy", values[rows])
        assert count(run, "a.npy", "-k", 1) == rows.stop


def test_a_file_that_falls_between_two_marks_is_refused(run, monkeypatch):
    monkeypatch.setattr("eigenstream.runtime.resume.record.MAX_MARKS", 16)
    monkeypatch.setattr("eigenstream.runtime.resume.bookmark.MOST_HASHED", 1000)
    learnt(run, export("a.csv", slice(None)))
    assert "times alone. New rows may" in run("track", export("b.csv", slice(9, 99)), *RESUME).err


def fleet(order):
    """Three machines' 300 minutes, in that order. The index is the minute."""
    times = pd.date_range("2025-03-01", periods=300, freq="min")
    parts = [
        pd.DataFrame(readings(300, seed)).add_prefix("s").assign(time=times, unit=unit)
        for seed, unit in enumerate("ABC")
    ]
    return pd.concat(parts).sample(frac=1, random_state=len(order)).sort_values(order)


@pytest.mark.parametrize("order", [["unit", "time"], ["time"]])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("index < 200", "index >= 0"),
        ("index < 200", "index >= 100"),
        ("index < 200", "index >= 199"),
        ("index < 200 and unit != 'B'", "index >= 0"),
        ("index >= 0", "unit == 'B'"),
    ],
)
def test_a_fleets_exports_give_each_row_once_in_any_order(run, order, first, second):
    fleet(["time", "unit"] if len(order) == 1 else order).query(first).to_csv("a.csv", index=False)
    fleet(order).query(second).to_csv("b.csv", index=False)
    for name in ("a.csv", "b.csv", "b.csv"):
        assert run("track", name, "--by", "unit", *RESUME).status == 0
    model = eigenstream.load("m.npz")
    for seed, unit in enumerate("ABC"):
        assert model[unit].n_samples_seen_ == 300
        np.testing.assert_allclose(model[unit].mean_, readings(300, seed).mean(axis=0))


@pytest.mark.parametrize("options", [[], ["--overlap", "skip"]])
def test_a_fleets_export_may_grow_for_many_days(run, options):
    for stop in range(25, 301, 25):
        fleet(["unit", "time"]).query(f"index < {stop}").to_csv("a.csv", index=False)
        assert run("track", "a.csv", "--by", "unit", *RESUME, *options).status == 0
    assert eigenstream.load("m.npz").n_samples_seen_ == 900


@pytest.mark.parametrize("order", [["unit", "time"], ["time"]])
def test_a_fleets_export_may_repeat_an_hour(run, order):
    for rows in fleet(["time", "unit"]).query("index < 250"), fleet(order):
        rows.loc[rows.index >= 120, "time"] -= pd.Timedelta("1h")
        rows.to_csv("a.csv", index=False)
        assert run("track", "a.csv", "--by", "unit", *RESUME).status == 0
    assert eigenstream.load("m.npz").n_samples_seen_ == 900


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M", "%m/%d/%Y %H:%M", "%d.%m.%Y %H:%M"]
)
def test_a_fleets_export_in_another_order_and_spelling_is_learnt_once_or_refused(run, spelling):
    fleet(["time"]).query("index < 200").to_parquet("a.parquet", index=False)
    run("track", "a.parquet", "--by", "unit", *RESUME)
    later = fleet(["unit", "time"])
    later.query("index >= 100").to_csv("b.csv", index=False, date_format=spelling)
    result = run("track", "b.csv", "--by", "unit", *RESUME)
    if not spelling.startswith("%Y"):
        assert "Export only the rows that came after" in result.err
        later.query("index >= 200").to_csv("b.csv", index=False, date_format=spelling)
        run("track", "b.csv", "--by", "unit", *RESUME)
    assert eigenstream.load("m.npz").n_samples_seen_ == 900


@pytest.mark.parametrize("start", [0, 1])
def test_a_workbook_that_gives_midnight_as_a_date_is_known_again(run, start):
    times = pd.date_range("2024-10-01", periods=300, freq="h", name="time")
    rows = pd.DataFrame(X[:300] / 7, times).add_prefix("s")[start:]
    rows[:200].to_excel("a.xlsx")
    rows.to_csv("b.csv")
    assert learnt(run, "a.xlsx", "b.csv") == len(rows)


def test_to_skip_a_fleets_revised_rows_loses_no_new_one(run):
    rows = fleet(["unit", "time"])
    rows.query("index < 200").to_csv("a.csv", index=False)
    run("track", "a.csv", "--by", "unit", *RESUME)
    rows.loc[150, "s0"] += 1
    rows.to_csv("a.csv", index=False)
    assert "Add --overlap skip" in run("track", "a.csv", "--by", "unit", *RESUME).err
    run("track", "a.csv", "--by", "unit", *RESUME, "--overlap", "skip")
    assert eigenstream.load("m.npz").n_samples_seen_ == 900


def test_rows_that_came_late_are_learnt_and_a_thinned_copy_is_not(run):
    assert learnt(run, export("a.csv", np.r_[:1500, 1550:2000])) == 1950
    assert learnt(run, export("b.csv", slice(1000, 3000))) == 3000
    assert learnt(run, export("c.csv", slice(0, 3000, 5))) == 3000
    np.testing.assert_allclose(eigenstream.load("m.npz").mean_, X[:3000].mean(axis=0), atol=1e-4)


@pytest.mark.parametrize("overlap", [1, 5, 15])
def test_a_short_untimed_overlap_is_learnt_once_or_refused(run, overlap):
    learnt(run, export("a.csv", slice(2000), timed=False))
    later = export("b.csv", slice(2000 - overlap, 3000), timed=False)
    assert run("track", later, *RESUME).status == (2 if overlap * X.shape[1] < 48 else 0)
    assert count(run, later, "--overlap", "skip") == 3000


def test_single_precision_readings_are_known_again_as_text(run):
    np.save("a.npy", X[:2000].round(3).astype(np.float32))
    np.savetxt("b.csv", X[1000:3000].round(3), "%.3f", ",")
    assert learnt(run, "a.npy", "b.csv") == 3000


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("start", [1000, 1980])
def test_a_parquet_file_is_known_again_as_text(run, dtype, start):
    rows = pd.read_csv(export("a.csv", slice(2000)), parse_dates=["time"], index_col="time")
    rows.astype(dtype).reset_index().to_parquet("a.parquet")
    assert learnt(run, "a.parquet", export("b.csv", slice(start, 3000))) == 3000


def test_a_log_whose_last_average_was_revised_carries_on(run):
    partial = X[:2000].copy()
    partial[-1] += 0.1
    learnt(run, export("a.csv", slice(None), partial))
    assert "row 2,000 has changed" in run("track", export("a.csv", slice(3000)), *RESUME).err
    assert eigenstream.load("m.npz").n_samples_seen_ == 3000


def test_a_model_without_its_hidden_file_goes_by_its_last_row(run):
    learnt(run, export("a.csv", slice(2000)))
    Path(".m.npz.sqlite").unlink()
    assert "--overlap" in run("track", export("b.csv", slice(900, 3000), decimals=2), *RESUME).err
    assert learnt(run, export("b.csv", slice(900, 3000))) == 3000


def test_a_model_without_its_hidden_file_drops_no_row_that_came_late(run):
    signed, plain = X.copy(), X.copy()
    signed[700, 0], plain[700, 0] = -0.0, 0.0
    learnt(run, export("a.csv", np.r_[500:1500, 1550:2000], signed))
    Path(".m.npz.sqlite").unlink()
    for options in [], ["--overlap", "skip"]:
        late = export("b.csv", slice(500, 3000))
        assert "cannot be passed over" in run("track", late, *RESUME, *options).err
    assert learnt(run, export("b.csv", np.r_[:1500, 1550:3000], plain)) == 2950


def test_a_rolling_export_may_lack_a_slow_tags_first_readings(run):
    learnt(run, export("a.csv", slice(2000)))
    later = X.copy()
    later[900:930, 2] = np.nan
    assert learnt(run, export("b.csv", slice(900, 3000), later)) == 3000


def test_a_damaged_hidden_file_is_named(run):
    Path("a.csv").write_text(csv_text(X[:50]))
    learnt(run, "a.csv")
    Path(".m.npz.sqlite").write_text("not a database " * 99)
    status, _, err = run("track", "a.csv", *RESUME)
    assert (status, ".m.npz.sqlite is damaged" in err) == (2, True)


@settings(max_examples=25, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 49), st.integers(1, 30)), min_size=2, max_size=6))
def test_any_exports_of_one_stream_give_each_row_once(tmp_path_factory, spans):
    folder, wanted = tmp_path_factory.mktemp("exports"), np.zeros(len(X), bool)
    for number, (start, length) in enumerate(spans):
        np.save(folder / f"{number}.npy", X[(rows := slice(100 * start, 100 * (start + length)))])
        wanted[rows] = True
    model = runtime.track(runtime.TrackOptions(sources=[folder / "*.npy"])).model
    assert model.n_samples_seen_ == wanted.sum()
    np.testing.assert_allclose(model.mean_, X[wanted].mean(axis=0))


def test_the_checksums_that_models_hold_never_change():
    (bookmark := Bookmark("a")).advance(Batch(np.arange(12.0).reshape(4, 3) / 7))
    assert bookmark.identity == "935194390-4-12023373020334670211-13827337598778100005"


@settings(max_examples=15, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 999), st.floats(0.01, 1)), min_size=2, max_size=4))
def test_any_choice_of_a_fleets_rows_gives_each_once(tmp_path_factory, draws):
    folder, rows = tmp_path_factory.mktemp("exports"), fleet(["time"])
    exports = [rows.sample(frac=share, random_state=seed) for seed, share in draws]
    for number, chosen in enumerate(exports):
        chosen.sort_values("time").to_parquet(folder / f"{number}.parquet", index=False)
    options = runtime.TrackOptions(sources=[folder / "*.parquet"], reading=ReadOptions(by="unit"))
    model = runtime.track(options).model
    for unit, own in pd.concat(exports).drop_duplicates().groupby("unit"):
        assert model[unit].n_samples_seen_ == len(own)


@settings(max_examples=15, deadline=None)
@given(
    st.lists(st.sampled_from([("unit", "time"), ("time",)]), min_size=2, max_size=2),
    st.sampled_from(["index < 200", "index < 200 and unit != 'B'", "index < 200 and index != 150"]),
    st.sampled_from([0, 100, 199]),
    st.sampled_from(["as it was", "rounded", "revised", "spelt otherwise", "untimed"]),
    st.sampled_from([500, 2**24]),
    st.sampled_from([600, 2**20]),
)
def test_no_remedy_drops_a_new_row(tmp_path_factory, orders, learnt, start, change, most, part):
    folder = tmp_path_factory.mktemp("exports")
    first = fleet(list(orders[0])).query(learnt)
    second = fleet(list(orders[1])).query(f"index >= {start}")
    wanted = pd.concat([first, second]).drop_duplicates().groupby("unit").size()
    if change == "rounded":
        second = second.round({f"s{channel}": 2 for channel in range(6)})
    second.loc[second.index == 170, "s0"] += change == "revised"
    columns = first.columns.drop(["time"] * (change == "untimed"))
    first[columns].to_csv(folder / "a.csv", index=False)
    spelling = "%d.%m.%Y %H:%M" if change == "spelt otherwise" else None
    second[columns].to_csv(folder / "b.csv", index=False, date_format=spelling)
    given = {"sources": [folder / "?.csv"], "reading": ReadOptions(by="unit")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("eigenstream.runtime.resume.bookmark.MOST_HASHED", most)
        patch.setattr("eigenstream.runtime.resume.record.MAX_MARKS", 128)
        patch.setattr("eigenstream.runtime.resume.learnt._PART_CELLS", part)
        is_comparable = most > 600 and change not in ("spelt otherwise", "untimed")
        try:
            model = runtime.track(runtime.TrackOptions(**given, overlap="skip")).model
        except ValueError as error:
            assert ("overlap='skip'" in str(error), is_comparable) == (False, False)  # noqa: PT017
            return
    seen = pd.Series({unit: model[unit].n_samples_seen_ for unit in "ABC"})
    assert (seen == wanted).all() if is_comparable else (seen >= wanted).all()


@pytest.mark.parametrize("order", [["unit", "time"], ["time"]])
def test_a_fleet_without_its_hidden_file_passes_over_no_new_row(run, order):
    line = ["track", "a.csv", "--by", "unit", *RESUME]
    fleet(order).query("index < 200 and unit != 'B'").to_csv("a.csv", index=False)
    run(*line)
    Path(".m.npz.sqlite").unlink()
    fleet(order).query("index >= 100").to_csv("a.csv", index=False)
    if order[0] == "unit":
        for options in [], ["--overlap", "skip"]:
            assert "cannot be passed over" in run(*line, *options).err
    else:
        run(*line)
        model = eigenstream.load("m.npz")
        assert [model[unit].n_samples_seen_ for unit in "ABC"] == [300, 200, 300]


def test_to_skip_a_revised_export_keeps_the_rows_that_came_late(run):
    learnt(run, export("a.csv", np.r_[:1500, 1550:2000]))
    revised = X.copy()
    revised[1200:1210] += 1
    export("b.csv", slice(1000, 3000), revised)
    assert "Add --overlap skip" in run("track", "b.csv", *RESUME).err
    assert count(run, "b.csv", "--overlap", "skip") == 3000


def test_a_file_past_the_limit_is_refused_and_may_be_skipped(run, monkeypatch):
    monkeypatch.setattr("eigenstream.runtime.resume.bookmark.MOST_HASHED", 1000)
    monkeypatch.setattr("eigenstream.runtime.resume.record.MAX_MARKS", 128)
    assert learnt(run, export("a.csv", slice(2000)), export("grown.csv", slice(3000))) == 3000
    assert "Add --overlap skip" in run("track", export("b.csv", slice(999, None)), *RESUME).err
    assert count(run, "b.csv", "--overlap", "skip") == 5000
