"""Events to an MQTT topic, within the limits that the broker states."""

import json
import secrets
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from threading import Event, Lock, Thread
from typing import Any, Self

from eigenstream.io.mqtt.broker import (
    ANSWER_SECONDS,
    BACK_OFF_SECONDS,
    Broker,
    RefusedError,
    parse_address,
)
from eigenstream.io.options import InputError, ReadOptions
from eigenstream.io.read_report import counted
from eigenstream.io.source import Notify

_MAX_WAITING_EVENTS = 10_000
#: Messages sent and not yet answered. MQTT 3.1.1 cannot state a limit; HiveMQ's is 10.
_MAX_IN_FLIGHT = 10
#: A broker that hangs up this often on one message will never take it.
_MAX_ATTEMPTS = 3
#: The most that a PUBLISH packet adds to its topic and payload.
_HEADER_BYTES = 10
_POLL_SECONDS = 0.05


@dataclass
class _Outgoing:
    topic: str
    payload: bytes
    is_state: bool = False
    attempts: int = 0


class EventPublisher:
    """Publishes JSON objects to ``mqtt[s]://[user@]host[:port]/topic``, at QoS 1.

    `publish` never waits. Up to 10,000 events are kept through an outage, and leaving the
    ``with`` block waits up to 10 s for them.

    Parameters
    ----------
    will : (str, dict), optional
        A subtopic, and the state that the broker is to retain there if the connection dies.

    Attributes
    ----------
    undelivered : int
        Events that the broker has not accepted. ``notify`` hears of any that are lost.
    waiting : int
        Those of them that it may yet accept.
    """

    def __init__(
        self,
        url: str,
        options: ReadOptions | None = None,
        notify: Notify | None = None,
        will: tuple[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self._address = address = parse_address(url)
        if set(address.topic) & set("#+"):
            raise InputError(f"{address.origin}: events cannot go to a wildcard. Name one topic.")
        self._notify = notify or (lambda message: None)
        self._broker = Broker(address, options or ReadOptions(), self._notify)
        self._name = f"eigenstream{secrets.token_hex(6)}"
        self._will = will and self._outgoing(*will)
        self._published = self._accepted = self._refused = self._overflowed = self._lost = 0
        self._events: deque[_Outgoing] = deque()
        self._states: dict[str, _Outgoing] = {}  # the latest for each topic
        self._unsent_states: dict[str, _Outgoing] = {}
        self._in_flight: dict[int, _Outgoing] = {}
        self._lock, self._closing = Lock(), Event()
        self._deadline = float("inf")
        self._can_retain = True
        try:
            self._connect()
        except RefusedError as error:
            if "Retain not supported" not in str(error):
                raise
            self._can_retain = False
            self._connect()
        self._thread = Thread(target=self._run, name="eigenstream-publisher", daemon=True)
        self._thread.start()

    @property
    def undelivered(self) -> int:
        return self._published - self._accepted

    @property
    def waiting(self) -> int:
        return self.undelivered - self._refused - self._overflowed

    def publish(self, event: Mapping[str, Any]) -> bool:
        """Send an event, now or once the broker is back. False if there is no room for it."""
        self._published += 1
        if len(self._events) < _MAX_WAITING_EVENTS:
            self._events.append(self._outgoing(None, event))
            return True
        self._overflowed += 1
        if self._overflowed.bit_count() == 1:
            self._notify(f"{self._address.url}: too many events are waiting; new ones are lost.")
        return False

    def retain(self, subtopic: str, state: Mapping[str, Any]) -> None:
        """Have the broker keep ``state`` for later subscribers, in place of the one before."""
        message = self._outgoing(subtopic, state)
        with self._lock:
            self._states[message.topic] = self._unsent_states[message.topic] = message

    def close(self) -> None:
        """Wait for the broker to take the remaining messages, and disconnect."""
        self._deadline = time.monotonic() + ANSWER_SECONDS
        self._closing.set()
        self._thread.join(ANSWER_SECONDS + 1)
        for count, noun in ((self.undelivered, "event"), (len(self._unsent_states), "state")):
            if count:
                self._notify(f"{self._address.url}: could not deliver {counted(count, noun)}.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _outgoing(self, subtopic: str | None, content: Mapping[str, Any]) -> _Outgoing:
        topic = self._address.topic if subtopic is None else f"{self._address.topic}/{subtopic}"
        return _Outgoing(topic, json.dumps(content, default=str).encode(), subtopic is not None)

    def _connect(self) -> None:
        def prepare(client: Any) -> None:
            client.on_publish = self._on_publish
            if self._will:
                client.will_set(self._will.topic, self._will.payload, retain=self._can_retain)

        self._client, _, granted = self._broker.connect(self._name, prepare)
        self._qos = min(getattr(granted, "MaximumQoS", 1), 1)
        self._max_bytes = getattr(granted, "MaximumPacketSize", float("inf"))
        self._max_in_flight = min(getattr(granted, "ReceiveMaximum", 65_535), _MAX_IN_FLIGHT)
        self._can_retain = bool(getattr(granted, "RetainAvailable", self._can_retain))
        if self._will and not self._can_retain:
            self._notify(f"{self._address.url}: the broker retains nothing for late subscribers.")
        with self._lock:  # the will has replaced one, and a broker that restarted may have none
            self._unsent_states = dict(self._states)

    def _run(self) -> None:
        delay = BACK_OFF_SECONDS[0]
        while time.monotonic() < self._deadline and not (
            self._closing.is_set() and not (self._events or self._unsent_states or self._in_flight)
        ):
            if self._client.socket() is not None:
                self._send()
                self._client.loop(_POLL_SECONDS)
                continue
            self._take_back()
            if self._closing.wait(delay):
                time.sleep(BACK_OFF_SECONDS[0])
            try:
                self._connect()
                delay = BACK_OFF_SECONDS[0]
            except InputError as error:
                if delay == BACK_OFF_SECONDS[0]:
                    self._notify(f"{error} Events wait until it is back.")
                delay = min(2 * delay, BACK_OFF_SECONDS[1])
        self._client.disconnect()

    def _send(self) -> None:
        while len(self._in_flight) < self._max_in_flight and self._client.socket() is not None:
            # A message that was cut off goes alone, so that a second cut is known to be its own.
            if any(message.attempts > 1 for message in self._in_flight.values()):
                return
            with self._lock:
                if self._events:
                    message = self._events.popleft()
                elif self._unsent_states:
                    message = self._unsent_states.popitem()[1]
                else:
                    return
            message.attempts += 1
            size = len(message.topic.encode()) + len(message.payload) + _HEADER_BYTES
            if size > self._max_bytes:
                self._lose(message, f"its {size:,} bytes are over the limit of {self._max_bytes:,}")
            elif message.attempts > _MAX_ATTEMPTS:
                self._lose(message, "it hung up each time; the message may be too large")
            else:
                retain = message.is_state and self._can_retain
                sent = self._client.publish(message.topic, message.payload, self._qos, retain)
                self._in_flight[sent.mid] = message
                if not self._qos and not sent.rc and sent.is_published():  # no answer will come
                    self._accept(self._in_flight.pop(sent.mid))

    def _take_back(self) -> None:
        """Queue the events again that the lost connection left unanswered."""
        unanswered, self._in_flight = self._in_flight.values(), {}
        self._events.extendleft(m for m in reversed(unanswered) if not m.is_state)

    def _on_publish(self, client: Any, data: Any, id: int, reason: Any, properties: Any) -> None:
        if message := self._in_flight.pop(id, None):
            if reason.is_failure:
                self._lose(message, str(reason))
            else:
                self._accept(message)

    def _accept(self, message: _Outgoing) -> None:
        message.attempts = 0
        self._accepted += not message.is_state

    def _lose(self, message: _Outgoing, cause: str) -> None:
        self._lost += 1
        self._refused += not message.is_state
        if self._lost.bit_count() == 1:
            what = "a state" if message.is_state else "an event"
            self._notify(f"{self._address.url}: the broker did not take {what} ({cause}).")
