"""Which columns are sensors, which is the time, and why the others are left out."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from eigenstream.io.cells import Cell, Kind, kind_of, readings
from eigenstream.io.options import InputError, ReadOptions
from eigenstream.io.read_report import counted, listed, quoted

_TIME_WORD = r"(time ?stamp|date ?time|time|date|epoch|elapsed|unix ?time|zeit|datum|temps|fecha)"
_TIME_UNIT = r"(s|sec|secs|seconds|ms|millis|us|µs|micros|ns|min|minutes|h|hours|utc|local|unix)"
_TIME_NAME = re.compile(rf"({_TIME_WORD} ?)+({_TIME_UNIT})?|ts|t {_TIME_UNIT}|millis|micros")
_TIME_HINT = re.compile(rf"\b{_TIME_WORD}\b|^(t|{_TIME_UNIT}|step|cycle|sample|frame|id|no|nr|n)$")
_CALENDAR_NAME = re.compile(r"year|month|day|hour|minute|second|weekday")
_COUNTER_NAME = re.compile(
    r"|index|idx|row|id|seq|sequence|record|unnamed \d+|index level \d+"
    r"|(row|sample|record|seq|line|message|msg) ?(id|no|nr|num|number|index)"
)
_LABEL_NAME = re.compile(
    r"(is )?(anomaly|anomalous|outlier|fault|faulty|failure|attack|change ?point|label|labels"
    r"|class|target)( (id|flag|label|number|type|code))?|(device|sensor|machine|unit|node) id"
)
_REMARK_NAME = re.compile(r"(comment|note|remark|description)s?")
_VALUE_NAME = re.compile(r"value|val|reading|measurement")
_TAG_NAME = re.compile(r"name|(tag|sensor|signal|channel|variable|field|metric|point) ?(name|id)?")

_TIME = "a time column"
_COUNTER = "a row number"


@dataclass
class Column:
    """A column, as far as its first rows show it."""

    name: str
    kind: Kind = Kind.NUMBER
    numbers: np.ndarray = field(default_factory=lambda: np.empty(0))
    #: Why the column cannot be a channel, if its content says so.
    obstacle: str | None = None
    named: bool = True
    #: Whether it holds text of more than one wording.
    words_vary: bool = False


class Choice(NamedTuple):
    """Positions of the channels and the time columns, and the reasons against the rest."""

    channels: list[int]
    names: list[str]
    clocks: list[int]
    left_out: dict[str, str]


def sample_size(width: int) -> int:
    """How many rows to judge the columns by."""
    return min(max(10_000 // max(width, 1), 8), 1000)


def main_kind(kinds: Sequence[Kind]) -> Kind:
    """The commonest kind other than gaps; numbers win a tie."""
    kind = max((Kind.NUMBER, Kind.TIME, Kind.TEXT), key=kinds.count)
    return kind if kind in kinds else Kind.GAP


def describe_columns(
    names: Sequence[str],
    samples: Sequence[Sequence[Cell]],
    complete: bool,
    decimal: str | None = None,
) -> list[Column]:
    """Profile each column from its first cells, which are all its cells if ``complete``."""
    columns = []
    uses: Counter[str] = Counter()
    prefix = "column " if any(names) else ""
    for position, (name, cells) in enumerate(zip(names, samples, strict=True), 1):
        kinds = [kind_of(cell) for cell in cells]
        label = name or f"{prefix}{position}"
        while uses[label]:
            uses[label] += 1
            label = f"{label} ({uses[label]})"
        uses[label] += 1
        column = Column(label, main_kind(kinds), named=bool(name))
        if column.kind is Kind.NUMBER:
            numeric = [cell for cell, kind in zip(cells, kinds, strict=True) if kind is Kind.NUMBER]
            numbers = np.array([_rough_value(cell, decimal) for cell in numeric])
            column.numbers = numbers[abs(numbers) < 1e300]
        elif column.kind is Kind.TEXT:
            column.obstacle = f"text, such as {quoted(cells[kinds.index(Kind.TEXT)])}"
            column.words_vary = len(set(map(str, cells))) > 1
        elif column.kind is Kind.GAP and complete:
            # In a longer table, a column that starts empty may have readings later.
            column.obstacle = "no numbers"
        columns.append(column)
    return columns


def _rough_value(cell: Cell, decimal: str | None) -> float:
    if type(cell) is float:
        return cell
    values = readings(str(cell).strip())
    return values.get(decimal or ".", next(iter(values.values()), np.nan))


def _words(name: str) -> str:
    """A name in lower-case words, without punctuation."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def _reason_against(column: Column, is_first: bool) -> str | None:
    """Why a column is not taken for a sensor, if it is not."""
    words, numbers = _words(column.name), column.numbers
    if column.kind is Kind.TIME or _TIME_NAME.fullmatch(words):
        return _TIME
    if column.obstacle:
        return column.obstacle
    if column.kind is Kind.GAP:
        return "empty" if not column.named or _REMARK_NAME.fullmatch(words) else None
    if not len(numbers):
        return None
    whole = numbers[0] % 1 == 0 and bool((numbers == np.round(numbers)).all())
    if whole and (_LABEL_NAME.fullmatch(words) or _CALENDAR_NAME.fullmatch(words)):
        return "a label" if _LABEL_NAME.fullmatch(words) else "part of a date"
    steps = numbers[1:] - numbers[:-1]
    if whole and (_COUNTER_NAME.fullmatch(words) or (len(steps) >= 4 and (steps == 1).all())):
        return _COUNTER
    return _TIME if _looks_like_a_clock(column, steps, is_first) else None


def _looks_like_a_clock(column: Column, steps: np.ndarray, is_first: bool) -> bool:
    hinted = bool(_TIME_HINT.search(_words(column.name)))
    if len(steps) < 4 and column.name == "t":  # the first live records; T is a temperature
        return bool((steps >= 0).all())
    start = column.numbers[0]
    is_unix_time = any(1e9 <= start / unit < 4e9 for unit in (1, 1e3, 1e6, 1e9))
    if not (hinted or is_first):
        return is_unix_time and len(steps) >= 4 and bool((steps > 0).all())
    if (steps < 0).any() or (len(steps) and not steps.any()):
        return False
    if is_unix_time or len(steps) < 4:
        return is_unix_time and (hinted or not column.named or len(steps) >= 4)
    step = np.median(steps)
    is_even = step > 0 and np.mean(abs(steps - step) <= 0.02 * step) >= 0.8
    return hinted or bool(is_even) or (not column.named and 30_000 < start < 70_000 and step < 1)


class _Finder:
    """Looks columns up by name: exactly, or else in another case and spacing."""

    def __init__(self, source: str, names: list[str]) -> None:
        self.source, self.names = source, names
        self._exact = {name: i for i, name in enumerate(names)}
        self._loose: dict[str, list[int]] = {}
        for i, name in enumerate(names):
            self._loose.setdefault(self._key(name), []).append(i)

    @staticmethod
    def _key(name: str) -> str:
        return re.sub(r"[\s_]", "", name.casefold())

    def one(self, name: str) -> int | None:
        similar = self._loose.get(self._key(name), [])
        return self._exact.get(name, similar[0] if len(similar) == 1 else None)

    def all(self, patterns: Sequence[str], option: str) -> list[int]:
        found: list[int] = []
        for pattern in patterns:
            if (index := self.one(pattern)) is not None:
                found.append(index)
            elif matches := [i for i, name in enumerate(self.names) if fnmatchcase(name, pattern)]:
                found += matches
            else:
                close = get_close_matches(pattern, self.names[:2000], 1)
                hint = f"Did you mean {quoted(close[0])}? " if close else ""
                raise InputError(
                    f"{self.source} has no column {quoted(pattern)} ({option}). {hint}"
                    f"Choose from {listed(map(quoted, self.names), 20)}."
                )
        return list(dict.fromkeys(found))


def choose_columns(source: str, columns: list[Column], options: ReadOptions, named: bool) -> Choice:
    """Apply the user's wishes, a model's channels and the columns' own looks."""
    finder = _Finder(source, [column.name for column in columns])
    reasons = {i: why for i, c in enumerate(columns) if (why := _reason_against(c, i == 0))}
    given_time = finder.all([options.time], "`time`")[:1] if options.time else []
    barred = dict.fromkeys(finder.all(options.exclude, "`exclude`"), "excluded")
    barred |= dict.fromkeys(given_time, _TIME)
    wanted = finder.all(options.columns or (), "`columns`")
    if wanted:
        barred = dict.fromkeys(set(range(len(columns))) - set(wanted), "not in `columns`") | barred
    candidates = wanted or [i for i in range(len(columns)) if i not in reasons]
    channels = [i for i in candidates if i not in barred]
    names = [columns[i].name for i in channels]
    if options.expected is not None:
        names = list(options.expected)
        found = [finder.one(name) for name in names]
        # Unnamed columns go by their order, unless the model has only some of their numbers.
        if named or (len(channels) != len(names) and set(found) <= set(channels)):
            channels = _match_model(finder, names, found, barred)
        elif len(channels) != len(names):
            raise InputError(
                f"{source} has {counted(len(channels), 'unnamed channel')}, but the model has "
                f"{len(names):,}. Pick the model's with `columns` or `exclude`."
            )
    used = set(channels)
    left_out = {
        column.name: reasons.get(i) or barred.get(i, "not in the model")
        for i, column in enumerate(columns)
        if i not in used
    }
    if not channels:
        details = listed(f"{quoted(name)} ({reason})" for name, reason in left_out.items())
        raise InputError(
            f"{source} has no column of readings, only {details}. Name them with `columns`."
        )
    for i in channels:
        if columns[i].kind is Kind.TIME:
            raise InputError(
                f"{source}: column {quoted(columns[i].name)} holds times, not readings. "
                "Leave it out of `columns`."
            )
    if not wanted:
        _check_not_stacked(source, columns, names)
    unused = {i: reason for i, reason in reasons.items() if i not in used}
    return Choice(channels, names, given_time or _find_clocks(columns, unused), left_out)


def _check_not_stacked(source: str, columns: list[Column], channels: list[str]) -> None:
    """Refuse rows of time, tag and value, whose sensors would be learnt as one."""
    tags = [c.name for c in columns if c.words_vary and _TAG_NAME.fullmatch(_words(c.name))]
    values = [name for name in channels if _VALUE_NAME.fullmatch(_words(name))]
    if tags and values:
        raise InputError(
            f"{source} stacks the sensors named in {quoted(tags[0])} in one column, "
            f"{quoted(values[0])}. Pivot it to a column for each sensor. If it is one sensor "
            "after all, name its columns with `columns`."
        )


def _match_model(
    finder: _Finder, names: list[str], found: list[int | None], barred: dict[int, str]
) -> list[int]:
    channels: dict[int, None] = {}
    missing = []
    for name, index in zip(names, found, strict=True):
        if index is None or index in barred or index in channels:
            missing.append(quoted(name))
        else:
            channels[index] = None
    if missing:
        raise InputError(
            f"{finder.source} lacks {listed(missing)}, which the model was trained on. It has "
            f"{listed(quoted(n) for i, n in enumerate(finder.names) if i not in barred)}. "
            "Supply the model's columns, or start a new model."
        )
    return list(channels)


def _find_clocks(columns: list[Column], reasons: dict[int, str]) -> list[int]:
    """The column to carry through, or two if the date and the time of day stand apart."""
    times = [i for i, reason in reasons.items() if reason == _TIME]
    by_name = {_words(columns[i].name): i for i in times if columns[i].kind is Kind.TIME}
    if "date" in by_name and "time" in by_name:
        return [by_name["date"], by_name["time"]]
    if len(by_name) == 2 and not columns[0].named and times[:2] == [0, 1]:
        return [0, 1]
    counters = [i for i, reason in reasons.items() if reason == _COUNTER]
    return [*by_name.values(), *times, *counters][:1]
