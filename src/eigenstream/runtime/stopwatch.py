"""The time that passes between rows, by the source's own clock."""

import re
from collections.abc import Iterable
from functools import lru_cache
from statistics import median

import numpy as np
import pyarrow.compute as pc

from eigenstream.io.arrow import as_texts, from_numpy, from_texts, text_scalar
from eigenstream.io.pivot.times import NO_TIME, SECOND, Clock
from eigenstream.runtime.batch import Batch

#: The first steps of a stream, whose median is its spacing, and the rows that may show them.
_STEPS, _MOST_ROWS = 8, 2_000_000
_UNIX = 10**8  # seconds, below which a number may count anything
_TIME_OF_DAY = re.compile(r"(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?")
_SPELT_DATE = re.compile(r"\d\d?[-/.]\w+[-/.]\d+ \d")
_NUMBER = re.compile(r"-?\d+(\.\d*)?")


class Stopwatch:
    """Reads single times. Small numbers are taken for seconds only if ``reads_counts``."""

    def __init__(self, name: str | None, order: str | None, reads_counts: bool) -> None:
        self._name, self._reads_counts = (name or "").lower(), reads_counts
        self._orders = [order] if order else ["dmy", "mdy"]
        self._unit = self._rows = 0
        #: Each machine's latest time, and how many of its rows have it.
        self._latest: dict[str, tuple[str | None, int]] = {}
        self._steps: list[float] = []

    def between(self, start: str | None, end: str | None) -> float | None:
        """Seconds, or None unless there is one reading of the two times."""
        if not (start and end):
            return None
        pairs = (
            [self._seconds(text, order, self._reads_counts) for text in (start, end)]
            for order in self._orders
        )
        found = {round(b - a, 6) for a, b in pairs if a is not None and b is not None and b >= a}
        return found.pop() if len(found) == 1 else None

    def spacing(self, batches: Iterable[Batch], is_all: bool = False) -> float | None:
        """Take the next samples. Give the seconds from one to the next, once enough show it."""
        for batch in batches:
            for row in range(min(len(batch), _MOST_ROWS - self._rows)):
                key, time = "" if batch.keys is None else str(batch.keys[row]), batch.time_of(row)
                before, count = self._latest.get(key, (None, 0))
                # Coarse times are shared by several rows.
                self._latest[key] = time, count + 1 if time == before else 1
                self._rows += 1
                if time != before and (seconds := self.between(before, time)):
                    self._steps.append(seconds / count)
                    if len(self._steps) >= _STEPS:
                        return median(self._steps)
                elif self._rows > 100 * (len(self._latest) + _STEPS) and time != before:
                    return None  # these are no times
        return median(self._steps) if is_all and self._steps else None

    def seconds_at(self, time: str | None) -> float | None:
        """`seconds_of`, for one time."""
        found = (self._seconds(time, order, True) for order in self._orders if time)
        return next((seconds for seconds in found if seconds is not None), None)

    def seconds_of(self, batch: Batch) -> np.ndarray:
        """Each row's time or count, or NaN. An open date is taken day first, if it can be."""
        seconds, times, since_midnight = np.full(len(batch), np.nan), batch.times, np.zeros(1)
        if len(batch) and _SPELT_DATE.match(batch.time_of(0) or ""):
            # Rows share their dates and their times of day, and each is read only once.
            spaced = pc.binary_join_element_wise(as_texts(times), text_scalar(""), text_scalar(" "))
            parts = pc.split_pattern(spaced, " ", max_splits=1).flatten()
            times, clocks = (parts.take(from_numpy(np.arange(i, len(parts), 2))) for i in (0, 1))
            moments = Clock().read(clocks)
            since_midnight = np.where(moments == NO_TIME, 0, moments / SECOND)
        for order in self._orders:
            moments = Clock(self._name, order=order).read(times)
            found = np.where(moments == NO_TIME, np.nan, moments / SECOND + since_midnight)
            if not np.isnan(seconds := np.where(np.isnan(seconds), found, seconds)).any():
                break
        return seconds

    def _seconds(self, text: str, order: str, reads_counts: bool) -> float | None:
        if self._unit and _NUMBER.fullmatch(text):
            seconds = float(text) * self._unit / SECOND
            return seconds if reads_counts or seconds > _UNIX else None
        # To read a time is slow, so only each day's noon is read.
        past_noon = 0.0
        if clock := _TIME_OF_DAY.search(text):
            hour, rest = int(clock[1]), text[clock.end() :]
            hour = hour % 12 if re.match(r"(?i) *[ap]m", rest) else hour - 12
            past_noon = (
                3600 * hour + 60 * int(clock[2]) + float((clock[3] or "0").replace(",", "."))
            )
            text = f"{text[: clock.start()]}12:00{rest}"
        moment, unit = _read(text, self._name, order)
        if unit and not self._unit and _NUMBER.fullmatch(text):
            self._unit = unit
            return self._seconds(text, order, reads_counts)
        return None if moment == NO_TIME or unit else moment / SECOND + past_noon


@lru_cache(4096)
def _read(text: str, name: str, order: str) -> tuple[int, int]:
    clock = Clock(name, order=order)
    return int(clock.read(from_texts([text]))[0]), clock.unit
