"""Times as nanoseconds and back. Only readings that are pivoted need this."""

import re
import string
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenstream.io.arrow import as_texts, from_numpy, from_texts, to_integers

SECOND = 10**9
NO_TIME = np.iinfo(np.int64).min

_SPELLING = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    r"(?:(?P<a>\d{1,4}|[a-z]{3,9})[-/. ]+(?P<b>\d{1,2}|[a-z]{3,9})[-/., ]+(?P<c>\d{1,4})"
    r"(?:[T_, ]+|$))?(?:(?P<hour>\d{1,3}):(?P<minute>\d{1,3})(?::(?P<second>\d{1,3})"
    r"(?:[.,:](?P<fraction>\d{1,9})\d*)?)?)? *(?P<half>[ap]m)? *"
    r"(?P<zone>(?:z|utc|gmt)? *(?:(?P<sign>[-+])(?P<east>\d\d):?(?P<east_minutes>\d\d)?)?)"
    r"(?: *[a-z]{3,4})?$"
)
_DATE = r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)"
_COMPACT = rf"^{_DATE}(?:[T_ -]?([0-2]\d)([0-5]\d)?([0-5]\d)?)?(Z?)$"
_NUMBER = r"^-?\d+([.,]\d*)?([eE][-+]?\d+)?$"
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
#: Unix times of this century are below these, in seconds, milliseconds and microseconds.
_UNIX_UNITS = {5e9: SECOND, 5e12: 10**6, 5e15: 10**3}
_NAMED_UNITS = {r"(?<![a-z])ms\b|milli": 10**6, r"(?<![a-z])[uµ]s\b|micro": 10**3}


@dataclass
class Clock:
    """Reads one column's times, and writes others in the same manner."""

    name: str = ""
    #: Nanoseconds in a unit of a column of numbers; 0 for dates and times of day.
    unit: int = 0
    has_dates: bool = True
    is_utc: bool = False
    #: How 01/02/2024 is read; None until such a date is met.
    day_first: bool | None = None
    #: For month first and day first: impossible dates, and the earliest and latest day.
    evidence: list[list[int]] = field(default_factory=lambda: [[0, 10**6, 0], [0, 10**6, 0]])

    def read(self, times: pa.Array) -> np.ndarray:
        """Nanoseconds since 1970, with `NO_TIME` for what is not a time."""
        if pa.types.is_timestamp(times.type):
            self.is_utc = times.type.tz is not None
            return to_integers(times.cast(pa.timestamp("ns", times.type.tz), safe=False), NO_TIME)
        # Tags share their times, so each spelling is parsed once.
        coded = as_texts(times).dictionary_encode()
        return self._parse(coded.dictionary)[to_integers(coded.indices)]

    def write(self, times: np.ndarray) -> pa.Array:
        """The times as numbers in the column's unit, or in ISO 8601."""
        if unit := self.unit:
            return from_texts([str(t / unit if t % unit else t // unit) for t in times.tolist()])
        texts = from_numpy(times).cast(pa.timestamp("ns")).cast(pa.string())
        texts = pc.ascii_rtrim(pc.ascii_rtrim(texts, "0"), ".")
        if not self.has_dates:
            return pc.utf8_slice_codeunits(texts, len("1970-01-01 "))
        return pc.replace_substring_regex(texts, " (.*)", r"T\1Z") if self.is_utc else texts

    def _parse(self, texts: pa.Array) -> np.ndarray:
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                texts[:1].cast(pa.timestamp("ns", zone))  # to fail is slow, so try one first
                return self.read(texts.cast(pa.timestamp("ns", zone)))
        if not self.unit and _is_compact(texts):
            # A zero before each part of the time stands in for one that is absent.
            texts = pc.replace_substring_regex(texts, _COMPACT, r"\1-\2-\3 0\4:0\5:0\6\7")
        is_number = pc.match_substring_regex(texts, _NUMBER)
        if self.unit or 2 * is_number.true_count > len(texts):
            times = np.full(len(texts), NO_TIME)
            if is_number.true_count:
                times[to_integers(is_number) > 0] = self._numbers(texts.filter(is_number))
            return times
        return self._spelt(texts)

    def _numbers(self, texts: pa.Array) -> np.ndarray:
        floats = pc.replace_substring(texts, ",", ".").cast(pa.float64())
        numbers: np.ndarray = np.from_dlpack(floats)
        if not self.unit:
            size = np.median(abs(numbers))
            named = [unit for name, unit in _NAMED_UNITS.items() if re.search(name, self.name)]
            unix = [unit for limit, unit in _UNIX_UNITS.items() if size < limit]
            self.unit = min([*named, *unix[:1]] if unix else [1])
        fits = abs(numbers) < 9e18 / self.unit
        fraction, whole = np.modf(np.where(fits, numbers, 0))
        # A double holds a Unix time only to a microsecond or so; the rest would be jitter.
        grain = np.where(abs(whole) * self.unit > 1e15, 1000, 1)
        rest = (np.round(fraction * self.unit / grain) * grain).astype(np.int64)
        times = whole.astype(np.int64) * self.unit + rest
        return np.where(fits, (times + grain // 2) // grain * grain, NO_TIME)

    def _spelt(self, texts: pa.Array) -> np.ndarray:
        """Dates in any order, and times of day, which Arrow does not parse."""
        found = pc.extract_regex(texts, _SPELLING)
        parts = {
            name: as_texts(part)
            for name, part in zip(found.type.names, found.flatten(), strict=True)
        }

        def number(name: str) -> np.ndarray:
            digits = pc.ascii_trim(parts[name], string.ascii_letters)
            return to_integers(pc.ascii_lpad(digits, 1, "0").cast(pa.int64()))

        def has(name: str, start: str = "") -> np.ndarray:
            if start:
                return to_integers(pc.starts_with(pc.ascii_lower(parts[name]), start)) > 0
            return to_integers(pc.binary_length(parts[name])) > 0

        def month(name: str) -> np.ndarray:
            start = pc.ascii_lower(pc.utf8_slice_codeunits(parts[name], 0, 3))
            return to_integers(pc.index_in(start, from_texts(_MONTHS.split())), -1) + 1

        a, b, c, named_a, named_b = *map(number, "abc"), month("a"), month("b")
        year_first, has_date = a > 31, has("a")
        year = np.where(year_first, a, np.where(c < 100, 2000 + c, c))
        is_open = has_date & ~year_first & (named_a + named_b == 0)
        months = np.where(named_a, named_a, b + named_b)
        days = np.where(year_first, c, np.where(named_a, b, a))
        either = [_days(year, np.where(is_open, a, months), np.where(is_open, b, days))]
        either.append(_days(year, months, days))
        if is_open.any():
            self._weigh([order[is_open] for order in either], "/" not in str(texts[0]))
        date = np.where(has_date, either[bool(self.day_first)], 0)

        hour = np.where(has("half"), number("hour") % 12 + 12 * has("half", "p"), number("hour"))
        east = (60 * number("east") + number("east_minutes")) * np.where(has("sign", "-"), -1, 1)
        seconds = ((date * 24 + hour) * 60 + number("minute") - east) * 60 + number("second")
        parts["fraction"] = pc.ascii_rpad(parts["fraction"], 9, "0")
        is_time = (has_date | has("hour")) & (date >= 0)
        if is_time.any():
            self.has_dates, self.is_utc = bool(has_date.any()), bool(has("zone").any())
        return np.where(is_time, seconds * SECOND + number("fraction"), NO_TIME)

    def _weigh(self, either: list[np.ndarray], usual: bool) -> None:
        """Take the order of day and month that fits every date so far into the shortest span."""
        for tally, days in zip(self.evidence, either, strict=True):
            possible = days[days >= 0]
            tally[0] += len(days) - len(possible)
            tally[1:] = int(possible.min(initial=tally[1])), int(possible.max(initial=tally[2]))
        month_first, day_first = ((bad, last - first) for bad, first, last in self.evidence)
        self.day_first = usual if month_first == day_first else day_first < month_first


def _is_compact(texts: pa.Array) -> bool:
    """Whether times are digits such as 20240131 or 202401311200, rather than a count."""
    first = texts[:100]
    return bool(pc.match_substring_regex(first, _COMPACT).true_count > 0.9 * len(first))


def _days(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Days since 1970, or a negative number for an impossible date."""
    first = ((year - 1970) * 12 + month - 1).astype("M8[M]").astype("M8[D]").astype(np.int64)
    is_possible = (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31) & (year < 2200)
    return np.where(is_possible, first + day - 1, -1)
