"""Events as messages to people, through Apprise."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Condition, Thread
from typing import Any

from eigenstream.io.read_report import counted
from eigenstream.io.source import Notify
from eigenstream.modelfile.store import Store
from eigenstream.runtime import wording
from eigenstream.runtime.delivery.outbox import Outbox
from eigenstream.runtime.delivery.service import Service
from eigenstream.runtime.delivery.status import Outlet, Status
from eigenstream.runtime.options import MonitorOptions

#: A receiver gets up to this many messages at once, and then one in each interval.
BURST, INTERVAL_SECONDS = 5, 60
#: The first and the longest wait before another try; it doubles in between.
RETRY_SECONDS = (5, 300)
CLOSING_SECONDS = 10
_MAX_WAITING_EVENTS = 10_000
#: Tries of a message that some addresses have taken, for the sake of the others.
_PARTIAL_TRIES = 4


@dataclass
class _Message:
    events: list[dict[str, Any]]
    #: The number of further events, for which there was no room.
    dropped: int = 0
    #: The addresses that have taken it, which never get it again.
    reached: set[Any] = field(default_factory=set)
    tries: int = 0


class Receiver:
    """Sends to one URL from a thread of its own. New events go before those that have failed."""

    def __init__(self, service: Service, outbox: Outbox, notify: Notify) -> None:
        self._service, self._outbox, self._notify = service, outbox, notify
        self._new, self._sending = _Message([]), _Message([])
        self._failed: list[dict[str, Any]] = []
        self._partial: deque[_Message] = deque()
        self._retries, self._cause = 0, ""
        self._changed, self._is_closing, self._is_kept = Condition(), False, True
        self._thread = Thread(target=self._run, name="eigenstream-notifier", daemon=True)

    def start(self) -> None:
        self._new.events = self._outbox.load()
        self._thread.start()

    def put(self, event: dict[str, Any]) -> None:
        with self._changed:
            if len(self._new.events) + len(self._failed) >= _MAX_WAITING_EVENTS:
                self._new.dropped += 1
            elif not self._outbox.holds(event):
                # What was to be said of it earlier must not arrive after this.
                self._failed = [old for old in self._failed if old["id"] != event["id"]]
                self._new.events.append(event)
            self._is_kept = False
            self._changed.notify()

    def keep(self) -> None:
        with self._changed:
            if not self._is_kept:
                self._outbox.keep_only(self._waiting())
                self._is_kept = True

    def stop(self) -> None:
        """Send what is waiting, without regard to the rate."""
        with self._changed:
            self._is_closing = True
            self._changed.notify()

    def join(self, deadline: float) -> None:
        if self._thread.is_alive():
            self._thread.join(max(deadline - time.monotonic(), 0))
        self.keep()
        if undelivered := len(self._waiting()) + self._new.dropped:
            events = counted(undelivered, "event")
            self._notify(f"{self._service.name}: could not deliver {events}.")

    def _waiting(self) -> list[dict[str, Any]]:
        return self._failed + self._sending.events * (not self._sending.reached) + self._new.events

    def _run(self) -> None:
        # A token bucket, kept as the time at which it will be full again.
        full_at, retry_at, delay = time.monotonic(), 0.0, 0.0
        while True:
            with self._changed:
                while not self._is_closing:
                    due = full_at - (BURST - 1) * INTERVAL_SECONDS
                    due = due if self._new.events else max(due, retry_at)
                    has_work = self._new.events or self._failed or self._partial
                    if has_work and due <= time.monotonic():
                        break
                    self._changed.wait(due - time.monotonic() if has_work else None)
                full_at = max(full_at, now := time.monotonic())
                is_retry, is_last = not self._new.events, self._is_closing
                message = self._sending = self._next(BURST - (full_at - now) / INTERVAL_SECONDS)
            if not message.events:
                return
            was_reached = bool(message.reached)
            cause = self._service.send(message.events, message.dropped, message.reached)
            self._settle(message, cause)
            full_at += INTERVAL_SECONDS * (cause is None or was_reached != bool(message.reached))
            if cause is None:
                retry_at = delay = 0.0
            elif is_retry and is_last:
                return
            elif is_retry or not delay:
                delay = min(2 * delay or RETRY_SECONDS[0], RETRY_SECONDS[1])
                retry_at = time.monotonic() + delay

    def _next(self, tokens: float) -> _Message:
        if events := self._new.events:
            if len(events) <= tokens:
                return _Message([events.pop(0)])
            message, self._new = self._new, _Message([])
            return message
        if self._partial and not (self._is_closing and self._failed):
            return self._partial.popleft()
        # Failed events go all together and singly in turn, in case one of them is the cause.
        self._retries += 1
        count = len(self._failed) if self._retries % 2 or self._is_closing else 1
        events, self._failed = self._failed[:count], self._failed[count:]
        dropped, self._new.dropped = self._new.dropped, 0
        return _Message(events, dropped)

    def _settle(self, message: _Message, cause: str | None) -> None:
        name, message.tries = self._service.name, message.tries + 1
        with self._changed:
            if cause and not message.reached:
                newer = {event["id"] for event in self._new.events}
                latest = {event["id"]: event for event in message.events}
                self._failed += [event for id, event in latest.items() if id not in newer]
                self._new.dropped += message.dropped
            elif cause and message.tries < _PARTIAL_TRIES:
                self._partial.append(message)
            self._sending, self._is_kept = _Message([]), False
            self.keep()
        if cause and cause != self._cause:
            what = "reached only some addresses" if message.reached else "did not take a message"
            self._notify(f"{name} {what} ({cause.rstrip('.')}). Trying again later.")
        elif self._cause and not (cause or self._failed):
            self._notify(f"{name} takes messages again.")
        self._cause = cause or self._cause * bool(self._failed)


class Notifier(Outlet):
    """Tells of an event once it has lasted ``min_samples``, and again when it closes."""

    def __init__(self, receivers: list[Receiver], min_samples: int) -> None:
        self._receivers, self._min_samples = receivers, min_samples
        self._told_open: set[str] = set()
        self.too_short = 0

    def start(self) -> None:
        for receiver in self._receivers:
            receiver.start()

    def announce(self, event: dict[str, Any]) -> None:
        is_told = event["id"] in self._told_open
        if event["open"] and is_told:
            return
        has_lasted = event["end"] - event["start"] + 1 >= self._min_samples
        if is_told or has_lasted or event["kind"] == "silence" or wording.is_marker(event):
            (self._told_open.add if event["open"] else self._told_open.discard)(event["id"])
            for receiver in self._receivers:
                receiver.put(event)
        elif not event["open"]:
            self.too_short += 1

    def keep(self) -> None:
        for receiver in self._receivers:
            receiver.keep()

    def update(self, status: Status) -> None:
        for event in status.events:
            self.announce(event)


@contextmanager
def open_notifier(options: MonitorOptions, notify: Notify) -> Iterator[Notifier]:
    urls = [options.notify] if isinstance(options.notify, str) else options.notify or ()
    store = Store(options.model)
    receivers = [
        Receiver(Service(number, url), Outbox(store, f"notify{number}"), notify)
        for number, url in enumerate(urls, 1)
    ]
    notifier = Notifier(receivers, options.notify_after)
    try:
        yield notifier
    finally:
        deadline = time.monotonic() + CLOSING_SECONDS
        for receiver in receivers:
            receiver.stop()
        for receiver in receivers:
            receiver.join(deadline)
        if notifier.too_short:
            notify(
                f"Sent no message for {counted(notifier.too_short, 'event')} shorter than "
                f"{options.notify_after:,} samples; see `notify_after`."
            )
