"""Times as nanoseconds and back. Only readings that are pivoted need this."""

import re
import string
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigenstream.io.arrow import as_texts, from_numpy, from_texts, to_integers
from eigenstream.io.options import InputError
from eigenstream.io.read_report import quoted

SECOND = 10**9
HOUR = 3600 * SECOND
DAY = 24 * HOUR
NO_TIME = np.iinfo(np.int64).min

_SPELLING = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    r"(?:(?P<a>\d{1,4}|[a-z]{3,9})[-/. ]+(?P<b>\d{1,2}|[a-z]{3,9})[-/., ]+(?P<c>\d{1,4})"
    r"(?:[T_, ]+|$))?(?:(?P<hour>\d{1,3}):(?P<minute>\d{1,3})(?::(?P<second>\d{1,3})"
    r"(?:[.,:](?P<fraction>\d{1,9})\d*)?)?)? *(?P<half>[ap]m)? *"
    r"(?P<zone>(?:z|utc|gmt)? *(?:(?P<sign>[-+])(?P<east>\d\d):?(?P<east_minutes>\d\d)?)?)"
    r"(?: *(?P<zone_name>[a-z]{3,4}))?$"
)
#: Hours east of UTC, for the names that tell summer from winter time. CST is several zones.
_ZONES = {"wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "mez": 1, "mesz": 2, "eet": 2}
_ZONES |= {"eest": 3, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
_ZONES |= {"est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_DATE = r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)"
_COMPACT = rf"^{_DATE}(?:[T_ -]?([0-2]\d)([0-5]\d)?([0-5]\d)?)?(Z?)$"
_NUMBER = r"^-?\d+([.,]\d*)?([eE][-+]?\d+)?$"
_OPEN_DATE = r"^(?:[A-Za-z]+,? +)?\d\d?[-/. ]+\d\d?[-/., ]+\d{2,4}(?:[^:\d]|$)"
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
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
    #: The order of a date such as 01/02/24: "dmy", "mdy" or "ymd". Empty until one is met.
    order: str = ""
    #: Without dates: the first time, the latest, and how often midnight was passed.
    first: int = NO_TIME
    latest: int = NO_TIME
    midnights: int = 0

    @property
    def is_local(self) -> bool:
        """Whether times are dates with no zone, which may repeat an hour in autumn."""
        return self.has_dates and not (self.unit or self.is_utc)

    def settle(self, pieces: Iterable[pa.Array], source: str = "") -> None:
        """Find the order of day, month and year from as many times as it takes, or refuse them."""
        days: dict[str, set[int]] = {order: set() for order in _ORDERS}
        impossible, example, stamps = dict.fromkeys(_ORDERS, 0), None, 0
        for times in pieces if not self.order else ():
            texts = as_texts(times).unique() if not pa.types.is_temporal(times.type) else None
            if texts is None or not pc.match_substring_regex(texts[:1000], _OPEN_DATE).true_count:
                break
            texts = texts.filter(pc.match_substring_regex(texts, _OPEN_DATE))
            example, stamps, parts = example or texts[0].as_py(), stamps + len(texts), _Parts(texts)
            for order in _ORDERS:
                found = parts.days(order)
                days[order].update(np.unique(found[found >= 0]).tolist())
                impossible[order] += int((found < 0).sum())
            if sum(count <= stamps // 20 for count in impossible.values()) < 2:
                break
        if example is None:
            return
        possible = [order for order in _ORDERS if impossible[order] == min(impossible.values())]
        if re.match(r"\D*\d+\.", example) and "dmy" in possible:  # dots mean day first
            possible = ["dmy"]
        spans = {order: int(np.ptp([*days[order]] or [0])) for order in possible}
        self.order, *others = sorted(possible, key=spans.__getitem__)
        # Readings that run through the days are not those of the same day in each month or year.
        count = len(days[self.order])
        is_dense = stamps > count or (count > 12 and 2 * count > spans[self.order])
        for other in others:
            is_unlikely = is_dense and spans[other] > 5 * spans[self.order]
            if days[other] != days[self.order] and not is_unlikely:
                raise InputError(
                    f"{source}: {quoted(example)} may be {_ORDERS[self.order]} or "
                    f"{_ORDERS[other]}. Pass `dates={self.order!r}` or `dates={other!r}`."
                )

    def read(self, times: pa.Array) -> np.ndarray:
        """Nanoseconds since 1970, with `NO_TIME` for what is not a time."""
        if pa.types.is_timestamp(times.type):
            self.is_utc = times.type.tz is not None
            return to_integers(times.cast(pa.timestamp("ns", times.type.tz), safe=False), NO_TIME)
        # Tags share their times, so each spelling is parsed once.
        coded = as_texts(times).dictionary_encode()
        return self._parse(coded.dictionary)[to_integers(coded.indices)]

    def count_days(self, times: np.ndarray, restarts: np.ndarray) -> np.ndarray:
        """Times of day as times: a step back of over an hour is into the next day.

        ``restarts`` marks where a file that lists tag after tag begins the next.
        """
        if self.latest == NO_TIME:
            self.first = self.latest = int(times[0])
        turns = np.where(restarts, 0, -((np.diff(times, prepend=self.latest) + HOUR) // DAY))
        self.midnights += int(np.count_nonzero(turns[1:])) + int(turns[0] > self.latest // DAY)
        days = turns.cumsum()
        start = np.maximum.accumulate(np.where(restarts, np.arange(len(times)), -1))
        starts_late = (times < self.first - HOUR) & (self.midnights > 0)
        times = times + DAY * np.where(start < 0, days, days - days[start] + starts_late[start])
        self.latest = int(times[-1])
        return times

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
        parts = _Parts(texts)
        number, has = parts.number, parts.has
        has_date = has("a")
        date = np.where(has_date, parts.days(self.order or "dmy"), 0)
        hour = np.where(has("half"), number("hour") % 12 + 12 * has("half", "p"), number("hour"))
        east = (60 * number("east") + number("east_minutes")) * np.where(has("sign", "-"), -1, 1)
        zone = parts.index("zone_name", _ZONES, 4)
        east = np.where(has("sign"), east, 60 * np.array([0, *_ZONES.values()])[zone])
        seconds = ((date * 24 + hour) * 60 + number("minute") - east) * 60 + number("second")
        parts.texts["fraction"] = pc.ascii_rpad(parts.texts["fraction"], 9, "0")
        is_time = (has_date | has("hour")) & (date >= 0)
        if is_time.any():
            self.has_dates, self.is_utc = bool(has_date.any()), bool((has("zone") | zone).any())
        return np.where(is_time, seconds * SECOND + number("fraction"), NO_TIME)


class _Parts:
    """Times, cut up by `_SPELLING`."""

    def __init__(self, times: pa.Array) -> None:
        found = pc.extract_regex(times, _SPELLING)
        self.texts = dict(zip(found.type.names, map(as_texts, found.flatten()), strict=True))

    def number(self, name: str) -> np.ndarray:
        digits = pc.ascii_trim(self.texts[name], string.ascii_letters)
        return to_integers(pc.ascii_lpad(digits, 1, "0").cast(pa.int64()))

    def has(self, name: str, start: str = "") -> np.ndarray:
        if start:
            return to_integers(pc.starts_with(pc.ascii_lower(self.texts[name]), start)) > 0
        return to_integers(pc.binary_length(self.texts[name])) > 0

    def index(self, name: str, words: Iterable[str], letters: int) -> np.ndarray:
        """Which of the words a part starts with, from 1, or else 0."""
        start = pc.ascii_lower(pc.utf8_slice_codeunits(self.texts[name], 0, letters))
        return to_integers(pc.index_in(start, from_texts(list(words))), -1) + 1

    def days(self, order: str) -> np.ndarray:
        """Days since 1970, or a negative number for a date that is impossible in this order."""
        a, b, c = map(self.number, "abc")
        named_a, named_b = (self.index(name, _MONTHS.split(), 3) for name in "ab")
        is_ymd = (a > 99) | ((order == "ymd") & (named_a == 0))
        is_mdy = (named_a > 0) | ((order == "mdy") & (named_b == 0) & ~is_ymd)
        year, month = np.where(is_ymd, a, c), np.where(is_mdy, a + named_a, b + named_b)
        day = np.where(is_ymd, c, np.where(is_mdy, b, a))
        year = year + np.select([year < 70, year < 100], [2000, 1900])
        start = ((year - 1970) * 12 + month - 1).astype("M8[M]")
        first, end = (m.astype("M8[D]").astype(np.int64) for m in (start, start + 1))
        is_possible = (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - first)
        return np.where(is_possible & (year < 2200), first + day - 1, -1)


def _is_compact(texts: pa.Array) -> bool:
    """Whether times are digits such as 20240131 or 202401311200, rather than a count."""
    first = texts[:100]
    return bool(pc.match_substring_regex(first, _COMPACT).true_count > 0.9 * len(first))
