"""Closed events that a receiver has yet to take, kept beside the model for the next run.

An open event needs no such care: the model holds it, and each run tells of it again.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from eigenstream.atomic import replacing


class Outbox:
    """A hidden file with an event a line. With no model, or a full disk, it keeps nothing."""

    def __init__(self, model: str | Path | None, name: str) -> None:
        place = None if model is None else Path(model).resolve()
        self._path = place and place.with_name(f".{place.name[:100]}.{name}.outbox")
        self._ids: set[str] = set()

    def load(self) -> list[dict[str, Any]]:
        """What an earlier run left. Call it only once the model is locked."""
        events = []
        with suppress(OSError):
            for line in self._path.read_bytes().splitlines() if self._path else ():
                with suppress(ValueError):  # a crash may tear the last
                    events.append(json.loads(line))
        self._write(events)
        return events

    def holds(self, event: dict[str, Any]) -> bool:
        return event["id"] in self._ids

    def add(self, event: dict[str, Any]) -> None:
        if self._path and not event["open"]:
            self._ids.add(event["id"])
            with suppress(OSError), open(self._path, "ab") as file:
                file.write(_line(event))

    def keep_only(self, events: Iterable[dict[str, Any]]) -> None:
        if self._ids:
            self._write([event for event in events if not event["open"]])

    def _write(self, events: list[dict[str, Any]]) -> None:
        self._ids = {event["id"] for event in events}
        with suppress(OSError):
            if self._path and events:
                with replacing(self._path) as file:
                    file.writelines(map(_line, events))
            elif self._path:
                self._path.unlink()


def _line(event: dict[str, Any]) -> bytes:
    return json.dumps(event, default=str).encode() + b"\n"
