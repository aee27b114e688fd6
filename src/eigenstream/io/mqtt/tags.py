"""What a topic's wildcard levels name, and readings from topics that each carry a tag."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from eigenstream.io.mqtt.ledger import Message
from eigenstream.io.readers.payloads import Record, parse_records, reading_of, role_of
from eigenstream.io.schema.cells import Cell, Kind, kind_of

#: Longer text is no value, and no word for a lost one.
_MAX_WORD_BYTES = 40
_SWITCH_WORDS = {"on": True, "off": False}


class TagValue(NamedTuple):
    """One value of one tag."""

    machine: str
    tag: str
    value: Cell
    time: Cell


class Wildcards:
    """Splits the levels that a filter's wildcards stand for into a machine and a tag."""

    def __init__(self, topic_filter: str, by_topic: bool) -> None:
        levels = topic_filter.split("/")
        self._singles = [i for i, level in enumerate(levels) if level == "+"]
        self._rest = len(levels) - 1 if levels[-1] == "#" else None
        self._by_topic = by_topic

    def __bool__(self) -> bool:
        return bool(self._singles) or self._rest is not None

    def split(self, topic: str, has_tags: bool) -> tuple[str, str]:
        """With both kinds of wildcard, "+" names the machine. Otherwise a tag is the last level."""
        levels = topic.split("/")
        singles = [level for i, level in enumerate(levels) if i in self._singles]
        named = singles + ([] if self._rest is None else levels[self._rest :]) or levels[-1:]
        if not self._by_topic:
            cut = 0
        elif singles and self._rest is not None:
            cut = len(singles)
        else:
            cut = max(len(named) - has_tags, 1)
        return "/".join(named[:cut]), "/".join(named[cut:])


def carries_tags(messages: Iterable[Message], wildcards: Wildcards, by: str | None) -> bool:
    """Whether topics carry parts of a sample: single readings, or fields that no other has."""
    fields: dict[str, frozenset[str]] = {}
    for message in messages:
        with suppress(ValueError):
            record = _without(parse_records(message.payload)[0], by)
            numbers = frozenset(n for n, cell in _sensors(record) if kind_of(cell) is Kind.NUMBER)
            if (reading := reading_of(record)) and kind_of(reading[0]) is Kind.NUMBER:
                if wildcards.split(message.topic, True)[1]:
                    return True
            elif numbers and (tag := wildcards.split(message.topic, False)[1]):
                fields[tag] = numbers
    kinds = list(set(fields.values()))
    return any(kinds[0].isdisjoint(other) for other in kinds[1:])


class TopicTags:
    """Turns messages into readings. A topic with several fields gives tags like ``pump.flow``."""

    def __init__(self, wildcards: Wildcards, by: str | None, known: Sequence[str]) -> None:
        self._wildcards, self._by = wildcards, by
        self._known = set(known)
        #: The tags that have only had text.
        self.left_out: set[str] = set()

    def state(self) -> dict[str, Any]:
        return {}

    def readings(self, message: Message) -> list[TagValue]:
        """A message's readings. Raises ``ValueError`` if it is malformed."""
        machine, tag = self._wildcards.split(message.topic, True)
        try:
            records = parse_records(message.payload)
        except ValueError:
            if len(message.payload) > _MAX_WORD_BYTES or message.payload.startswith((b"{", b"[")):
                raise
            word = message.payload.decode(errors="replace")
            records = [{"value": _SWITCH_WORDS.get(word.lower(), word)}]
        readings = []
        for record in records:
            if self._by not in (None, "topic"):
                if record.get(self._by) is None:
                    raise ValueError(f"it lacks the field {self._by!r}")
                machine, record = str(record[self._by]), _without(record, self._by)
            time = next((cell for name, cell in record.items() if role_of(name) == "time"), None)
            if (reading := reading_of(record)) and tag:
                readings.append(TagValue(machine, tag, reading[0], time))
            else:
                prefix = f"{tag}." if tag else ""
                readings += [TagValue(machine, prefix + n, v, time) for n, v in _sensors(record)]
        # A retained value holds until the next, however long ago it was read.
        readings = [r._replace(time=None) for r in readings] if message.retained else readings
        return [reading for reading in readings if self._is_sensor(reading)]

    def _is_sensor(self, reading: TagValue) -> bool:
        if reading.tag in self._known:
            return True  # text is then a gap
        kind = kind_of(reading.value)
        if kind in (Kind.NUMBER, Kind.GAP) or str(reading.value).lower() in ("true", "false"):
            self._known.add(reading.tag)
            return True
        self.left_out.add(reading.tag)
        return False


def _sensors(record: Record) -> list[tuple[str, Cell]]:
    return [(name, cell) for name, cell in record.items() if role_of(name) in (None, "value")]


def _without(record: Record, field: str | None) -> Record:
    return {name: cell for name, cell in record.items() if name != field}
