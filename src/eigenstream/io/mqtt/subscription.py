"""A persistent MQTT subscription that delivers each message once, and acknowledges on request.

It runs on the consumer's thread and reads the socket only when asked. A slow consumer therefore
leaves its backlog with the broker, and memory here does not grow.
"""

import select
import socket
import time
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from eigenstream.io.mqtt.broker import BACK_OFF_SECONDS, Address, Broker, paho
from eigenstream.io.mqtt.ledger import Ledger, Message, Report
from eigenstream.io.mqtt.session import Session
from eigenstream.io.options import InputError, ReadOptions
from eigenstream.io.read_report import quoted
from eigenstream.io.source import IDLE_SECONDS, Notify

#: Messages that the broker may send before it hears an acknowledgement.
WINDOW = 32_768
#: paho holds a packet several times over, so the broker is asked to send none larger.
MAX_PACKET_BYTES = 32 << 20
_SMALLEST_WINDOW = 10  # RabbitMQ's
_STALL_SECONDS = 1.0
_BATCH_MESSAGES, _BATCH_BYTES = 2_000, 1 << 20
_NAMED_SESSION_SECONDS, _PASSING_SESSION_SECONDS = 7 * 86_400, 3_600
_HANG_UP_SECONDS = 2
_CACHED_TOPICS = 100_000


class Subscription:
    """Messages on a topic, from where ``options.resume_state`` left off."""

    def __init__(
        self, address: Address, options: ReadOptions, notify: Notify, report: Report
    ) -> None:
        self._address, self._notify, self._report = address, notify, report
        self._broker = Broker(address, options, notify)
        self._session = session = Session(address.topic, options)
        self._ledger = Ledger(report, session.saved)
        #: The messages that an earlier run released, but did not live to save.
        self.set_aside = [
            Message(topic, bytes.fromhex(payload), retained)
            for topic, payload, retained in session.saved.get("set_aside", ())
        ]
        self._matches = lru_cache(_CACHED_TOPICS)(partial(paho.topic_matches_sub, address.filter))
        self._batch: list[Message] = []
        self._batch_bytes = 0
        self._held: list[int] = []  # packet ids that await acknowledgement on this connection
        self._confirming: int | None = None  # the ledger's count when confirmation was asked for
        self._released = 0  # its count at the last acknowledgement
        self._window, self._last_stall = WINDOW, 0
        self._last_arrival = self._connected_at = time.monotonic()
        self._retry_at, self._delay = 0.0, BACK_OFF_SECONDS[0]
        self._subscribed = bool(session.is_ours and options.resume_state)
        self._failure: str | None = None
        self._terms = terms = paho.Properties(paho.PacketTypes.CONNECT)
        terms.ReceiveMaximum, terms.MaximumPacketSize = WINDOW, MAX_PACKET_BYTES
        terms.SessionExpiryInterval = (
            _NAMED_SESSION_SECONDS if session.is_named else _PASSING_SESSION_SECONDS
        )

        if session.original:
            notify(
                f"{options.checkpoint} is a copy, so it starts a session of its own. To take the "
                "messages that are kept for the original, copy that again and add "
                f"`client_id={session.original!r}`."
            )
        connection = self._broker.connect(session.name, session=terms)
        if connection.session_present and not session.is_ours:
            connection.client.disconnect()
            self._discard_session()
            notify(f"{address.url}: discarded the messages kept for another model or topic.")
            connection = self._broker.connect(session.name, session=terms)
        if not session.is_ours:
            session.mark()
        self._client = client = connection.client
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_subscribe, client.on_unsubscribe = self._on_subscribe, self._on_unsubscribe
        client.on_message = self._on_message
        #: Whether the broker still had the session when this run began.
        self.was_kept = bool(connection.session_present and session.is_ours)
        try:
            self._start(self.was_kept, session.is_expected)
            self._check_lifetime(getattr(connection.granted, "SessionExpiryInterval", None))
        except BaseException:
            self.close()
            raise

    def receive(self) -> list[Message]:
        """The messages that have arrived, after a short wait if there are none."""
        client = self._client
        if client.socket() is None:
            self._reconnect()
        self._wait(IDLE_SECONDS)
        while len(self._batch) < _BATCH_MESSAGES and self._batch_bytes < _BATCH_BYTES:
            count = len(self._batch)
            if client.loop_read() or (len(self._batch) == count and not self._wait(0)):
                break
        if client.want_write():
            client.loop_write()
        client.loop_misc()
        if self._failure:
            raise InputError(f"{self._address.url}: {self._failure}")
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        if batch:
            batch = self._ledger.admit(batch)
            # Repeats alone may fill the window, and there is no reason to wait for more.
            self._last_arrival = time.monotonic() if batch else -_STALL_SECONDS
        wanted = [message for message in batch if self._matches(message.topic)]
        if strays := len(batch) - len(wanted):
            self._report("Messages passed over, from an earlier subscription: {}.", strays)
        return wanted

    def state(self) -> dict[str, Any]:
        """The place after the last message that `receive` has returned."""
        return self._session.state() | self._ledger.state()

    def publish(self, topic: str, payload: bytes) -> None:
        """Send a message at QoS 0."""
        self._client.publish(topic, payload)

    @property
    def is_stalling(self) -> bool:
        """Whether the broker may soon stop, or has stopped, for want of acknowledgements."""
        is_quiet = time.monotonic() - self._last_arrival > _STALL_SECONDS
        held = len(self._held)
        return held >= min(self._window, WINDOW // 2) or (is_quiet and held >= _SMALLEST_WINDOW)

    def acknowledge(self, set_aside: list[Message] | None = None) -> None:
        """Release every message that `receive` has returned, once a model holds `state`.

        Until one does, give the messages to ``set_aside`` for a run that follows a crash.
        """
        if set_aside is None:
            self._session.unmark()
        elif self._held:
            packed = [(m.topic, m.payload.hex(), m.retained) for m in set_aside]
            if not self._session.mark(**self._ledger.state(), set_aside=packed):
                return
        # Some brokers keep a smaller window than was asked for, and do not say so. It shows
        # when they fall silent twice at the same count.
        count = len(self._held)
        if count > self._window:
            self._window = WINDOW
        elif self.is_stalling:
            self._window = count if count == self._last_stall else self._window
            self._last_stall = count
        held, self._held = self._held, []
        for packet_id in held:
            self._client.ack(packet_id, 1)
        if held:
            self._released = self._ledger.count
            self._ask_to_confirm()

    def _ask_to_confirm(self) -> None:
        """An acknowledgement gets no answer, but this does, and a broker reads in order."""
        if self._confirming is None:
            self._confirming = self._released
            self._client.unsubscribe(self._address.filter.rstrip("#/") + "/eigenstream-none")

    def close(self) -> None:
        """Disconnect. A named session stays with the broker and collects messages."""
        client = self._client
        client.on_disconnect = None
        if client.socket() is None:
            return
        # Closing a socket with unread data resets it, and the last acknowledgements would be
        # lost. A second handle keeps it open until the broker has read them and hung up.
        with socket.socket(fileno=socket.dup(client.socket().fileno())) as handle:
            client.disconnect()
            deadline = time.monotonic() + _HANG_UP_SECONDS
            with suppress(OSError):
                while time.monotonic() < deadline:
                    client.loop_write()
                    if select.select([handle], [], [], 0.02)[0] and not handle.recv(1 << 16):
                        break
        if not self._session.is_named:
            with suppress(InputError):
                self._discard_session()

    def _discard_session(self) -> None:
        client = self._broker.connect(self._session.name).client
        client.disconnect()

    def _start(self, has_session: bool, expects_session: bool) -> None:
        if not has_session:
            self._ledger.start_session()
            if expects_session:
                self._report("Times the broker had no session, and so no messages kept: {}.", 1)
        terms: dict[str, Any] = {"qos": 1}
        if self._client.protocol == paho.MQTTv5:  # retained messages only if it is a new one
            terms = {"options": paho.SubscribeOptions(qos=1, retainHandling=1)}
        # In 3.1.1, subscribing again would bring every retained message again.
        self._asked_for_retained = "options" in terms or not (has_session and self._subscribed)
        if not self._asked_for_retained:
            return
        try:
            self._client.subscribe(self._address.topic, **terms)
        except ValueError as error:
            self._refuse(error)

    def _check_lifetime(self, granted: int | None) -> None:
        if self._session.is_named and granted is not None and granted < _NAMED_SESSION_SECONDS:
            self._notify(
                f"{self._address.url}: after a stop, the broker keeps messages for only "
                f"{granted / 3600:.3g} h."
            )

    def _refuse(self, cause: object) -> None:
        self._failure = (
            f"cannot subscribe to {quoted(self._address.topic)} ({cause}). "
            "Check the topic, and this user's right to read it."
        )

    def _wait(self, seconds: float) -> bool:
        """Whether there is something to read, within ``seconds``."""
        connection = self._client.socket()
        if connection is None:
            return False
        if self._address.tls and connection.pending():
            return True
        writing = [connection] if self._client.want_write() else []
        return bool(select.select([connection], writing, [], seconds)[0])

    def _reconnect(self) -> None:
        time.sleep(min(max(self._retry_at - time.monotonic(), 0), IDLE_SECONDS))
        if time.monotonic() >= self._retry_at:
            self._ledger.start_connection()
            self._confirming = None
            try:
                self._client.reconnect()
            except OSError as error:
                self._back_off(f"cannot reconnect ({error})")

    def _back_off(self, cause: str) -> None:
        self._notify(f"{self._address.url}: {cause}; trying again in {self._delay:g} s.")
        self._retry_at = time.monotonic() + self._delay
        self._delay = min(2 * self._delay, BACK_OFF_SECONDS[1])

    def _on_connect(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            self._notify(f"{self._address.url}: the broker refused the connection ({reason}).")
            return
        self._notify(f"{self._address.url}: connected again.")
        self._connected_at = time.monotonic()
        self._start(flags.session_present, expects_session=True)

    def _on_subscribe(self, client: Any, data: Any, id: int, reasons: Any, properties: Any) -> None:
        self._subscribed = True
        if reasons[0].is_failure:
            self._refuse(reasons[0])
        elif reasons[0] == "Granted QoS 0":
            self._notify(f"{self._address.url}: the broker grants only QoS 0, and keeps nothing.")

    def _on_unsubscribe(self, *answer: Any) -> None:
        confirmed, self._confirming = self._confirming, None
        if confirmed is not None:
            self._ledger.confirm(confirmed)
            if self._released > confirmed:
                self._ask_to_confirm()

    def _on_disconnect(self, client: Any, data: Any, flags: Any, reason: Any, _: Any) -> None:
        self._held = []  # they come again, and are acknowledged then
        if reason == "Session taken over":
            self._failure = (
                f"another client has taken the session {quoted(self._session.name)}. "
                "Give each run its own `client_id`."
            )
            return
        if self._connected_at and time.monotonic() - self._connected_at > BACK_OFF_SECONDS[1]:
            self._delay = BACK_OFF_SECONDS[0]
        self._connected_at = 0.0
        self._back_off(f"lost the connection ({reason})")

    def _on_message(self, client: Any, data: Any, message: Any) -> None:
        payload, packet_id = message.payload, message.mid
        if packet_id:
            self._held.append(packet_id)
        # amqtt marks a session's whole backlog as retained.
        retained = message.retain and self._asked_for_retained
        self._batch.append(Message(message.topic, payload, retained, packet_id, message.dup))
        self._batch_bytes += len(payload)
