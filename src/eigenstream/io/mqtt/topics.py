"""Samples from an MQTT topic."""

from collections.abc import Iterator
from typing import Any

from eigenstream.io.mqtt.broker import parse_address
from eigenstream.io.mqtt.subscription import Subscription
from eigenstream.io.source import Block
from eigenstream.io.text.records import Payload, RecordSource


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
        self._topic: str | None = None
        while not self._study(payloads := self._receive(), complete=False):
            for number, _ in payloads:
                self._malformed(f"message {number:,}: it is not JSON with numbers")
            self._subscription.acknowledge(is_saved=False)
            if self._stop.is_set():
                raise KeyboardInterrupt
        self._first = payloads

    def _report(self, event: str, count: int) -> None:
        before = self.account.events[event]
        self.account.events[event] += count
        if (before + count).bit_length() // 4 > before.bit_length() // 4 or not before:
            self._notify(f"{self.name}: {event.format(f'{before + count:,}')}")

    def _receive(self) -> list[Payload]:
        # A retained message is an old sample.
        messages = [message for message in self._subscription.receive() if not message.retained]
        for message in messages:
            if not message.packet_id:
                self._report("Messages sent at QoS 0, which a broker need not keep: {}.", 1)
            if self._topic not in (None, message.topic):
                self._report("Changes of topic within the one stream of samples: {}.", 1)
            self._topic = message.topic
        payloads = list(enumerate((message.payload for message in messages), self._received + 1))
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

    def resume_state(self) -> dict[str, Any] | None:
        return self.options.resume_state if self._first else self._subscription.state()

    def acknowledge(self) -> None:
        if not self._first:
            self._subscription.acknowledge()
