import numpy as np
import pytest

from eigenstream.io import InputError
from tests.io.reading import read

NOISE = [3.5, 1.25, 4.5, 1.5, 5.75, 9.25]
TABLE = "time,TI1,TI2,Flow Rate,anomaly\n10:00,1.5,2.5,3.5,0\n10:01,4.5,5.5,6.5,1\n"


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "plant.csv"
    path.write_text(TABLE)
    return path


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("Time (s)", NOISE, "a time column"),
        ("t", [0, 0.1, 0.25, 0.3, 0.5, 0.55], "a time column"),
        ("x", np.arange(6) / 10, "a time column"),
        ("stamp", 1_700_000_000_000 + np.array([0, 9, 21, 30, 44, 50]), "a time column"),
        ("Nr.", range(5, 11), "a row number"),
        ("Unnamed: 0", [0, 2, 3, 7, 8, 9], "a row number"),
        ("changepoint", [0.0] * 6, "a label"),
        ("faultNumber", [3] * 6, "a label"),
        ("mode", ["run"] * 6, "text, such as 'run'"),
        ("spare", [""] * 6, "no numbers"),
        ("T", NOISE, None),
        ("cycle time", NOISE, None),
        ("target", NOISE, None),
        ("valve", [0, 1, 1, 0, 0, 1], None),
        ("setpoint", [5] * 6, None),
        ("energy", np.cumsum(NOISE), None),
    ],
)
def test_what_is_taken_for_a_sensor(path, name, cells, reason):
    table = read(path, f"{name},b\n" + "".join(map("{},{}\n".format, cells, NOISE)))
    assert table.left_out.get(name) == reason
    assert (name in table.columns) == (reason is None)


def test_unix_times_in_any_column(path):
    rows = "".join(f"{x},{1_700_000_000 + i * i}\n" for i, x in enumerate(NOISE))
    assert read(path, "a,created\n" + rows).source.time_name == "created"


def test_date_and_time_of_day_are_joined(path):
    table = read(path, "Date,Time,a\n1/2/2024,10:00,1.5\n")
    assert (table.source.time_name, table.times) == ("Date Time", ["1/2/2024 10:00"])


def test_equal_names_are_told_apart(path):
    assert read(path, "a,a,b\n1.5,2.5,3.5\n").columns == ["a", "a (2)", "b"]


def test_columns_and_exclude(path):
    table = read(path, columns=["anomaly", "TI*"], exclude=["ti2"])
    assert table.columns == ["anomaly", "TI1"]
    assert table.values.tolist() == [[0, 1.5], [1, 4.5]]
    assert table.left_out == {
        "time": "a time column",
        "TI2": "excluded",
        "Flow Rate": "not in `columns`",
    }
    assert read(path, time="TI1").times == ["1.5", "4.5"]


def test_a_model_finds_its_columns_by_name(path):
    table = read(path, expected=["flow_rate", "TI1"])
    assert table.columns == ["flow_rate", "TI1"]
    assert table.values.tolist() == [[3.5, 1.5], [6.5, 4.5]]
    assert table.left_out["TI2"] == "not in the model"


def test_unnamed_columns_meet_a_model_by_position(path):
    assert read(path, "1.5,2.5\n", expected=["b", "a"]).values.tolist() == [[1.5, 2.5]]
    timed = read(path, "1700000000,1.5,2.5\n", expected=["1", "2"])
    assert timed.values.tolist() == [[1.5, 2.5]]
    with pytest.raises(InputError, match="2 unnamed channels, but the model has 3"):
        read(path, expected=["a", "b", "c"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["Flow Rat"]}, "Did you mean 'Flow Rate'"),
        ({"exclude": ["nothing"]}, "no column 'nothing'"),
        ({"columns": ["time"]}, "holds times"),
        ({"expected": ["TI1", "TI3"]}, "lacks 'TI3'"),
        ({"expected": ["TI1"], "exclude": ["TI1"]}, "lacks 'TI1'"),
        ({"encoding": "morse"}, "unknown"),
    ],
)
def test_wishes_that_cannot_be_met(path, options, message):
    with pytest.raises(InputError, match=message):
        read(path, **options)


def test_stacked_sensors_are_not_taken_for_one(path):
    stacked = "Time,TagName,Value\n10:00,flow,1.5\n10:00,level,20\n10:01,flow,1.7\n"
    assert read(path, stacked).values.tolist() == [[1.5, 20], [1.7, 20]]
    assert read(path, expected=["Value"]).columns == ["Value"]
    assert read(path, columns=["Value"]).columns == ["Value"]
    assert read(path, stacked.replace("level", "flow")).columns == ["Value"]


@pytest.mark.parametrize("column", ['{"0": 1.5, "1": 2.5}', "[1.5, 2.5]"])
def test_json_stored_by_column_is_not_taken_for_one_sample(tmp_path, column):
    with pytest.raises(InputError, match="whole columns"):
        read(tmp_path / "a.json", f'{{"flow": {column}, "level": {column}}}')
