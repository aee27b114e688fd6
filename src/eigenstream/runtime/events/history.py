"""What a report keeps of a stream of any length, in fixed memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NotRequired, TypedDict

import msgspec
import numpy as np

from eigenstream.runtime.events.pace import Pace

MAX_SPANS = 1000
MAX_EVENTS, MAX_TRENDS = 200, 18
MAX_LISTED = 10_000  # events of one run, for its page

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)]
#: The lowest score; the score that stood highest against its limit; and that limit.
Extremes = Annotated[list[float], msgspec.Meta(min_length=3, max_length=3)]


class _EvidenceFields(TypedDict):
    channel: str
    state: str
    read: float | None
    expected: float | None
    band: NotRequired[str]


class _EventFields(TypedDict):
    """What summaries and reports read of an event."""

    kind: str
    open: bool
    start: int
    end: int
    peak: int
    returned: bool
    start_time: str | None
    end_time: str | None
    severity: float
    channels: list[str]
    shares: list[float]
    n_channels: int
    evidence: list[_EvidenceFields]
    id: str
    key: NotRequired[str]
    seconds: NotRequired[float]
    as_of: NotRequired[float]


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
        limit, start = np.ones_like(score) if limit is None else limit, 0
        while left := len(score) - start:
            filled = self.count % self.span
            width = min(left, self.span - filled)
            stop = start + (left - left % width if width == self.span else width)
            found = _extremes(*(array[start:stop].reshape(-1, width) for array in (score, limit)))
            if filled:
                self.extremes[-1] = _merge(self.extremes[-1], found[0])
            else:
                self.extremes += found
                self.times += map(time_of, range(start, stop, width))
            self.count, start = self.count + stop - start, stop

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


def _extremes(score: np.ndarray, limit: np.ndarray) -> list[Extremes | None]:
    """Those of each row."""
    severity = score / limit
    known = np.isfinite(severity)
    worst = np.arange(len(score)), np.where(known, severity, -np.inf).argmax(axis=1)
    lowest = np.where(known, score, np.inf).min(axis=1)
    rows = np.array([lowest, score[worst], limit[worst]], float).T.tolist()
    return [row if row[0] < math.inf else None for row in rows]


def _merge(first: Extremes | None, second: Extremes | None) -> Extremes | None:
    if first is None or second is None:
        return first or second
    _, score, limit = max(first, second, key=lambda row: row[1] / row[2])
    return [min(first[0], second[0]), score, limit]


@dataclass
class Trend:
    """Some channels' readings from sample ``first`` on, and what the other channels implied."""

    first: int
    times: list[str | None]
    channels: list[str]
    read: list[list[float | None]]
    #: Empty for a channel that is not blamed, but shown beside those that are.
    expected: list[list[float | None]]
    #: Why each of those is shown.
    roles: dict[str, str] = field(default_factory=dict)


@dataclass
class History:
    """A stream's timeline and events. Saved with the model, they let a report span restarts."""

    timeline: Timeline = field(default_factory=Timeline)
    #: The notable events that have closed, and those in progress, as `monitor` prints them.
    events: list[dict[str, Any]] = field(default_factory=list)
    open_events: list[dict[str, Any]] = field(default_factory=list)
    #: Counts of the closed events and the alarming samples, and the new regimes among the events.
    n_closed: Count = 0
    n_alarms: Count = 0
    n_regimes: Count = 0
    #: By `event_name`.
    trends: dict[str, Trend] = field(default_factory=dict)
    #: The times of the past samples that a later event may name.
    times: dict[int, str | None] = field(default_factory=dict)
    #: The channels and guessed markers that have been seen.
    markers: list[tuple[str, float]] = field(default_factory=list)
    pace: Pace = field(default_factory=Pace)
    #: The events that were accepted, until a run has told of that.
    untold: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        msgspec.convert(self.all_events + self.untold, list[_EventFields])

    def add_events(self, closed: list[dict[str, Any]], most: int = MAX_EVENTS) -> None:
        if closed:
            self.events = notable(self.events + closed, most)
            self.n_closed += len(closed)
            self.n_regimes += sum(event["kind"] == "new_regime" for event in closed)

    def prune_trends(self, this_run: "History") -> None:
        """Keep the trends that a page may yet show."""
        kept = notable(self.events, MAX_TRENDS) + notable(this_run.events, MAX_TRENDS)
        names = {event_name(event["kind"], event["start"]) for event in kept + self.open_events}
        for name in self.trends.keys() - names:
            del self.trends[name]

    def without_readings(self) -> "History":
        """What may be shared with the model."""

        def bare(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
            return [event | {"evidence": [], "message": ""} for event in events]

        if not (self.trends or any(event["evidence"] for event in self.all_events + self.untold)):
            return self
        return replace(
            self,
            events=bare(self.events),
            open_events=bare(self.open_events),
            untold=bare(self.untold),
            trends={},
        )

    @property
    def all_events(self) -> list[dict[str, Any]]:
        return self.events + self.open_events

    @property
    def n_events(self) -> int:
        return self.n_closed + len(self.open_events)


def event_name(kind: str, start: int) -> str:
    """What tells a machine's events apart. An alarm may close as a new regime."""
    return f"{'alarm' if kind == 'new_regime' else kind} {start}"


def strength(event: dict[str, Any]) -> tuple[bool, bool, float]:
    """Open events rank highest, then new regimes, then those that were severe and long."""
    length = max(event["end"] - event["start"] + 1, 1)
    return event["open"], event["kind"] == "new_regime", event["severity"] * math.log(1 + length)


def notable(events: list[dict[str, Any]], count: int) -> list[dict[str, Any]]:
    """The strongest events, in order of time.

    A sixth of the places go to the latest, and as many to sensors, which have no severity.
    """
    ranked = sorted(events, key=strength, reverse=True)
    sensors = [event for event in ranked if event["kind"] in ("sensor", "silence")]
    alarms = [event for event in ranked if event["kind"] not in ("sensor", "silence")]
    latest = sorted(events, key=lambda event: -event["start"])
    choice = latest[: count // 6] + sensors[: count // 6] + alarms + sensors
    chosen = list({id(event): event for event in choice}.values())[:count]
    return sorted(chosen, key=lambda event: event["start"])
