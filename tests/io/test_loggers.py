"""Files in the shapes that loggers, historians and instruments write."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from eigenstream.io import InputError
from eigenstream.io.readers import lines, shapes
from tests.io.reading import as_advised, read

LOGGERS = Path(__file__).parents[1] / "fixtures" / "loggers"
MEANS = [20.12, 50.08, 8.06]
N = 300
ROWS = np.arange(N)
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(MEANS, 0.5, (N, 3)).round(2)
TIMES = pd.date_range("2031-12-31 21:00", periods=N, freq="10min")
UNIX = 1_930_000_000


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.csv"


@pytest.mark.parametrize(
    ("name", "rows", "means", "gaps"),
    [
        ("bare_nan.jsonl", 40, MEANS, 5),
        ("batched.jsonl", 40, MEANS[:2], 0),
        ("buoy_mm.txt", 40, [8.06, 1.25, 20.13], 26),
        ("filtered_index.csv", 40, MEANS, 0),
        ("grafana_long.csv", 40, MEANS, 0),
        ("historian_ids.csv", 40, MEANS, 0),
        ("id_value_list.jsonl", 40, MEANS, 5),
        ("influx_annotated.csv", 40, MEANS, 0),
        ("labview.lvm", 240, MEANS, 0),
        ("row_names.txt", 40, MEANS, 0),
        ("scope_increment.csv", 40, [20.13, 8.06], 0),
        ("scope_side_header.csv", 40, MEANS[:1], 0),
        ("second_epoch.txt", 40, MEANS, 0),
        ("sentinel.csv", 40, MEANS, 5),
        ("serial_labels.txt", 40, MEANS, 0),
        ("trailing_nul.jsonl", 40, MEANS, 0),
        ("unit_cycle.txt", 40, MEANS, 0),
        ("nul_run.csv", 40, [9.605, 50.085], 0),
        ("constant_id.csv", 40, [9.605, 50.085], 0),
        ("month_name.csv", 60, [19.832, 50.076, 8.185], 0),
        ("comma_space.csv", 60, [19.832, 50.076, 8.185], 0),
    ],
)
def test_logger_files(name, rows, means, gaps):
    table = read(LOGGERS / name)
    assert (table.rows, table.gaps, table.malformed) == (rows, gaps, 0)
    assert_allclose(np.nanmean(table.values, axis=0), means, atol=0.0051)


def test_refusals_name_the_cause_and_their_advice_works():
    with pytest.raises(InputError, match="is not text"):
        read(LOGGERS / "binary.tdms")
    with pytest.raises(InputError, match=r"line 1, .*`header=True`"):
        read(LOGGERS / "numeric_title_row.txt")
    values = read(LOGGERS / "numeric_title_row.txt", header=True).values
    assert_allclose(values.mean(axis=0), MEANS, atol=0.0051)
    assert read(LOGGERS / "labview.lvm", header=False).rows == 240


def test_a_last_line_that_ends_in_nan_is_whole():
    assert read(LOGGERS / "last_row_nan.csv").rows == 40


def test_a_power_cut_costs_only_the_line_that_it_cuts(path):
    table = read(path, "a,b\n1.5,2.5\n3." + "\0" * 4000 + "4.5,0.5\n2.5,1.5\n" + "\0" * 99)
    assert (table.values.tolist(), table.malformed) == ([[1.5, 2.5], [4.5, 0.5], [2.5, 1.5]], 1)


def test_on_and_off_are_numbers_in_a_column_of_nothing_else(path):
    values = read(LOGGERS / "on_off_named.csv", columns=["pump", "flow"]).values
    assert_allclose(values.mean(axis=0), [0.475, 9.605], atol=0.001)
    assert read(path, "a,b\n1.5,2\nOFF,3\n2.5,1\n").text_cells == {"OFF": 1}


def test_a_list_of_codes_in_a_column_that_starts_empty_is_text():
    table = read(LOGGERS / "late_list_cell.csv")
    assert (table.columns, table.left_out["status"][:4]) == (["flow", "level"], "text")


def test_an_id_that_alternates_names_machines():
    assert read(LOGGERS / "two_devices.jsonl").source.machine_column == "id"
    assert set(read(LOGGERS / "two_devices.jsonl", by="id").keys) == {"141", "62"}


def test_an_indented_document_is_read_as_on_one_line(path):
    indented = read(LOGGERS / "whole_document.json")
    flat = read(path, json.dumps(json.loads((LOGGERS / "whole_document.json").read_text())))
    assert (indented.rows, indented.times) == (40, flat.times)
    assert_array_equal(indented.values, flat.values)


CLOCKS = {
    "date parts": {
        "Y": TIMES.year,
        "M": TIMES.month,
        "D": TIMES.day,
        "h": TIMES.hour,
        "m": TIMES.minute,
    },
    "short year": {
        "yy": TIMES.year % 100,
        "mo": TIMES.month,
        "dd": TIMES.day,
        "hr": TIMES.hour,
        "mn": TIMES.minute,
    },
    "day first": {
        "dia": TIMES.day,
        "mes": TIMES.month,
        "ano": TIMES.year,
        "hora": TIMES.hour,
        "minuto": TIMES.minute,
    },
    "hourly": {"yr": 2031, "mo": 3, "da": 1 + ROWS // 24, "hr": ROWS % 24},
    "daily": {
        "yr": 2031,
        "mon": pd.date_range("2031", periods=N).month,
        "dy": pd.date_range("2031", periods=N).day,
    },
    "field logger": {
        "year": TIMES.year,
        "jday": TIMES.day_of_year,
        "clock": TIMES.hour * 100 + TIMES.minute,
    },
    "day of year": {
        "Year": TIMES.year,
        "DOY": TIMES.day_of_year,
        "Hr": TIMES.hour,
        "Min": TIMES.minute,
    },
    "half hours": {"Y": 2031, "M": 3, "D": 1 + ROWS // 48, "h": ROWS // 2 % 24, "m": ROWS % 2 * 30},
    "uneven seconds": {
        "Y": 2031,
        "M": 3,
        "D": 4,
        "h": 9,
        "m": ROWS // 150,
        "s": ROWS * 2 // 5 % 60,
    },
    "hourly hhmm": {"clock": (ROWS + 7) % 24 * 100},
    "hhmmss": {"gps": 100_000 + (ROWS * 7 // 60) * 100 + ROWS * 7 % 60},
    "packed date": {"stamp": TIMES.strftime("%Y%m%d%H%M")},
    "date and hhmm": {"d": TIMES.strftime("%Y%m%d"), "hm": TIMES.strftime("%H%M")},
    "unix ties": {"stamp": UNIX + ROWS // 7},
    "unix restart": {"stamp": UNIX * 1000 + ROWS % 170 * 250},
    "unix unset": {"rtc": np.where(ROWS < 20, ROWS * 5, UNIX + ROWS * 5)},
    "milliseconds": {"ms": (ROWS % 110 * 100 + RANDOM.integers(0, 9, N))},
    "seconds restart": {"Time [s]": ROWS % 110 / 4},
    "wrapping": {"pkt": (ROWS + 200) % 256},
    "lossy counter": {"pkt": RANDOM.choice([1, 2, 3], N, p=[0.9, 0.07, 0.03]).cumsum() % 128},
    "newest first": {name: getattr(TIMES[::-1], name) for name in ("year", "month", "day", "hour")},
    "one day": {"d": 20310304, "hm": 1000 + ROWS // 60 * 100 + ROWS % 60},
    "engine": {"engine": 1 + ROWS // 70, "cycle": 1 + ROWS % 70},
}


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("kind", CLOCKS)
def test_clocks_and_counters_are_not_sensors(path, kind, header):
    frame = pd.DataFrame(CLOCKS[kind], ROWS).assign(a=X[:, 0], b=X[:, 1], c=X[:, 2])
    try:
        table = read(path, frame.to_csv(index=False, header=header))
    except InputError:
        assert not header  # names say what the columns are
        assert as_advised(path).source.time_name
        assert_array_equal(as_advised(path, choice=1).values[:, -3:], X)
        return
    assert_array_equal(table.values, X)
    assert (table.source.machine_column is not None) == (kind == "engine")


@pytest.mark.parametrize("first", [{"a": 2000, "b": 3, "c": 4}, {"a": (20 + ROWS / 90).round(1)}])
def test_unnamed_settings_and_slow_sensors_are_no_clocks(path, first):
    frame = pd.DataFrame(first | {"x": X[:, 0]})
    assert_array_equal(read(path, frame.to_csv(index=False, header=False)).values, frame)


def test_the_parts_of_a_time_can_be_named(path):
    frame = pd.DataFrame(CLOCKS["date parts"]).assign(a=X[:, 0])
    table = as_advised(path, frame.to_csv(index=False, header=False))
    assert (table.columns, table.times) == (["6"], list(TIMES.strftime("%F %H:%M")))


SENSORS = {
    "HR": RANDOM.integers(55, 60, N),
    "DD": RANDOM.integers(0, 31, N),
    "mm": ROWS // 100,
    "count": RANDOM.poisson(20, N),
    "pump": ROWS // 50 % 2,
    "motor": RANDOM.integers(1400, 1500, N),
    "setpoint": 2031,
    "X_Axis": X[:, 0],
    "x_value": X[:, 0],
    "counter": RANDOM.poisson(20, N),
    "phase": ROWS % 4,
    "triangle": abs(ROWS % 40 - 20),
    "sawtooth": ROWS % 50 / 10,
    "total Wh": UNIX + RANDOM.poisson(1, N).cumsum(),
    "pulses": RANDOM.poisson(3, N).cumsum(),
    "cycle time": RANDOM.normal(30, 1, N),
    "value": RANDOM.normal(30, 1, N),
    "status": RANDOM.integers(0, 2, N),
    "humidity": np.minimum(RANDOM.integers(90, 110, N), 99),
    "hPa": RANDOM.integers(995, 1010, N),
    "rssi": RANDOM.integers(-127, -60, N),
    "vibration": np.where(ROWS == 99, -200, RANDOM.integers(-150, 150, N)),
    "flow": np.where(ROWS % 100 < 5, 0, X[:, 1]),
    "valve": np.where(ROWS % 100 > 94, 99, 0),
    "Ts": X[:, 0],
    "T_min": X[:, 0],
    "T_H": X[:, 0],
    "elapsed": X[:, 2],
    "T": 20 + ROWS // 3 / 8 + (ROWS > 150) * ROWS,
    "oven_temp": 20 + ROWS / 2,
    "energy_kwh": 1000 + ROWS,
    "pulse total": UNIX + 50 * ROWS,
    "target": 60 + ROWS // 70 * 10,
    "draught_sp": np.where(ROWS > 100, -200, -20),
    "id": RANDOM.integers(-90, 90, N),
    "overheating": np.where(ROWS > 200, ROWS - 180, 20 + ROWS % 3 * 2),
}


@pytest.mark.parametrize("name", SENSORS)
@pytest.mark.parametrize(
    "beside", [{}, {"time": TIMES}, {"hour": TIMES.hour, "minute": TIMES.minute}]
)
def test_sensors_that_look_like_something_else_are_kept(path, name, beside):
    frame = pd.DataFrame(beside | {name: SENSORS[name], "b": X[:, 1]})
    assert_array_equal(read(path, frame.to_csv(index=False)).values, frame[[name, "b"]])


@pytest.mark.parametrize(
    "columns",
    [
        {"time_ms": X[:, 2], "T_min": 5 + ROWS // 30},
        {"mem_used": UNIX + RANDOM.integers(1, 9000, N).cumsum()},
        {"mem_used": 5000 + 64 * ROWS},
        {"n_set": 2000, "gear": 3, "mode": 1, "fan": 2, "stage": 4},
    ],
)
def test_one_time_column_is_enough(path, columns):
    frame = pd.DataFrame(columns | {"time": TIMES, "b": X[:, 1]})
    assert read(path, frame.to_csv(index=False)).columns == [*columns, "b"]


@pytest.mark.parametrize("word", ["OFF", "<0.5", ""])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "jsonl"])
def test_a_channel_that_starts_with_many_words_is_kept(tmp_path, suffix, word):
    frame = pd.DataFrame({"a": [word] * 1100 + list(map(str, X[:, 0])), "b": 1.5})
    path = tmp_path / f"late.{suffix}"
    if suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{suffix.replace('xlsx', 'excel')}")(path, index=False)
    assert_array_equal(read(path).values[:, 0], [np.nan] * 1100 + list(X[:, 0]))
    assert read(path, expected=["a", "b"]).gaps == 1100


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_two_late_readings_outweigh_one_word(path, end):
    rows = ["a,b", *["auto,1.5"] * 1100, *["1.5,1.5", "2.5,1.5", "2.5,1.5"] * 50, ""]
    assert read(path, end.join(rows)).columns == ["a", "b"]


def test_numbers_beyond_the_head_in_a_column_of_words_are_not_dropped(path, monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 50)
    text = "a,b\n" + "OFF,1.5\n" * 3000 + "".join(f"{x},2.5\n" for x in X[:, 0])
    assert as_advised(path, text).columns == ["b"]
    assert_array_equal(read(path, columns=["a", "b"]).values[3000:, 0], X[:, 0])


@pytest.mark.parametrize(
    ("marker", "readings"),
    [
        (-9999, X[:, 0]),
        (-999.9, X[:, 0] - 20),
        (-200, RANDOM.integers(2, 1500, N)),
        (-127, X[:, 0]),
        (-9900, X[:, 0]),
        (99, X[:, 2]),
        (999, RANDOM.integers(0, 360, N)),
        (9999, X[:, 0] + 1000),
        (65535, RANDOM.integers(400, 900, N)),
        (9.9e37, X[:, 0]),
    ],
)
@pytest.mark.parametrize("share", [0.02, 0.9])
def test_markers_are_gaps(path, marker, readings, share):
    is_lost = np.random.default_rng(1).random(N) < share
    frame = pd.DataFrame({"a": np.where(is_lost, marker, readings), "b": X[:, 1]})
    settled = as_advised if is_lost[0] and 0 < marker < 9999 else read
    table = settled(path, frame.to_csv(index=False))
    assert_array_equal(table.values[:, 0], np.where(is_lost, np.nan, readings))
    assert table.markers == {str(marker): is_lost.sum()}
    assert_array_equal(read(path, na_values=()).values, frame)
    frame.astype("f4").to_parquet(path.with_suffix(".parquet"))
    assert settled(path.with_suffix(".parquet")).gaps == is_lost.sum()


def test_given_markers_replace_the_customary_ones(path):
    table = read(path, "a,b\n-1,kaputt\n-9999,kaputt\n2.5,4.5\n", na_values="-1,kaputt")
    assert_array_equal(table.values, [[np.nan, np.nan], [-9999, np.nan], [2.5, 4.5]])


def test_a_channel_that_is_mostly_words_is_kept(path):
    frame = pd.DataFrame({"a": np.where(ROWS % 20 == 19, X[:, 0], "hors service"), "b": X[:, 1]})
    assert read(path, frame.to_csv(index=False)).gaps_by_column == {"a": 285}


@pytest.mark.parametrize("index", [RANDOM.permutation(N), ROWS % 100, ROWS * 3 + ROWS % 2])
def test_indexes_are_left_out(path, index):
    frame = pd.DataFrame(X, index, ["a", "b", "c"])
    assert_array_equal(read(path, frame.to_csv()).values, X)
    assert_array_equal(read(path, pd.read_csv(path).to_csv()).values, X)
    assert_array_equal(read(path, frame.to_csv(index_label=False, sep=" ")).values, X)
    frame.rename_axis("place").to_parquet(path.with_suffix(".parquet"))
    assert_array_equal(read(path.with_suffix(".parquet")).values, X)


@pytest.mark.parametrize(
    ("head", "row"),
    [
        ("Rate,100,100,100\nGain,1,2,2\nX_Value,a,b,c,Comment\n", "{t},{},{},{}"),
        ("X,a,b,c,Start,Increment,\nSequence,Volt,Volt,Volt,-1e-3,5e-5\n", "{i},{},{},{},"),
        ("time,a,b,c\nrange,10,100,10\nunit,C,%,m/s\n", "{t},{},{},{}"),
        ("Model,X200\nPoints,300\n\nTIME,a,b,c\n", "{t},{},{},{}"),
        ("10:00:00.000 -> a,b,c\n", "10:00:01.{i:03} -> {},{},{}"),
        ("NULL. -999.25 : lost\n~A  DEPT a b c\n", "{t} {} {} {}"),
        ("who\tat\ta\tb\tc\n5s\t20d\t9n\t9n\t9n\n", "us\t2031-03-04 10:00\t{}\t{}\t{}"),
        ("Sensor ready\n", "a:{}\tb:{}\tc:{}"),
        ("", "10:00:00.{i:03} -> a = {} °C, b = {}%, c = {} m/s"),
        ("", "a: {}\nb: {}\nc: {}"),
        ("", "t={i},a={},b={},c={}"),
        (
            "",
            '{{"tags": [{{"id": "a", "v": {}}}, {{"id": "b", "v": {}}}, {{"id": "c", "v": {}}}]}}',
        ),
        (
            "",
            '[{{"name":"a","value":{}}}, {{"name":"b","value":{}}}, {{"name":"c","value":{}}}]',
        ),
        ("", '{{"d": {{"rows": [{{"ts": {i}, "a": {}, "b": {}, "c": {}}}]}}, "sent_time": 5}}'),
        ("", '{{"ts": {i}, "samples": [{{"a": {}, "b": {}, "c": {}}}]}}'),
        ("", '{{"t": [{t}], "a": [{}], "b": [{}], "c": [{}]}}\0'),
    ],
)
def test_headers_labels_and_records(path, head, row):
    text = head + "".join(row.format(*x, i=i, t=i / 100) + "\n" for i, x in enumerate(X))
    table = read(path, text)
    assert [name[-1] for name in table.columns] == ["a", "b", "c"]
    assert_array_equal(table.values, X)


@pytest.mark.parametrize("length", [3, 150])
@pytest.mark.parametrize("time", ["", "{}"])
def test_a_header_for_each_segment(path, length, time):
    head = (
        "Samples,3,3,3\nX0,0,0,0\nDelta_X,1,1,1\nGain,2,2,2\n***End_of_Header***\nX_Value,a,b,c\n"
    )
    rows = [
        head * (i % length == 0) + time.format(i / 8) + ",{},{},{}\n".format(*x)
        for i, x in enumerate(X)
    ]
    assert_array_equal(read(path, "".join(rows)).values, X)


@pytest.mark.parametrize(("count", "spelling"), [(3, "%F"), (4, "%F %H:00"), (5, "%F %H:%M")])
def test_date_parts_give_the_time(path, count, spelling):
    parts = ["year", "month", "day", "hour", "minute"][:count]
    frame = pd.DataFrame({part: getattr(TIMES, part) for part in parts}).assign(a=X[:, 0])
    assert read(path, frame.to_csv(index=False)).times == list(TIMES.strftime(spelling))


def test_more_clocks_and_settings_like_them(path):
    clocks = {"time": TIMES, "DOY": 89 + ROWS / 48, "Millitm": RANDOM.integers(0, 1000, N)}
    clocks["rpm_quality"] = np.where(ROWS % 50, 192, 0)
    settings = {"rpm": 2000, "gear": 1 + ROWS // 100, "load": ROWS % 100 // 2}
    assert read(path, pd.DataFrame(clocks | settings).to_csv(index=False)).columns == [*settings]


def test_cells_of_labelled_numbers_are_not_offered_as_columns(path):
    with pytest.raises(InputError, match="a cell of its own"):
        read(path, "".join(f"air,room=b2 t=2{i},rh=5{i} {UNIX + i}\n" for i in range(9)))


@pytest.mark.parametrize(
    "odd",
    [
        "",
        '{"time": 7, "unit": "p1", "a": 1, "b": 2}',
        '{"time": 7.5, "unit": "p1", "a": "Bad", "b": 2}',
        '{"time": 7.5, "a": NaN, "b": 12345678901234567890123}',
        '{"time": 7.5, "unit": "p1"}',
        '{"a": 1, "a": 2, "b": true}',
        '{"a": 1, "new": 2}',
        '{"a": 1} {"a": 2}',
        '{"a": 1e999, "b": -0}',
        '{"a": [1], "b": 2}',
        "null",
    ],
)
def test_json_is_read_alike_in_bulk_and_by_record(path, monkeypatch, odd):
    frame = pd.DataFrame({"time": ROWS + 0.5, "unit": "p1", "a": X[:, 0], "b": ROWS % 7 * 3})
    text = frame.to_json(orient="records", lines=True)
    bulk = read(path, text * 4 + odd + "\n" * bool(odd) + text, by="unit")
    monkeypatch.setattr(shapes.FlatRecords, "piece", lambda *chunk: None)
    single = read(path, by="unit")
    assert_array_equal(bulk.values, single.values)
    for name in ("times", "keys", "notes", "left_out", "text_cells"):
        assert getattr(bulk, name) == getattr(single, name)


def test_a_comment_that_only_some_rows_have(path):
    assert read(path, "a,b,Comment\n1.5,2.5,start\n" + "3.5,1.5\n0.5,2.5\n" * 9).rows == 19


def test_lists_of_readings_have_their_own_times_and_quality(path):
    def record(second, **values):
        items = [
            {"id": k, "v": v, "q": v > 0, "t": 1000 * (UNIX + second)} for k, v in values.items()
        ]
        return json.dumps({"timestamp": 1000 * (UNIX + 9), "values": items}) + "\n"

    table = read(path, record(0, a=1, b=2) + record(1, b=3) + record(2, b=4, a=-1))
    assert_array_equal(table.values, [[1, 2], [1, 3], [np.nan, 4]])


def test_c_spellings_of_nan_leave_strings_alone(path):
    table = read(
        path, '{"a nan": 1.5, "b": -nan}\n{"a nan": inf, "b": 2}\n{"a nan": 2, "b": ovf}\n'
    )
    assert table.gaps_by_column == {"a nan": 1, "b": 2}


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "jsonl"])
@pytest.mark.parametrize("machines", [["p1", "p2", "x"], [1, 2, 30]])
def test_machines_are_keys(tmp_path, suffix, machines):
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(time=ROWS // 3, unit=machines * 100)
    path = tmp_path / f"fleet.{suffix}"
    if suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{suffix.replace('xlsx', 'excel')}")(path, index=False)
    table = read(path, by="unit")
    assert table.keys == list(map(str, machines)) * 100
    assert_array_equal(table.values, X)
    table = read(path)
    assert (table.source.machine_column, table.columns) == ("unit", ["a", "b", "c"])
    assert "`by`" in table.left_out["unit"]
    assert read(path, exclude=["unit"]).source.machine_column is None


@pytest.mark.parametrize(("second", "column"), [("p2", "device"), ("p1", None)])
def test_a_second_machine_is_noticed_however_late(path, second, column):
    text = "device,a,b\n" + "p1,1.5,2.5\np1,2.5,0.5\n" * 2000 + f"{second},1.5,2.5\n"
    assert read(path, text).source.machine_column == column
