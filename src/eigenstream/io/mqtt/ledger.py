"""Which messages of an MQTT session are repeats, and which the broker has dropped."""

import base64
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

#: Takes a sentence with a ``{}`` for a count, and the count.
Report = Callable[[str, int], None]

_PACKET_IDS = 65_535


class Message(NamedTuple):
    """A message as it arrived. Its packet id is 0 at QoS 0."""

    topic: str
    payload: bytes
    retained: bool = False
    packet_id: int = 0
    dup: bool = False


class Ledger:
    """The messages taken whose acknowledgements may not have reached the broker.

    After a break the broker sends those again, marked DUP, along with others that were never
    taken. Each is entered as its packet id and a checksum. ``saved`` is an earlier `state`.
    """

    def __init__(self, report: Report, saved: dict[str, Any]) -> None:
        self._report = report
        packed = np.frombuffer(base64.b64decode(saved.get("taken", "")), "<u4").reshape(-1, 2)
        self._earlier: list[tuple[int, int]] = [(i, checksum) for i, checksum in packed.tolist()]
        self._taken: list[tuple[int, int]] = []  # on this connection
        #: The number of messages that have come at QoS 1 on this connection.
        self.count = 0
        self._last_id: int | None = saved.get("last_id")
        self._ids_show_loss: bool = saved.get("ids_show_loss", True)

    def state(self) -> dict[str, Any]:
        packed = np.array(self._taken + self._earlier, "<u4").tobytes()
        return {
            "taken": base64.b64encode(packed).decode(),
            "last_id": self._last_id,
            "ids_show_loss": self._ids_show_loss,
        }

    def start_connection(self) -> None:
        self._earlier, self._taken, self.count = self._taken + self._earlier, [], 0

    def start_session(self) -> None:
        self._earlier, self._last_id, self._ids_show_loss = [], 0, True

    def confirm(self, count: int) -> None:
        """The broker has heard the acknowledgements of this connection's first ``count``."""
        del self._taken[: len(self._taken) - (self.count - count)]

    def admit(self, messages: list[Message]) -> list[Message]:
        """Enter messages, and return those that were not taken before."""
        entries = {
            i: (message.packet_id, zlib.crc32(message.payload, zlib.crc32(message.topic.encode())))
            for i, message in enumerate(messages)
            if message.packet_id
        }
        repeats = self._repeats({i: entry for i, entry in entries.items() if messages[i].dup})
        for i, (packet_id, _) in entries.items():
            if i not in repeats:
                self._check_id(packet_id)
            self._last_id = packet_id
        if len(repeats) < len(entries):  # repeats come before anything new
            self._earlier = []
        self._taken += entries.values()
        self.count += len(entries)
        return [message for i, message in enumerate(messages) if i not in repeats]

    def _repeats(self, marked: dict[int, tuple[int, int]]) -> set[int]:
        """The places of the repeats among the entries that are marked DUP."""
        if not marked:
            return set()
        # Repeats are the last of the earlier messages, in order and under their old packet ids
        # (MQTT 5 and 3.1.1, sections 4.4 and 4.6). RabbitMQ numbers them again, from 1.
        is_from_1 = all(i == n for n, (i, _) in enumerate(marked.values(), self.count + 1))
        compared = slice(1 if is_from_1 else 0, None)
        earlier = [entry[compared] for entry in self._earlier]
        again = [entry[compared] for entry in marked.values()]
        for start, entry in enumerate(earlier):
            n = min(len(earlier) - start, len(again))
            if entry == again[0] and earlier[start : start + n] == again[:n]:
                del self._earlier[: start + n]
                return set(list(marked)[:n])
        # Some brokers keep no order, or repeat a message while the connection lasts.
        known = set() if is_from_1 else set(self._earlier + self._taken)
        return {i for i, entry in marked.items() if entry in known}

    def _check_id(self, packet_id: int) -> None:
        """MQTT cannot say that a queue overflowed, but Mosquitto numbers the messages it drops.

        It counts from 1 for as long as the session lasts. A broker that starts elsewhere, or
        goes back to 1 as HiveMQ and RabbitMQ do, shows nothing by its ids.
        """
        if self._last_id is None or not self._ids_show_loss:
            return
        skipped = (packet_id - self._last_id - 1) % _PACKET_IDS
        if not skipped:
            return
        if self._last_id == 0 or packet_id == 1:
            self._ids_show_loss = False
        elif skipped < _PACKET_IDS // 2:
            self._report(
                "Messages that the broker dropped, by its packet numbers: {}. "
                "Raise its limit on queued messages.",
                skipped,
            )
        else:  # so far ahead that it may as well be a step back
            self._report(
                "Times the broker's packet numbers leapt, as after a crash or a long overflow of "
                "its queue: {}. Messages may be missing or repeated.",
                1,
            )
