"""What a monitor gives back: readings, and the events that alarms are grouped into."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from eigenstream.kernels.monitor_events import Episode

MOST_CHANNELS = 10
LEAST_RELATIVE_BLAME = 0.1  # beside the most responsible channel's


@dataclass(frozen=True)
class Event:
    """A run of alarms. Samples are counted from 0, at the monitor's first.

    ``kind`` is ``"alarm"``, or ``"new_regime"`` for one that lasted long enough to become the new
    normal. ``start`` and ``end`` are the first and last alarms, and ``peak`` the one furthest
    past its limit. ``channels`` names those most responsible, in order, and ``shares`` gives
    their parts of the blame.
    """

    kind: str
    start: int
    end: int
    peak: int
    peak_score: float
    peak_limit: float
    channels: tuple[str, ...]
    shares: tuple[float, ...]

    def to_dict(self) -> dict[str, Any]:
        """The fields, as JSON holds them."""
        return {**asdict(self), "channels": list(self.channels), "shares": list(self.shares)}


class Readings(NamedTuple):
    """A value for each row, and the events that these rows closed.

    ``alarm`` is ``score > limit``. ``t2`` is Hotelling's T² inside the subspace and ``q`` the
    energy outside it, in standardised units. During a warm-up the numbers are NaN.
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


def describe(episode: Episode, kind: str, names: Sequence[str]) -> Event:
    """The event that a kernel has recorded."""
    blame = episode.blame
    ranked = np.argsort(-blame, kind="stable")[:MOST_CHANNELS]
    ranked = ranked[blame[ranked] >= LEAST_RELATIVE_BLAME * blame[ranked[0]]]
    total = float(blame.sum(dtype=float)) or 1.0
    return Event(
        kind,
        episode.start,
        episode.end,
        episode.peak,
        episode.peak_score,
        episode.peak_limit,
        tuple(names[i] for i in ranked.tolist()),
        tuple(part / total for part in blame[ranked].tolist()),
    )
