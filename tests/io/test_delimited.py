import gzip
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from eigenstream.io import InputError, ReadReport, open_source
from eigenstream.io.readers import delimited, lines
from tests.io.reading import read

NAMES = ["flow", "temp", "rpm"]
VALUES = [[1200.5, -3.25, 900], [1.5, 4.75, 1100], [7.125, -1, 950], [3, 2.5, 1000], [9.5, 6, 980]]
BODY = "".join(f"2024-01-0{i + 1} 10:00,{a},{b},{c}\n" for i, (a, b, c) in enumerate(VALUES))
HEADER = "time,flow,temp,rpm\n"
CLEAN = HEADER + BODY
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
DATE = r"2024-01-0(\d) 10:00"

SAVED_AS = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "decimal commas": EUROPEAN,
    "european thousands": EUROPEAN.replace("1200", "1.200").replace("1100", "1.100"),
    "quoted thousands": CLEAN.replace("1200.5", '"1,200.5"').replace("1100", '"1,100"'),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "  " + CLEAN.replace(",", "    ").replace("\n", " \n  "),
    "padded": CLEAN.replace(",", " , "),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "padded and quoted": re.sub(r"[^,\n]+", r' "\g<0>"', CLEAN),
    "title": "Pump 7, hall B\n\n" + CLEAN,
    "export details": "sep=,\nInterval,5,,\nExported,2024-02-01,,\n,,,\n" + CLEAN,
    "units": HEADER + "-,m3/h,°C,1/min\n" + BODY,
    "no units": HEADER + ",-,-,-\n" + BODY,
    "groups": ",Pump,Pump,Motor\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "comments": CLEAN.replace("2024-01-03", "# restarted, twice, at, 3\n2024-01-03"),
    "empty rows": CLEAN.replace("2024-01-03", "\n  \n,,,\n2024-01-03") + ",,,\n\n",
    "bare separators": CLEAN + ",,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in the data": HEADER + BODY.replace("\n", ",\n"),
    "totals": CLEAN + "Total,1221.625,9,4930\n",
    "repeated header": CLEAN.replace("2024-01-03", HEADER + "2024-01-03"),
    "cut off": CLEAN + "2024-01-06 10:00,5.",
    "minus signs": CLEAN.replace("-3.25", "−3.25").replace(",-1,", ",(1),"),
    "row numbers": "".join(f"{i - 1 if i else ''},{x}\n" for i, x in enumerate(CLEAN.splitlines())),
    "remarks": HEADER.replace("\n", ",remark\n") + BODY.replace("\n", ',"fine,\n""so"" far"\n'),
    "stray nul": HEADER.replace("\n", ",mode\n") + BODY.replace("\n", ",o\0n\n"),
    "inch marks": HEADER.replace("\n", ",pipe\n") + BODY.replace("\n", ',5" steel\n'),
    "day first": re.sub(DATE, r"0\1.01.2024", CLEAN).replace("time", "when"),
    "month names": re.sub(DATE, r'"Jan \1, 2024"', CLEAN).replace("time", "when"),
    "unix times": re.sub(DATE, r"17000\g<1>0000", CLEAN).replace("time", "when"),
    "serial dates": re.sub(DATE, r"4529\1.5", CLEAN),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "plant.csv"


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 1000)


def long_table(last_rows, separator=","):
    rows = ["a,b", *(f"{i % 7},{i % 5}" for i in range(3000))]
    return "\n".join(rows).replace(",", separator) + "\n" + last_rows


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_clean_result(path, form):
    table = read(path, SAVED_AS[form])
    assert table.columns == NAMES
    assert_array_equal(table.values, VALUES)
    assert len(set(table.times)) == len(VALUES)
    assert table.malformed == (form == "cut off")


@given(
    st.lists(st.lists(st.floats(allow_infinity=False), min_size=3, max_size=3), max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), (" ", "."), (";", ".")]),
    st.sampled_from(["", "# a comment, which forces reading cell by cell\n"]),
    st.sampled_from(["nan", "Bad"]),
)
def test_numbers_survive_exactly(tmp_path_factory, rows, dialect, ending, gap):
    rows = [[0.5, 1.5, -2.5], [0.25, 7.5, 3.5], *([0.125, *row[1:]] for row in rows)]
    text = "".join(dialect[0].join(map(repr, row)) + "\n" for row in rows)
    text = dialect[0].join("abc") + "\n" + text.replace(".", dialect[1]).replace("nan", gap)
    assert_array_equal(
        read(tmp_path_factory.mktemp("t") / "t.csv", text + ending, na_values=()).values, rows
    )


@given(st.text(alphabet='01.,;" \t\n\r#-:aé', max_size=60))
def test_any_text_is_read_or_refused_by_name(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("t") / "noise.csv"
    try:
        outcome = read(path, text).source.name
    except InputError as error:
        outcome = str(error)
    assert "noise.csv" in outcome


def test_no_header(path):
    table = read(path, BODY)
    assert (table.columns, table.source.named) == (["2", "3", "4"], False)
    assert_array_equal(table.values, VALUES)


@pytest.mark.parametrize("header", ["0,1,2", "time,400,410", ",0,1"])
def test_numbers_as_names(path, header):
    table = read(path, header + "\n0,2.5,1.5\n1,0.5,3.5\n")
    assert table.columns[-2:] == header.split(",")[1:]
    assert table.rows == 2


@pytest.mark.parametrize(
    ("above", "names"),
    [
        ("Model,TBS\nRecord Length,2500\nInterval,1e-5\nCH1,CH2\n", ["CH1", "CH2"]),
        ("TOA5,1234\nBatt,Temp\nVolts,C\n", ["Batt", "Temp"]),
        ("101,205\n", ["101", "205"]),
    ],
)
def test_headers_of_instruments(path, above, names):
    table = read(path, above + "2.5,0.5\n1.5,0.75\n" * 6)
    assert (table.columns, table.rows) == (names, 12)


def test_a_bad_first_cell_is_a_gap(path):
    assert read(path, "a,b\nabout 2,1.5\n3,2.5\n1,0.5\n").text_cells == {"about 2": 1}


def test_the_header_can_be_declared(path):
    assert read(path, "7,3\n1,2\n", header=True).columns == ["7", "3"]
    assert read(path, "0,1\n1.5,2\n", header=False).rows == 2


def test_one_column(path):
    assert_array_equal(read(path, "signal\n1.5\n-2\n").values, [[1.5], [-2]])
    assert_array_equal(read(path, "signal\n1,5\n-2,5\n", decimal=",").values, [[1.5], [-2.5]])


def test_aligned_names_may_hold_spaces(path):
    assert read(path, "flow rate   oil temp\n1.5   2.5\n3.5   1.0\n").columns == [
        "flow rate",
        "oil temp",
    ]


def test_gaps_are_counted(path):
    table = read(path, "t,a,b\n1:00,Bad,\n1:01,2,inf\n1:02,Bad,NaN\n1:03,oops,4\n1:04,5,6\n")
    assert_array_equal(table.values.T, [[np.nan, 2, np.nan, np.nan, 5], [np.nan] * 3 + [4, 6]])
    assert table.gaps_by_column == {"a": 3, "b": 3}
    assert table.text_cells == {"Bad": 2, "inf": 1, "oops": 1}
    assert "'Bad' (2)" in " ".join(table.source.account.summary())


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(("ending", "separator"), [("2.5,Bad\n", ","), ("2,5;Bad\n", ";")])
def test_late_decimals_and_text(path, ending, separator):
    table = read(path, long_table(ending, separator))
    assert_array_equal(table.values[-2:], [[2999 % 7, 2999 % 5], [2.5, np.nan]])
    assert (table.rows, table.text_cells) == (3001, {"Bad": 1})


@pytest.mark.usefixtures("small_chunks")
def test_a_sensor_that_starts_late_is_kept(path):
    table = read(path, "a,b\n" + "1.5,\n2.5,Bad\n" * 1500 + "1,7\n")
    assert table.columns == ["a", "b"]
    assert table.values[-1, 1] == 7


@pytest.mark.usefixtures("small_chunks")
def test_quoted_line_ends_survive_chunking(path):
    table = read(path, "a,note,b\n" + '1.5,"x\n3,y,4\nz",2\n' * 2000)
    assert_array_equal(table.values, [[1.5, 2]] * 2000)


def test_odd_lines_in_a_large_file_keep_their_numbers(path):
    rows = [f"{i % 9}.5,{i % 7}" for i in range(60_000)]
    rows[20_000], rows[40_000], rows[50_000] = "1", ",", "nan,nan"
    table = read(path, "a,b\n" + "\n".join(rows))
    expected = [row.split(",") for row in rows if len(row) > 1]
    assert_array_equal(table.values, np.array(expected, float))
    assert table.notes == [
        "Empty rows passed over: 1.",
        "Skipped 1 malformed record: line 20,002, with 1 cell for 2.",
    ]


def test_a_quote_that_never_closes_costs_only_its_cell(path):
    table = read(path, 'a,b\n1.5,2\n3,"4\n5,6\n7,8\n')
    assert_array_equal(table.values, [[1.5, 2], [3, np.nan], [5, 6], [7, 8]])


def test_a_last_number_that_is_cut_short_is_not_used(path):
    text = "a,b\n" + "1.125,2.375\n1.125,2.370\n" * 15
    assert read(path, text + "1.125,2.3").notes == [
        "Skipped 1 malformed record: line 32, which is cut off."
    ]
    assert read(path, text + "1.125,2.300").rows == 31


def test_a_short_last_number_is_whole_where_trailing_zeros_are_dropped(path):
    assert read(path, "a,b\n" + "1.125,2.375\n" * 30 + "1.125,2.37").rows == 31


@pytest.mark.usefixtures("small_chunks")
def test_a_second_pass_starts_afresh(path):
    path.write_text(long_table("1,Bad\n"))
    with open_source(path) as source:
        next(iter(source))
        first = [(block.values, source.progress) for block in source]
        assert len(first) > 1
        assert first[0][1] < first[-1][1] == 1
        assert_array_equal(np.vstack([b.values for b in source]), np.vstack([v for v, _ in first]))
        assert (source.account.rows, source.account.text_cells) == (3001, {"Bad": 1})


def test_accounts_add_up(path):
    total = ReadReport()
    for _ in range(2):
        total.merge(read(path, CLEAN.replace("950", "Bad")).source.account)
    assert (total.rows, total.gaps_by_column, total.text_cells) == (10, {"rpm": 2}, {"Bad": 2})


def test_compression_and_encodings(tmp_path, path):
    assert_array_equal(read(tmp_path / "a.CSV.gz", gzip.compress(CLEAN.encode())).values, VALUES)
    for encoding in ("cp1252", "utf-16"):
        text = CLEAN.replace("temp", "°C").encode(encoding)
        with pytest.raises(InputError, match=f"encoding={encoding!r}"):
            read(path, text)
        assert read(path, encoding=encoding).columns[1] == "°C"


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", HEADER, "no rows of numbers"),
        ("a.csv", 'a,b\n"1,234",5\n', r"line 2, column 'a': '1,234' may .* `decimal"),
        ("a.csv", "a;b\n1.234;1\n987;2\n", r"'1.234' may .* `decimal"),
        ("a.csv", "a;b\n1.5;2.5\n3,5;4.5\n", "line 3, column 'a': '3,5' does not have"),
        ("a.csv", long_table("1,234;5\n", ";"), "line 3,002, column 'a'"),
        ("a.csv", "a,b\n1,5,2,5\n3,5,4,5\n", "2 names, but .* 4 cells"),
        ("a.csv", long_table("1\n" * 500), "line 3,002, with 1 cell for 2"),
        ("a.csv", long_table("b,a\n1,2\n"), "line 3,002: the header comes again"),
        ("a.csv", "time,label\n10:00,1\n", "no column of readings"),
        ("a.csv", "1," * 100_001 + "\n", "limit of 100,000"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-20], "cannot be read"),
        ("a.mat", "", "not read"),
        ("absent.csv", None, "does not exist"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals_name_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path / name, content)


def test_an_endless_line_is_refused(path):
    with pytest.raises(InputError, match="line 1, which is over 4 MiB"):
        read(path, b"1" * (6 << 20))


def test_reading_and_writing_import_no_heavy_library(path):
    path.write_text(CLEAN.replace("950", "Bad"))
    program = """
import sys
from eigenstream.io import open_sink, open_source
for origin, target in zip(sys.argv[1:], sys.argv[2:]):
    with open_source(origin) as source, open_sink(target, source.columns, "time") as sink:
        for block in source:
            sink.write(block.values, block.times)
print({"pandas", "sklearn", "numba"} & set(sys.modules))
"""
    paths = [path, *(path.with_suffix(end) for end in (".parquet", ".jsonl", ".tsv"))]
    assert subprocess.check_output([sys.executable, "-c", program, *paths]).strip() == b"set()"
    assert_array_equal(read(paths[-1]).values, read(path).values)


@pytest.mark.parametrize("separator", [",", ";"])
def test_a_label_like_a_comment_costs_no_row(tmp_path, separator):
    rows = "".join(f"#{i // 3 + 1},{i % 4}.5,{i % 7}.25\n" for i in range(30))
    table = read(tmp_path / "a.csv", ("batch,flow,level\n" + rows).replace(",", separator))
    assert (table.columns, len(table.values)) == (["flow", "level"], 30)


def test_a_row_of_whole_numbers_can_be_commented_out(tmp_path):
    table = read(tmp_path / "a.csv", "flow,level\n3,4\n#9,9\n1,7\n5,2\n")
    assert table.values.tolist() == [[3, 4], [1, 7], [5, 2]]


@pytest.mark.parametrize(("ending", "flags"), [("\n", [False]), ("", [False, True])])
def test_a_last_line_without_its_end_is_told_apart(tmp_path, ending, flags):
    (tmp_path / "a.csv").write_text("a,b\n1,2\n3,4" + ending)
    with open_source(tmp_path / "a.csv") as source:
        for _ in range(2):
            assert [source.is_unfinished for _ in source] == flags
