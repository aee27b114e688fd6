import json
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest

from eigenstream.io import EventPublisher, InputError, ReadOptions, open_source
from eigenstream.io.mqtt import subscription, topics
from eigenstream.io.mqtt.broker import Broker, RefusedError, parse_address
from eigenstream.modelfile.store import Store
from tests.mosquitto import Amqtt, Mosquitto, wait_until
from tests.programs import needs

pytestmark = needs("mosquitto", "mosquitto")


def messages(start, stop):
    return [json.dumps({"time": f"10:{i}", "a": i * 1.5, "b": i * i}) for i in range(start, stop)]


def rows(start, stop):
    return [[i * 1.5, i * i] for i in range(start, stop)]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(topics, "_SURVEY_SECONDS", 0)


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

    def save(self):
        state = json.loads(json.dumps(self.source.resume_state()))
        self.source.acknowledge()
        return state


@contextmanager
def consuming(broker, first, url=None, prepare=lambda client: None, topic="plant/#", **options):
    said, stop = [], Event()
    url = f"{url or broker.url}/{topic}"
    before = broker.subscriptions(topic)
    with ThreadPoolExecutor() as pool:
        opening = pool.submit(open_source, url, ReadOptions(**options), said.append, stop)
        try:
            wait_until(lambda: broker.subscriptions(topic) > before or opening.done())
            broker.publish(topic.replace("#", "pump"), first, prepare)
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
        saved = consumer.save()
        broker.publish("plant/pump", messages(5, 9))
        consumer.take(4)
    with consuming(
        broker, messages(9, 300), checkpoint="model.npz", resume_state=saved
    ) as consumer:
        assert consumer.take(295) == rows(5, 300)
        saved = consumer.save()
        broker.publish("plant/pump", messages(300, 400))  # unread when the connection closes
    with consuming(broker, [], checkpoint="model.npz", resume_state=saved) as consumer:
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


def test_a_loss_is_reported_though_the_run_restarts_first(tmp_path):
    with Mosquitto(tmp_path, "allow_anonymous true", "max_queued_messages 30") as broker:
        with consuming(broker, messages(0, 2), checkpoint="m.npz") as consumer:
            consumer.take(2)
            saved = consumer.save()
        broker.publish("plant/pump", messages(2, 100))
        with consuming(broker, [], checkpoint="m.npz", resume_state=saved) as consumer:
            assert consumer.take(30) == rows(2, 32)
            saved = consumer.save()
        with consuming(broker, messages(100, 101), checkpoint="m.npz", resume_state=saved) as last:
            assert "dropped, by its packet numbers: 68." in last.said[0]


def test_what_was_saved_while_the_broker_was_down_is_not_learnt_again(broker, tmp_path):
    with consuming(broker, messages(0, 100), checkpoint="m.npz") as consumer:
        wait_until(lambda: next(consumer.blocks) and consumer.source.account.rows == 100)
        broker.stop()
        next(consumer.blocks)
        saved = consumer.save()
    broker.start()
    (tmp_path / "moved").mkdir()
    (tmp_path / ".m.npz.sqlite").rename("moved/.m.npz.sqlite")
    options = {"checkpoint": "moved/m.npz", "resume_state": saved}
    with consuming(broker, messages(100, 103), **options) as consumer:
        assert consumer.take(3) == rows(100, 103)
        consumer.save()
        wait_until(lambda: next(consumer.blocks) and not consumer.source.resume_state()["taken"])
        assert consumer.said == []


@pytest.mark.parametrize("name", [{"checkpoint": "m.npz"}, {"client_id": "ada"}])
def test_a_new_model_inherits_nothing(broker, name):
    with consuming(broker, messages(0, 1), **name) as consumer:
        consumer.take(1)
        consumer.save()
    broker.publish("plant/pump", messages(1, 9))
    with consuming(broker, messages(9, 10), **name) as consumer:
        assert consumer.take(1) == rows(9, 10)
        assert "discarded the messages" in consumer.said[0]


@pytest.mark.parametrize("has_state", [True, False])
def test_a_reused_client_id_does_not_bring_its_old_topic(broker, has_state):
    with consuming(broker, messages(0, 1), client_id="ada") as consumer:
        consumer.take(1)
        saved = consumer.save() if has_state else {}
    broker.publish("plant/pump", messages(1, 9))
    with consuming(broker, messages(9, 10), topic="a@b", client_id="ada", resume_state=saved) as c:
        broker.publish("plant/pump", messages(10, 11))
        broker.publish("a@b", messages(11, 12))
        assert c.take(2) == rows(9, 10) + rows(11, 12)
        assert c.said


def test_a_run_that_ends_before_its_first_checkpoint_loses_nothing(broker, tmp_path):
    with consuming(broker, messages(0, 5), checkpoint="m.npz") as consumer:
        consumer.take(5)
    with consuming(broker, messages(5, 9), checkpoint="m.npz") as consumer:
        assert consumer.take(9) == rows(0, 9)
        consumer.save()
    assert set(json.loads(Store(tmp_path / "m.npz").read("session")[""])) == {"own"}


def test_oversized_messages_are_reported_and_do_not_come_back(broker):
    with consuming(broker, messages(0, 1), checkpoint="m.npz") as consumer:
        huge = [b"1" * (5 << 20), b"1" * (subscription.MAX_PACKET_BYTES + 1)]
        broker.publish("plant/pump", [*huge, *messages(1, 2)])
        assert consumer.take(2) == rows(0, 2)
        assert sorted("MiB long" in line or "numbers: 1." in line for line in consumer.said) == [
            1,
            1,
        ]
        saved = consumer.save()
    with consuming(broker, messages(2, 3), checkpoint="m.npz", resume_state=saved) as consumer:
        assert (consumer.take(1), consumer.said) == (rows(2, 3), [])


def test_messages_skipped_before_the_first_sample_are_not_taken_for_lost(broker):
    with consuming(broker, messages(0, 1), checkpoint="m.npz") as consumer:
        consumer.take(1)
        options = {"checkpoint": "m.npz", "resume_state": consumer.save()}
    broker.publish("plant/pump", ["online"])
    stop = Event()
    with pytest.raises(KeyboardInterrupt):
        open_source(f"{broker.url}/plant/#", ReadOptions(**options), lambda _: stop.set(), stop)
    with consuming(broker, messages(1, 2), **options) as consumer:
        assert (consumer.take(1), consumer.said) == (rows(1, 2), [])


def test_mixed_topics_and_qos_0_are_reported(broker):
    with consuming(broker, messages(0, 1)) as consumer:
        broker.publish("plant/fan", messages(1, 2), qos=0)
        consumer.take(2)
        assert "QoS 0" in consumer.said[0]
        assert "Changes of topic" in consumer.said[1]
        assert consumer.source.machine_column == "topic"


def test_a_resumed_source_opens_though_its_sensors_are_silent(broker):
    with consuming(broker, messages(1, 2), checkpoint="m.npz") as consumer:
        consumer.take(1)
        saved = consumer.save()
    assert "1.5" not in json.dumps(saved)
    with consuming(broker, [], checkpoint="m.npz", resume_state=saved, expected=["b", "a"]) as c:
        broker.publish("plant/pump", messages(2, 3))
        assert (c.take(1), c.source.time_name, c.said) == ([[4, 3]], "time", [])


def test_a_damaged_state_is_refused(broker):
    with pytest.raises(InputError, match="damaged"):
        open_source(f"{broker.url}/plant", ReadOptions(resume_state={"taken": 5}))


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
            (url.replace("ada", "ada:a/s3cret"), trusting, "holds a password"),
            (f"{broker.url}/s3cret@host", trusting, "needs mqtts"),
        ]:
            with pytest.raises(InputError, match=message) as refusal:
                open_source(f"{address}/plant", options)
            assert "s3cret" not in str(refusal.value)
        monkeypatch.setenv("EIGENSTREAM_MQTT_PASSWORD", "s3cret")
        with consuming(broker, messages(0, 200), url, prepare, ca_file=certificate) as consumer:
            assert consumer.take(200) == rows(0, 200)


@needs("openssl", "openssl")
def test_certificates_that_a_strict_python_refuses_can_be_made_again(tmp_path, monkeypatch):
    def strict(**options):  # the default from Python 3.13
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    def connect():
        files = {"certfile": "server.crt", "keyfile": "server.key"}
        settings = [f"{name} {tmp_path / file}" for name, file in files.items()]
        with Mosquitto(tmp_path, *settings, "allow_anonymous true") as broker:
            address = parse_address(f"mqtts://127.0.0.1:{broker.port}/a")
            Broker(address, ReadOptions(ca_file="ca.crt"), print).connect("a").client.disconnect()

    usual = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", strict)
    monkeypatch.chdir(tmp_path)
    for command in [  # as in `man mosquitto-tls`
        "req -new -x509 -extensions v3_ca -nodes -keyout ca.key -out ca.crt -subj /CN=ca",
        "req -new -nodes -keyout server.key -out server.csr -subj /CN=127.0.0.1",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt",
    ]:
        subprocess.run(["openssl", *command.split()], check=True)
    with pytest.raises(RefusedError, match="key usage") as refusal:
        connect()
    for command in str(refusal.value).splitlines()[1:]:
        subprocess.run(command.split(), check=True)
    connect()


@needs("openssl", "openssl")
def test_client_certificates(tmp_path, monkeypatch):
    request = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-days",
        "2",
    ]
    broker_name = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request, *broker_name, "-nodes", "-keyout", "key", "-out", "ca"], check=True)
    secret = [
        "-subj",
        "/CN=ada",
        "-passout",
        "pass:s3cret",
        "-keyout",
        "ada.key",
        "-out",
        "ada.crt",
    ]
    subprocess.run([*request, *secret], check=True)

    def prepare(client):
        client.tls_set("ca", "ada.crt", "ada.key", keyfile_password="s3cret")

    files = {"cafile": "ada.crt", "certfile": "ca", "keyfile": "key"}
    settings = [f"{name} {tmp_path / file}" for name, file in files.items()]
    with Mosquitto(
        tmp_path, *settings, "require_certificate true", "allow_anonymous true"
    ) as broker:
        url = broker.url.replace("mqtt", "mqtts")
        options = {"ca_file": "ca", "cert_file": "ada.crt", "key_file": "ada.key"}
        with pytest.raises(InputError, match="needs a client certificate"):
            open_source(f"{url}/plant", ReadOptions(ca_file="ca"))
        with pytest.raises(InputError, match="EIGENSTREAM_MQTT_KEY_PASSWORD"):
            open_source(f"{url}/plant", ReadOptions(**options))
        monkeypatch.setenv("EIGENSTREAM_MQTT_KEY_PASSWORD", "s3cret")
        with consuming(broker, messages(0, 1), url, prepare, **options) as consumer:
            with EventPublisher(f"{url}/plant/pump", ReadOptions(**options)) as publisher:
                publisher.publish(json.loads(messages(1, 2)[0]))
            assert consumer.take(2) == rows(0, 2)


def test_a_broker_that_speaks_only_3_1_1(tmp_path, monkeypatch):
    monkeypatch.setattr("eigenstream.io.mqtt.broker._TRIAL_SECONDS", 0.3)
    with Amqtt(tmp_path) as broker:
        options = {"checkpoint": "m.npz"}
        with consuming(broker, messages(0, 5), **options) as consumer:
            with EventPublisher(f"{broker.url}/plant/pump") as publisher:
                for message in messages(5, 40):
                    publisher.publish(json.loads(message))
            assert consumer.take(40) == rows(0, 40)
            saved = consumer.save()
        broker.publish("plant/pump", messages(40, 42))
        with consuming(broker, [], resume_state=saved, **options) as consumer:
            assert (consumer.take(2), consumer.said) == (rows(40, 42), [])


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


@pytest.mark.parametrize("limit", ["max_packet_size 300", "max_packet_size 300\nmax_qos 0"])
def test_an_event_that_the_broker_cannot_take_holds_up_no_other(tmp_path, limit):
    said = []
    with (
        Mosquitto(tmp_path, "allow_anonymous true", limit) as broker,
        broker.listening("alarms") as heard,
    ):
        with EventPublisher(f"{broker.url}/alarms", notify=said.append) as publisher:
            for size in (1, 500, 2):
                publisher.publish({"text": "x" * size})
        wait_until(lambda: len(heard) == 2)
    assert [event["text"] for _, event in heard] == ["x", "xx"]
    assert publisher.undelivered == 1
    assert "over the limit of 300" in said[0]


def test_a_broker_that_retains_nothing_still_gets_states(tmp_path):
    said = []
    with (
        Mosquitto(tmp_path, "allow_anonymous true", "retain_available false") as broker,
        broker.listening("a/#") as heard,
    ):
        with EventPublisher(f"{broker.url}/a", None, said.append, ("status", {})) as publisher:
            publisher.retain("state", {"state": "normal"})
        wait_until(lambda: heard)
    assert heard == [("a/state", {"state": "normal"})]
    assert "retains nothing" in said[0]
