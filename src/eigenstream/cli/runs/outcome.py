"""What a finished run has to show."""

from dataclasses import dataclass
from typing import Any

from eigenstream.io import ReadReport
from eigenstream.report.history import History
from eigenstream.report.loadings import Loadings


@dataclass(frozen=True)
class Outcome:
    #: The sources, in words.
    name: str
    model: Any
    #: The names of a sample's entries.
    names: list[str]
    account: ReadReport
    history: History

    @property
    def loadings(self) -> Loadings:
        shares = getattr(self.model, "explained_variance_ratio_", None)
        return Loadings(self.names, self.model.components_, shares)

    @property
    def n_events(self) -> int:
        """A monitor's events, with the one in progress."""
        return int(self.model.n_events_) + (self.history.open_event is not None)
