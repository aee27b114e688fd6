import json
import random
import time
from itertools import islice

import pytest

from eigenstream.io import EventPublisher, InputError, ReadOptions, open_source
from eigenstream.io.mqtt import subscription
from tests.io.mock_broker import MockBroker


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("numbering", ["lowest", "connection", "session", "random"])
def test_breaks_at_random_lose_nothing_repeat_nothing_and_invent_no_loss(
    tmp_path, monkeypatch, numbering, seed
):
    monkeypatch.setattr(subscription, "BACK_OFF_SECONDS", (0, 0))
    monkeypatch.setattr(subscription, "IDLE_SECONDS", 0.01)
    rng = random.Random(seed)
    # Where packet ids are not reused, even equal messages are told apart.
    sent = [rng.randrange(3) if numbering == "session" and i > 20 else i for i in range(200)]
    model, state, deadline = [], None, time.monotonic() + 30
    with MockBroker(numbering) as broker:
        broker.queue.extend(json.dumps({"a": a + 0.5}).encode() for a in sent)
        while broker.queue or broker.in_flight:
            if len(model) >= len(sent):  # a source is open only once a new sample has come
                break
            options = ReadOptions(columns=["a"], checkpoint=tmp_path / "m.npz", resume_state=state)
            broker.queue.append(b'{"a": -1}')
            learnt = list(model)
            with open_source(f"{broker.url}/plant", options) as source:
                for block in source:
                    assert time.monotonic() < deadline
                    learnt += [int(a) for a in block.values[:, 0] if a > 0]
                    if rng.random() < 0.1:
                        break
                    model, state = list(learnt), json.loads(json.dumps(source.resume_state()))
                    if rng.random() < 0.1:
                        break
                    broker.cut_after = rng.randrange(10) if rng.random() < 0.2 else None
                    source.acknowledge()
                assert not source.account.events
    assert model == sent


def test_a_shorter_session_than_was_asked_for_is_told(tmp_path):
    said = []
    with MockBroker(SessionExpiryInterval=86_400) as broker:
        broker.queue.append(b'{"a": 1.5}')
        open_source(f"{broker.url}/plant", ReadOptions(client_id="ada"), said.append).close()
    assert "only 24 h" in said[0]


def test_two_runs_do_not_fight_over_a_session():
    with MockBroker() as broker:
        broker.queue.append(b'{"a": 1.5}')
        with open_source(f"{broker.url}/plant", ReadOptions(client_id="ada")) as source:
            broker.take_over()
            with pytest.raises(InputError, match="another client has taken the session 'ada'"):
                list(islice(source, 50))


def test_the_publisher_keeps_to_receive_maximum():
    with MockBroker(ReceiveMaximum=3) as broker, EventPublisher(f"{broker.url}/a") as publisher:
        for i in range(30):
            publisher.publish({"i": i})
    assert [json.loads(payload)["i"] for payload in broker.received] == list(range(30))
    assert (broker.most_unanswered, publisher.undelivered) == (3, 0)


def test_an_event_over_a_limit_that_is_not_stated_holds_up_no_other():
    said = []
    with (
        MockBroker(hangs_up_over=100) as broker,
        EventPublisher(f"{broker.url}/a", notify=said.append) as publisher,
    ):
        for size in (1, 200, 2):
            publisher.publish({"text": "x" * size})
    assert {json.loads(payload)["text"] for payload in broker.received} == {"x", "xx"}
    assert publisher.undelivered == 1
    assert "too large" in said[0]
