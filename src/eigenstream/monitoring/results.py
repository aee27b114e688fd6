"""What a monitor gives back: readings, and the events that alarms are grouped into."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from eigenstream.kernels.monitor import events
from eigenstream.kernels.monitor.blame import LEAST_RELATIVE_BLAME
from eigenstream.kernels.monitor.detector import Detector
from eigenstream.kernels.monitor.outages import Outage

MOST_CHANNELS = 10


class Evidence(NamedTuple):
    """What one channel read, in its own units, and what was expected of it.

    ``state`` is ``"high"`` or ``"low"``, for the reading that was furthest off as the event began.
    For a counter it is ``"fast"`` or ``"slow"``, and both numbers are rates, per sample. Where it
    is the size of a channel's movement that changed, it is ``"noisy"`` or ``"quiet"``, and for a
    sensor ``"missing"`` or ``"frozen"``; those have a last reading, if any, and no expectation.
    """

    channel: str
    state: str
    read: float | None
    expected: float | None


@dataclass(frozen=True)
class Event:
    """One fault. Samples are counted from 0, at the monitor's first.

    ``kind`` is ``"alarm"``; or ``"new_regime"`` for one whose state now counts as normal; or
    ``"sensor"`` for channels that went missing or froze, whose score and limit are both 1.
    ``start`` and ``end`` are its first and last samples, and ``peak`` the one furthest past its
    limit. ``channels`` names those that caused its start, in order, ``shares`` gives their parts
    of the blame and ``evidence`` their readings. ``blame``, of shape (n,), has every channel's
    part. ``returned`` tells whether it closed because the plant, or the sensor, came back.
    In a ``Fleet``, ``key`` names the machine.
    """

    kind: str
    start: int
    end: int
    peak: int
    peak_score: float
    peak_limit: float
    channels: tuple[str, ...]
    shares: tuple[float, ...]
    blame: np.ndarray = field(compare=False, repr=False)
    evidence: tuple[Evidence, ...] = ()
    returned: bool = False
    key: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The fields other than ``blame``, as JSON holds them."""
        fields = {name: value for name, value in vars(self).items() if name != "blame"}
        return fields | {
            "channels": list(self.channels),
            "shares": list(self.shares),
            "evidence": [item._asdict() for item in self.evidence],
        }


class Readings(NamedTuple):
    """A value for each row, and the events that these rows closed.

    ``alarm`` is ``score > limit``. ``t2`` is Hotelling's T² of the readings, and ``q`` the squared
    error of their one-step prediction, whitened. During the warm-up the numbers are NaN.
    """

    score: np.ndarray
    limit: np.ndarray
    alarm: np.ndarray
    t2: np.ndarray
    q: np.ndarray
    events: list[Event]


class Reading(NamedTuple):
    """The ``Readings`` of one sample."""

    score: float
    limit: float
    alarm: bool
    t2: float
    q: float
    events: list[Event]


def _ranked(blame: np.ndarray) -> list[int]:
    ranked = np.argsort(-blame, kind="stable")[:MOST_CHANNELS]
    return list(ranked[blame[ranked] > LEAST_RELATIVE_BLAME * blame[ranked[0]]].tolist())


def most_responsible(
    blame: np.ndarray, names: Sequence[str]
) -> tuple[tuple[str, ...], tuple[float, ...]]:
    """The names with the largest shares of the blame, in order, and those shares."""
    ranked = _ranked(blame)
    return tuple(names[i] for i in ranked), tuple(blame[ranked].tolist())


def events_of(state: Detector, names: Sequence[str], are_open: bool) -> list[Event]:
    """The events in progress, or else those that the latest sample closed, oldest first."""
    wanted = (
        [events.OPEN] if are_open else [events.RETURNED, events.NOT_RETURNED, events.NEW_REGIME]
    )
    found = [_alarm_event(slot, names) for slot in state.alarms.events if slot.status in wanted]
    found += [_sensor_event(slot, names) for slot in state.outages.events if slot.status in wanted]
    return sorted(found, key=lambda event: event.start)


def _shares(blame: np.ndarray) -> np.ndarray:
    return np.asarray(blame.astype(float) / (blame.sum(dtype=float) or 1))


def _evidence(channel: str, read: float, error: float, manner: int) -> Evidence:
    if manner in (events.NOISY, events.QUIET):
        return Evidence(channel, "noisy" if manner == events.NOISY else "quiet", read, None)
    states = ("slow", "fast") if manner == events.RATE else ("low", "high")
    return Evidence(channel, states[error > 0], read, read - error)


def _alarm_event(episode: events.Episode, names: Sequence[str]) -> Event:
    blame = _shares(episode.blame)
    evidence = tuple(
        _evidence(names[i], float(episode.read[i]), float(episode.error[i]), int(episode.manner[i]))
        for i in _ranked(blame)
        if episode.error[i] or episode.manner[i]
    )
    return Event(
        "new_regime" if episode.status == events.NEW_REGIME else "alarm",
        episode.start,
        episode.end,
        episode.peak,
        episode.peak_score,
        episode.peak_limit,
        *most_responsible(blame, names),
        blame,
        evidence,
        episode.status == events.RETURNED,
    )


def _sensor_event(outage: Outage, names: Sequence[str]) -> Event:
    blame = _shares(outage.missing + outage.frozen)
    evidence = tuple(
        Evidence(names[i], "frozen", float(outage.read[i]), None)
        if outage.frozen[i]
        # One that is missing from the start has given no reading.
        else Evidence(names[i], "missing", float(outage.read[i]) if outage.start else None, None)
        for i in _ranked(blame)
    )
    span = outage.start, outage.end, outage.start
    returned = outage.status == events.RETURNED
    return Event("sensor", *span, 1, 1, *most_responsible(blame, names), blame, evidence, returned)
