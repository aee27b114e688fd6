"""Closed events that a receiver has yet to take, kept beside the model for the next run.

An open event needs no such care: the model holds it, and each run tells of it again.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from eigenstream.modelfile.store import Store


class Outbox:
    """One receiver's part of the store. With a full disk it tries again at the next change."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._prefix = store, f"outbox/{name}/"
        self._ids: set[str] = set()

    def load(self) -> list[dict[str, Any]]:
        """What an earlier run left. Call it only once the model is locked."""
        self._store.upgrade()
        events = list(map(json.loads, self._store.read(self._prefix).values()))
        self._ids = {event["id"] for event in events}
        return events

    def holds(self, event: dict[str, Any]) -> bool:
        return event["id"] in self._ids

    def keep_only(self, waiting: Iterable[Mapping[str, Any]]) -> None:
        closed = {event["id"]: event for event in waiting if not event["open"]}
        if closed.keys() != self._ids:
            new = [(id, json.dumps(closed[id]).encode()) for id in closed if id not in self._ids]
            with suppress(OSError):
                self._store.write(
                    [(f"{self._prefix}{id}/", content) for id, content in new],
                    [f"{self._prefix}{id}/" for id in self._ids - closed.keys()],
                )
                self._ids = set(closed)
