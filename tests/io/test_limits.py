"""Damaged files, and small inputs that would fill the memory."""

import json
import subprocess
import sys
import zipfile
from contextlib import suppress
from datetime import datetime

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from eigenstream.io import InputError
from eigenstream.io.arrow import from_texts
from eigenstream.io.pivot.times import NO_TIME, Clock
from eigenstream.io.readers.payloads import parse_labelled, parse_records
from tests.io.reading import read

X = np.random.default_rng(0).uniform(-1, 1, (1000, 2))
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (600 << 20,) * 2)
from eigenstream.io import InputError, open_source
try:
    with open_source(sys.argv[1]) as source:
        print(sum(len(block.values) for block in source), *source.account.summary())
except InputError as error:
    print(error)
"""


def read_capped(path):
    return subprocess.check_output([sys.executable, "-c", CAPPED, path], text=True, timeout=60)


@pytest.mark.parametrize("suffix", ["wav", "flac"])
def test_a_recording_that_is_cut_off(tmp_path, suffix):
    soundfile.write(path := tmp_path / f"a.{suffix}", X.repeat(30, axis=0), 8000)
    with pytest.raises(InputError, match=r"cut off|not a readable"):
        read(path, path.read_bytes()[: path.stat().st_size // 2])


def test_a_recording_made_through_a_pipe_has_no_size(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", X, 8000)
    whole = path.read_bytes()
    assert read(path, whole[:40] + b"\xff" * 4 + whole[44:]).rows == len(X)


def test_arrays_appended_to_an_npy_file(tmp_path):
    with open(tmp_path / "a.npy", "wb") as file:
        np.save(file, X)
        np.save(file, X)
    with pytest.raises(InputError, match="after its first array"):
        read(tmp_path / "a.npy")


def test_a_parquet_page_that_fails_its_checksum(tmp_path):
    path, table = tmp_path / "a.parquet", pa.table({"a": X[:, 0]})
    pq.write_table(table, path, compression="none", use_dictionary=False, write_page_checksum=True)
    with pytest.raises(InputError, match="checksum"):
        read(path, path.read_bytes().replace(X[500, 0].tobytes(), X[501, 0].tobytes()))


def test_a_hidden_sheet_is_read_only_by_name(tmp_path):
    book = openpyxl.Workbook()
    book.active.append([1.5, 2.5])
    book.create_sheet("Log").append([3.5, 4.5])
    book.active, book["Sheet"].sheet_state = 1, "hidden"
    book.save(path := tmp_path / "a.xlsx")
    assert read(path).values.tolist() == [[3.5, 4.5]]
    assert read(path, sheet="Sheet").values.tolist() == [[1.5, 2.5]]


def workbook(path, text, cells):
    """A workbook with one shared string, and a sheet that does not state its size."""
    openpyxl.Workbook().save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts["xl/sharedStrings.xml"] = f"<sst><si><t>{text}</t></si></sst>"
    parts["xl/worksheets/sheet1.xml"] = f"<worksheet><sheetData>{cells}</sheetData></worksheet>"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return path


def test_workbooks_that_would_fill_the_memory(tmp_path):
    path, row = tmp_path / "a.xlsx", '<row><c><v>1.5</v></c><c t="s"><v>0</v></c></row>'
    assert "MB of text" in read_capped(workbook(path, "x" * 32_000, row * 100_000))
    assert (
        read(workbook(path, "x" * 32_000, row + "<row><c><v>2.5</v></c></row>" * 9000)).rows > 9000
    )
    far = (
        '<row r="1"><c r="A1"><v>1</v></c></row><row r="999999"><c r="XFD999999"><v>1</v></c></row>'
    )
    assert "stray cells" in read_capped(workbook(path, "x", far))


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"k" * 100_000: [1] * 50_000}, "over 256 characters"),
        ({"a": [1] * 500_000}, "over 100,000 fields"),
        ({"a": [1] * 5000, "rows": [{"time": 1}] * 50_000}, "over 1,000,000 fields"),
    ],
    ids=["name", "width", "batch"],
)
def test_records_that_would_fill_the_memory(tmp_path, record, cause):
    (path := tmp_path / "a.jsonl").write_text(json.dumps(record) + "\n")
    assert cause in read_capped(path)
    table = read(path, json.dumps(record) + '\n{"b": 1.5}\n')
    assert (table.rows, table.malformed) == (1, 1)


def test_short_records_after_a_wide_one(tmp_path):
    wide = json.dumps({f"a{i}": 1.5 for i in range(20_000)})
    (path := tmp_path / "a.jsonl").write_text(f"{wide}\n{json.dumps([{'a1': 1}] * 5000)}\n")
    assert "over 10,000,000 values" in read_capped(path)


KEYS = st.sampled_from(["t", "time", "id", "name", "v", "value", "q", "x"])
CELLS = st.none() | st.booleans() | st.integers() | st.floats() | st.text("ab1", max_size=2)


@given(
    st.recursive(CELLS, lambda x: st.lists(x, max_size=3) | st.dictionaries(KEYS, x, max_size=4))
)
def test_any_json_gives_flat_records(value):
    for record in parse_records(json.dumps(value).encode()):
        assert not any(isinstance(cell, dict | list) for cell in record.values())


@given(st.text("ab1.-:= ,[]°e", max_size=30))
def test_any_line_gives_labelled_numbers_or_is_refused(text):
    with suppress(ValueError):
        (record,) = parse_labelled(text.encode())
        assert all(cell in text for cell in record.values())


@settings(max_examples=150)
@given(
    st.lists(st.datetimes(datetime(1970, 1, 2), datetime(2060, 1, 1)), min_size=2, max_size=6),
    st.sampled_from(
        [
            ("%d/%m/%Y %H:%M", "m", 0),
            ("%d.%m.%Y %H:%M:%S,%f", "us", 0),
            ("%d/%m/%Y %I:%M:%S %p", "s", 0),
            ("%d-%b-%Y %H:%M:%S:%f", "us", 0),
            ("%d/%m/%Y %H:%M+05:30", "m", 330),
            ("%d/%m/%Y -03:30", "D", -210),
        ]
    ),
)
def test_spelt_times_are_those_that_were_written(moments, manner):
    spelling, unit, minutes_east = manner
    texts = from_texts([moment.strftime(spelling) for moment in moments])
    expected = np.array(moments, f"M8[{unit}]") - np.timedelta64(minutes_east, "m")
    assert Clock().read(texts[1:]).tolist() == expected[1:].astype("M8[ns]").view(int).tolist()


@settings(max_examples=300)
@given(
    st.lists(st.from_regex(r"(1/2/2025 )?[0-9:]{1,10}( ?pm|\.5|x)?", fullmatch=True), max_size=4)
)
def test_a_time_is_the_same_whether_its_hour_is_parsed_or_all_of_it(texts):
    texts = from_texts(["1/2/2025 3:04", *texts]).unique()
    assert Clock().read(texts).tolist() == Clock()._parse(texts, np.ones(len(texts))).tolist()


def test_stray_numbers_do_not_outvote_the_times_of_one_hour():
    times = Clock().read(
        from_texts([*(f"1/2/2025 3:{minute}" for minute in range(10, 20)), *"012"])
    )
    assert (times == NO_TIME).tolist() == [False] * 10 + [True] * 3


@given(st.lists(st.text("0129-/.:, TZ+ejanpm", max_size=24), min_size=1, max_size=4))
def test_any_text_is_a_time_or_none(texts):
    clock = Clock()
    times = clock.read(from_texts(texts))
    assert len(times) == len(texts)
    assert len(clock.write(times[times != NO_TIME])) == (times != NO_TIME).sum()
