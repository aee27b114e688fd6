import gzip
import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Timer

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from eigenstream.io import InputError, ReadOptions, open_source
from eigenstream.io.mqtt import sparkplug as decoding
from eigenstream.io.mqtt import subscription, topics
from eigenstream.io.mqtt.ledger import Message
from eigenstream.io.mqtt.sparkplug import Payload, Sparkplug
from eigenstream.io.pivot import rule as pivot
from eigenstream.io.pivot import stream
from tests.mosquitto import wait_until
from tests.programs import needs

pytestmark = needs("mosquitto", "mosquitto")

TAGS = ["flow", "level", "motor/speed"]
X = np.random.default_rng(0).normal(20, 1, (40, 3)).round(3)
RECORDED = json.loads((Path(__file__).parents[1] / "fixtures/sparkplug.json").read_text())
NODE_MESSAGES = {"node birth": "NBIRTH", "old will": "NDEATH", "will": "NDEATH"}
DEVICE_MESSAGES = {"birth": "DBIRTH", "second birth": "DBIRTH", "death": "DDEATH"}
NAN, BIG = np.nan, -(2**40)
#: The rows of the recorded messages, a second apart: flow, tilt, count, level, on.
DEVICE_ROWS = [
    [1.5, -5, BIG, 0.25, 1],
    [2.5, -128, BIG, 0.25, 1],
    [3.5, -128, BIG, 0.25, 0],
    [4.5, -128, BIG, NAN, 0],
    [NAN] * 5,
    [1.5, -5, BIG, 0.25, 1],
    [5.5, -5, BIG, 0.25, 1],
    [NAN] * 5,
]


@pytest.fixture
def broker(broker, monkeypatch):
    monkeypatch.setattr(topics, "_SURVEY_SECONDS", 0.3)
    monkeypatch.setattr(stream, "_SETTLING", 3 * 10**8)
    monkeypatch.setattr(pivot, "_WAIT", 2 * 10**8)
    return broker


def send(broker, messages, retain=False):
    with broker.client() as client:
        for sent in [client.publish(topic, payload, 1, retain) for topic, payload in messages]:
            sent.wait_for_publish(20)


@contextmanager
def following(broker, topic, first, **options):
    said, stop, before = [], Event(), broker.subscriptions("")
    watchdog = Timer(30, stop.set)
    watchdog.start()
    with ThreadPoolExecutor() as pool:
        url = f"{broker.url}/{topic}"
        opening = pool.submit(open_source, url, ReadOptions(**options), said.append, stop)
        try:
            wait_until(lambda: broker.subscriptions("") > before)
            send(broker, first)
            with opening.result() as source:
                source.said, source.blocks = said, iter(source)
                yield source
        finally:
            stop.set()
            watchdog.cancel()


def take(source, count):
    rows, keys = [], []
    while len(rows) < count:
        block = next(source.blocks)
        rows += block.values.tolist()
        keys += [] if block.keys is None else block.keys.to_pylist()
    return (np.array(rows), np.array(keys)) if keys else np.array(rows)


def bare(row, value):
    return str(value)


def stamped(row, value):
    return json.dumps({"ts": 1_900_000_000 + 10 * row, "value": value, "quality": "good"})


def by_tag(spell, values=X, prefix="plant"):
    cells = ((i, tag, v) for i, row in enumerate(values) for tag, v in zip(TAGS, row, strict=True))
    return [(f"{prefix}/{tag}", spell(row, value)) for row, tag, value in cells]


def sparkplug(names=RECORDED, device="pump"):
    topics = {name: f"{kind}/edge" for name, kind in NODE_MESSAGES.items()}
    topics |= {
        n: f"{DEVICE_MESSAGES.get(n, 'DDATA')}/edge/{device}" for n in RECORDED.keys() - topics
    }
    return [(f"spBv1.0/plant/{topics[name]}", bytes.fromhex(RECORDED[name])) for name in names]


@pytest.mark.parametrize("spell", [bare, stamped])
def test_a_topic_for_each_tag_gives_the_wide_table_across_a_restart(broker, spell):
    messages, options = by_tag(spell), {"checkpoint": "m.npz"}
    with following(broker, "plant/#", [("plant/status", "online"), *messages[:62]], **options) as s:
        assert s.columns == TAGS
        first = take(s, 20)
        state = json.loads(json.dumps(s.resume_state()))  # killed before it acknowledges
    options |= {"resume_state": state, "expected": TAGS}
    with following(broker, "plant/#", messages[62:], **options) as source:
        assert_array_equal(np.vstack([first, take(source, 20)]), X)
        assert not source.account.events


def test_more_tags_than_the_brokers_window_are_found_and_survive_a_kill(broker, monkeypatch):
    monkeypatch.setattr(subscription, "WINDOW", 10)
    values = np.random.default_rng(0).normal(size=(4, 30)).round(3)
    messages = [(f"plant/t{i}", str(v)) for row in values for i, v in enumerate(row)]
    for first in (messages, []):
        with following(broker, "plant/+", first, checkpoint="m.npz") as source:
            assert_array_equal(take(source, 4), values)


def test_retained_values_words_and_topics_with_several_fields(broker):
    send(broker, [("plant/setpoint", "7.5")], retain=True)
    scan = [("plant/flow", "1.5"), ("plant/door", "ON"), ("plant/air", '{"t1": 20, "rh": 40}')]
    junk = [("plant/" + "x" * 2000, "1"), ("plant/flow", "{broken"), ("plant/note", "hello")]
    with following(broker, "plant/#", scan * 3 + junk + [("plant/flow", "Bad"), *scan]) as source:
        assert source.columns == ["setpoint", "flow", "door", "air.t1", "air.rh"]
        assert_array_equal(take(source, 4), [[7.5, 1.5, 1, 20, 40]] * 3 + [[7.5, NAN, 1, 20, 40]])
        assert (source.account.malformed, source.account.left_out) == (2, {"note": "no numbers"})


@pytest.mark.parametrize("layout", ["samples", "field", "tags", "tags with a field"])
def test_machines(broker, layout):
    machines, messages = {"007": X, "b": X[::-1]}, []
    for i in range(len(X)):
        for name, values in machines.items():
            cells = list(zip(TAGS, values[i], strict=True))
            messages += {
                "samples": [(f"plant/{name}", json.dumps(dict(cells)))],
                "field": [("plant/all", json.dumps(dict(cells, pump=name)))],
                "tags": [(f"plant/{name}/{tag}", str(v)) for tag, v in cells],
                "tags with a field": [
                    (f"plant/{tag}", json.dumps({"pump": name, "value": v})) for tag, v in cells
                ],
            }[layout]
    topic = {"samples": "plant/+", "tags": "plant/+/#"}.get(layout, "plant/#")
    with following(broker, topic, messages, by="pump" if "field" in layout else "topic") as source:
        assert source.columns == TAGS
        rows, keys = take(source, 2 * len(X))
    for name, values in machines.items():
        assert_array_equal(rows[keys == name], values)


@pytest.mark.parametrize("topic", ["spBv1.0/#", "spBv1.0/plant/DDATA/edge/pump"])
def test_sparkplug_across_a_restart_without_a_command(broker, topic):
    options = {"checkpoint": "m.npz", "every": "1s"}
    with broker.listening("spBv1.0/+/NCMD/#", bytes) as commands:
        with following(broker, topic, sparkplug()[:4], **options) as source:
            assert source.columns == ["flow", "tilt", "count", "level", "on"]
            assert source.account.left_out == {"label": "no numbers"}
            first = take(source, 2)
            options["resume_state"] = json.loads(json.dumps(source.resume_state()))
            source.acknowledge()
        with following(broker, topic, sparkplug()[4:], **options) as source:
            rest = take(source, len(DEVICE_ROWS) - len(first))
            assert [(e[:6], n) for e, n in source.account.events.items()] == [("Deaths", 2)]
    assert_array_equal(np.vstack([first, rest])[: len(DEVICE_ROWS)], DEVICE_ROWS)
    assert commands == []


def test_sparkplug_devices_are_machines(broker):
    messages = sparkplug(["node birth", "birth"]) + sparkplug(["birth", "data 1"], "fan")
    with following(broker, "spBv1.0/plant/#", messages, by="topic", every="1s") as source:
        rows, keys = take(source, 3)
    assert_array_equal(rows[keys == "plant/edge/fan"], DEVICE_ROWS[:2])
    assert_array_equal(rows[keys == "plant/edge/pump"], DEVICE_ROWS[:1])


@pytest.mark.parametrize("rebirth", [False, True])
def test_a_missed_birth_is_reported_and_commanded_only_if_asked(broker, rebirth):
    messages = sparkplug(["data 1", "data 3", "node birth", "birth"])
    with (
        broker.listening("spBv1.0/+/NCMD/#", Payload.FromString) as commands,
        following(broker, "spBv1.0/#", messages, rebirth=rebirth) as source,
    ):
        wait_until(lambda: len(commands) == rebirth)
        assert "`rebirth=True`" in source.said[0]
        assert any("Breaks in a Sparkplug node's sequence" in line for line in source.said)
    heard = [(topic, m.name, m.boolean_value) for topic, p in commands for m in p.metrics]
    assert heard == [("spBv1.0/plant/NCMD/edge", b"Node Control/Rebirth", True)] * rebirth


def test_sparkplug_templates_and_quality():
    birth = Payload(timestamp=5)
    members = birth.metrics.add(name=b"motor", datatype=19).template_value.metrics
    members.add(name=b"rpm", datatype=10, double_value=900)
    stale = members.add(name=b"amps", datatype=10, double_value=3).properties
    stale.keys.append(b"Quality")
    stale.values.add(int_value=500)
    message = Message("spBv1.0/plant/NBIRTH/edge", birth.SerializeToString())
    readings = Sparkplug("spBv1.0/#", print, None, None).readings(message)
    assert [(r.tag, str(r.value)) for r in readings] == [
        ("motor/rpm", "900.0"),
        ("motor/amps", "nan"),
    ]


class Node:
    """Sends Sparkplug messages straight to a decoder."""

    def __init__(self):
        self.reports, self.commands = [], []
        self.decoder = Sparkplug(
            "spBv1.0/#",
            lambda event, count: self.reports.append(event),
            lambda topic, payload: self.commands.append(topic),
            None,
        )

    def send(self, kind, seq, *metrics, pack=None):
        payload = Payload(timestamp=5, seq=seq, metrics=metrics).SerializeToString()
        if pack:
            payload = Payload(uuid=b"SPBV1.0_COMPRESSED", body=pack(payload)).SerializeToString()
        readings = self.decoder.readings(Message(f"spBv1.0/plant/{kind}/edge", payload))
        self.decoder.send_commands()
        return {reading.tag: str(reading.value) for reading in readings}

    def birth(self, session, **options):
        flow = {"name": b"flow", "alias": 1, "datatype": 10, "double_value": 1.5}
        return self.send(
            "NBIRTH", 0, {"name": b"bdSeq", "datatype": 4, "long_value": session}, flow, **options
        )

    def death(self, session):
        return self.send("NDEATH", None, {"name": b"bdSeq", "long_value": session})


FLOW = {"alias": 1, "double_value": 2.5}


def test_a_historical_metric_is_not_current():
    (node := Node()).birth(0)
    old = {"alias": 1, "double_value": 9, "timestamp": 1, "is_historical": True}
    assert node.send("NDATA", 1, FLOW, old) == {"flow": "2.5"}
    assert "historical" in node.reports[0]


@pytest.mark.parametrize("pack", [zlib.compress, gzip.compress])
def test_compressed_payloads(pack):
    node = Node()
    assert node.birth(0, pack=pack) == {"flow": "1.5"}
    assert node.send("NDATA", 1, FLOW, pack=pack) == {"flow": "2.5"}
    with pytest.raises(ValueError, match="over 4 MiB"):
        node.send("NDATA", 2, pack=lambda payload: pack(bytes(5 << 20)))
    with pytest.raises(ValueError, match="not Sparkplug"):
        node.send("NDATA", 2, FLOW, pack=lambda payload: pack(payload)[:-6])


@pytest.mark.parametrize("next_session", [0, 8, 9])
def test_aliases_and_the_session_end_with_a_death(next_session):
    (node := Node()).birth(7)
    assert node.death(6) == {}
    assert node.death(7) == {"flow": "nan"}
    assert node.send("NDATA", 1, FLOW) == {}  # the missed birth may have given alias 1 to another
    assert node.death(next_session) == {"flow": "nan"}


def test_a_death_counts_when_both_the_last_and_the_birth_were_missed():
    (node := Node()).birth(7)
    assert node.death(10) == {"flow": "nan"}


@pytest.mark.parametrize("is_born", [False, True])
def test_a_throttled_command_is_sent_later_unless_the_birth_comes(monkeypatch, is_born):
    (node := Node()).send("NDATA", 1, FLOW)
    node.birth(0)
    node.send("NDATA", 5, FLOW)
    assert len(node.commands) == 1
    if is_born:
        node.birth(0)
    monkeypatch.setattr(decoding, "_REBIRTH_SECONDS", -1)
    node.decoder.send_commands()
    assert len(node.commands) == 2 - is_born


def test_sparkplug_cannot_be_shared(broker):
    with pytest.raises(InputError, match=r"shared subscription.*'spBv1\.0/#'"):
        open_source(f"{broker.url}/$share/group/spBv1.0/#")


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.sampled_from(sparkplug()), st.integers(0, 200), st.binary(max_size=4))
def test_a_damaged_message_is_at_worst_malformed(message, place, noise):
    topic, payload = message
    decoder = Sparkplug("spBv1.0/#", lambda *report: None, None, None)
    for earlier in sparkplug(["node birth", "birth"]):
        decoder.readings(Message(*earlier))
    with suppress(ValueError):
        decoder.readings(Message(topic, payload[:place] + noise + payload[place + len(noise) :]))
    restored = Sparkplug("spBv1.0/#", print, None, json.loads(json.dumps(decoder.state()))["nodes"])
    assert restored.state() == decoder.state()


HOSTILE = [
    json.dumps({"k" * 100_000: [0] * 50_000}),
    '{"time": "\\ud800", "\\ud800": 1, "pump": "\\udfff", "flow": 1, "value": 1}',
    '{"flow": "1,234", "value": "1,234"}',
    '{"time": 1e999, "flow": 1e999, "value": -1e999, "pump": 1e999}',
    '{"ts": ' + "9" * 400 + ', "flow": ' + "9" * 400 + ', "value": ' + "9" * 400 + "}",
    "9" * 5000,
    '{"time": {"a": []}, "flow": [], "value": {}, "pump": []}',
    '{"pump": "' + "x" * 5000 + '", "flow": 1, "value": 1}',
    *["[]", "{}", "[[]]", "null", "", '"\\ud800"', b"\xff\0"],
]


@pytest.mark.parametrize("by", [None, "topic", "pump"])
@pytest.mark.parametrize("has_tags", [False, True])
def test_hostile_messages_do_not_stop_a_resumed_run(broker, has_tags, by):
    def sample(row):
        around = {"time": f"2031-03-12 10:00:{row:02}"} | ({"pump": "a"} if by == "pump" else {})
        cells = dict(zip(TAGS, X[row], strict=True))
        if has_tags:
            return [(f"plant/a/{t}", json.dumps(around | {"value": v})) for t, v in cells.items()]
        return [("plant/a/flow", json.dumps(around | cells))]

    options = {"checkpoint": "m.npz", "by": by}
    first = [message for row in range(4) for message in sample(row)]
    with following(broker, "plant/+/#", first, **options) as source:
        take(source, 4)
        options |= {"resume_state": source.resume_state(), "expected": source.columns}
        source.acknowledge()
    send(broker, [("plant/a/flow", payload) for payload in HOSTILE] + sample(5) + sample(6))
    with following(broker, "plant/+/#", [], **options) as source:
        assert any(X[6].tolist() in block.values.tolist() for block in source.blocks)
        assert any("skipped message" in line for line in source.said)
        json.dumps(source.resume_state())
