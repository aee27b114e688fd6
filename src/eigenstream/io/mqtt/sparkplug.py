"""Readings from Sparkplug B: its births, aliases, sequence numbers and deaths."""

import time
import zlib
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from math import nan
from typing import Any

import msgspec

from eigenstream.extras import require
from eigenstream.io.mqtt.broker import paho
from eigenstream.io.mqtt.ledger import Message, Report
from eigenstream.io.mqtt.session import checked
from eigenstream.io.mqtt.tags import TagValue
from eigenstream.io.options import MAX_LINE_BYTES

#: The metrics of all nodes and devices that are remembered.
MAX_METRICS = 1_000_000
_REBIRTH_SECONDS = 30
_SEQUENCE_NUMBERS = 256
_COMPRESSED = b"SPBV1.0_COMPRESSED"
_GOOD_QUALITY = 192
_LAST_MILLISECOND = 2**63 // 10**6  # that the pivot's nanoseconds can hold
_NOT_SENSORS = ("bdSeq", "Node Control/", "Device Control/", "Properties/")
_DEATHS = "Deaths of Sparkplug nodes or devices, whose metrics are gaps until a birth: {}."
_HISTORICAL = "Sparkplug readings passed over, as they are marked as historical: {}."
# Data types by their numbers: Int8 to Int64 with their bits, and all up to Boolean.
_SIGNED_BITS, _NUMERIC, _DOUBLE, _BOOLEAN = {1: 8, 2: 16, 3: 32, 4: 64}, range(1, 12), 10, 11

# The fields of the Sparkplug B schema that are read here; "*" marks a repeated one.
_SCHEMA = {
    "Payload": {
        1: "uint64 timestamp",
        2: "*Metric metrics",
        3: "uint64 seq",
        4: "bytes uuid",
        5: "bytes body",
    },
    "Metric": {
        1: "bytes name",
        2: "uint64 alias",
        3: "uint64 timestamp",
        4: "uint32 datatype",
        5: "bool is_historical",
        7: "bool is_null",
        9: "PropertySet properties",
        10: "uint32 int_value",
        11: "uint64 long_value",
        12: "float float_value",
        13: "double double_value",
        14: "bool boolean_value",
        18: "Template template_value",
    },
    "Template": {2: "*Metric metrics", 5: "bool is_definition"},
    "PropertySet": {1: "*bytes keys", 2: "*PropertyValue values"},
    "PropertyValue": {3: "uint32 int_value"},
}


def _payload_class() -> Any:
    descriptors, pools, factory = (
        require(f"google.protobuf.{module}", "sparkplug")
        for module in ("descriptor_pb2", "descriptor_pool", "message_factory")
    )
    file = descriptors.FileDescriptorProto(name="sparkplug_b.proto")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for number, declaration in fields.items():
            kind, name = declaration.lstrip("*").split()
            label = "LABEL_REPEATED" if declaration.startswith("*") else "LABEL_OPTIONAL"
            typed = {"type_name": kind} if kind in _SCHEMA else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=name, number=number, label=label, **typed)
    pool = pools.DescriptorPool()
    pool.Add(file)
    return factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


Payload = _payload_class()
_DecodeError = require("google.protobuf.message", "sparkplug").DecodeError


class _Device(msgspec.Struct):
    types: dict[str, int] = msgspec.field(default_factory=dict)
    aliases: dict[str, str] = msgspec.field(default_factory=dict)


class _Node(msgspec.Struct):
    #: Its devices, and itself, by their machines' names.
    devices: dict[str, _Device] = msgspec.field(default_factory=dict)
    #: The birth's bdSeq, and the last message's seq.
    session: int | None = None
    seq: int | None = None
    #: Its last message's time and the interval before that, in ms; and when that was heard.
    time: int = 0
    interval: int = 1
    heard: float = 0

    def forget(self) -> None:
        """Aliases and numbers hold for one connection only."""
        self.session = self.seq = None
        for device in self.devices.values():
            device.aliases = {}


def whole_nodes(topic_filter: str) -> str:
    """The filter widened to all that its nodes say, without which their data cannot be read."""
    levels = topic_filter.split("/")
    if len(levels) < 4:
        return topic_filter
    return "/".join([*levels[:2], "+", levels[3], "#"]).replace("#/#", "#")


class Sparkplug:
    """Turns messages into readings, whose machine is ``group/node`` or ``group/node/device``.

    ``publish`` is given only if nodes may be commanded. ``nodes`` is from an earlier `state`.
    """

    def __init__(
        self,
        topic_filter: str,
        report: Report,
        publish: Callable[[str, bytes], None] | None,
        nodes: object,
    ) -> None:
        levels = topic_filter.split("/")
        self._wanted = "/".join(levels[1:2] + (levels[3:] if len(levels) > 3 else ["#"]))
        self._wanted = self._wanted.replace("#/#", "#")
        self._report, self._publish = report, publish
        self._nodes: dict[str, _Node] = checked(nodes or {}, dict[str, _Node])
        self._count = sum(len(d.types) for n in self._nodes.values() for d in n.devices.values())
        #: When each node was last commanded, and those that are yet to be.
        self._commanded: dict[str, float] = {}
        self._unborn: set[str] = set()
        #: The metrics that are no numbers.
        self.left_out: set[str] = set()

    def state(self) -> dict[str, Any]:
        return {"nodes": msgspec.to_builtins(self._nodes)}

    def readings(self, message: Message) -> list[TagValue]:
        """A message's readings. Raises ``ValueError`` if it is malformed."""
        levels = message.topic.split("/")
        kind = levels[2] if len(levels) in (4, 5) else ""
        if kind[1:] not in ("BIRTH", "DATA", "DEATH"):  # a command, or a host's state
            return []
        payload = _decoded(message.payload)
        name, machine = f"{levels[1]}/{levels[3]}", "/".join([levels[1], *levels[3:]])
        node = self._nodes.setdefault(name, _Node())
        session = next((m.long_value for m in payload.metrics if m.name == b"bdSeq"), None)
        if kind == "NDEATH":
            return self._node_death(node, session)
        if kind == "NBIRTH":
            node.forget()
            node.session = session
            self._unborn.discard(name)
        elif payload.HasField("seq"):
            self._check_sequence(name, node, payload.seq)
        node.seq = payload.seq if payload.HasField("seq") else None
        now = payload.timestamp or None
        if now and now > node.time:
            node.interval = now - node.time if node.time else 1
        node.time, node.heard = now or node.time, time.time()

        if not paho.topic_matches_sub(self._wanted, machine):
            return []
        device = node.devices.setdefault(machine, _Device())
        if kind == "DDEATH":
            self._report(_DEATHS, 1)
            device.aliases = {}
            return _gaps(machine, device.types, now)
        if kind.endswith("DATA"):
            return list(self._values(machine, device, payload.metrics, "", now, False))
        before, device.types, device.aliases = device.types, {}, {}
        self._count -= len(before)
        readings = list(self._values(machine, device, payload.metrics, "", now, True))
        return readings + _gaps(machine, {t: before[t] for t in before.keys() - device.types}, now)

    def _values(
        self,
        machine: str,
        device: _Device,
        metrics: Any,
        prefix: str,
        now: int | None,
        is_birth: bool,
    ) -> Iterator[TagValue]:
        types, aliases = device.types, device.aliases
        for metric in metrics:
            alias = str(metric.alias) if metric.HasField("alias") else ""
            name = metric.name.decode(errors="replace")
            tag = prefix + name if name else aliases.get(alias)
            datatype = metric.datatype or types.get(tag or "")
            is_whole = metric.HasField("int_value") or metric.HasField("long_value")
            if tag is None or (is_whole and not datatype):  # only its type gives the sign
                self._miss_birth("/".join(machine.split("/")[:2]))
                continue
            if tag not in types:
                if self._count >= MAX_METRICS:
                    raise ValueError(f"there are over {MAX_METRICS:,} metrics")
                self._count += 1
            value = _value(metric, datatype)
            types[tag] = datatype = datatype or (0 if value is None else _DOUBLE)
            if is_birth and alias:
                aliases[alias] = tag
            # In a birth, a metric's own time may be that of its last change, long ago.
            stamp = now if is_birth and now else metric.timestamp or now
            if metric.is_historical and not is_birth:
                self._report(_HISTORICAL, 1)
            elif metric.HasField("template_value"):
                if not (template := metric.template_value).is_definition:
                    members = template.metrics
                    yield from self._values(machine, device, members, f"{tag}/", stamp, is_birth)
            elif tag.startswith(_NOT_SENSORS):
                continue
            elif datatype in _NUMERIC:
                yield TagValue(
                    machine,
                    tag,
                    nan if value is None or metric.is_historical else value,
                    _spelt(stamp),
                )
            else:
                self.left_out.add(tag)

    def _node_death(self, node: _Node, session: int | None) -> list[TagValue]:
        # A later number than the birth's is that of a birth that was missed.
        behind = 0 if session is None or node.session is None else node.session - session
        if 0 < behind % _SEQUENCE_NUMBERS < _SEQUENCE_NUMBERS // 2:
            return []  # the will of an earlier connection
        node.forget()
        self._report(_DEATHS, 1)
        # A will is written on connecting, so the time of death is reckoned on the node's clock.
        silence = round(1000 * (time.time() - node.heard))
        now = node.time + max(silence, node.interval) if node.time else None
        devices = node.devices.items()
        return [gap for name, device in devices for gap in _gaps(name, device.types, now)]

    def _check_sequence(self, name: str, node: _Node, number: int) -> None:
        if node.seq is None:
            self._ask_for_birth(name)
        elif (number - node.seq) % _SEQUENCE_NUMBERS != 1:
            self._report(
                "Breaks in a Sparkplug node's sequence numbers, where messages were missed: {}. "
                "Values may be out of date until its next birth; see `rebirth`.",
                1,
            )
            node.session = None  # a birth may be among them
            self._ask_for_birth(name)

    def _miss_birth(self, node: str) -> None:
        self._report(
            "Sparkplug readings passed over, as the birth that names them was not heard: {}. "
            "Restart the node, or let `rebirth=True` command it.",
            1,
        )
        self._ask_for_birth(node)

    def _ask_for_birth(self, node: str) -> None:
        if self._publish and node not in self._unborn:
            self._unborn.add(node)
            self.send_commands()

    def send_commands(self) -> None:
        """Ask for the births that are wanted, but of each node only now and then."""
        now = time.time()
        for node in [n for n in self._unborn if now - self._commanded.get(n, 0) > _REBIRTH_SECONDS]:
            assert self._publish
            self._unborn.remove(node)
            self._commanded[node] = now
            command = Payload(timestamp=round(1000 * now))
            command.metrics.add(
                name=b"Node Control/Rebirth",
                timestamp=command.timestamp,
                datatype=_BOOLEAN,
                boolean_value=True,
            )
            self._publish(f"spBv1.0/{node.replace('/', '/NCMD/')}", command.SerializeToString())


def _decoded(data: bytes) -> Any:
    try:
        payload = Payload.FromString(data[: MAX_LINE_BYTES + 1])
        if payload.uuid == _COMPRESSED:  # by DEFLATE or GZIP, which zlib tells apart
            unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)
            data = unpacker.decompress(payload.body, MAX_LINE_BYTES + 1)
            payload = Payload.FromString(data) if unpacker.eof else None
    except (_DecodeError, zlib.error):
        payload = None
    if len(data) > MAX_LINE_BYTES:
        raise ValueError(f"it is over {MAX_LINE_BYTES >> 20} MiB long")
    if payload is None:
        raise ValueError("it is not Sparkplug B")
    return payload


def _value(metric: Any, datatype: int | None) -> float | None:
    if metric.is_null:
        return None
    if metric.HasField("properties"):
        properties = zip(metric.properties.keys, metric.properties.values, strict=False)
        if any(key == b"Quality" and value.int_value != _GOOD_QUALITY for key, value in properties):
            return nan
    for field in ("double_value", "float_value", "int_value", "long_value", "boolean_value"):
        if metric.HasField(field):
            value = getattr(metric, field)
            if (bits := _SIGNED_BITS.get(datatype or 0)) and type(value) is int:
                value = (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)  # two's complement
            return float(value)
    return None


@lru_cache(100)
def _spelt(milliseconds: int | None) -> str | None:
    """A time in UTC, as people will read it in an alarm."""
    if not milliseconds or milliseconds > _LAST_MILLISECOND:
        return None
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="milliseconds")


def _gaps(machine: str, types: dict[str, int], now: int | None) -> list[TagValue]:
    sensors = (tag for tag, kind in types.items() if kind in _NUMERIC)
    return [
        TagValue(machine, tag, nan, _spelt(now))
        for tag in sensors
        if not tag.startswith(_NOT_SENSORS)
    ]
