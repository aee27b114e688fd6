"""What is told of a machine, and the interface of those that pass it on."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple


class Status(NamedTuple):
    """A machine after its latest sample."""

    key: str
    samples: int
    #: The score over its limit; NaN during a warm-up.
    severity: float
    is_ready: bool
    #: The events in progress, as they are printed.
    events: Sequence[dict[str, Any]]
    #: When that sample came, in seconds since 1970; None if it came in an earlier run.
    heard: float | None = None

    @property
    def state(self) -> str:
        kinds = {event["kind"] for event in self.events}
        if "silence" in kinds:
            return "silent"
        if kinds:
            return "sensor" if kinds == {"sensor"} else "alarm"
        return "normal" if self.is_ready else "warming_up"


class Outlet:
    """One way to people. No call may wait for the other end, because the stream waits for it."""

    def start(self) -> None:
        """The model is locked, and the source is open or awaited. This comes before any event."""

    def announce(self, event: dict[str, Any]) -> None:
        """An event has opened or closed."""

    def update(self, status: Status) -> None:
        """A machine has had samples."""

    def keep(self) -> None:
        """Put the closed events that wait in the store. This comes before each save."""


def event_id(key: str, kind: str, *start: object) -> str:
    """The same for an event in any run, and when an alarm closes as a new regime."""
    identity = (key, "alarm" if kind == "new_regime" else kind, *start)
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
