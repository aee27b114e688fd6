import errno
import json
from datetime import datetime
from decimal import Decimal
from unittest.mock import Mock

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from numpy.testing import assert_array_equal

from eigenstream.io import InputError, NpySource, open_source
from eigenstream.io.readers import lines, row_groups
from tests.io.reading import read

TIMES = [datetime(2024, 1, day, 10) for day in (1, 2, 3)]


@pytest.fixture(params=["all columns at once", "column by column"])
def either_way(request, monkeypatch):
    if request.param == "column by column":
        monkeypatch.setattr(row_groups, "_OPEN_BYTES", 1)
        monkeypatch.setattr(row_groups, "_BUNDLE_BYTES", 1)


@pytest.mark.usefixtures("either_way")
def test_parquet_of_every_type(tmp_path):
    columns = {
        "when": TIMES,
        "a": pa.array([1.5, None, 3], pa.float32()),
        "a.b": [7, 2**60 + 1, 9],
        "c": pa.array(["1,5", "Bad", None]).dictionary_encode(),
        "d": [Decimal("1.25")] * 3,
        "on": [True, False, True],
        "list": [[1], [2], [3]],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=2)
    table = read(tmp_path / "a.parquet")
    assert_array_equal(
        table.values.T, [[1.5, np.nan, 3], [7, 2.0**60, 9], [1.5, np.nan, np.nan], [1.25] * 3]
    )
    assert (table.times, table.text_cells) == (TIMES, {"Bad": 1})
    assert set(table.left_out) == {"when", "on", "list"}
    assert read(tmp_path / "a.parquet", columns=["on"]).values.T.tolist() == [[1, 0, 1]]
    with pytest.raises(InputError, match="'list' is of type list"):
        read(tmp_path / "a.parquet", columns=["list"])


@pytest.mark.usefixtures("either_way")
def test_long_parquet_keeps_its_order_and_precision(tmp_path):
    X = np.random.default_rng(0).random((2, 600_000), np.float32)
    pq.write_table(pa.table({"a": X[0], "b": X[1]}), tmp_path / "a.parquet", use_dictionary=False)
    assert_array_equal(read(tmp_path / "a.parquet", expected="ba").values.T, X[::-1], strict=True)


@pytest.mark.usefixtures("either_way")
def test_parquet_keeps_rows_together_across_blocks_batches_and_row_groups(tmp_path):
    X = np.random.default_rng(0).normal(size=(50, 40_000))
    columns = {f"tag{i}": pa.array(x, mask=x > 3) for i, x in enumerate(X)}
    columns["tag7"] = pa.array(np.where(X[7] > 3, "Bad", X[7].astype(str))).dictionary_encode()
    table = pa.table({**columns, "time": np.arange(40_000)})
    with pq.ParquetWriter(tmp_path / "a.parquet", table.schema) as writer:
        for start, length in [(0, 0), (0, 33_000), (33_000, 0), (33_000, 1), (33_001, 6999)]:
            writer.write_table(table.slice(start, length))
    found = read(tmp_path / "a.parquet")
    assert_array_equal(found.values.T, np.where(X > 3, np.nan, X))
    assert (found.times, found.text_cells) == (list(range(40_000)), {"Bad": (X[7] > 3).sum()})


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOENT])
def test_a_failing_temporary_folder_is_not_blamed_on_the_parquet_file(code, tmp_path, monkeypatch):
    monkeypatch.setattr(row_groups, "_OPEN_BYTES", 1)
    monkeypatch.setattr(row_groups, "TemporaryFile", Mock(side_effect=OSError(code, "no room")))
    pq.write_table(pa.table({"a": [1.5, 2.5], "b": [3.5, 1.5]}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="Set TMPDIR"):
        read(tmp_path / "a.parquet")


def test_parquet_with_huge_pages_is_not_opened_all_at_once(tmp_path):
    x = np.random.default_rng(0).normal(size=500_000)
    table = pa.table({f"tag{i}": x for i in range(24)})
    one_page = {"data_page_size": 1 << 30, "max_rows_per_page": len(x), "use_dictionary": False}
    pq.write_table(table, tmp_path / "a.parquet", **one_page)
    before = pa.total_allocated_bytes()
    with open_source(tmp_path / "a.parquet") as source:
        held = [pa.total_allocated_bytes() - before for _ in source]
    assert max(held) < table.nbytes  # each page, read and decompressed, would come to twice that


@pytest.mark.parametrize(
    ("stored", "given"), [("f4", "f4"), (">f8", "f8"), ("i2", "f8"), ("c8", "c8"), ("f2", "f8")]
)
def test_npy(tmp_path, stored, given):
    X = np.asfortranarray(np.random.default_rng(0).integers(99, size=(100_000, 4)).astype(stored))
    np.save(tmp_path / "a.npy", X)
    assert_array_equal(read(tmp_path / "a.npy").values, X.astype(given), strict=True)
    with NpySource(tmp_path / "a.npy", column_range=(1, 3)) as source:
        assert source.columns == ["2", "3"]
        assert_array_equal(np.vstack([block.values for block in source]), X[:, 1:3])


@pytest.mark.parametrize("array", [np.ones((2, 2, 2)), np.array(["a"]), np.array([{}]), []])
def test_npy_that_is_no_table(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=r"a\.npy"):
        read(tmp_path / "a.npy")


def test_wav(tmp_path):
    X = np.array([[0.5, -0.25], [0, 0.125]])
    soundfile.write(tmp_path / "a.wav", X, 8000)
    table = read(tmp_path / "a.wav")
    assert_array_equal(table.values, X)
    assert (table.source.sample_rate, table.times) == (8000, [0, 1 / 8000])


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this export"])
    sheet = book.create_sheet("Log")
    rows = [[TIMES[0], 1.234, 2], [TIMES[1], "#N/A", "3,5"], [], [TIMES[2], "Bad", 4]]
    for row in [["Pump 7"], [], ["when", "a", "b"], [None, "bar", "V"], *rows, ["Total", 1, 9]]:
        sheet.append(row)
    book.create_sheet("Other").append([5.5, 6.5])
    book.save(path := tmp_path / "a.xlsx")
    table = read(path)
    assert_array_equal(table.values, [[1.234, 2], [np.nan, 3.5], [np.nan, 4]])
    assert (table.columns, table.times) == (["a", "b"], list(map(str, TIMES)))
    assert any("Read sheet 'Log'" in note for note in table.notes)
    assert read(path, sheet="Other").values.tolist() == [[5.5, 6.5]]
    with pytest.raises(InputError, match="no sheet 'log'"):
        read(path, sheet="log")
    sheet["XFD1000000"] = 1
    book.save(path)
    with pytest.raises(InputError, match="stray cells"):
        read(path)


def test_json_lines_are_matched_by_name(tmp_path):
    text = """{"ts": "10:00", "a": 1, "v": {"x": [2, 3]}, "site": "B"}

        {"v": {"x": ["5.5", null]}, "a": "Bad", "ts": "10:01"}
        {"ts": "10:02", "a": 4,
        {"ts": "10:03", "a": 1e999}"""
    table = read(tmp_path / "a.jsonl", text)
    assert table.columns == ["a", "v.x.1", "v.x.2"]
    assert_array_equal(table.values, [[1, 2, 3], [np.nan, 5.5, np.nan], [np.nan] * 3])
    assert table.times == ["10:00", "10:01", "10:03"]
    assert table.text_cells == {"Bad": 1, "inf": 1}
    assert "line 4" in table.notes[-1]


@pytest.mark.parametrize(
    ("early", "late", "name"),
    [
        ('{"a": 1.5}', '{"a": 1, "b": 2}', "b"),
        ('{"s1": 1.5}', '{"s2": 2}', "s2"),
        ('{"s.1": 1.5}', '{"s_1": 2}', "s_1"),
        ('{"a": 1.5}', '{"a": {"x": 2}}', "a.x"),
        ('{"a": 1.5}', '{"a": [2]}', "a.1"),
        ('{"a": 1.5, "m": {"x": 1}}', '{"a": 1, "m": {"x": 1, "y": 2}}', "m.y"),
        ('{"a": [1.5, 3]}', '{"a": [1.5, 3, 2]}', "a.3"),
        ('{"a": [{"id": "p1", "v": 1.5}]}', '{"a": [{"id": "p2", "v": 2}]}', "a.p2"),
        ('{"a": 1.5}', '{"a": 1, "b": null}\n{"a": 1, "b": 2}', "b"),
        ('{"a": nan, "c": 1.5}', '{"a": 1, "b": 2}', "b"),
        ("a:1.5 c:3", "a:1 c:3 b:2", "b"),
    ],
)
def test_a_field_that_first_appears_late_is_a_channel(tmp_path, monkeypatch, early, late, name):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 5000)
    table = read(tmp_path / "a.txt", f"{early}\n" * 3000 + f"{late}\n" + f"{early}\n" * 999)
    assert table.columns[-1] == name
    assert (np.nansum(table.values[:, -1]), table.malformed) == (2, 0)


@pytest.mark.parametrize("count", [1, 1500])
def test_a_field_of_the_very_last_record_is_a_channel(tmp_path, count):
    records = [{"a": 1.5}] * count + [{"a": 2.5, "b": 2}]
    for text in ("\n".join(map(json.dumps, records)), json.dumps(records, indent=1)):
        assert read(tmp_path / "a.json", text).values[-1].tolist() == [2.5, 2]


def test_zoned_times_need_no_database_of_zones(tmp_path):
    when = pa.array([0, 60, None], pa.timestamp("s", "Mars/Olympus"))
    pq.write_table(pa.table({"when": when, "a": [1.5, 2.5, 0.5]}), tmp_path / "a.parquet")
    times = ["1970-01-01 00:00:00.000Z", "1970-01-01 00:01:00.000Z", None]
    assert read(tmp_path / "a.parquet").times == times


@pytest.mark.usefixtures("either_way")
def test_some_row_groups_of_a_parquet_file(tmp_path):
    X = np.random.default_rng(0).normal(size=(9, 2))
    pq.write_table(pa.table({"a": X[:, 0], "b": X[:, 1]}), tmp_path / "a.pq", row_group_size=3)
    table = read(tmp_path / "a.pq", row_groups=[0, 2])
    assert_array_equal(table.values, X[[0, 1, 2, 6, 7, 8]])
    assert table.source.progress == 1


@pytest.mark.parametrize("suffix", ["parquet", "npy", "wav", "xlsx", "jsonl"])
@pytest.mark.parametrize("content", ["", "a,b\n1,2\n"])
def test_foreign_files_are_refused_by_name(tmp_path, suffix, content):
    with pytest.raises(InputError, match=f"data.{suffix}"):
        read(tmp_path / f"data.{suffix}", content)


def test_a_list_of_records_is_several_samples(tmp_path):
    table = read(tmp_path / "a.json", '[{"a": 1.5, "b": 2}, {"b": 4, "a": 3}]')
    assert table.values.tolist() == [[1.5, 2], [3, 4]]
