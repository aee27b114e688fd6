"""What a report keeps of a stream of any length, in fixed memory."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, TypedDict

import msgspec
import numpy as np

MAX_SPANS = 1000
MAX_EVENTS = 200

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)]
#: The lowest score; the score that stood highest against its limit; and that limit.
Extremes = Annotated[list[float], msgspec.Meta(min_length=3, max_length=3)]


class _EventFields(TypedDict):
    """What summaries and reports read of an event."""

    kind: str
    open: bool
    start: int
    end: int
    start_time: str | None
    end_time: str | None
    severity: float
    channels: list[str]
    shares: list[float]


@dataclass
class Timeline:
    """The extremes of a score over equal spans, which double in length as the stream grows.

    An average would hide a short event; the extremes keep it, however long the span.
    """

    first: Count = 0
    count: Count = 0
    span: Count = 1
    #: For each span; None where no sample had a score.
    extremes: list[Extremes | None] = field(default_factory=list)
    #: The time of each span's first sample.
    times: list[str | None] = field(default_factory=list)

    def __post_init__(self) -> None:
        spans = -(-self.count // self.span) if self.span else None
        if not len(self.extremes) == len(self.times) == spans:
            raise ValueError("the timeline's spans do not add up")

    def add(
        self, score: np.ndarray, limit: np.ndarray | None, time_of: Callable[[int], str | None]
    ) -> None:
        """Append scores, NaN where there is none. ``time_of`` takes an index into them."""
        while self.count + len(score) > MAX_SPANS * self.span:
            self._double()
        start = 0
        while start < len(score):
            filled = self.count % self.span
            if filled == 0:
                self.extremes.append(None)
                self.times.append(time_of(start))
            stop = min(len(score), start + self.span - filled)
            found = _extremes(score[start:stop], None if limit is None else limit[start:stop])
            self.extremes[-1] = _merge(self.extremes[-1], found)
            self.count += stop - start
            start = stop

    def arrays(self) -> tuple[np.ndarray, ...]:
        """Each span's middle sample, lowest score, highest score and limit."""
        rows = np.array([row or [np.nan] * 3 for row in self.extremes]).reshape(-1, 3)
        middles = self.first + self.span * np.arange(len(rows)) + (self.span - 1) / 2
        return np.minimum(middles, self.first + self.count - 1), *rows.T

    def _double(self) -> None:
        pairs = zip(self.extremes[::2], [*self.extremes[1::2], None], strict=False)
        self.extremes = [_merge(*pair) for pair in pairs]
        self.times = self.times[::2]
        self.span *= 2


def _extremes(score: np.ndarray, limit: np.ndarray | None) -> Extremes | None:
    severity = score if limit is None else score / limit
    known = np.isfinite(severity)
    if not known.any():
        return None
    worst = np.where(known, severity, -np.inf).argmax()
    its_limit = 1.0 if limit is None else float(limit[worst])
    return [float(score[known].min()), float(score[worst]), its_limit]


def _merge(first: Extremes | None, second: Extremes | None) -> Extremes | None:
    if first is None or second is None:
        return first or second
    _, score, limit = max(first, second, key=lambda row: row[1] / row[2])
    return [min(first[0], second[0]), score, limit]


@dataclass
class History:
    """A stream's timeline and events. Saved with the model, they let a report span restarts."""

    timeline: Timeline = field(default_factory=Timeline)
    #: The strongest events that have closed, and the one in progress, as `monitor` prints them.
    events: list[dict[str, Any]] = field(default_factory=list)
    open_event: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        msgspec.convert(self.all_events, list[_EventFields])

    def add_events(self, events: list[dict[str, Any]]) -> None:
        if events:
            self.events = strongest(self.events + events, MAX_EVENTS)

    @property
    def all_events(self) -> list[dict[str, Any]]:
        return self.events if self.open_event is None else [*self.events, self.open_event]


def strength(event: dict[str, Any]) -> tuple[bool, float]:
    """New regimes rank highest, and then the alarms that rose furthest above the limit."""
    return event["kind"] != "alarm", event["severity"]


def strongest(events: list[dict[str, Any]], count: int) -> list[dict[str, Any]]:
    """The strongest events, in order of time."""
    return sorted(heapq.nlargest(count, events, key=strength), key=lambda event: event["start"])
