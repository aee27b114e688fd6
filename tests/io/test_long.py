import json
import re
from contextlib import ExitStack
from pathlib import Path
from threading import Event

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from eigenstream.io import Block, InputError, ReadOptions, Source, open_source
from eigenstream.io.arrow import from_texts
from eigenstream.io.pivot import rule as pivot
from eigenstream.io.pivot import sorting, stream
from eigenstream.io.readers import delimited, lines
from eigenstream.io.schema.guess import LongTable
from tests.io.reading import as_advised, read

TAGS = ["flow", "level", "speed"]
X = np.random.default_rng(0).normal(20, 1, (60, 3)).round(3)
TIMES = pd.date_range("2031-03-12 23:30", periods=len(X), freq="min")
WIDE = pd.DataFrame(X, columns=TAGS).assign(time=TIMES)
BY_TAG = WIDE.melt("time", var_name="tag")
BY_TIME = BY_TAG.sort_values("time", kind="stable")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "plant.csv"


def csv(frame, **options):
    return frame.to_csv(index=False, **options)


def seconds(rows):
    return "time,tag,value\n" + "".join(f"{t},{tag},{value}\n" for t, tag, value in rows)


@pytest.mark.parametrize(
    "order", [BY_TIME, BY_TAG, BY_TIME[::-1], BY_TAG.sample(frac=1, random_state=0)]
)
@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "jsonl"])
def test_any_order_and_format_gives_the_wide_table(tmp_path, order, suffix):
    path = tmp_path / f"plant.{suffix}"
    if suffix == "jsonl":
        order.to_json(path, orient="records", lines=True, date_format="iso")
    else:
        getattr(order, f"to_{suffix.replace('xlsx', 'excel')}")(path, index=False)
    table = read(path, expected=TAGS)
    assert_array_equal(table.values, X)
    assert table.times == list(map(str, TIMES))


@pytest.mark.parametrize(
    "frame",
    [
        BY_TAG.set_axis(["Zeit", "Messpunkt", "Wert"], axis=1),
        BY_TIME.set_axis(["when", "what", "amount"], axis=1),
        BY_TIME.assign(id=range(len(BY_TIME)), unit=BY_TIME.tag.str[:1], site="north"),
        BY_TIME.assign(intvalue=None, dataintegrity=192).rename(columns={"value": "floatvalue"}),
        BY_TIME.drop(columns="time"),
        BY_TAG.assign(c=192).set_axis(["Fecha", "Variable", "Valor", "Calidad"], axis=1),
        BY_TIME.assign(name="plc").rename(columns={"tag": "tags.id", "value": "fields.value"}),
        pd.DataFrame(
            {p: getattr(BY_TAG.time.dt, p) for p in ["year", "month", "day", "hour", "minute"]}
        ).join(BY_TAG[["tag", "value"]]),
        BY_TAG.assign(time=BY_TAG.time.dt.strftime("%H:%M"), date=BY_TAG.time.dt.date),
    ],
)
def test_the_columns_are_found(path, frame):
    table = read(path, csv(frame))
    assert table.columns == TAGS
    assert_array_equal(table.values, X)


@pytest.mark.parametrize("fields", [["load"], ["load", "heat"]])
def test_part_of_the_tag_may_first_change_far_down(path, fields):
    series = [(core, field) for core in ("c0", "c1") for field in fields]
    rows = [f"{t},{f},{c},{i}.5\n" for i, (c, f) in enumerate(series) for t in range(1500)]
    table = read(path, "_time,_field,core,_value\n" + "".join(rows))
    assert_array_equal(as_advised(path, "t,tag,core,value\n" + "".join(rows)).values, table.values)
    assert_array_equal(table.values, np.tile(np.arange(len(series)) + 0.5, (1500, 1)))


@pytest.mark.parametrize(
    ("header", "tags"),
    [
        ("time,point,value", ["N7:10", "N7:11"]),
        ("time,address,value", ["1/2/3", "1/2/4"]),
        ("time,sensor,value", ["28:12:AB:01", "28:12:AB:02"]),
        ("time,sensor,value", ["1", "2"]),
        ("time,param_code,value", ["60", "65"]),
        ("time,tag,pv", ["strokes", "turns"]),
    ],
)
def test_tags_and_values_that_look_like_something_else(path, header, tags):
    rows = [f"{t},{tag},{t + i}\n" for i, tag in enumerate(tags) for t in range(1500)]
    table = read(path, header + "\n" + "".join(rows))
    assert table.columns == tags
    assert_array_equal(table.values, np.add.outer(range(1500), [0, 1]))


@pytest.mark.parametrize("name", ["state", "value"])
def test_the_first_tag_may_hold_only_words(path, name):
    words = pd.DataFrame({"time": TIMES.repeat(25), "tag": "door", "value": ["on", "off"] * 750})
    frame = pd.concat([words, BY_TAG]).rename(columns={"value": name})
    assert_array_equal(read(path, csv(frame)).values, X)


def test_topics_and_payloads_with_no_header_or_time(path):
    assert_array_equal(read(path, csv(BY_TIME[["tag", "value"]], header=False, sep=" ")).values, X)


def test_valid_readings_may_be_the_fewer(path):
    table = read(path, csv(BY_TAG.assign(valid=[1, 0, 0] * 60)))
    assert_array_equal(table.values[::3], X[::3])
    assert table.gaps == 120


def test_a_remark_that_changes_far_down_is_no_part_of_the_tag(path):
    rows = [
        f"{t},{tag},{'auto' if t < 1200 else 'hand'},1.5\n" for tag in TAGS for t in range(1500)
    ]
    assert read(path, "time,tag,mode,value\n" + "".join(rows)).columns == TAGS


@pytest.mark.parametrize(("label", "sensors"), [("type", ["value"]), ("name", ["flow", "value"])])
def test_a_recipe_is_no_tag(path, label, sensors):
    frame = WIDE.assign(value=X[:, 1], **{label: np.repeat(["heat", "cool", "heat"], 20)})
    assert read(path, csv(frame[["time", label, *sensors]])).columns == sensors


def test_several_columns_of_values_are_refused_until_one_is_named(path):
    frame = BY_TIME.rename(columns={"value": "avg"}).assign(peak=BY_TIME.value + 1)
    assert_array_equal(as_advised(path, csv(frame)).values, X)


def test_a_tag_that_is_in_nearly_every_scan_is_a_gap_where_it_is_absent(path):
    frame = BY_TAG.drop([3, 70, 71])
    assert_array_equal(read(path, csv(frame)).values, frame.pivot(index="time", columns="tag"))
    assert read(path, stale="5min").gaps == 0


def test_a_tag_that_is_only_ever_bad_is_left_out(path):
    text = csv(BY_TIME.assign(validity=1)) + "2031-03-13 00:10:30,$OFF$,0,2\n"
    assert_array_equal(read(path, text).values, X)


@pytest.mark.parametrize(("spelling", "step"), [("%Y%m%d", "1D"), ("%Y%m%d%H", "1h")])
def test_packed_dates_are_dates(path, spelling, step):
    times = pd.date_range("2031-01-30", periods=len(X), freq=step)
    table = read(path, csv(BY_TAG.assign(time=[*times.strftime(spelling)] * 3)))
    assert table.times == list(map(str, times))


@pytest.mark.parametrize("separator", [";", "\t"])
def test_decimal_commas_padded_quotes_and_totals(path, separator):
    text = csv(BY_TAG[["tag", "time", "value"]], sep=separator, decimal=",", quoting=2)
    text = re.sub(r'"(\d+,\d+)"', r"\1", text) + separator.join(["Total", "", "3,5\n"])
    assert_array_equal(read(path, text).values, X)
    assert_array_equal(read(path, text.replace(";", "; ").replace(",", ".")).values, X)


@pytest.mark.parametrize("order", [BY_TIME, BY_TAG])
def test_no_header_and_numbered_tags(path, order):
    assert_array_equal(read(path, csv(order, header=False)).values, X)
    numbered = order.assign(tag=order.tag.map({"flow": 7, "level": 12, "speed": 9}))
    table = read(path, csv(numbered.rename(columns={"tag": "sensor_id"})))
    assert table.columns == ["7", "12", "9"]
    assert_array_equal(table.values, X)
    if order is BY_TIME:
        assert_array_equal(
            as_advised(path, csv(numbered.set_axis(["t", "p", "x"], axis=1))).values, X
        )
        assert_array_equal(as_advised(path, csv(numbered, header=False)).values, X)
    table = read(path, csv(numbered.set_axis(["time", "p", "x"], axis=1)), long="p,x")
    assert_array_equal(table.values, X)


@pytest.mark.parametrize(
    "spelling",
    [
        "%d.%m.%Y %H:%M",
        "%d/%m/%y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d-%b-%y %H:%M:%S.%f",
        "%a, %B %d, %Y %H:%M",
        "%Y/%m/%d %H:%M:%S",
        "%Y%m%d%H%M%S",
    ],
)
def test_times_in_any_spelling(path, spelling):
    assert read(path, csv(BY_TAG, date_format=spelling)).times == list(map(str, TIMES))


def test_days_and_months_are_told_by_the_whole_file(path, monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 200)
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 200)
    early = BY_TIME.assign(time=BY_TIME.time - pd.Timedelta(days=8))
    table = read(path, csv(early, date_format="%d/%m/%Y %H:%M"))
    assert (table.times[0], table.times[-1]) == ("2031-03-04 23:30:00", "2031-03-05 00:29:00")
    assert "dmy" in table.notes[-1]


def test_offsets_put_the_repeated_hour_in_order(path):
    times = pd.date_range("2031-10-26 00:30Z", periods=len(X), freq="min").tz_convert("CET")
    table = read(path, csv(WIDE.assign(time=times).melt("time", var_name="tag")))
    assert_array_equal(table.values, X)
    assert table.times[0] == "2031-10-26T00:30:00Z"


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (192, 0),
        (192, 24),
        (0, 0x80340000),
        ("Good", "Bad (comm)"),
        (True, False),
        ("No Error", "CommError"),
        ("Default", "Bad"),
        ("OK", "NOK"),
    ],
)
def test_bad_quality_is_a_gap(path, good, bad):
    is_bad = np.arange(X.size) % 31 == 0
    table = read(path, csv(BY_TIME.assign(quality=np.where(is_bad, bad, good))))
    assert_array_equal(table.values, np.where(is_bad.reshape(X.shape), np.nan, X))
    assert_array_equal(read(path, exclude=["quality"]).values, X)
    assert any("bad quality" in note and note.endswith(": 6.") for note in table.notes)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("quality", 1, 0),
        ("status", 0, 1),
        ("status", 200, 1),
        ("quality", "G", "B"),
        ("quality", "Good", "Override"),
        ("status", "Normal", "High fault"),
    ],
)
@pytest.mark.parametrize("share", [0.1, 0.59])
def test_codes_of_no_standard_need_the_user(path, name, good, bad, share):
    is_bad = np.random.default_rng(0).random(X.shape) < share
    text = csv(BY_TIME.assign(**{name: np.where(is_bad.ravel(), bad, good)}))
    assert_array_equal(as_advised(path, text, choice=-1).values, X)
    assert_array_equal(read(path, good=str(good)).values, np.where(is_bad, np.nan, X))


def melted(times, **options):
    return csv(WIDE.assign(time=times).melt("time", var_name="tag"), **options)


def interleaved(times):
    return seconds((t, tag, x) for t, row in zip(times, X) for tag, x in zip(TAGS, row))  # noqa: B905


@pytest.mark.parametrize("order", [melted, interleaved])
@pytest.mark.parametrize("step", ["3min", "7min", "1h"])
def test_the_hour_that_repeats_in_autumn_is_in_order_or_refused(path, order, step):
    times = pd.date_range("2031-10-25 23:30Z", periods=len(X), freq=step)
    local = times.tz_convert("Europe/Berlin")
    table = read(path, order(local.strftime("%d.%m.%Y %H:%M %Z")))
    assert_array_equal(table.values, X)
    assert table.times == list(times.strftime("%FT%TZ"))
    with pytest.raises(InputError, match=r"local time.*offsets"):
        read(path, order(local.strftime("%F %T")))


@pytest.mark.parametrize("order", [melted, interleaved])
@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2031-03-12 22:00", periods=60, freq="8min"),
        pd.date_range("2031-03-12 06:00", periods=60, freq="1h"),
        pd.date_range("2031-03-12 00:00", periods=60, freq="24min"),
        pd.date_range("2031-03-12 08:00", periods=30, freq="10min").append(
            pd.date_range("2031-03-13 08:00", periods=30, freq="10min")
        ),
    ],
    ids=["night shift", "three days", "one whole day", "two day shifts"],
)
def test_times_without_dates_keep_their_order(path, order, times):
    table = read(path, order(times.strftime("%T")))
    assert_array_equal(table.values, X)
    assert table.times == list(times.strftime("%T"))


@pytest.mark.parametrize("spelling", ["%y-%m-%d", "%d/%m/%y", "%m/%d/%y", "%d/%m/%Y", "%m/%d/%Y"])
@pytest.mark.parametrize("start", ["2026-03-31", "1999-12-31", "2024-02-01", "2011-11-12"])
@pytest.mark.parametrize("step", ["1min", "1h", "1D", "MS"])
def test_dates_are_right_or_refused(path, spelling, start, step):
    times = pd.date_range(start, periods=len(X), freq=step)
    text, order = (
        melted(times.strftime(f"{spelling} %H:%M")),
        re.sub("[^dmy]", "", spelling.lower()),
    )
    try:
        table = read(path, text)
    except InputError as refusal:
        assert "`dates=" in str(refusal)  # noqa: PT017
        assert step in ("1min", "MS")  # within one day, or one day of each month
        table = read(path, dates=order)
    assert table.times == list(map(str, times))


def test_dots_do_not_put_the_day_first_if_the_dates_would_leap(path):
    times = pd.date_range("2026-03-30 20:00", periods=len(X), freq="h")
    assert as_advised(path, melted(times.strftime("%y.%m.%d %H:%M"))).times == list(map(str, times))
    assert read(path, melted(times.strftime("%d.%m.%y %H:%M"))).times == list(map(str, times))


@pytest.mark.parametrize("order", [melted, interleaved])
@pytest.mark.parametrize(
    ("start", "zone"),
    [("1995-09-23 23:30Z", "Europe/Berlin"), ("2026-04-05 01:30Z", "Chile/Continental")],
)
def test_clocks_go_back_on_other_nights_too(path, order, start, zone):
    times = pd.date_range(start, periods=len(X), freq="7min").tz_convert(zone)
    with pytest.raises(InputError, match="as local time does"):
        read(path, order(times.strftime("%F %T")))


@pytest.mark.parametrize("order", [melted, interleaved])
def test_two_short_runs_without_dates_are_not_shuffled_together(path, order):
    times = [f"08:{minute:02}:{second}" for second in ("00", "20") for minute in range(30)]
    with pytest.raises(InputError, match="goes back to 08:00:20, which may be on the next day"):
        read(path, order(times))


@pytest.mark.parametrize("spelling", ["%T", "%F %T"])
@pytest.mark.parametrize("by", ["device", None])
def test_the_time_may_start_again_with_the_next_machine(path, spelling, by):
    night = BY_TIME.assign(time=(BY_TIME.time + pd.Timedelta("150min")).dt.strftime(spelling))
    text = csv(pd.concat([night.assign(device="p1"), night.assign(device="p2")]))
    assert_array_equal(read(path, text, by=by).values.reshape(60, 6), np.hstack([X, X]))


def test_a_reading_that_is_a_little_late_at_night_is_put_in_its_place(path):
    frame = BY_TAG.iloc[[*range(40), 41, 40, *range(42, 180)]]
    assert_array_equal(read(path, csv(frame)).values, X)


def test_a_status_may_be_the_state_of_the_machine(path):
    assert_array_equal(read(path, csv(BY_TIME.assign(status=["run", "idle"] * 90))).values, X)


def test_a_tag_that_reports_seldom_is_not_reordered_in_autumn(path):
    stamps = ["00:10", "00:50", "01:20", "02:40", "02:25", "03:30", "04:00", "05:00"]
    with pytest.raises(InputError, match="goes back to 2031-10-26 02:25"):
        read(path, seconds((f"2031-10-26 {t}", "flow", i + 0.5) for i, t in enumerate(stamps)))


@pytest.mark.parametrize("lag", [0, 0.3])
def test_tags_that_speed_up_lose_no_reading(path, monkeypatch, lag):
    monkeypatch.setattr(sorting, "BATCH", 60)
    monkeypatch.setattr(sorting, "_PAGE", 10)
    times = np.append(np.arange(30) * 10, 300 + np.arange(30))[:, None]
    times = times + lag * np.arange(3) * np.where(times < 300, 10, 1)
    table = read(path, seconds(zip(times.round(1).flat, TAGS * 60, X.flat, strict=True)))
    assert_array_equal(table.values, X)


@pytest.mark.parametrize("lag", [0, 0.3])
def test_each_machine_has_its_own_spacing(path, lag):
    rows = [
        f"{step * (t + lag * i):.1f},m{step},{tag},{X[t, i]}\n"
        for step in (1, 10)
        for t in range(60)
        for i, tag in enumerate(TAGS)
    ]
    table = read(path, "time,device,tag,value\n" + "".join(rows), by="device")
    for key in ("m1", "m10"):
        assert_array_equal(table.values[np.array(table.keys) == key], X)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sets(st.tuples(st.integers(0, 300), st.sampled_from(TAGS)), min_size=1))
def test_every_reading_is_in_a_row_and_in_order(tmp_path_factory, readings):
    rows = [(time, tag, time + 0.5) for time, tag in readings]
    table = read(tmp_path_factory.mktemp("t") / "t.csv", seconds(rows), long="tag,value")
    for tag, column in zip(table.columns, table.values.T, strict=True):
        assert list(dict.fromkeys(column[np.isfinite(column)])) == sorted(
            value for _, own, value in rows if own == tag
        )


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, 9), max_size=20), max_size=9))
def test_merging_from_the_disk_is_a_stable_sort(pieces):
    readings = np.zeros(sum(map(len, pieces)), pivot.READING)
    readings["time"], readings["value"] = sum(pieces, []), range(len(readings))  # noqa: RUF017
    with pytest.MonkeyPatch.context() as patch, ExitStack() as resources:
        patch.setattr(sorting, "BATCH", 7)
        patch.setattr(sorting, "_PAGE", 3)
        merged = sorting.SortedReadings(resources)
        for piece in np.split(readings, np.cumsum(list(map(len, pieces)), dtype=int)):
            merged.add(piece)
        for _ in range(2):
            assert_array_equal(np.concatenate(list(merged)), np.sort(readings))


@pytest.mark.parametrize("every", [None, "1s"])
def test_jitter_does_not_split_a_scan(path, every):
    times = 1000 + np.arange(60)[:, None] + np.random.default_rng(1).uniform(-0.1, 0.1, X.shape)
    rows = zip(times.round(3).flat, TAGS * 60, X.flat, strict=True)
    assert_array_equal(read(path, seconds(rows), every=every).values, X)


def test_every_keeps_the_last_reading_of_each_interval(path):
    table = read(path, csv(BY_TAG), every="10min")
    assert_array_equal(table.values, X[9::10])
    assert table.times == list(map(str, TIMES[::10]))
    assert_array_equal(read(path, every="30s").values, X.repeat(2, axis=0)[:-1])


def test_tags_that_report_changes_are_held(path):
    steps = (np.random.default_rng(2).random((400, 3)) < [0.3, 0.3, 0.01]).cumsum(axis=0) + 0.5
    steps[-1, 0] += 1
    changed = np.diff(steps, axis=0, prepend=-1) != 0
    table = read(path, seconds((t, TAGS[i], steps[t, i]) for t, i in np.argwhere(changed)))
    assert_array_equal(table.values, steps)
    assert "a row every 1s" in table.notes[0]


def test_a_slow_tag_is_held_and_a_silent_one_goes_stale(path):
    present = np.ones(X.shape, bool)
    present[20:40, 0], present[:, 2] = False, np.arange(60) % 10 == 0
    rows = seconds((t, TAGS[i], X[t, i]) for t, i in np.argwhere(present))
    held = pd.DataFrame(np.where(present, X, np.nan))
    assert_array_equal(read(path, rows).values.T, [held[0], held[1], held[2].ffill()])
    on_a_grid = [held[0].ffill(limit=10), held[1], held[2].ffill()]
    assert_array_equal(read(path, every="1s").values.T, on_a_grid)
    assert_array_equal(read(path, stale="2s").values, held.ffill(limit=2))


def test_a_wrong_clock_does_not_make_a_billion_rows(path):
    rows = [
        (0, "flow", 1.5),
        *((1_900_000_000 + t, tag, t + 0.5) for t in range(9) for tag in TAGS),
    ]
    table = read(path, seconds(rows), every=1)
    assert table.rows == 10
    assert "Rows not made" in table.notes[-1]


def test_tags_are_chosen_like_columns(path):
    states = pd.DataFrame({"time": TIMES, "tag": "mode", "value": "auto"})
    table = read(path, csv(pd.concat([BY_TAG, states])), exclude=["l*"])
    assert table.columns == ["flow", "speed"]
    assert (table.left_out["mode"], table.left_out["level"]) == ("no numbers", "excluded")
    assert_array_equal(read(path, columns=["speed", "flow"]).values, X[:, [2, 0]])
    assert_array_equal(read(path, expected=["flow", "gone"]).values[:, 1], np.full(60, np.nan))


@pytest.mark.parametrize("names", [["time", "mode", "flow"], ["time", "mode", "value"]])
def test_one_sensor_with_a_label_is_not_pivoted(path, names):
    rows = np.arange(3000)
    frame = pd.DataFrame({0: rows, 1: np.where(rows < 2000, "run", "stop"), 2: np.sin(rows)})
    assert read(path, csv(frame.set_axis(names, axis=1))).columns == names[-1:]


@pytest.mark.parametrize("step", [1, -1])
def test_the_second_tag_may_come_after_the_first_rows(path, step):
    wide = np.random.default_rng(3).normal(size=(1500, 2))
    rows = [(t, f"x{i}", wide[t, i]) for i in range(2) for t in range(1500)[::step]]
    assert_array_equal(
        as_advised(path, seconds(rows).replace("tag,value", "Kennung,Messung")).values, wide
    )


@pytest.mark.parametrize("header", ["time,device,temp", "time,sensor,value"])
def test_one_sensor_that_is_quicker_than_its_clock_loses_no_row(path, header):
    text = header + "\n" + "".join(f"{t // 6},p1,{x}\n" for t, x in enumerate(X[:, 0]))
    assert_array_equal(read(path, text).values, X[:, :1])


def test_a_name_that_only_late_rows_have_is_no_tag(path):
    rows = "".join(f"{t},{t % 7}.5,{'x' * (t > 1100)}\n" for t in range(1200))
    assert read(path, "time,value,name\n" + rows).rows == 1200


def test_readings_with_no_tag_are_reported(path):
    table = read(path, csv(BY_TIME) + "2031-03-13 00:10:00,,1.5\n")
    assert table.left_out[""] == "readings with no tag"


def test_one_tag_with_unreadable_times_can_be_read_as_it_stands(path):
    text = seconds((f"shift {t}", "flow", t % 3 + 0.5) for t in range(9))
    assert as_advised(path, text).rows == 9


def test_a_first_tag_of_words_and_an_array_of_readings(path):
    door = pd.DataFrame({"time": TIMES, "tag": "door", "value": "open"})
    frame = pd.concat([door] * 4 + [BY_TAG]).set_axis(
        ["last_changed", "entity_id", "state"], axis=1
    )
    assert_array_equal(read(path, csv(frame)).values, X)
    np.save(path := path.with_suffix(".npy"), [(t, i, x) for (t, i), x in np.ndenumerate(X)])
    assert_array_equal(read(path, long="2,3", time="1").values, X)


def test_each_machine_has_its_own_rows(path):
    other = BY_TAG.assign(device="007", value=-BY_TAG.value, time=BY_TAG.time + pd.Timedelta("7s"))
    table = read(path, csv(pd.concat([BY_TAG.assign(device="p1"), other])), by="device")
    assert table.columns == TAGS
    assert table.keys == ["p1", "007"] * 60
    assert_array_equal(table.values, np.hstack([X, -X]).reshape(-1, 3))
    table = read(path)
    assert table.source.machine_column == "device"
    assert table.columns[2:4] == ["p1.speed", "007.flow"]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (pd.concat([BY_TAG, BY_TAG.assign(value=1.5)]), {}, "tag and time of another"),
        (BY_TAG.drop(columns="time"), {}, "no time to match"),
        (BY_TIME.assign(time="soon"), {}, "which is no time"),
        (BY_TIME, {"every": "often"}, "no duration"),
        (BY_TIME, {"long": ["value"]}, "tags' column and then"),
        (WIDE, {"every": "1s"}, "does not apply"),
    ],
)
def test_refusals(path, frame, options, message):
    with pytest.raises(InputError, match=message):
        read(path, csv(frame), **options)


@pytest.mark.parametrize("order", [BY_TIME, BY_TAG])
def test_a_table_too_large_for_memory_leaves_nothing_to_clean_up(path, monkeypatch, order):
    monkeypatch.setattr(sorting, "BATCH", 50)
    monkeypatch.setattr(sorting, "_PAGE", 10)
    monkeypatch.setattr(pivot, "_WORTH_COMPILING", 1)
    monkeypatch.setattr("tempfile.tempdir", str(path.parent))
    assert_array_equal(read(path, csv(order)).values, X)
    with open_source(path):
        assert list(path.parent.iterdir()) == [path]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 30), st.sampled_from(TAGS), st.integers(0, 9)), min_size=1),
    st.sampled_from([1, 2, 5]),
)
def test_a_grid_agrees_with_pandas(tmp_path_factory, rows, hold):
    rows = sorted([(0, tag, 0) for tag in TAGS] + rows, key=lambda row: row[0])
    path = tmp_path_factory.mktemp("t") / "t.csv"
    table = read(path, seconds(rows), long="tag,value", every=1, stale=hold)
    last = pd.DataFrame(rows).pivot_table(2, 0, 1, "last").reindex(range(rows[-1][0] + 1))
    assert_array_equal(table.values, last.ffill(limit=hold).dropna(how="all"))


class Script(Source):
    """Live readings (time, tag, value), with a batch for every half second."""

    live, long, time_name = True, LongTable(["tag"]), "time"

    def __init__(self, batches, clock, **options):
        self._batches, self._clock = batches, clock
        super().__init__("script", ReadOptions(**options), None, Event())

    def _open(self):
        pass

    def _blocks(self):
        for batch in self._batches:
            self._clock.now += 500_000_000
            times, tags, values = zip(*batch, strict=True) if batch else ([], [], [])
            times = from_texts(["" if time is None else str(time) for time in times])
            yield Block(np.array(values, float).reshape(-1, 1), times, None, from_texts(tags))
        self._stop.set()


@pytest.fixture
def follow(monkeypatch):
    class Clock:
        now = 1_900_000_000 * 10**9
        time_ns = monotonic_ns = staticmethod(lambda: Clock.now)

    def follow(batches, **options):
        with stream.PivotedStream(Script(batches, Clock, **options)) as source:
            return np.vstack([block.values for block in source]), source

    monkeypatch.setattr(stream, "time", Clock)
    return follow


def scans(stamps, rows=X):
    return [
        [(t, *pair) for pair in zip(TAGS, row, strict=True)]
        for t, row in zip(stamps, rows, strict=False)
    ]


@pytest.mark.parametrize("stamps", [range(60), [None] * 60])
@pytest.mark.parametrize("size", [1, 2, 3, 50])
def test_a_restart_resumes_exactly(follow, stamps, size):
    readings = [reading for scan in scans(stamps) for reading in scan]
    batches = [readings[start : start + size] for start in range(0, len(readings), size)]
    cut = len(batches) // 2 + 1
    first, source = follow(batches[:cut], checkpoint="model.npz")
    state = json.loads(json.dumps(source.resume_state(), allow_nan=False))
    rest, _ = follow(batches[cut:], resume_state=state, expected=TAGS)
    assert_array_equal(np.vstack([first, rest]), X)


def test_a_stream_that_the_last_release_left_in_mid_scan_resumes(follow):
    state = json.loads((Path(__file__).parents[1] / "fixtures/format-2-pivot.json").read_text())
    batches = scans(range(60))[20:]
    del batches[0][0]
    assert_array_equal(follow(batches, resume_state=state, expected=TAGS)[0], X[20:])


def test_codes_of_no_standard_cost_a_live_source_no_reading(follow, monkeypatch):
    monkeypatch.setattr(Script, "long", LongTable(["tag"], quality="status"))
    batches = [[(t, f"{tag}\x1f{t // 50}", x) for t, tag, x in scan] for scan in scans(range(60))]
    values, source = follow(batches)
    assert_array_equal(values, X)
    assert any("`good=" in note for note in source.account.notes)


def test_late_readings_are_put_in_order_or_counted(follow):
    batches = scans(range(60))
    batches[21].append(batches[20].pop())  # half a second late
    batches[50].append(batches[40].pop())  # five seconds late
    values, source = follow(batches)
    expected = X.copy()
    expected[40, 2] = np.nan
    assert_array_equal(values, expected)
    assert source.account.events == {pivot.EVENTS[1]: 1}


def test_a_clock_that_is_set_back_is_followed(follow):
    values, source = follow(scans([*range(1000, 1030), *range(30)]))
    assert_array_equal(values, np.delete(X, 30, axis=0))
    assert source.account.events[pivot.EVENTS[4]] == 1


def test_the_wall_clock_makes_rows_while_nothing_arrives(follow):
    values, _ = follow([*scans([None] * 20), *[[]] * 20], every="500ms", checkpoint="model.npz")
    assert_array_equal(values, np.vstack([X[:20], [X[19]] * 10, np.full((9, 3), np.nan)]))


def test_an_unfinished_scan_does_not_wait_for_ever(follow):
    batches = [*scans(range(20)), [(20, "flow", 1.5), (20, "new", 1)], *[[]] * 8]
    values, source = follow(batches, checkpoint="model.npz")
    assert_array_equal(values[20:], [[1.5, np.nan, np.nan]])
    assert source.account.left_out == {"new": "absent from the first readings"}


def test_a_later_device_is_not_merged_into_the_first(follow, monkeypatch):
    monkeypatch.setattr(Script, "long", LongTable(["tag", "device"], machine="device"))
    batches = [[(t, "flow\x1fp1", t)] + [(t, "flow\x1fp2", -1)] * (t > 20) for t in range(30)]
    values, source = follow([*batches, [(30, "x" * 2000, 1)]])
    assert values.ravel().tolist() == list(range(30))
    assert (source.machine_column, list(source.account.left_out)) == ("device", ["p2.flow"])
    assert source.account.malformed == 1


@pytest.mark.parametrize(
    "header",
    ["time,id,v,amps", "time,device,value,amps", "time,type,amps,", "time,name,value,amps"],
)
def test_wide_tables_with_the_names_of_long_ones(path, header):
    names = ["a"] if "name" in header else ["a", "b"]
    last = "" if header.endswith(",") else "2.5"
    rows = "".join(f"{t},{names[t % len(names)]},{X[t, 0]},{last}\n" for t in range(60))
    assert read(path, f"{header}\n{rows}").columns == header.strip(",").split(",")[2:]


def test_a_restart_does_not_end_a_half_filled_row(follow):
    *whole, last = scans([None] * 21)
    _, source = follow([*whole, last[:1]], checkpoint="model.npz")
    follow([*scans([None] * 20)])  # time passes
    assert_array_equal(follow([[], last[1:]], resume_state=source.resume_state())[0], X[20:21])


@pytest.mark.parametrize("seed", range(12))
def test_rows_do_not_depend_on_blocks_or_on_compiling(path, monkeypatch, seed):
    random = np.random.default_rng(seed)
    times = random.choice([0.01, 1, 2, 50, 1e5], 200, p=[0.5, 0.3, 0.17, 0.02, 0.01]).cumsum()
    labels = {"device": random.choice(["p1", "p2"], 200), "tag": random.choice(TAGS, 200)}
    text = csv(pd.DataFrame({"time": times, **labels, "value": random.normal(size=200)}))
    options = {"by": "device", "every": ["1s", "7s"][seed % 2]}
    plain = read(path, text, **options)
    monkeypatch.setattr(pivot, "_WORTH_COMPILING", 1)
    monkeypatch.setattr(pivot, "BLOCK_VALUES", 30)
    cut = read(path, **options)
    assert_array_equal(cut.values, plain.values)
    assert (cut.times, cut.keys, set(cut.notes)) == (plain.times, plain.keys, set(plain.notes))


def test_tags_named_after_numbered_units_are_no_comments(tmp_path):
    tags = {"#1 pump": 20, "#2_boiler": 50, "flow": 8}
    lines = [
        f"{tag},2024-01-01 00:00:{t:02},{level + t % 3}"
        for t in range(40)
        for tag, level in tags.items()
    ]
    lines[60:60] = ["#1 pump was serviced, by day", "#12 Jan 2024,2024-01-01 00:00:20,7"]
    found = read(tmp_path / "a.csv", "\n".join(["tag,time,value", *lines, ""]))
    assert found.columns == list(tags)
    np.testing.assert_array_equal(found.values, np.add.outer(np.arange(40) % 3, [20, 50, 8]))
