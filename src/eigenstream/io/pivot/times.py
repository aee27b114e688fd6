"""Times as nanoseconds and back."""

import re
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

#: Splits a stamp, since Arrow's strptime reads no fraction of a second, zone's name or 24:00.
_STAMP = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    r"(?:(?P<date>(?:\d{1,4}|[a-z]{3,9})[-/. ]+(?:\d{1,2}|[a-z]{3,9})[-/., ]+\d{1,4})"
    r"(?:[T_, ]+|$))?(?:(?P<hour>\d{1,3}):(?P<minute>\d{1,3})(?::(?P<second>\d{1,3})"
    r"(?:[.,:](?P<fraction>\d{1,9})\d*)?)?)? *(?P<half>[ap]m)? *"
    r"(?P<zone>(?:z|utc|gmt)? *(?:[-+]\d\d:?(?:\d\d)?)? *(?:\(?[a-z]{3,4}\)?)?)$"
)
#: Hours east of UTC, for the names that tell summer from winter time. CST is several zones.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "mez": 1}
_ZONES |= {"mesz": 2, "eet": 2, "eest": 3, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
_ZONES |= {"est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
#: March is spelt m3 first, since strptime's %b depends on the system and its language.
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SPELLINGS: dict[str, tuple[str, ...]] = {
    "dmy": ("%d-%m-%y", "%d-%m-%Y"),
    "mdy": ("%m-%d-%y", "%m-%d-%Y"),
    "ymd": ("%y-%m-%d", "%y-m%m-%d"),
}
#: The orders that a date such as 01/02/2024 leaves open.
OPEN_ORDERS = ("dmy", "mdy")
#: For a `Clock` that takes each date day first if it can be, and else month first.
EITHER_ORDER = "dmy or mdy"
_SPELLINGS[EITHER_ORDER] = (*_SPELLINGS["dmy"], *_SPELLINGS["mdy"])
_IN_ANY_ORDER = ("%Y-%m-%d", "%d-m%m-%y", "%d-m%m-%Y", "m%m-%d-%y", "m%m-%d-%Y", "%Y-m%m-%d")
#: Seconds either side of 1970 in which a date is believed. strptime takes 31 for a year.
_ERA = 230 * 365 * 86_400
_DATE = r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)"
_COMPACT = rf"^{_DATE}(?:[T_ -]?([0-2]\d)([0-5]\d)?([0-5]\d)?)?(Z?)$"
_NUMBER = r"^-?\d+([.,]\d*)?([eE][-+]?\d+)?$"
_OPEN_DATE = r"^(?:[A-Za-z]+,? +)?(?P<date>\d\d?[-/. ]+\d\d?[-/., ]+\d{2,4})(?:[^:\d]|$)"
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
#: An order is unlikely if it spreads the dates this many times as widely as another.
_LEAP = 5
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
        dates: dict[str, None] = {}
        stamps, days = 0, {}
        for times in pieces if not self.order else ():
            if pa.types.is_temporal(times.type):
                break
            texts = as_texts(times).unique()
            if not pc.match_substring_regex(texts[:1000], _OPEN_DATE).true_count:
                break
            found = pc.extract_regex(texts, _OPEN_DATE).drop_null().field("date")
            dates |= dict.fromkeys(found.unique().to_pylist())
            stamps, days = stamps + len(found), _possible_days(list(dates))
            if len(days) == 1:
                break
        if not days:
            return
        example = next(iter(dates))
        spans = {order: max(own, default=0) - min(own, default=0) for order, own in days.items()}
        self.order, *others = sorted(days, key=spans.__getitem__)
        # Readings that run through the days are not those of the same day in each month or year.
        count = len(days[self.order])
        is_dense = stamps > count or (count > 12 and 2 * count > spans[self.order])
        if "." in example and "dmy" in days:  # dots mean day first, unless the dates then leap
            if spans["dmy"] <= _LEAP * spans.get("ymd", spans["dmy"]):
                self.order = "dmy"
                return
            is_dense = False
        for other in others:
            is_unlikely = is_dense and spans[other] > _LEAP * spans[self.order]
            if days[other] != days[self.order] and not is_unlikely:
                raise InputError(
                    f"{source}: {quoted(example)} may be {_ORDERS[self.order]} or "
                    f"{_ORDERS[other]}. Pass `dates={self.order!r}` or `dates={other!r}`."
                )

    def settle_scattered(self, times: pa.Array, source: str = "") -> None:
        """`settle`, for the times of a log, whose nearness says nothing of their dates' order."""
        self.settle([pc.extract_regex(times, _OPEN_DATE).drop_null().field("date")], source)

    def read(self, times: pa.Array) -> np.ndarray:
        """Nanoseconds since 1970, with `NO_TIME` for what is not a time."""
        if pa.types.is_timestamp(times.type):
            self.is_utc = times.type.tz is not None
            return to_integers(times.cast(pa.timestamp("ns", times.type.tz), safe=False), NO_TIME)
        texts = as_texts(times)
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                texts[:1].cast(pa.timestamp("ns", zone))  # to fail is slow, so try one first
                return self.read(texts.cast(pa.timestamp("ns", zone)))
        # Parsing is slow, so it is done once for all the times of an hour.
        hours, seconds = _on_the_hour(texts)
        places = to_integers((coded := hours.dictionary_encode()).indices)
        times = self._parse(coded.dictionary, np.bincount(places))[places]
        return np.where(times == NO_TIME, NO_TIME, times + seconds * SECOND)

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

    def _parse(self, texts: pa.Array, counts: np.ndarray) -> np.ndarray:
        """Texts that each stand for so many rows, as numbers if most rows are."""
        if not self.unit and _is_compact(texts):
            # A zero before each part of the time stands in for one that is absent.
            texts = pc.replace_substring_regex(texts, _COMPACT, r"\1-\2-\3 0\4:0\5:0\6\7")
        is_number = pc.match_substring_regex(texts, _NUMBER)
        if self.unit or 2 * (counts @ to_integers(is_number)) > counts.sum():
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
        """Dates in any order, and times of day."""
        found = pc.extract_regex(texts, _STAMP)
        parts = dict(zip(found.type.names, map(as_texts, found.flatten()), strict=True))
        parts["fraction"] = pc.ascii_rpad(parts["fraction"], 9, "0")
        hour, minute, second, fraction = (
            to_integers(pc.ascii_lpad(parts[name], 1, "0"))
            for name in ("hour", "minute", "second", "fraction")
        )
        has_date, has_hour, has_half = (
            to_integers(pc.binary_length(parts[name])) > 0 for name in ("date", "hour", "half")
        )
        is_pm = to_integers(pc.starts_with(pc.ascii_lower(parts["half"]), "p"))
        hour = np.where(has_half, hour % 12 + 12 * is_pm, hour)
        dates, zones = parts["date"].dictionary_encode(), parts["zone"].dictionary_encode()
        days = _days(dates.dictionary, self.order or "dmy")[to_integers(dates.indices)]
        days = np.where(has_date, days, 0)
        offsets = list(map(_minutes_east, zones.dictionary.to_pylist()))
        east = np.array([offset or 0 for offset in offsets], int)[to_integers(zones.indices)]
        is_time = (has_date | has_hour) & (days != NO_TIME)
        if is_time.any():
            self.has_dates, self.is_utc = bool(has_date.any()), set(offsets) != {None}
        seconds = ((days * 24 + hour) * 60 + minute - east) * 60 + second
        return np.where(is_time, seconds * SECOND + fraction, NO_TIME)


def _on_the_hour(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The texts with 00 for minutes and seconds of two digits, and the seconds that this took."""
    seconds, colons = np.zeros(len(texts), int), to_integers(pc.find_substring(texts, ":"))
    if not (is_cut := colons > 0).any():
        return texts, seconds
    offsets = np.frombuffer(texts.buffers()[1], np.int32)[texts.offset :][: len(texts) + 1]
    codes = np.frombuffer(texts.buffers()[2], np.uint8)[offsets[0] : offsets[-1]].copy()
    offsets = offsets - offsets[0]
    places, ends, zero = offsets[:-1] + colons, offsets[1:], np.uint8(ord("0"))
    sign = codes.take(places - 3, mode="clip")
    is_cut &= (sign != ord("+")) & (sign != ord("-"))  # a zone after a date alone
    for size in (60, 1):
        colon, tens, ones, after = (codes.take(places + i, mode="clip") - zero for i in range(4))
        is_last = (places + 3 == ends) | ((places + 3 < ends) & (after > 9))
        is_cut &= (colon == ord(":") - zero) & (tens <= 9) & (ones <= 9) & is_last
        seconds += size * ((10 * tens + ones) * is_cut).astype(int)
        codes[places[is_cut] + 1] = codes[places[is_cut] + 2] = zero
        places += 3
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(codes)]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers), seconds


def _days(dates: pa.Array, order: str) -> np.ndarray:
    """Days since 1970, or `NO_TIME` for a date that is impossible in this order."""
    if pc.match_substring_regex(dates, "[A-Za-z]").true_count:
        for number, month in enumerate(_MONTHS, 1):
            dates = pc.replace_substring_regex(dates, f"(?i){month}[a-z]*", f"m{number}")
    dates, days = pc.replace_substring_regex(dates, "[-/., ]+", "-"), np.full(len(dates), NO_TIME)
    for spelling in (*_SPELLINGS[order], *_IN_ANY_ORDER):
        seconds = to_integers(pc.strptime(dates, spelling, "s", error_is_null=True), _ERA)
        days = np.where((days == NO_TIME) & (abs(seconds) < _ERA), seconds // 86_400, days)
        if NO_TIME not in days:
            break
    return days


def _possible_days(dates: list[str]) -> dict[str, set[int]]:
    """The days that these dates are, in each of the orders that fit the most of them."""
    days = {order: _days(from_texts(dates), order) for order in _ORDERS}
    days = {order: found[found != NO_TIME] for order, found in days.items()}
    most = max(map(len, days.values()))
    return {order: set(found.tolist()) for order, found in days.items() if len(found) == most}


def _minutes_east(zone: str) -> int | None:
    if offset := re.search(r"([-+])(\d\d):?(\d\d)?", zone):
        return (60 * int(offset[2]) + int(offset[3] or 0)) * (-1 if offset[1] == "-" else 1)
    hours = _ZONES.get(zone.strip("() ").lower())
    return None if hours is None else 60 * hours


def _is_compact(texts: pa.Array) -> bool:
    """Whether times are digits such as 20240131 or 202401311200, rather than a count."""
    first = texts[:100]
    return bool(pc.match_substring_regex(first, _COMPACT).true_count > 0.9 * len(first))
