import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest

from eigenstream.io import EventPublisher, InputError, ReadOptions, open_source
from eigenstream.io.mqtt import subscription
from tests.mosquitto import Mosquitto, wait_until
from tests.programs import needs

pytestmark = needs("mosquitto", "mosquitto")


def messages(start, stop):
    return [json.dumps({"time": f"10:{i}", "a": i * 1.5, "b": i * i}) for i in range(start, stop)]


def rows(start, stop):
    return [[i * 1.5, i * i] for i in range(start, stop)]


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


class Consumer:
    def __init__(self, source, said, stop):
        self.source, self.said, self.stop, self.blocks = source, said, stop, iter(source)
        self.checkpoints = 0

    def take(self, count):
        taken, deadline = [], time.monotonic() + 30
        while len(taken) < count:
            assert time.monotonic() < deadline, (len(taken), self.said)
            taken += next(self.blocks).values.tolist()
            if self.source.needs_checkpoint:
                self.checkpoints += 1
                self.source.acknowledge()
        return taken


@contextmanager
def consuming(broker, first, url=None, prepare=lambda client: None, **options):
    said, stop = [], Event()
    url = f"{url or broker.url}/plant/#"
    with ThreadPoolExecutor() as pool:
        opening = pool.submit(open_source, url, ReadOptions(**options), said.append, stop)
        try:
            broker.wait_for_subscriber("plant/#")
            broker.publish("plant/pump", first, prepare)
            with opening.result(30) as source:
                yield Consumer(source, said, stop)
        finally:
            stop.set()


def test_fields_by_name_and_malformed_messages(broker):
    with consuming(broker, ["online", *messages(0, 1)]) as consumer:
        odd = [b"\xff", "", "[" * 5000, '{"other": 1}', '{"b": 1, "new": 0, "a": "1.5"}']
        broker.publish("plant/pump", odd)
        assert consumer.take(2) == rows(0, 2)
        account = consumer.source.account
        assert account.malformed == sum("skipped message" in line for line in consumer.said) == 5
        assert set(account.left_out) == {"time", "new"}
        assert len(next(consumer.blocks).values) == 0
        consumer.stop.set()
        assert list(consumer.blocks) == []


@pytest.mark.parametrize("checkpoint", [None, "model.npz"])
def test_a_restart_of_the_broker_loses_and_repeats_nothing(broker, checkpoint):
    with consuming(broker, messages(0, 5), checkpoint=checkpoint) as consumer:
        taken = consumer.take(5)
        broker.publish("plant/pump", messages(5, 50))
        broker.stop()
        while sum("trying again" in line for line in consumer.said) < 2:
            taken += next(consumer.blocks).values.tolist()
        broker.start()
        broker.publish("plant/pump", messages(50, 100))
        assert taken + consumer.take(100 - len(taken)) == rows(0, 100)
        assert "0.25 s" in consumer.said[0]
        assert "0.5 s" in consumer.said[1]
        assert not consumer.source.account.events


def test_a_lost_session_is_reported(broker, tmp_path):
    with consuming(broker, messages(0, 1)) as consumer:
        consumer.take(1)
        broker.stop()
        (tmp_path / "mosquitto.db").unlink()
        broker.start()
        wait_until(lambda: next(consumer.blocks) and consumer.source.account.events)
        assert "no session" in consumer.source.account.summary()[-1]


def test_what_no_checkpoint_holds_comes_again(broker):
    with consuming(broker, messages(0, 5), checkpoint="model.npz") as consumer:
        consumer.take(5)
        consumer.source.acknowledge()
        broker.publish("plant/pump", messages(5, 9))
        consumer.take(4)
    with consuming(broker, messages(9, 300), checkpoint="model.npz") as consumer:
        assert consumer.take(295) == rows(5, 300)
        consumer.source.acknowledge()
        broker.publish("plant/pump", messages(300, 400))  # unread when the connection closes
    with consuming(broker, [], checkpoint="model.npz") as consumer:
        assert consumer.take(100) == rows(300, 400)


def test_a_filling_window_asks_for_checkpoints(broker, monkeypatch):
    monkeypatch.setattr(subscription, "WINDOW", 40)
    with consuming(broker, messages(0, 300), checkpoint="model.npz") as consumer:
        assert consumer.take(300) == rows(0, 300)
        assert consumer.checkpoints >= 1


def test_a_broker_that_falls_silent_at_the_same_count_is_not_kept_waiting(broker, monkeypatch):
    with consuming(broker, messages(0, 12), checkpoint="model.npz") as consumer:
        monkeypatch.setattr(subscription, "_STALL_SECONDS", 1000)
        for start in (12, 24):
            consumer.take(12)
            assert not consumer.source.needs_checkpoint
            with monkeypatch.context() as later:
                later.setattr(subscription, "_STALL_SECONDS", 0)
                assert consumer.source.needs_checkpoint
                consumer.source.acknowledge()
            broker.publish("plant/pump", messages(start, start + 12))
        assert consumer.checkpoints == 0
        consumer.take(12)
        assert consumer.checkpoints == 1


def test_messages_that_the_broker_drops_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(subscription, "WINDOW", 20)
    with (
        Mosquitto(tmp_path, "allow_anonymous true", "max_queued_messages 30") as broker,
        consuming(broker, messages(0, 100)) as consumer,
    ):
        assert consumer.take(50) == rows(0, 50)
        broker.publish("plant/pump", messages(100, 101))
        assert consumer.take(1) == rows(100, 101)
        assert "dropped, by its packet numbers: 50." in consumer.said[-1]


def test_mixed_topics_and_qos_0_are_reported(broker):
    with consuming(broker, messages(0, 1)) as consumer:
        broker.publish("plant/fan", messages(1, 2), qos=0)
        consumer.take(2)
        assert "QoS 0" in consumer.said[0]
        assert "Changes of topic" in consumer.said[1]


@needs("openssl", "openssl")
def test_tls_and_passwords(tmp_path, monkeypatch):
    key, certificate, passwords = (str(tmp_path / name) for name in ("key", "cert", "passwords"))
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*request.split(), *subject.split(), "-keyout", key, "-out", certificate], check=True
    )
    subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "ada", "s3cret"], check=True)

    def prepare(client):
        client.tls_set(certificate)
        client.username_pw_set("ada", "s3cret")

    settings = [f"certfile {certificate}", f"keyfile {key}", f"password_file {passwords}"]
    with Mosquitto(tmp_path, *settings) as broker:
        url, trusting = f"mqtts://ada@127.0.0.1:{broker.port}", ReadOptions(ca_file=certificate)
        monkeypatch.setenv("EIGENSTREAM_MQTT_PASSWORD", "s3cret, mistyped")
        for address, options, message in [
            (url, None, "not trusted"),
            (url.replace("127.0.0.1", "localhost"), trusting, "not trusted"),
            (url, trusting, "refused the connection"),
            (broker.url, None, "needs mqtts"),
            (url.replace("ada", "ada:s3cret"), trusting, "holds a password"),
            (url.replace("ada", "ada:1/s3cret"), trusting, "holds a password"),
        ]:
            with pytest.raises(InputError, match=message) as refusal:
                open_source(f"{address}/plant", options)
            assert "s3cret" not in str(refusal.value)
        monkeypatch.setenv("EIGENSTREAM_MQTT_PASSWORD", "s3cret")
        with consuming(broker, messages(0, 200), url, prepare, ca_file=certificate) as consumer:
            assert consumer.take(200) == rows(0, 200)


def test_wrong_addresses(broker):
    for url, message in [(broker.url, "not of the form"), (f"{broker.url}/a/#/b", "subscribe")]:
        with pytest.raises(InputError, match=message):
            open_source(url)
    broker.stop()
    with pytest.raises(InputError, match="cannot connect"):
        open_source(f"{broker.url}/plant")


def test_events_outlast_an_outage(broker):
    with consuming(broker, messages(0, 1)) as consumer:
        with EventPublisher(f"{broker.url}/plant/pump") as publisher:
            broker.stop()
            for message in messages(1, 40):
                publisher.publish(json.loads(message))
            assert publisher.undelivered == 39
            broker.start()
        assert publisher.undelivered == 0
        assert consumer.take(40) == rows(0, 40)
