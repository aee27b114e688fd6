"""Events on an MQTT topic, with each machine's state and the monitor's own retained below it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from eigenstream.io.mqtt.broker import paho, parse_address
from eigenstream.io.mqtt.publisher import EventPublisher
from eigenstream.io.source import Notify
from eigenstream.modelfile.store import Store
from eigenstream.runtime.delivery.outbox import Outbox
from eigenstream.runtime.delivery.status import Outlet, Status
from eigenstream.runtime.locations import is_topic
from eigenstream.runtime.options import RunOptions


class Topic(Outlet):
    def __init__(self, publisher: EventPublisher, own_topic: str, outbox: Outbox) -> None:
        self._publisher, self._own_topic, self._outbox = publisher, own_topic, outbox
        self._told: dict[str, object] = {}
        self._is_started = False

    def start(self) -> None:
        self._is_started = True
        self.set_status("running")
        for event in self._outbox.load():
            self._publisher.publish(event)

    def set_status(self, status: str) -> None:
        if self._is_started:  # a run that was refused must not speak for one that is running
            self._publisher.retain(self._own_topic, {"status": status})

    def announce(self, event: dict[str, Any]) -> None:
        if not self._outbox.holds(event):
            self._publisher.publish(event)

    def keep(self) -> None:
        self._outbox.keep_only(self._publisher.waiting_events())

    def update(self, status: Status) -> None:
        gist = (status.state, [event["id"] for event in status.events])
        if gist != self._told.get(status.key):
            self._told[status.key] = gist
            state = {"key": status.key, "state": status.state, "events": status.events}
            self._publisher.retain(f"state/{_as_levels(status.key)}", state)


@contextmanager
def open_topic(url: str, name: str, options: RunOptions, notify: Notify) -> Iterator[Topic]:
    own_topic = f"status/{_as_levels(name)}"
    _check_no_loop(url, own_topic, options)
    publisher = EventPublisher(url, options.reading, notify, (own_topic, {"status": "lost"}))
    topic, status = Topic(publisher, own_topic, Outbox(Store(options.model), "publish")), "failed"
    try:
        yield topic
        status = "stopped"
    finally:
        topic.set_status(status)
        publisher.close()
        topic.keep()


def _check_no_loop(url: str, own_topic: str, options: RunOptions) -> None:
    target = parse_address(url)
    for source in map(parse_address, filter(is_topic, map(str, options.sources))):
        topics = [f"{target.topic}{below}" for below in ("", "/state/a", f"/{own_topic}")]
        is_heard = any(paho.topic_matches_sub(source.filter, topic) for topic in topics)
        if is_heard and (source.host, source.port) == (target.host, target.port):
            raise ValueError(
                f"`publish` names a topic within {source.topic}, so events would be read back as "
                "samples. Choose a topic outside it."
            )


def _as_levels(name: str) -> str:
    """A name as part of a topic, in which wildcards and control characters are forbidden."""
    return "".join(c if c.isprintable() and c not in "+#%" else quote(c) for c in name)
