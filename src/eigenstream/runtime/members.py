"""A model's monitors by key. A lone monitor is a fleet of one, whose key is `LONE`."""

from typing import Any

import numpy as np

from eigenstream.fleet import Fleet
from eigenstream.monitoring import Event
from eigenstream.runtime.saving.position import LONE


def keys_of(model: Any) -> list[str]:
    return list(model) if isinstance(model, Fleet) else [LONE]


def member(model: Any, key: str) -> Any:
    """One machine's live monitor. It holds until the model's parameters change."""
    return _Member(model, key) if isinstance(model, Fleet) else model


def template_of(model: Any) -> Any:
    """What has the model's parameters."""
    return model.model if isinstance(model, Fleet) else model


class _Member:
    """What a run needs of a monitor, straight from the fleet's state, where a copy is slow."""

    def __init__(self, fleet: Fleet, key: str) -> None:
        self._fleet, self._key, self.state = fleet, key, fleet.states_of(key)
        self.channel_names_, self.warmup = fleet.state.template.channel_names_, fleet.model.warmup

    @property
    def n_samples_seen_(self) -> int:
        return int(self.state.seen)

    @property
    def ready(self) -> bool:
        return bool(self.state.age >= self.warmup)

    @property
    def open_events(self) -> list[Event]:
        return self._fleet.open_events_of(self._key)

    def accept(self) -> list[Event]:
        return self._fleet.accept(self._key)

    def impute(self, rows: np.ndarray) -> Any:
        return self._fleet[self._key].impute(rows)
