"""One session of an MQTT 5 broker, with the habits of those that the tests cannot start.

``numbering`` is "lowest" (HiveMQ reuses the lowest free packet id), "connection" (RabbitMQ counts
from 1 on each connection, repeats included), "session" (Mosquitto) or "random".
"""

import random
import select
import socket
import struct
from collections import deque
from contextlib import suppress
from itertools import count
from threading import Thread

from paho.mqtt import client as paho


class MockBroker:
    def __init__(self, numbering="session", window=10, hangs_up_over=1 << 20, **granted):
        self._numbering, self._window, self._hangs_up_over = numbering, window, hangs_up_over
        self._granted = paho.Properties(paho.PacketTypes.CONNACK)
        for name, value in granted.items():
            setattr(self._granted, name, value)
        self.queue, self.in_flight, self.received = deque(), [], []
        self.most_unanswered = 0
        #: The connection is cut once this many more acknowledgements have been heard.
        self.cut_after = None
        self._has_session, self._running, self._ids = False, True, count(1)
        self._server = socket.create_server(("127.0.0.1", 0))
        self.url = f"mqtt://127.0.0.1:{self._server.getsockname()[1]}"
        self._thread = Thread(target=self._serve)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._running = False
        self._thread.join()
        self._server.close()

    def _serve(self):
        while self._running:
            if select.select([self._server], [], [], 0.01)[0]:
                with self._server.accept()[0] as self._socket, suppress(OSError, IndexError):
                    self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._talk()

    def _talk(self):
        self._read()
        self._write(0x20, bytes([self._has_session, 0]) + self._granted.pack())
        if self._numbering == "connection":
            self._ids = count(1)
            self.in_flight = [(next(self._ids), payload) for _, payload in self.in_flight]
        for packet_id, payload in self.in_flight:
            self._send(packet_id, payload, dup=True)
        unanswered = []
        while self._running:
            while self._has_session and self.queue and len(self.in_flight) < self._window:
                self.in_flight.append((self._next_id(), self.queue.popleft()))
                self._send(*self.in_flight[-1])
            if not select.select([self._socket], [], [], 0.01)[0]:
                while unanswered:
                    self._write(0x40, unanswered.pop(0))
                continue
            kind, body = self._read()
            if kind == 14 or len(body) > self._hangs_up_over:
                return
            if kind == 3:
                end = 2 + int.from_bytes(body[:2])
                unanswered.append(body[end : end + 2])
                self.received.append(body[end + 3 :])
                self.most_unanswered = max(self.most_unanswered, len(unanswered))
            elif kind == 4:
                if self.cut_after == 0:
                    self.cut_after = None
                    return
                self.cut_after = self.cut_after and self.cut_after - 1
                self.in_flight = [m for m in self.in_flight if m[0] != int.from_bytes(body[:2])]
            elif kind in (8, 10):
                self._has_session = True
                self._write((kind + 1) << 4, body[:2] + bytes([0, kind == 8]))

    def take_over(self):
        self._write(0xE0, b"\x8e\0")

    def _next_id(self):
        if self._numbering in ("session", "connection"):
            return next(self._ids)
        ids = count(1) if self._numbering == "lowest" else count(random.randrange(2, 65_000))
        return next(i for i in ids if i not in dict(self.in_flight))

    def _send(self, packet_id, payload, dup=False):
        self._write(0x32 | dup << 3, struct.pack(">H5sHB", 5, b"plant", packet_id, 0) + payload)

    def _write(self, header, body):
        self._socket.sendall(bytes([header, len(body)]) + body)

    def _read(self):
        kind, length = self._socket.recv(1)[0] >> 4, 0
        for shift in count(0, 7):
            length |= ((byte := self._socket.recv(1)[0]) & 127) << shift
            if byte < 128:
                return kind, self._socket.recv(length, socket.MSG_WAITALL) if length else b""
        return None
