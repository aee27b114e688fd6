"""A persistent MQTT subscription that delivers each message once, and acknowledges on request.

It runs on the consumer's thread and reads the socket only when asked. A slow consumer therefore
leaves its backlog with the broker, and memory here does not grow.
"""

import hashlib
import os
import secrets
import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from eigenstream.io.mqtt.broker import (
    ANSWER_SECONDS,
    BACK_OFF_SECONDS,
    Address,
    connect,
    make_client,
    paho,
)
from eigenstream.io.options import InputError, ReadOptions
from eigenstream.io.read_report import quoted
from eigenstream.io.source import IDLE_SECONDS, Notify

#: Messages that the broker may send before it hears an acknowledgement.
WINDOW = 32_768
_SMALLEST_WINDOW = 10
_STALL_SECONDS = 1.0
_PACKET_IDS = 65_535
_BATCH_MESSAGES, _BATCH_BYTES = 2_000, 1 << 20
_NAMED_SESSION_SECONDS, _PASSING_SESSION_SECONDS = 7 * 86_400, 3_600


class Subscription:
    """Messages on a topic. ``report`` takes a sentence with a ``{}`` for a count, and the count."""

    def __init__(
        self,
        address: Address,
        options: ReadOptions,
        notify: Notify,
        report: Callable[[str, int], None],
    ) -> None:
        self._address, self._notify, self._report = address, notify, report
        self._batch: list[bytes] = []
        self._batch_bytes = 0
        self._held: list[int] = []  # packet ids that await acknowledgement on this connection
        self._fingerprints = np.zeros(_PACKET_IDS + 1, np.int64)
        self._last_id = self._ids_in_order = self._last_stall = 0
        self._window = WINDOW
        self._last_arrival = self._connected_at = time.monotonic()
        self._retry_at, self._delay = 0.0, BACK_OFF_SECONDS[0]
        self._topic: str | None = None
        self._subscribed = self._closing = False
        self._expects_session = options.expected is not None and options.checkpoint is not None
        self._refusal: str | None = None

        name = options.client_id or _session_name(options.checkpoint, address.topic)
        self._is_named = name is not None
        name = name or f"eigenstream{secrets.token_hex(6)}"
        client = make_client(address, options, notify, client_id=name, manual_ack=True)
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message, client.on_disconnect = self._on_message, self._on_disconnect
        self._client = client
        terms = paho.Properties(paho.PacketTypes.CONNECT)
        terms.ReceiveMaximum = WINDOW
        terms.SessionExpiryInterval = (
            _NAMED_SESSION_SECONDS if self._is_named else _PASSING_SESSION_SECONDS
        )
        try:
            connect(client, address, self._is_ready, clean_start=False, properties=terms)
        except BaseException:
            self.close()
            raise

    def receive(self) -> list[bytes]:
        """The payloads that have arrived, after a short wait if there are none."""
        client = self._client
        if client.socket() is None:
            self._reconnect()
        if not self._batch and client.socket() is not None:
            self._wait(IDLE_SECONDS)
        while len(self._batch) < _BATCH_MESSAGES and self._batch_bytes < _BATCH_BYTES:
            count = len(self._batch)
            if client.loop_read() or (len(self._batch) == count and not self._wait(0)):
                break
        if client.want_write():
            client.loop_write()
        client.loop_misc()
        self._is_ready()
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        if batch:
            self._last_arrival = time.monotonic()
        return batch

    @property
    def is_stalling(self) -> bool:
        """Whether the broker may soon stop, or has stopped, for want of acknowledgements."""
        is_quiet = time.monotonic() - self._last_arrival > _STALL_SECONDS
        held = len(self._held)
        return held >= min(self._window, WINDOW // 2) or (is_quiet and held >= _SMALLEST_WINDOW)

    def acknowledge(self) -> None:
        """Release every message that `receive` has returned."""
        # Some brokers keep a smaller window than was asked for, and do not say so. Falling
        # silent twice at the same count gives it away.
        count = len(self._held)
        if count > self._window:
            self._window = WINDOW
        elif self.is_stalling:
            self._window = count if count == self._last_stall else self._window
            self._last_stall = count
        connection = self._client.socket()
        if self._held and not self._batch and not self._client.want_write():
            # PUBACK packets (MQTT 5, section 3.4), in one write: paho makes a call for each.
            packets = np.array(self._held) | 0x4002_0000
            self._held = []
            connection.settimeout(ANSWER_SECONDS)
            try:
                connection.sendall(packets.astype(">u4").tobytes())
            except OSError:
                with suppress(OSError):  # the next read finds it closed, and reconnects
                    connection.shutdown(socket.SHUT_RDWR)
            connection.setblocking(False)

    def close(self) -> None:
        """Disconnect. A named session stays with the broker and collects messages."""
        self._closing = True
        connection = self._client.socket()
        if connection is None:
            return
        terms = paho.Properties(paho.PacketTypes.DISCONNECT)
        if not self._is_named:
            terms.SessionExpiryInterval = 0
        # Closing a socket with unread data resets it, and the last acknowledgements would be
        # lost. A second handle keeps it open until the broker has read them and hung up.
        with socket.socket(fileno=socket.dup(connection.fileno())) as handle:
            self._client.disconnect(properties=terms)
            deadline = time.monotonic() + 2
            with suppress(OSError):
                while time.monotonic() < deadline:
                    if self._client.socket() is not None:
                        self._client.loop_write()
                    if select.select([handle], [], [], 0.02)[0] and not handle.recv(1 << 16):
                        break

    def _is_ready(self) -> bool:
        if self._refusal:
            raise InputError(
                f"{self._address.url}: cannot subscribe to {quoted(self._address.topic)} "
                f"({self._refusal}). Check the topic, and this user's right to read it."
            )
        # An old session's backlog comes before the answer to the subscription.
        return self._subscribed or bool(self._batch)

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
        if self._retry_at:
            self._notify(f"{self._address.url}: connected again.")
        if not flags.session_present:
            self._last_id = self._ids_in_order = 0
            if self._expects_session:
                self._report("Times the broker had no session, and so no messages kept: {}.", 1)
        self._expects_session, self._connected_at = True, time.monotonic()
        # A retained message is an old sample, and would come again with each connection.
        terms = paho.SubscribeOptions(qos=1, retainHandling=2)
        try:
            client.subscribe(self._address.topic, options=terms)
        except ValueError as error:
            self._refusal = str(error)

    def _on_subscribe(self, client: Any, data: Any, id: int, reasons: Any, properties: Any) -> None:
        self._subscribed = True
        if reasons[0].is_failure:
            self._refusal = str(reasons[0])

    def _on_disconnect(self, client: Any, data: Any, flags: Any, reason: Any, _: Any) -> None:
        self._held = []  # they come again, and are acknowledged then
        if self._closing or not (self._subscribed or self._topic):
            return
        if self._connected_at and time.monotonic() - self._connected_at > BACK_OFF_SECONDS[1]:
            self._delay = BACK_OFF_SECONDS[0]
        self._connected_at = 0.0
        self._back_off(f"lost the connection ({reason})")

    def _on_message(self, client: Any, data: Any, message: Any) -> None:
        payload, packet_id = message.payload, message.mid
        if message.qos:
            self._held.append(packet_id)
            fingerprint = hash(payload) | 1
            if message.dup and self._fingerprints[packet_id] == fingerprint:
                return
            self._fingerprints[packet_id] = fingerprint
            self._follow_ids(packet_id)
        else:
            self._report("Messages sent at QoS 0, which a broker need not keep: {}.", 1)
        if message.topic != self._topic:
            if self._topic is not None:
                self._report("Changes of topic within the one stream of samples: {}.", 1)
            self._topic = message.topic
        self._batch.append(payload)
        self._batch_bytes += len(payload)

    def _follow_ids(self, packet_id: int) -> None:
        """MQTT has no word for a full queue, but Mosquitto numbers the messages that it drops."""
        skipped = (packet_id - self._last_id - 1) % _PACKET_IDS
        if skipped and self._ids_in_order >= _SMALLEST_WINDOW and packet_id != 1:
            self._report(
                "Messages that the broker seems to have dropped, by its packet numbers: {}. "
                "Raise its limit on queued messages.",
                skipped,
            )
        self._ids_in_order += not skipped
        self._last_id = packet_id


def _session_name(checkpoint: str | os.PathLike[str] | None, topic: str) -> str | None:
    """The same name whenever this machine follows this topic with this model."""
    if checkpoint is None:
        return None
    identity = repr((socket.gethostname(), os.path.realpath(checkpoint), topic))
    return "eigenstream" + hashlib.sha256(identity.encode()).hexdigest()[:12]
