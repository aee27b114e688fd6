"""The samples in one line or message: JSON, or labelled numbers such as ``ax:1.0 ay:2.0``."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from eigenstream.io.options import MAX_COLUMNS, MAX_LINE_BYTES
from eigenstream.io.pivot.tags import is_bad_quality
from eigenstream.io.read_report import quoted
from eigenstream.io.schema import vocabulary
from eigenstream.io.schema.cells import Cell
from eigenstream.io.schema.vocabulary import words_of

Record = dict[str, Cell]

#: The fields of all of a payload's samples, and the length of a nested field's name.
MAX_FIELDS, MAX_NAME_LENGTH = 1_000_000, 256
_BATCH_NAMES = {"samples", "readings", "rows", "records", "batch", "measurements"}
NESTED = {dict, list}
# How C's printf and Arduino's print spell what JSON has no word for. Strings are passed over.
_C_NUMBER = re.compile(
    r'("(?:[^"\\]|\\.)*+"?)|[-+]?\b(?:nan(?:\(\w*\))?|inf(?:inity)?\b|ovf\b)', re.IGNORECASE
)
_PAIR = re.compile(
    r"([^\W\d][\w.]{0,40}+(?: [^\W\d]\w{0,40}+)?(?: ?[(\[][^)\]]{1,12}[)\]])?) ?[:=][ \t]{0,9}"
    r"([-+]?(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d+)?|-?nan|-?inf|ovf)(?![\d:/-])"
    r"(?: ?[^\s\d,;|:=]{1,6}+\d?(?=[\s,;|]|$)(?! ?[:=(\[]))?",
    re.IGNORECASE,
)
_DIGIT = re.compile(r"\d")
_LEADING_TIME = re.compile(r"\[?((?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d:\d\d[.\d]*Z?)\]?( ?->| ?>)?")


class _LimitError(ValueError):
    """A payload is JSON, but too large."""


def parse_records(payload: bytes) -> list[Record]:
    """The one or several samples in a JSON text.

    A field inside an object is named like ``a.b``, and one in a list by its id, or else by its
    position from 1. A list whose items have times is a batch of samples or readings.
    """
    if len(payload) > MAX_LINE_BYTES:
        raise ValueError(f"it is over {MAX_LINE_BYTES >> 20} MiB long")
    try:
        value = _loads(payload.decode())
        if type(value) is dict and NESTED.isdisjoint(map(type, value.values())):
            return [value] if len(value) <= MAX_COLUMNS else [_flat(value)]
        records, fields = [], 0
        for sample in _samples(value):
            records.append(_flat(sample))
            if (fields := fields + len(records[-1])) > MAX_FIELDS:
                raise _LimitError(f"its samples have over {MAX_FIELDS:,} fields in all")
        return records
    except _LimitError:
        raise
    except (ValueError, RecursionError):
        raise ValueError(f"{quoted(payload[:80].decode(errors='replace'))} is not JSON") from None


def reading_of(record: Record) -> tuple[Cell, Cell] | None:
    """The value (None if its quality is bad) and the time of a record that is one reading."""
    roles = {role_of(name): cell for name, cell in reversed(record.items())}
    others = [cell for name, cell in record.items() if not role_of(name) and name != "unit"]
    numbers = [cell for cell in others if type(cell) in (int, float, bool) or len(others) == 1]
    if "value" not in roles and len(numbers) != 1:
        return None
    value = roles["value"] if "value" in roles else numbers[0]
    return None if is_bad_quality(roles.get("quality")) else value, roles.get("time")


def parse_labelled(payload: bytes) -> list[Record]:
    """The sample in a line such as ``10:00:01 -> temp: 21.5 C, hum=40%``."""
    text = payload.decode(errors="replace").strip()
    record: Record = {}
    if time := _LEADING_TIME.match(text):
        record["time"], text = time[1], text[time.end() :]
    parts = _PAIR.split(text) if len(text) < 1 << 16 else []  # rest, name, value, rest and so on
    if len(parts) < 2 or _DIGIT.search("".join(parts[::3])):
        raise ValueError(f"{quoted(text)} is not of the form name:number")
    record.update(zip(parts[1::3], parts[2::3], strict=True))
    return [record]


def parse_reading(payload: bytes) -> list[Record]:
    """A line with one labelled number, as a row of a long table."""
    *time, (tag, value) = parse_labelled(payload)[0].items()
    return [{**dict(time), "tag": tag, "value": value}]


def labelled_parser(start: bytes) -> Callable[[bytes], list[Record]] | None:
    """How to read a text, if most of its later lines are labelled numbers."""
    lines = [line for line in start[: 1 << 16].splitlines() if line.strip()]
    tail = lines[len(lines) // 2 :][-10:]
    records = _labelled(tail)
    # A title such as "Rate: 100" may be all that a pipe has sent so far.
    if 2 * len(records) <= len(tail) or (max(map(len, records)) < 2 and len(lines) <= 5):
        return None
    labels = [record.keys() - {"time"} for record in _labelled(lines[:1000])]
    is_one_a_line = set(map(len, labels)) == {1} and len(set().union(*labels)) > 1
    return parse_reading if is_one_a_line else parse_labelled


def _labelled(lines: list[bytes]) -> list[Record]:
    records = []
    for line in lines:
        with suppress(ValueError):
            records += [] if line.startswith((b"#", b"%")) else parse_labelled(line[:2000])
    return records


def _loads(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return json.loads(_C_NUMBER.sub(lambda found: found[1] or "NaN", text.strip("\0 \t\r\n")))


@lru_cache(1000)
def role_of(name: str) -> str | None:
    """Whether a field's name says "time", "value", "tag", "machine" or "quality"."""
    words = words_of(name[:MAX_NAME_LENGTH])
    if name == "t" or re.fullmatch(vocabulary.TIME, words):
        return "time"
    roles = {
        "value": vocabulary.VALUE,
        "tag": vocabulary.TAG,
        "machine": vocabulary.MACHINE,
        "quality": vocabulary.QUALITY,
    }
    return next((role for role, pattern in roles.items() if re.fullmatch(pattern, words)), None)


def _roles(item: Any) -> dict[str | None, str]:
    """The first field of an object in each role."""
    return {role_of(name): name for name in reversed(item)} if type(item) is dict else {}


def _samples(value: Any) -> Iterator[Any]:
    """The items of a batch, each with the fields around the batch; or else ``value`` itself."""
    if type(value) is list and value and NESTED.issuperset(map(type, value)):
        roles = _roles(value[0])
        if "time" in roles or not {"tag", "value"} <= roles.keys():
            for item in value:
                yield from _samples(item) if type(item) is dict else [item]
            return
    if type(value) is dict:
        own = _roles(value)
        if type(times := value.get(own.get("time", ""))) is list:  # a list for each column
            columns = [
                name for name, v in value.items() if type(v) is list and len(v) == len(times)
            ]
            for row in range(len(times)):
                yield value | {name: value[name][row] for name in columns}
            return
        for name, inner in value.items():
            if type(inner) is dict and next(_samples(inner), inner) is not inner:
                items = _samples(inner)
            elif type(inner) is list and inner and _is_batch(name, inner[0], own):
                items = (item if type(item) is dict else _flat(item) for item in inner)
            else:
                continue
            around = {other: cell for other, cell in value.items() if other != name}
            yield from (around | item for item in items)
            return
    yield value


def _is_batch(name: str, first: Any, around: dict[str | None, str]) -> bool:
    roles = _roles(first)
    if "time" in roles or ("time" in around and {"tag", "value"} <= roles.keys()):
        return True
    return name.lower() in _BATCH_NAMES and type(first) in NESTED and "tag" not in roles


def _flat(value: Any, name: str = "", record: Record | None = None) -> Record:
    """The cells of an object or a list by their full names, added to any ``record``."""
    if type(value) not in NESTED:
        return {"1": value}
    if len(name) > MAX_NAME_LENGTH:
        raise _LimitError(
            f"the field {quoted(name)} has a name of over {MAX_NAME_LENGTH} characters"
        )
    record, prefix = {} if record is None else record, name and f"{name}."
    for key, inner in value.items() if type(value) is dict else _items(value):
        if type(inner) in NESTED:
            _flat(inner, f"{prefix}{key}", record)
        else:
            record[f"{prefix}{key}" or "1"] = inner
        if len(record) > MAX_COLUMNS:
            raise _LimitError(f"it has over {MAX_COLUMNS:,} fields")
    return record


def _items(items: list[Any]) -> Iterator[tuple[object, Any]]:
    """A list's items by their ids if each has its own, or else by position."""
    roles = _roles(items[0]) if items else {}
    label = roles.get("tag")
    ids = [item.get(label) for item in items if type(item) is dict] if label else []
    if len({str(id) for id in ids if type(id) in (str, int)}) < max(len(items), 1):
        return enumerate(items, 1)
    if "value" in roles:
        return zip(ids, ((reading_of(item) or [None])[0] for item in items), strict=True)
    return zip(ids, ({k: v for k, v in item.items() if k != label} for item in items), strict=True)
