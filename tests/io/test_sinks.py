import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from eigenstream.io import InputError, open_sink
from tests.io.reading import read

X = np.array([[0.1, np.nan], [-1 / 3, 1e-300]])
TIMES = pa.array(["10:00", 'Jan 1, "10:01"'])


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".csv.gz", ".jsonl", ".parquet"])
@pytest.mark.parametrize("live", [False, True])
def test_results_read_back_exactly(tmp_path, suffix, live):
    path = tmp_path / f"out{suffix}"
    with open_sink(path, ["a", "b,c"], "time", live=live) as sink:
        for rows in (slice(0, 0), slice(0, 1), slice(1, 2)):
            sink.write(X[rows], TIMES[rows])
    table = read(path)
    assert (table.columns, table.times) == (["a", "b,c"], TIMES.to_pylist())
    assert_array_equal(table.values, X)
    assert list(tmp_path.iterdir()) == [path]


def test_columns_of_every_type(tmp_path):
    with open_sink(tmp_path / "out.jsonl", ["z", "alarm", "n", "why"]) as sink:
        sink.write([np.array([1 + 2j]), np.array([True]), np.array([3]), np.array(['"\n'])])
    record = json.loads((tmp_path / "out.jsonl").read_text())
    assert record == {"z_real": 1, "z_imag": 2, "alarm": True, "n": 3, "why": '"\n'}


def test_text_never_becomes_a_formula(tmp_path):
    texts = ["=1+1", "@SUM(A1)", "+A1", " =A1", "-2+3", "-0.5", "-1e-3", "a;=1", "plain"]
    with open_sink(tmp_path / "out.csv", ["=cmd"], "-t") as sink:
        sink.write(-np.ones((len(texts), 1)), pa.array(texts))
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["'-t", "'=cmd"]
    safe = ["'=1+1", "'@SUM(A1)", "'+A1", "' =A1", "'-2+3", "-0.5", "-1e-3", "a;'=1", "plain"]
    assert rows == [[text, "-1"] for text in safe]


def test_a_failure_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")

    def fail():
        with open_sink(path, ["a", "b"]) as sink:
            sink.write(X)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_the_input_is_never_the_output(tmp_path):
    (tmp_path / "in.csv").write_text("a\n1\n")
    (tmp_path / "link.csv").symlink_to("in.csv")
    with pytest.raises(InputError, match="also the input"):
        open_sink(tmp_path / "link.csv", ["a"], inputs=[tmp_path / "in.csv"]).__enter__()


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.jsonl"])
def test_live_results_are_readable_at_once_and_can_be_continued(tmp_path, name):
    path = tmp_path / name
    for run in (1, 2):
        with open_sink(path, ["a", "b"], live=True, append=True) as sink:
            sink.write(X)
            assert_array_equal(read(path).values, np.vstack([X] * run))
    with (
        open_sink(path, ["a", "c"], live=True, append=True) as sink,
        pytest.raises(InputError, match="has the columns 'a', 'b'"),
    ):
        sink.write(X)


def test_no_rows_still_give_the_names(tmp_path):
    for name in ("out.csv", "out.parquet", "out.jsonl"):
        with open_sink(tmp_path / name, ["a"], "time"):
            pass
    assert (tmp_path / "out.csv").read_text() == "time,a\n"
    assert pq.read_schema(tmp_path / "out.parquet").names == ["time", "a"]
    assert (tmp_path / "out.jsonl").read_text() == ""
