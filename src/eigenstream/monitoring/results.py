"""What a monitor gives back: readings, and the events that alarms are grouped into."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from eigenstream.kernels.monitor.events import Episode

MOST_CHANNELS = 10
LEAST_RELATIVE_BLAME = 0.1  # beside the most responsible channel's


@dataclass(frozen=True)
class Event:
    """A run of alarms. Samples are counted from 0, at the monitor's first.

    ``kind`` is ``"alarm"``, or ``"new_regime"`` for one that lasted long enough to become the new
    normal. ``start`` and ``end`` are the first and last alarms, and ``peak`` the one furthest
    past its limit. ``channels`` names those most responsible, in order, and ``shares`` gives
    their parts of the blame. ``blame``, of shape (n,), has every channel's part.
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

    def to_dict(self) -> dict[str, Any]:
        """The fields other than ``blame``, as JSON holds them."""
        fields = {name: value for name, value in vars(self).items() if name != "blame"}
        return {**fields, "channels": list(self.channels), "shares": list(self.shares)}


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


def most_responsible(
    blame: np.ndarray, names: Sequence[str]
) -> tuple[tuple[str, ...], tuple[float, ...]]:
    """The names with the largest shares of the blame, in order, and those shares."""
    ranked = np.argsort(-blame, kind="stable")[:MOST_CHANNELS]
    ranked = ranked[blame[ranked] >= LEAST_RELATIVE_BLAME * blame[ranked[0]]]
    return tuple(names[i] for i in ranked.tolist()), tuple(blame[ranked].tolist())


def describe(episode: Episode, kind: str, names: Sequence[str]) -> Event:
    """The event that a kernel has recorded."""
    blame = episode.blame.astype(float)
    blame /= blame.sum() or 1.0
    return Event(
        kind,
        episode.start,
        episode.end,
        episode.peak,
        episode.peak_score,
        episode.peak_limit,
        *most_responsible(blame, names),
        blame,
    )
