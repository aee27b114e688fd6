import os
import sys
from threading import Event, Thread, Timer

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from eigenstream.io import ReadOptions, open_source


@pytest.fixture
def pipe(monkeypatch):
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield writer


@pytest.mark.parametrize(
    "lines",
    [
        [b"time,a,b\n10:00,1.5,Bad\n", b"10:01,3,4\n", b'\xff"\n', b"10:02,5,", b"6\n"],
        [
            b'{"time": "10:00", "a": 1.5, "b": "Bad"}\n',
            b'{"b": 4, "a": 3, "time": "10:01"}\n',
            b'\xff"\n',
            b'{"time": "10:02", "a": 5,',
            b'"b": 6}\n',
        ],
    ],
)
def test_each_line_is_answered_as_it_arrives(pipe, lines):
    said, answers = [], []
    pipe.write(lines[0])
    with open_source("-", notify=said.append) as source:
        assert (source.live, source.progress, source.columns) == (True, None, ["a", "b"])
        blocks = iter(source)
        for line in [b"", *lines[1:]]:
            pipe.write(line)
            answers.append(next(blocks))
        pipe.close()
        assert not any(len(block.values) for block in blocks)
    assert [len(block.values) for block in answers] == [1, 1, 0, 0, 1]
    assert_array_equal(np.vstack([b.values for b in answers]), [[1.5, np.nan], [3, 4], [5, 6]])
    assert answers[-1].times.to_pylist() == ["10:02"]
    assert source.account.malformed == len(said) == 1


@pytest.mark.parametrize("count", [1, 50])
def test_lines_are_read_alike_singly_and_in_bulk(pipe, count):
    pipe.write(b'time, unit, a, b\n10:00, "pump", 1.5, 2.5\n')
    with open_source("-", ReadOptions(by="unit")) as source:
        blocks = iter(source)
        assert next(blocks).keys.to_pylist() == ["pump"]
        for line, last in (b'10:01, "pump", 3, 4\n', 4), (b"10:02,pump,3,-nan\n", np.nan):
            pipe.write(line * count)
            block = next(blocks)
            assert block.keys.to_pylist() == ["pump"] * count
            assert_array_equal(block.values, [[3, last]] * count)
        assert not source.account.text_cells


def test_an_idle_pipe_wakes_its_consumer_and_can_be_stopped(pipe):
    stop = Event()
    pipe.write(b"1.5,2.5\n3.5,4")
    with open_source("-", stop=stop) as source:
        blocks = iter(source)
        assert [len(next(blocks).values) for _ in range(2)] == [1, 0]
        stop.set()
        assert list(blocks) == []  # the unfinished line is no sample
    with pytest.raises(KeyboardInterrupt):
        open_source("-", stop=stop)


def test_bulk_comes_in_blocks_and_an_endless_line_is_skipped(pipe):
    def feed():
        pipe.writelines([b"a,b\n" + b"1.5,2\n" * 50_000, b"7" * (7 << 20), b"\n3,4\n"])
        pipe.close()

    Thread(target=feed).start()
    with open_source("-") as source:
        blocks = [block.values for block in source if len(block.values)]
    assert len(blocks) < 100
    assert_array_equal(np.vstack(blocks), [[1.5, 2]] * 50_000 + [[3, 4]])
    assert source.account.malformed == 1


def test_a_resumed_model_accepts_a_first_record_with_a_gap(pipe):
    pipe.write(b'{"b": 2}\n')
    with open_source("-", ReadOptions(expected=["a", "b"])) as source:
        blocks = iter(source)
        assert_array_equal(next(blocks).values, [[np.nan, 2]])
        pipe.write(b'{"b": 4, "a": 3}\n')
        assert_array_equal(next(blocks).values, [[3, 4]])


@pytest.mark.parametrize("word", ["Calibrating", "Aufheizen"])
@pytest.mark.parametrize("line", ["{},{}\n", '{{"a": {}, "b": "{}"}}\n'])
def test_a_sensor_that_starts_with_a_word_is_kept(pipe, word, line):
    def feed():
        pipe.write((line.format(2.5, 4.5) + line.format(0.5, 3.5)).encode())
        pipe.close()

    pipe.write(b"a,b\n" * (line[1] == "}") + line.format(1.5, word).encode())
    Timer(0.1, feed).start()
    with open_source("-") as source:
        values = np.vstack([block.values for block in source])
    assert_array_equal(values, [[1.5, np.nan], [2.5, 4.5], [0.5, 3.5]])


def test_a_long_table_in_a_pipe(pipe):
    pipe.write(b"time,tag,value\n1,a,1.5\n1,b,2.5\n2,a,-9999\n2,b,3.5\n3,b,4.5\n")
    pipe.close()
    with open_source("-") as source:
        values = np.vstack([block.values for block in source])
    assert_array_equal(values, [[1.5, 2.5], [np.nan, 3.5], [np.nan, 4.5]])
