"""Samples from an MQTT topic, and events to one."""

import json
import time
from collections.abc import Iterator, Mapping
from typing import Any, Self

from eigenstream.io.mqtt.broker import ANSWER_SECONDS, connect, make_client, paho, parse_address
from eigenstream.io.mqtt.subscription import Subscription
from eigenstream.io.options import InputError, ReadOptions
from eigenstream.io.read_report import counted
from eigenstream.io.source import Block, Notify
from eigenstream.io.text.records import Payload, RecordSource

_MAX_WAITING_EVENTS = 10_000


class MqttSource(RecordSource):
    """JSON messages on a topic, at QoS 1."""

    live = True
    progress = None
    _unit = "message"

    def _open(self) -> None:
        address = parse_address(self.name)
        self._subscription = Subscription(address, self.options, self._notify, self._report)
        self._resources.callback(self._subscription.close)
        self._received = 0
        while not self._study(payloads := self._receive(), complete=False):
            if self._stop.is_set():
                raise KeyboardInterrupt
            for number, _ in payloads:
                self._malformed(f"message {number:,}: it is not JSON with numbers")
            self._subscription.acknowledge()
        self._first = payloads

    def _report(self, event: str, count: int) -> None:
        before = self.account.events[event]
        self.account.events[event] += count
        if (before + count).bit_length() // 4 > before.bit_length() // 4 or not before:
            self._notify(f"{self.name}: {event.format(f'{before + count:,}')}")

    def _receive(self) -> list[Payload]:
        payloads = list(enumerate(self._subscription.receive(), self._received + 1))
        self._received += len(payloads)
        return payloads

    def _blocks(self) -> Iterator[Block]:
        payloads, self._first = self._first, []
        while True:
            yield self._block_of(payloads)
            if self.options.checkpoint is None:
                self.acknowledge()
            if self._stop.is_set():
                return
            payloads = self._receive()

    @property
    def needs_checkpoint(self) -> bool:
        return self.options.checkpoint is not None and self._subscription.is_stalling

    def acknowledge(self) -> None:
        if not self._first:
            self._subscription.acknowledge()


class EventPublisher:
    """Publishes JSON objects to ``mqtt[s]://[user@]host[:port]/topic``, at QoS 1.

    `publish` never waits. Up to 10,000 events are kept through an outage, and leaving the
    ``with`` block waits up to 10 s for them.

    Attributes
    ----------
    undelivered : int
        Events that the broker has not accepted. ``notify`` hears of any that are lost.
    """

    def __init__(
        self, url: str, options: ReadOptions | None = None, notify: Notify | None = None
    ) -> None:
        self._address = address = parse_address(url)
        if set(address.topic) & set("#+"):
            raise InputError(f"{url}: events cannot go to a wildcard. Name one topic.")
        self._notify = notify or (lambda message: None)
        self._published = self._queued = self._answered = self._accepted = 0
        self._client = client = make_client(address, options or ReadOptions(), self._notify)
        client.max_queued_messages_set(_MAX_WAITING_EVENTS)
        client.reconnect_delay_set(1, 30)
        client.on_publish = self._on_publish
        connect(client, address, client.is_connected)
        client.loop_start()

    @property
    def undelivered(self) -> int:
        return self._published - self._accepted

    def publish(self, event: Mapping[str, Any]) -> None:
        """Send an event, now or once the broker is back."""
        payload = json.dumps(event, default=str)
        self._published += 1
        if self._client.publish(self._address.topic, payload, 1).rc != paho.MQTT_ERR_QUEUE_SIZE:
            self._queued += 1
        elif (self._published - self._queued).bit_count() == 1:
            self._notify(f"{self._address.url}: too many events are waiting; new ones are lost.")

    def _on_publish(self, client: Any, data: Any, id: int, reason: Any, properties: Any) -> None:
        self._accepted += not reason.is_failure
        self._answered += 1
        if reason.is_failure and (self._answered - self._accepted).bit_count() == 1:
            self._notify(f"{self._address.url}: the broker refused an event ({reason}).")

    def close(self) -> None:
        """Wait for the broker to take the remaining events, and disconnect."""
        deadline = time.monotonic() + ANSWER_SECONDS
        while self._answered < self._queued and time.monotonic() < deadline:
            time.sleep(0.01)
        self._client.disconnect()
        self._client.loop_stop()
        if self.undelivered:
            self._notify(
                f"{self._address.url}: could not deliver {counted(self.undelivered, 'event')}."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
