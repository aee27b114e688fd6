"""Events to an MQTT topic, within the limits that the broker states."""

import json
import math
import secrets
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from threading import Event, RLock, Thread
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
#: Messages in paho's hands at once. It has only 65,535 numbers for them.
_MAX_HANDED = 20_000
_POLL_SECONDS = 0.05


@dataclass
class _Outgoing:
    topic: str
    payload: bytes
    #: None for a state.
    event: Mapping[str, Any] | None = None
    hang_ups: int = 0


class EventPublisher:
    """Publishes JSON objects to ``mqtt[s]://[user@]host[:port]/topic``, at QoS 1.

    `publish` never waits. Up to 10,000 events are kept through an outage, even one at the start,
    and leaving the ``with`` block waits up to 10 s for them. A broker that turns the first
    connection down raises `InputError`.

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
        self._will = will and self._outgoing(*will)
        self._published = self._accepted = self._lost = self._complaints = 0
        self._events: deque[_Outgoing] = deque()
        self._states: dict[str, _Outgoing] = {}  # the latest for each topic
        self._unsent_states: dict[str, _Outgoing] = {}
        self._handed: deque[tuple[_Outgoing, Any]] = deque()
        self._refusals: dict[int, str] = {}
        self._lock, self._closing, self._deadline = RLock(), Event(), math.inf
        self._window, self._can_retain = _MAX_IN_FLIGHT, True
        self._client: Any = None
        self._outage = ""
        self._try_to_connect(fatal=RefusedError)
        self._thread = Thread(target=self._stay_connected, name="eigenstream-mqtt", daemon=True)
        self._thread.start()

    @property
    def undelivered(self) -> int:
        return self._published - self._accepted

    @property
    def waiting(self) -> int:
        return len(self.waiting_events())

    def waiting_events(self) -> list[Mapping[str, Any]]:
        with self._lock:
            messages = [*(message for message, _ in self._handed), *self._events]
        return [message.event for message in messages if message.event is not None]

    def publish(self, event: Mapping[str, Any]) -> bool:
        """Send an event, now or once the broker is back. False if there is no room for it."""
        with self._lock:
            self._published += 1
            if has_room := self.undelivered - self._lost <= _MAX_WAITING_EVENTS:
                self._events.append(self._outgoing(None, event))
                self._hand_over()
            else:
                self._lose(self._outgoing(None, event), "too many are waiting")
        return has_room

    def retain(self, subtopic: str, state: Mapping[str, Any]) -> None:
        """Have the broker keep ``state`` for later subscribers, in place of the one before."""
        message = self._outgoing(subtopic, state)
        with self._lock:
            self._states[message.topic] = self._unsent_states[message.topic] = message
            self._hand_over()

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
        payload, topic = json.dumps(content, default=str).encode(), self._address.topic
        if subtopic is None:
            return _Outgoing(topic, payload, content)
        return _Outgoing(f"{topic}/{subtopic}", payload)

    def _try_to_connect(self, fatal: type | tuple[()] = ()) -> None:
        """Tell of each cause of an outage once."""
        told, self._outage = self._outage, ""
        try:
            self._connect()
        except InputError as error:
            if isinstance(error, fatal):
                raise
            self._outage = f"{error} Events wait until it is back."
            if self._outage != told:
                self._notify(self._outage)

    def _connect(self) -> None:
        """Start paho's loop. Its window and the will are fixed before the broker states limits."""
        # A message that was cut off twice goes alone, so that a third cut is known to be its own.
        window = 1 if self._events and self._events[0].hang_ups > 1 else self._window

        def prepare(client: Any) -> None:
            client.max_inflight_messages, client.on_publish = window, self._on_publish
            if self._will:
                client.will_set(self._will.topic, self._will.payload, retain=self._can_retain)

        try:
            client, _, granted = self._broker.connect(f"eigenstream{secrets.token_hex(6)}", prepare)
        except RefusedError as error:
            if not self._can_retain or "Retain not supported" not in str(error):
                raise
            self._can_retain = False
            return self._connect()
        if (most := getattr(granted, "ReceiveMaximum", window)) < window:
            client.disconnect()
            self._window = most
            return self._connect()
        self._qos = min(getattr(granted, "MaximumQoS", 1), 1)
        self._max_bytes = getattr(granted, "MaximumPacketSize", math.inf)
        self._can_retain = bool(getattr(granted, "RetainAvailable", self._can_retain))
        if self._will and not self._can_retain:
            self._notify(f"{self._address.url}: the broker retains nothing for late subscribers.")
        client.loop_start()
        with self._lock:  # the will has replaced one, and a broker that restarted may have none
            self._client, self._unsent_states = client, dict(self._states)
        return None

    def _stay_connected(self) -> None:
        delay = BACK_OFF_SECONDS[0]
        while time.monotonic() < self._deadline:
            with self._lock:
                self._hand_over()
                is_done = not (self._events or self._unsent_states or self._handed)
                if self._client is not None and self._client.socket() is None:
                    self._take_back()
            if self._closing.is_set() and is_done:
                break
            if self._client is not None:
                time.sleep(_POLL_SECONDS)
                continue
            if self._closing.wait(delay):
                time.sleep(BACK_OFF_SECONDS[0])
            self._try_to_connect()
            delay = min(2 * delay, BACK_OFF_SECONDS[1]) if self._outage else BACK_OFF_SECONDS[0]
        if self._client is not None:
            self._client.disconnect()
            self._client.loop_stop()

    def _hand_over(self) -> None:
        """Count what the broker has answered, and give paho what is next."""
        while self._handed and not (sent := self._handed[0][1]).rc and sent.is_published():
            message, _ = self._handed.popleft()
            if cause := self._refusals.pop(sent.mid, None):
                self._lose(message, cause)
            else:
                self._accepted += message.event is not None
        while self._client is not None and len(self._handed) < _MAX_HANDED:
            if not (self._events or self._unsent_states):
                return
            message = self._events.popleft() if self._events else self._unsent_states.popitem()[1]
            size = len(message.topic.encode()) + len(message.payload) + _HEADER_BYTES
            if size > self._max_bytes:
                self._lose(message, f"its {size:,} bytes are over the limit of {self._max_bytes:,}")
            elif message.hang_ups >= _MAX_ATTEMPTS:
                self._lose(message, "it hung up each time; the message may be too large")
            else:
                retain = message.event is None and self._can_retain
                sent = self._client.publish(message.topic, message.payload, self._qos, retain)
                self._handed.append((message, sent))

    def _take_back(self) -> None:
        """Queue the events again that the lost connection left unanswered."""
        unanswered = [message for message, _ in self._handed]
        for message in unanswered[:1]:
            message.hang_ups += 1
        self._events.extendleft(m for m in reversed(unanswered) if m.event is not None)
        self._client, self._handed, self._refusals = None, deque(), {}

    def _on_publish(self, client: Any, data: Any, id: int, reason: Any, properties: Any) -> None:
        if reason.is_failure:  # paho holds a lock here, so ours must not be taken
            self._refusals[id] = str(reason)

    def _lose(self, message: _Outgoing, cause: str) -> None:
        self._lost += message.event is not None
        self._complaints += 1
        if self._complaints.bit_count() == 1:
            what = "a state" if message.event is None else "an event"
            self._notify(f"{self._address.url}: the broker did not take {what} ({cause}).")
