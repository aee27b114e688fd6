"""Our own parsers, given damaged logger files and tables of every kind of column."""

import json
import random
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eigenstream.io import InputError, open_source
from eigenstream.io.readers.lines import Chunk
from eigenstream.io.readers.payloads import parse_records
from eigenstream.io.readers.shapes import with_new_fields

LOGGERS = sorted((Path(__file__).parents[1] / "fixtures" / "loggers").iterdir())
NOISE = [
    *(bytes([byte]) for byte in b'\0\n\r\t ",;:.-#{}[]9e\xff'),
    b"\0" * 9,
    b"1e999",
    b"OFF",
    b"",
]
ROUNDS = 12
NAMES = ["time", "tag", "value", "id", "device", "status", "year", "t", "date", "mode", "a", ""]
CELLS = [
    lambda row: row,
    lambda row: row // 3,
    lambda row: row % 3,
    lambda row: row * 7 % 11 + 0.5,
    lambda row: 2031,
    lambda row: 1_900_000_000 + row * row,
    lambda row: "abc"[row % 3],
    lambda row: "ab"[row > 4],
    lambda row: ["", "OFF", "ON", 192][row % 4],
    lambda row: f"{row * 5 % 24}:00",
    lambda row: f"{row % 14}/03/31",
    lambda row: "",
]


def read_or_refuse(path):
    """Anything may be refused, but only by name; and what is read has a time for each row."""
    try:
        with open_source(path) as source:
            for block in source:
                assert block.values.shape[1] == len(source.columns)
                assert block.times is None or len(block.times) == len(block.values)
    except InputError as refusal:
        assert path.name in str(refusal)  # noqa: PT017


@pytest.mark.parametrize("original", LOGGERS, ids=lambda path: path.name)
def test_damaged_files(tmp_path, original):
    chance = random.Random(original.name)
    for _ in range(ROUNDS):
        text = bytearray(original.read_bytes()[: chance.choice([200, 900, 3000])])
        for _ in range(chance.choice([1, 3, 20])):
            start = chance.randrange(len(text) + 1)
            text[start : start + chance.choice([0, 1, 9])] = chance.choice(NOISE)
        (path := tmp_path / original.name).write_bytes(text)
        read_or_refuse(path)


@pytest.mark.parametrize("seed", range(10))
def test_tables_of_any_names_and_cells(tmp_path, seed):
    chance = random.Random(seed)
    for _ in range(3 * ROUNDS):
        names = chance.sample(NAMES, chance.randint(1, 5))
        makers = chance.choices(CELLS, k=len(names))
        rows = [[make(row) for make in makers] for row in range(chance.choice([1, 2, 6, 30]))]
        lines = [",".join(map(str, row)) for row in [names] * chance.randint(0, 1) + rows]
        if chance.random() < 0.3:
            lines = [json.dumps(dict(zip(names, row, strict=True))) for row in rows]
        (path := tmp_path / "table.txt").write_text("\n".join(lines) + "\n")
        read_or_refuse(path)


KEYS = st.sampled_from(["t", "id", "v", "x1", "x2", "rows", 'a"b', ""])
VALUES = st.recursive(
    st.sampled_from([None, True, 1, 2, 1.5, "a", "b"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(VALUES, max_size=6), st.lists(KEYS, max_size=2))
def test_the_quick_search_for_fields_misses_none_that_has_a_number(values, first):
    lines = [json.dumps(value).encode() for value in values]
    known, numeric = dict.fromkeys(first), set()
    list(with_new_fields([Chunk(line, 1, 1, None) for line in lines], known, parse_records))
    for line in lines:
        with suppress(ValueError):
            records = parse_records(line)
            numeric |= {name for r in records for name in r if type(r[name]) in (int, float)}
    assert numeric <= set(known)
