"""Events as messages to people, through Apprise.

A receiver's URL may hold secrets, so it is never repeated: messages give its number and service.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Condition, Thread
from typing import Any
from urllib.parse import quote, unquote

from eigenstream.extras import require
from eigenstream.io.read_report import counted
from eigenstream.io.source import Notify
from eigenstream.runtime import wording
from eigenstream.runtime.delivery.outbox import Outbox
from eigenstream.runtime.delivery.status import Outlet, Status
from eigenstream.runtime.options import MonitorOptions

apprise = require("apprise", "notify")

#: A receiver gets up to this many messages at once, and then one in each interval.
BURST, INTERVAL_SECONDS = 5, 60
#: The first and the longest wait before another try; it doubles in between.
RETRY_SECONDS = (5, 300)
CLOSING_SECONDS = 10
_MAX_WAITING_EVENTS = 10_000
_SUMMARY_LINES = 20
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")


class Receiver:
    """Sends to one URL from a thread of its own, so that it holds up nothing else."""

    def __init__(self, number: int, url: str, model: str | Path | None, notify: Notify) -> None:
        service = _service(number, url)
        self._apprise = apprise.Apprise(service)
        self._name, self._notify = f"Receiver {number} ({service.service_name})", notify
        self._waiting: list[dict[str, Any]] = []
        self._outbox, self._dropped = Outbox(model, f"notify{number}"), 0
        self._changed, self._is_closing = Condition(), False
        self._thread = Thread(target=self._run, name="eigenstream-notifier", daemon=True)

    def start(self) -> None:
        self._waiting = self._outbox.load()
        self._thread.start()

    def put(self, event: dict[str, Any]) -> None:
        with self._changed:
            if self._outbox.holds(event):
                return
            if len(self._waiting) < _MAX_WAITING_EVENTS:
                self._waiting.append(event)
                self._outbox.add(event)
            else:
                self._dropped += 1
            self._changed.notify()

    def stop(self) -> None:
        """Send what is waiting, without regard to the rate."""
        with self._changed:
            self._is_closing = True
            self._changed.notify()

    def join(self, deadline: float) -> None:
        if self._thread.is_alive():
            self._thread.join(max(deadline - time.monotonic(), 0))
        if undelivered := len(self._waiting) + self._dropped:
            self._notify(f"{self._name}: could not deliver {counted(undelivered, 'event')}.")

    def _run(self) -> None:
        # A token bucket, kept as the time at which it will be full again.
        full_at, retry_at, delay = time.monotonic(), 0.0, 0.0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closing)
                due = max(full_at - (BURST - 1) * INTERVAL_SECONDS, retry_at)
                is_last = self._changed.wait_for(lambda: self._is_closing, due - time.monotonic())
                if not self._waiting:
                    return
                full_at = max(full_at, now := time.monotonic())
                tokens = BURST - (full_at - now) / INTERVAL_SECONDS
                events = self._waiting[: 1 if len(self._waiting) <= tokens else None]
                dropped = self._dropped if len(events) > 1 else 0
            if self._send(events, dropped):
                with self._changed:
                    del self._waiting[: len(events)]
                    self._dropped -= dropped
                    self._outbox.keep_only(self._waiting)
                if delay:
                    self._notify(f"{self._name} takes messages again.")
                full_at, delay = full_at + INTERVAL_SECONDS, 0.0
            elif is_last:
                return
            else:
                if not delay:
                    self._notify(f"{self._name} did not take a message. Trying again later.")
                delay = min(2 * delay or RETRY_SECONDS[0], RETRY_SECONDS[1])
                retry_at = time.monotonic() + delay

    def _send(self, events: list[dict[str, Any]], dropped: int) -> bool:
        title, body = _message(events[0]) if len(events) == 1 else _summary(events, dropped)
        kinds = apprise.NotifyType
        kind = kinds.FAILURE if any(event["open"] for event in events) else kinds.WARNING
        return bool(self._apprise.notify(body, title, kind, apprise.NotifyFormat.TEXT))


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
        if is_told or has_lasted or event["kind"] == "silence":
            (self._told_open.add if event["open"] else self._told_open.discard)(event["id"])
            for receiver in self._receivers:
                receiver.put(event)
        elif not event["open"]:
            self.too_short += 1

    def update(self, status: Status) -> None:
        for event in status.events:
            self.announce(event)


@contextmanager
def open_notifier(options: MonitorOptions, notify: Notify) -> Iterator[Notifier]:
    urls = [options.notify] if isinstance(options.notify, str) else options.notify or ()
    receivers = [Receiver(n, url, options.model, notify) for n, url in enumerate(urls, 1)]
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


def _service(number: int, url: str) -> Any:
    """Apprise's service for a URL, with ``$NAME`` filled in from the environment."""

    def value(variable: re.Match[str]) -> str:
        if not (text := os.environ.get(variable[1] or variable[2])):
            # Not even its name is shown, which may be part of a password with a "$".
            raise ValueError(f"`notify` URL {number} names a variable that is not set. Export it.")
        return text if variable[0] == url else quote(text, safe="")

    service = apprise.Apprise.instantiate(_VARIABLE.sub(value, url))
    if service is None:
        raise ValueError(
            f"`notify` URL {number} is not one that Apprise knows. A webhook is json://host/path, "
            "or jsons:// for TLS, and mail is mailtos://user:$PASSWORD@host?to=ADDRESS."
        )
    # Apprise knows which parts of each service's URL are secret, and masks them on request.
    spellings = (_VARIABLE.sub("", url), service.url(), service.url(privacy=True))
    written, whole, masked = (set(re.findall(r"\w+", unquote(text))) for text in spellings)
    if written & (whole - masked):
        raise ValueError(
            f"`notify` URL {number} holds a secret, which other users can see in the list of "
            "processes. Put the URL in a variable, and give '$NAME' in single quotes."
        )
    return service


def _headline(event: dict[str, Any]) -> str:
    kind = wording.kind_of(event)
    what = f"{kind} ended" if event["returned"] else kind
    channels = f" ({', '.join(event['channels'][:3])})" if event["channels"] else ""
    # Names come from the data, and must not add lines to a mail's header.
    return "".join(c if c.isprintable() else " " for c in f"{event['key']}: {what}{channels}")


def _message(event: dict[str, Any]) -> tuple[str, str]:
    return _headline(event), f"{event['key']}: {wording.message(event)}\nEvent: {event['id']}"


def _summary(events: list[dict[str, Any]], dropped: int) -> tuple[str, str]:
    latest = list({event["id"]: event for event in events}.values())
    latest.sort(key=lambda event: (not event["open"], -(event["severity"] or 0)))
    machines = {event["key"] for event in latest}
    title = (
        f"{counted(len(latest) + dropped, 'event')} on {counted(len(machines), 'machine')}, "
        f"{sum(event['open'] for event in latest):,} still open"
    )
    lines = [f"{e['key']}: {wording.message(e)} Event: {e['id']}" for e in latest[:_SUMMARY_LINES]]
    if more := len(latest) + dropped - len(lines):
        lines.append(f"And {more:,} more.")
    return title, "\n".join(lines)
