import io
from contextlib import suppress
from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.io import InputError, ReadOptions
from eigenstream.io.periods import FAULT, IGNORE, NORMAL, Periods

TIMES = [f"2024-03-{day} {hour}:00:00" for day in (13, 14) for hour in ("06", "12", "18")]
CLEAN = "start,end,kind\n2024-03-13 12:00,2024-03-13 18:00,fault\n2024-03-14,2024-03-14,ignore\n"
RIGHT = [NORMAL, FAULT, FAULT, IGNORE, IGNORE, IGNORE]


def kinds(tmp_path, text, times=TIMES, keys=None, **reading):
    (path := tmp_path / "log.csv").write_text(text, "utf-8")
    periods = Periods(path, ReadOptions(**reading))
    return periods.kinds(pa.array(times), keys and pa.array(keys)).tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffWork, 2024\n\nNote;From;To;Kind\n"
        '"seal; replaced\nby night";13.03.2024 12:00;13.03.2024 18:00; Fault\n;;;\n'
        ";14.03.2024;;IGNORE\n",
        "Order,start,end,kind\n#71,2024-03-13  12:00,2024-03-13 18:00,fault\n"
        "#,2024-03-13,,ignore\n,#2024-03-13,,ignore\n#72,2024-03-14,,ignore\n",
        "Date,Start time,End time,kind\n3/13/24,12:00 PM,6:00 PM,fault\n3/14/24,0:00,23:59,ignore",
        "start_date\tstart_time\tend_date\tend_time\tkind\n"
        "13 Mar 2024\t12:00\t14 Mar 2024\t12:00\tfault\n# a remark\n14 Mar 2024\t\t\t\tignore\n",
    ],
)
def test_a_log_as_people_keep_it(tmp_path, text):
    assert kinds(tmp_path, text) == RIGHT


@pytest.mark.parametrize(
    "times",
    [
        [f"{time}+02:00" for time in TIMES],
        [datetime.fromisoformat(time) for time in TIMES],
        [datetime.fromisoformat(time).replace(tzinfo=UTC) for time in TIMES],
        [datetime.fromisoformat(time).replace(tzinfo=UTC).timestamp() for time in TIMES],
        [datetime.fromisoformat(time).strftime("%m/%d/%Y %I:%M %p") for time in TIMES],
    ],
)
def test_times_are_compared_as_the_source_writes_them(tmp_path, times):
    assert kinds(tmp_path, CLEAN, times) == RIGHT


def test_a_zone_in_the_log_makes_its_times_instants(tmp_path):
    text = "start,end,kind\n2024-03-13T13:00+01:00,2024-03-13T13:00+01:00,fault"
    assert kinds(tmp_path, text, [f"{time}Z" for time in TIMES]) == [0, FAULT, 0, 0, 0, 0]


def test_a_period_is_for_its_machine_or_for_all(tmp_path):
    text = "Pump,start,end,kind\nb,2,3,ignore\n,3,4,fault"
    found = kinds(tmp_path, text, [4, 2, 2, 3, 3, 5], list("aababb"), by="pump")
    assert found == [FAULT, NORMAL, IGNORE, FAULT, IGNORE, NORMAL]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no line that names the columns"),
        (CLEAN.replace("fault", "repair"), "line 2: its kind is 'repair'"),
        (CLEAN.replace("03-13 18", "03-12 18"), "line 2: it ends at"),
        (CLEAN.replace("2024-03-13 18:00", "soon"), "line 2: 'soon' is not a time"),
        (CLEAN.replace("2024-03-13 18:00", "18:00"), "line 2: '18:00' is not a time"),
        (CLEAN.replace("fault", 'fault,"seal'), "cannot be read"),
        ("start,end,kind\n05/01/2024 8:00,05/01/2024 9:00,fault", "dates='dmy'"),
        ("start,end,kind\n45364.5,45365,fault", "cannot be compared"),
        ("start,end,kind\n2024-03-13 12:00Z,,fault", "cannot be compared"),
        ("start,end,kind,key\n2024-03-13,,fault,P1", "machine 'P1'"),
    ],
)
def test_a_doubtful_log_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        kinds(tmp_path, text)


@pytest.mark.parametrize(("cell", "key"), [("#3", "#3"), ("a  b", "a  b"), ("'=A1", "=A1")])
def test_any_name_may_be_a_key(tmp_path, cell, key):
    text = f"key,start,end,kind\n{cell},2,3,ignore"
    assert kinds(tmp_path, text, [2, 2], [key, "b"], by="pump") == [IGNORE, NORMAL]


def test_machines_under_an_unknown_heading_are_not_taken_for_all(tmp_path):
    with pytest.raises(InputError, match="line 2: 'b' is a machine"):
        kinds(tmp_path, "Anlage,start,end,kind\nb,2,3,ignore", [2, 2], ["a", "b"], by="pump")


def test_a_workbook(tmp_path):
    log = pd.read_csv(io.StringIO(CLEAN), parse_dates=["start", "end"], date_format="mixed")
    with pd.ExcelWriter(path := tmp_path / "log.xlsx") as book:
        log[["kind"]].to_excel(book, sheet_name="Summary")
        log.to_excel(book, startrow=2, startcol=1)
    assert Periods(path, ReadOptions()).kinds(pa.array(TIMES)).tolist() == RIGHT
    log.assign(end=log.end.max()).to_excel(path)
    with pytest.raises(InputError, match="line 2: in a workbook, 2024-03-14 may be"):
        Periods(path, ReadOptions())
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(InputError, match="cannot be read"):
        Periods(path, ReadOptions())


@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.text('09:-/.,;"TZ+ \n\0é', max_size=8))
def test_any_edit_is_read_or_refused(tmp_path_factory, start, length, text):
    with suppress(InputError):
        found = kinds(
            tmp_path_factory.mktemp("log"), CLEAN[:start] + text + CLEAN[start + length :]
        )
        assert len(found) == len(TIMES)
