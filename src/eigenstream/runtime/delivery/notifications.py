"""Events as messages to people, through Apprise."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Condition, Thread
from typing import Any

from eigenstream.io.read_report import counted
from eigenstream.io.source import Notify
from eigenstream.modelfile.store import Store
from eigenstream.runtime.delivery.outbox import Outbox
from eigenstream.runtime.delivery.service import Service
from eigenstream.runtime.delivery.status import Outlet, Status
from eigenstream.runtime.events import wording
from eigenstream.runtime.options import MonitorOptions

#: A receiver gets up to this many messages at once, and then one in each interval.
BURST, INTERVAL_SECONDS = 5, 60
#: The first and the longest wait before another try; it doubles in between.
RETRY_SECONDS = (5, 300)
CLOSING_SECONDS = 10
_MAX_WAITING_EVENTS = 10_000
#: How long the addresses that missed a message are tried, once others have taken it.
PARTIAL_SECONDS = 3600


@dataclass(eq=False)
class _Waiting:
    event: dict[str, Any]
    #: The addresses that have taken it, which never get it again.
    reached: frozenset[str] = frozenset()
    expires: float = math.inf


class Receiver:
    """Sends to one URL from a thread of its own. New events go before those that have failed."""

    def __init__(self, service: Service, outbox: Outbox, notify: Notify) -> None:
        self._service, self._outbox, self._notify = service, outbox, notify
        self._new: list[_Waiting] = []
        self._sending: list[_Waiting] = []
        self._failed: list[_Waiting] = []
        #: The number of further events, for which there was no room.
        self._dropped = 0
        self._retries, self._cause = 0, ""
        self._changed, self._is_closing, self._is_kept = Condition(), False, True
        self._thread = Thread(target=self._run, name="eigenstream-notifier", daemon=True)

    def start(self) -> None:
        self._new = list(map(_Waiting, self._outbox.load()))
        self._thread.start()

    def put(self, event: dict[str, Any]) -> None:
        with self._changed:
            if len(self._new) + len(self._failed) >= _MAX_WAITING_EVENTS:
                self._dropped += 1
            elif not self._outbox.holds(event):
                # What was to be said of it earlier must not arrive after this.
                self._failed = [old for old in self._failed if old.event["id"] != event["id"]]
                self._new.append(_Waiting(event))
            self._is_kept = False
            self._changed.notify()

    def keep(self) -> None:
        with self._changed:
            if not self._is_kept:
                waiting = self._failed + self._sending + self._new
                self._outbox.keep_only(own.event for own in waiting if not own.reached)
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
        waiting = self._failed + self._sending + self._new
        partial = sum(bool(own.reached) for own in waiting)
        self._tell_of(partial, " to some addresses")
        self._tell_of(len(waiting) - partial + self._dropped)

    def _tell_of(self, undelivered: int, whom: str = "") -> None:
        if undelivered:
            events = counted(undelivered, "event")
            self._notify(f"{self._service.name}: could not deliver {events}{whom}.")

    def _run(self) -> None:
        # A token bucket, kept as the time at which it will be full again.
        full_at, retry_at, delay = time.monotonic(), 0.0, 0.0
        while True:
            with self._changed:
                while not self._is_closing:
                    due = max(
                        full_at - (BURST - 1) * INTERVAL_SECONDS, 0 if self._new else retry_at
                    )
                    if (has_work := self._new or self._failed) and due <= time.monotonic():
                        break
                    self._changed.wait(due - time.monotonic() if has_work else None)
                if not (self._new or self._failed):
                    return
                full_at = max(full_at, now := time.monotonic())
                is_retry, is_last = not self._new, self._is_closing
                self._choose(BURST - (full_at - now) / INTERVAL_SECONDS)
            is_heard, has_failed = self._send()
            full_at += INTERVAL_SECONDS * is_heard
            if not has_failed:
                retry_at = delay = 0.0
            elif is_retry and is_last:
                return
            elif is_retry or not delay:
                delay = min(2 * delay or RETRY_SECONDS[0], RETRY_SECONDS[1])
                retry_at = time.monotonic() + delay

    def _choose(self, tokens: float) -> None:
        """Take the events of the next message."""
        if self._new:
            count = 1 if len(self._new) <= tokens else len(self._new)
            self._sending, self._new = self._new[:count], self._new[count:]
            return
        if self._is_closing:  # the last try is for those that nobody has heard of
            self._failed.sort(key=lambda own: len(own.reached))
        # Failed events go all together and singly in turn, in case one of them is the cause.
        self._retries += 1
        alike = [own for own in self._failed if own.reached == self._failed[0].reached]
        self._sending = alike if self._retries % 2 or self._is_closing else alike[:1]
        chosen = set(self._sending)
        self._failed = [own for own in self._failed if own not in chosen]

    def _send(self) -> tuple[bool, bool]:
        """Send them. Say whether any address took the message, and whether any did not."""
        name, before = self._service.name, self._sending[0].reached
        reached, dropped = set(before), 0 if before else self._dropped
        cause = self._service.send([own.event for own in self._sending], dropped, reached)
        is_heard, now = cause is None or reached != before, time.monotonic()
        with self._changed:
            self._dropped -= dropped * is_heard
            left = {own.event["id"]: own for own in self._sending if cause}
            for newer in self._new:
                left.pop(newer.event["id"], None)
            for own in left.values() if reached else ():
                own.reached, own.expires = (
                    frozenset(reached),
                    min(own.expires, now + PARTIAL_SECONDS),
                )
            self._failed += [own for own in left.values() if now < own.expires]
            self._sending, self._is_kept = [], False
            self.keep()
        if cause and cause != self._cause:
            what = "reached only some addresses" if reached else "did not take a message"
            self._notify(f"{name} {what} ({cause.rstrip('.')}). Trying again later.")
        elif self._cause and not (cause or self._failed):
            self._notify(f"{name} takes messages again.")
        self._tell_of(sum(now >= own.expires for own in left.values()), " to some addresses")
        self._cause = cause or self._cause * bool(self._failed)
        return is_heard, cause is not None


class Notifier(Outlet):
    """Tells of an event once it has lasted so many samples or seconds, and again when it closes."""

    def __init__(self, receivers: list[Receiver], samples: int, seconds: float) -> None:
        self._receivers, self._samples, self._seconds = receivers, samples, seconds
        self._told_open: set[str] = set()
        self.too_short = 0

    def start(self) -> None:
        for receiver in self._receivers:
            receiver.start()

    def announce(self, event: dict[str, Any]) -> None:
        is_told = event["id"] in self._told_open
        if event["open"] and is_told:
            return
        has_lasted = event["end"] - event["start"] + 1 >= self._samples
        has_lasted &= event.get("seconds", math.inf) >= self._seconds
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
    seconds = options.durations().get("notify_after", 0)
    notifier = Notifier(receivers, 1 if seconds else int(options.notify_after), seconds)
    least = wording.duration(seconds) if seconds else counted(int(options.notify_after), "sample")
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
                f"{least}; see `notify_after`."
            )
