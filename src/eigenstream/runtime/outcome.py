"""How a run ends."""

from dataclasses import dataclass
from typing import Any

from eigenstream.io import ReadReport
from eigenstream.runtime.history import History


class StoppedError(Exception):
    """The run was stopped before the end of its files, or before a live source's first sample."""


@dataclass(frozen=True)
class Outcome:
    """What a run has to show.

    Attributes
    ----------
    name : str
        The sources, in words.
    model : tracker or Monitor
    names : list of str
        The names of a sample's entries.
    account : io.ReadReport
        What was left out, missing or malformed.
    history : History
        The score's timeline and the strongest events, across restarts.
    """

    name: str
    model: Any
    names: list[str]
    account: ReadReport
    history: History

    @property
    def n_events(self) -> int:
        """A monitor's events, with the one in progress."""
        return int(self.model.n_events_) + (self.history.open_event is not None)
