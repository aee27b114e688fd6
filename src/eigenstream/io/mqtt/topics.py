"""Samples, or single readings for the pivot, from an MQTT topic."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from eigenstream.io.labels import TAG_SEPARATOR
from eigenstream.io.mqtt.broker import parse_address
from eigenstream.io.mqtt.ledger import Message
from eigenstream.io.mqtt.session import checked
from eigenstream.io.mqtt.subscription import Subscription
from eigenstream.io.mqtt.tags import TopicTags, Wildcards, carries_tags
from eigenstream.io.options import InputError
from eigenstream.io.read_report import quoted
from eigenstream.io.readers.numbers import Numbers
from eigenstream.io.readers.payloads import MAX_NAME_LENGTH, Record, parse_records
from eigenstream.io.readers.records import Payload, Records, has_numbers
from eigenstream.io.schema.guess import LongTable, Schema, guess
from eigenstream.io.source import Piece, Source

#: How long a wildcard is listened to, to see whether its topics carry samples or tags.
_SURVEY_SECONDS = 1.0
#: A new model's first messages may be set aside in a file, up to this many bytes.
_MAX_UNSAVED_BYTES = 4 << 20
_VOLATILE = "Messages sent at QoS 0, which a broker need not keep: {}."


class MqttSource(Source):
    """JSON samples, a topic for each tag, or Sparkplug B, at QoS 1."""

    live = True

    def _open(self) -> None:
        address, options = parse_address(self.name), self.options
        self._wildcards = Wildcards(address.filter, options.by == "topic")
        # The topic is no field, so leaving it out means that topics are merged.
        self._is_merging = "topic" in (options.exclude or ()) and bool(self._wildcards)
        if self._is_merging:
            others = [name for name in options.exclude or () if name != "topic"]
            self.options = replace(options, exclude=others)
        wanted, is_sparkplug = address.filter, address.filter.startswith("spBv1.0/")
        if is_sparkplug:
            from eigenstream.io.mqtt import sparkplug

            if address.topic != wanted:
                raise InputError(
                    f"{self.name}: a shared subscription gets only some of a Sparkplug node's "
                    f"messages, and its data need them all. Subscribe to {quoted(wanted)}."
                )
            address = address._replace(topic=sparkplug.whole_nodes(wanted))
        self._subscription = subscription = Subscription(
            address, options, self._context.notify, self._report
        )
        self._context.resources.callback(subscription.close)
        self._decoder: Any = None
        self._records = Records(self._context, "message", self._parse)
        #: A sample with the stream's fields, and none of its readings.
        self._blank: Record = {}
        self._received, self._topic = 0, ""
        self._first: list[Message] = subscription.set_aside
        #: Every message of a new model, until it is first saved.
        self._unsaved = None if options.resume_state or not options.checkpoint else [*self._first]
        self._unsaved_bytes = 0

        saved = options.resume_state or {}
        #: Whether messages come at QoS 0, and whether the saved model says so.
        self._is_volatile = self._saved_volatile = bool(saved.get("is_volatile"))
        self._is_commanding = is_sparkplug and options.rebirth
        if is_sparkplug:
            if options.by not in (None, "topic"):
                raise InputError("Sparkplug names its machines in the topic. Use `by='topic'`.")
            publish = subscription.publish if options.rebirth else None
            decoder = sparkplug.Sparkplug(wanted, self._report, publish, saved.get("nodes"))
            tags, machine = (["metric"], None) if options.by else (["metric", "topic"], "topic")
            self._take_readings(decoder, LongTable(tags, machine=machine, on_change=True))
        elif self._recall(saved):
            pass
        elif saved.get("has_tags") or self._survey(may_have_tags="has_tags" not in saved):
            by_topic = TopicTags(self._wildcards, options.by, options.expected or ())
            self._take_readings(by_topic, LongTable(["topic"]))

    def _take_readings(self, decoder: Any, table: LongTable) -> None:
        """Read messages as the rows of a long table."""
        self._decoder, self._records.parse = decoder, self._readings_in
        self._records.fields = fields = ["value", "time", "tag", "machine"]
        schema = Schema(fields, [0], ["value"], "time", {}, {}, clocks=[1], long=table)
        machine, tags = [3] if self.options.by else [], [2, 3] if table.machine else [2]
        self._adopt(schema._replace(machine=machine, tags=tags))

    def _settle(self, records: list[Record]) -> None:
        head = self._records.head(records, {}, further=list)
        self._adopt(guess(self.name, head, self.options, is_live=True))
        self._channels, self._labels = (
            [self._records.fields[i] for i in role]
            for role in (self._schema.channels, self._schema.labels)
        )

    def _recall(self, saved: dict[str, Any]) -> bool:
        """Choose the columns as before, without waiting for a sample that may never come."""
        if not (self.options.expected and saved.get("blank")):
            return False
        with suppress(InputError):
            self._settle([self._with_topic(checked(saved["blank"], Record), "")])
            self._blank = saved["blank"]
            return self._labels == saved.get("labels")
        return False

    def _survey(self, may_have_tags: bool) -> bool:
        """Wait for numbers. Say if topics carry tags, or else choose the samples' columns."""
        may_have_tags &= bool(self._wildcards) and not self._is_merging
        options, deadline, retained = self.options, None, []
        while True:
            retained += [message for message in self._first if message.retained]
            fresh = self._first = [message for message in self._first if not message.retained]
            if deadline is None and any(map(_has_numbers, fresh)):
                deadline = time.monotonic() + _SURVEY_SECONDS * may_have_tags
            if deadline is None:
                self._skip(fresh)
            elif time.monotonic() >= deadline or self._stop.is_set():
                break
            if self._stop.is_set():
                raise KeyboardInterrupt
            self._first += self._receive()
        fields = {name for message in fresh[:100] for name in _fields_of(message)}
        # A model or a user that names the messages' own fields means those.
        is_named = options.long or fields.intersection(options.expected or options.columns or ())
        if may_have_tags and not is_named:
            is_timed = options.every or options.stale
            if carries_tags(fresh, self._wildcards, options.by) or is_timed:
                self._first = retained + fresh
                return True
        try:
            self._settle(self._records.first(self._payloads(fresh))[0])
        except InputError:
            if options.resume_state is None:  # or the same messages would fail every later start
                self._subscription.acknowledge()
            raise
        first = _fields_of(next(filter(_has_numbers, fresh)))
        self._blank = dict.fromkeys(sorted(self._records.fields)) | dict.fromkeys(
            self._channels, 0.5
        )
        self._blank |= {name: first.get(name) for name in self._labels}
        return False

    def _skip(self, messages: list[Message]) -> None:
        for number, message in self._payloads(messages):
            try:
                parse_records(message.payload)
                self._context.skip(f"message {number:,}: it holds no numbers")
            except ValueError as error:
                self._context.skip(f"message {number:,}: {error}")
        self._received += len(messages)
        self._first = []
        if self._unsaved is not None:
            self._unsaved = [message for message in self._unsaved if message.retained]
        self._subscription.acknowledge(set_aside=self._unsaved or [])

    def _report(self, event: str, count: int) -> None:
        before = self.account.events[event]
        self.account.events[event] += count
        if (before + count).bit_length() // 4 > before.bit_length() // 4 or not before:
            self._context.tell(event.format(f"{before + count:,}"))

    def _receive(self) -> list[Message]:
        subscription = self._subscription
        if self._unsaved_bytes > _MAX_UNSAVED_BYTES:
            self._unsaved = None
        # A broker with a small window stops before it has shown every tag, and there is no
        # model yet to save its messages in.
        if self._unsaved and subscription.is_stalling:
            subscription.acknowledge(set_aside=self._unsaved)
        elif self.options.checkpoint is None:
            subscription.acknowledge()
        messages = subscription.receive()
        if self._unsaved is not None:
            self._unsaved += messages
            self._unsaved_bytes += sum(len(m.topic) + len(m.payload) for m in messages)
        if volatile := sum(not (message.packet_id or message.retained) for message in messages):
            if not self.account.events[_VOLATILE]:
                self._context.tell("messages come at QoS 0, which a broker need not keep.")
            self.account.events[_VOLATILE] += volatile
        if any(not message.retained for message in messages):
            self._is_volatile = self.account.events[_VOLATILE] > 0
        return messages

    def _pieces(self) -> Iterator[Piece]:
        numbers, messages, self._first = Numbers(self._context, self._schema), self._first, []
        while True:
            # A retained reading is a tag's first value, but a retained sample is an old one.
            wanted = [message for message in messages if self._decoder or not message.retained]
            piece = self._records.piece(self._payloads(wanted), self._schema, numbers)
            if self._is_commanding:
                self._decoder.send_commands()
            yield piece
            self._received += len(messages)
            if self._stop.is_set():
                if self.options.checkpoint is None:
                    self.acknowledge()
                return
            messages = self._receive()

    def _payloads(self, messages: list[Message]) -> list[Payload]:
        return list(enumerate(messages, self._received + 1))

    def _parse(self, message: Message) -> list[Record]:
        return [
            self._with_topic(record, message.topic) for record in parse_records(message.payload)
        ]

    def _with_topic(self, record: Record, topic: str) -> Record:
        if self._wildcards and self.options.by == "topic":
            record["topic"] = self._wildcards.split(topic, has_tags=False)[0][:MAX_NAME_LENGTH]
        elif topic != self._topic and self.columns and not record.keys().isdisjoint(self._channels):
            if self._topic and not (self.options.by or self.long or self._is_merging):
                self.machine_column = "topic"
                self._report("Changes of topic within the one stream of samples: {}.", 1)
            self._topic = topic
        return record

    def _readings_in(self, message: Message) -> list[Record]:
        try:
            found = self._decoder.readings(message)
            for machine, tag, _, _ in found:
                if len(tag) > MAX_NAME_LENGTH or len(machine) > MAX_NAME_LENGTH:
                    raise ValueError(f"a name is over {MAX_NAME_LENGTH} characters long")
        except ValueError as error:
            raise ValueError(f"on {quoted(message.topic)}, {error}") from None
        while self._decoder.left_out:
            self._context.leave_out(self._decoder.left_out.pop()[:MAX_NAME_LENGTH], "no numbers")
        return [
            {"machine": machine, "tag": tag.replace(TAG_SEPARATOR, " "), "value": value, "time": at}
            for machine, tag, value, at in found
        ]

    @property
    def needs_checkpoint(self) -> bool:
        is_due = self._subscription.is_stalling or self._is_volatile != self._saved_volatile
        return self.options.checkpoint is not None and is_due

    @property
    def sends_again(self) -> bool:
        return self._subscription.was_kept and not self._saved_volatile

    def resume_state(self) -> dict[str, Any] | None:
        if self._first:
            return self.options.resume_state
        state = self._subscription.state()
        state |= {"has_tags": bool(self._decoder), "is_volatile": self._is_volatile}
        if self.long:
            return state | (self._decoder.state() if self._decoder else {})
        return state | {"blank": self._blank, "labels": self._labels}

    def acknowledge(self) -> None:
        if not self._first:
            self._unsaved, self._saved_volatile = None, self._is_volatile
            self._subscription.acknowledge()


def _fields_of(message: Message) -> Record:
    try:
        return {name: cell for r in parse_records(message.payload) for name, cell in r.items()}
    except ValueError:
        return {}


def _has_numbers(message: Message) -> bool:
    return has_numbers(_fields_of(message))
