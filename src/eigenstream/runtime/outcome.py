"""How a run ends."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from eigenstream.io import ReadReport
from eigenstream.runtime.events.history import History
from eigenstream.runtime.events.roster import Roster


class StoppedError(Exception):
    """The run was stopped before the end of its files, or before a live source's first sample."""


class ExplainedVariances(NamedTuple):
    """A tracker's attributes of these names. A minor subspace has only the last."""

    explained_variance: np.ndarray | None
    explained_variance_ratio: np.ndarray | None
    noise_variance: float


@dataclass(frozen=True)
class Outcome:
    """What a run has to show.

    Attributes
    ----------
    name : str
        The sources, in words.
    model : tracker, Monitor or Fleet
    names : list of str
        The names of a sample's entries.
    account : io.ReadReport
        What was left out, missing or malformed.
    history : History
        The score's timeline and the strongest events, across restarts.
    this_run : History
        A monitor's, for this run alone.
    measured : ExplainedVariances or None
        What a per-sample tracker's final components hold of the files that it has just learnt.
    roster : Roster or None
        A fleet's machines, with their counts and histories, in place of the three above.
    dates : str or None
        The order of day, month and year in the events' times, if it was given.
    """

    name: str
    model: Any
    names: list[str]
    account: ReadReport
    history: History
    this_run: History = field(default_factory=History)
    measured: ExplainedVariances | None = None
    roster: Roster | None = None
    dates: str | None = None

    @property
    def variances(self) -> ExplainedVariances:
        """A tracker's variances: as measured, or else its own running estimates."""
        tracker = self.model
        if self.measured is not None:
            return self.measured
        if tracker.is_minor:
            return ExplainedVariances(None, None, tracker.noise_variance_)
        ratios = tracker.explained_variance_ratio_
        return ExplainedVariances(tracker.explained_variance_, ratios, tracker.noise_variance_)

    @property
    def n_events(self) -> int:
        """A monitor's events in this run, with those in progress."""
        return self.this_run.n_events
