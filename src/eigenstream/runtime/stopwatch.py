"""The time that passes between rows, by the source's own clock."""

import re
from collections.abc import Iterable
from functools import lru_cache
from statistics import median

import numpy as np

from eigenstream.io.arrow import from_texts
from eigenstream.io.pivot.times import EITHER_ORDER, NO_TIME, OPEN_ORDERS, SECOND, Clock
from eigenstream.runtime.batch import Batch

#: The first steps of a stream, whose median is its spacing, and the rows that may show them.
_STEPS, _MOST_ROWS = 8, 2_000_000
_UNIX = 10**8  # seconds, below which a number may count anything
_TIME_OF_DAY = re.compile(r"(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?")
_NUMBER = re.compile(r"-?\d+(\.\d*)?")


class Stopwatch:
    """Reads single times. Small numbers are taken for seconds only if ``reads_counts``."""

    def __init__(self, name: str | None, order: str | None, reads_counts: bool) -> None:
        self._name, self._reads_counts = (name or "").lower(), reads_counts
        self._order, self._orders = order or EITHER_ORDER, [order] if order else OPEN_ORDERS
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
        return self._seconds(time, self._order, True) if time else None

    def seconds_of(self, batch: Batch) -> np.ndarray:
        """Each row's time or count, or NaN. An open date is taken day first, if it can be."""
        moments = Clock(self._name, order=self._order).read(batch.times)
        return np.where(moments == NO_TIME, np.nan, moments / SECOND)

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
