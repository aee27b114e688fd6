import json
import socket
import time
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Event, Thread
from urllib.request import ProxyHandler, build_opener

import pandas as pd
import pytest
from aiosmtpd.controller import Controller
from prometheus_client.parser import text_string_to_metric_families

from eigenstream import runtime
from eigenstream.io import ReadOptions
from eigenstream.modelfile.store import Store
from eigenstream.runtime.delivery import Status, notifications, open_delivery, service
from tests.cli.streams import NAMES, command, faulty, write_csv
from tests.cli.test_broker import messages, wait_for_samples
from tests.mosquitto import wait_until
from tests.programs import needs

pytestmark = needs("mosquitto", "mosquitto")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.asked += 1
            server.may_answer.wait(30)
            status = 400 if server.status == 200 and server.refuses(body) else server.status
            if status == 200:
                server.heard.append(body | {"path": self.path})
            self.send_response(status)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.status, server.may_answer = [], 200, Event()
        server.asked, server.refuses = 0, lambda body: False
        server.url = f"json://127.0.0.1:{server.server_port}"
        server.may_answer.set()
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.may_answer.set()
        server.shutdown()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def event(number, length=5, is_open=False, key="pump"):
    return {
        "id": f"id{number}",
        "key": key,
        "kind": "alarm",
        "open": is_open,
        "start": number,
        "end": number + length - 1,
        "severity": 2.5,
        "channels": ["flow"],
        "shares": [1.0],
        "n_channels": 1,
        "evidence": [{"channel": "flow", "state": "high", "read": 44.12, "expected": 40.18}],
        "returned": not is_open,
    }


@contextmanager
def delivering(said, **options):
    options = runtime.MonitorOptions(sources=["pump.csv"], **options)
    with open_delivery(options, runtime.Hooks(notify=said.append)) as delivery:
        delivery.start()
        yield delivery


def scrape(port):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as page:
        families = text_string_to_metric_families(page.read().decode())
        return {(s.name, s.labels["key"]): s.value for family in families for s in family.samples}


def test_a_late_subscriber_sees_a_standing_alarm_and_then_that_the_monitor_died(broker, webhook):
    port, payloads = free_port(), messages(faulty(900, 700, 900))
    line = ["monitor", f"{broker.url}/pump", "--publish", f"{broker.url}/alarms"]
    line += ["--notify", webhook.url, "--metrics", port, "--model", "m.npz", "--resume"]
    with command(*line) as process:
        broker.wait_for_subscriber("pump")
        broker.publish("pump", payloads[:720])
        wait_until(
            lambda: webhook.heard and scrape(port)["eigenstream_samples_total", "pump"] == 720
        )
        metrics, opened = scrape(port), json.loads(process.stdout.readline())
        with broker.listening("alarms/+/#") as heard:
            wait_until(lambda: dict(heard).get("alarms/state/pump", {}).get("state") == "alarm")
            wait_until(lambda: dict(heard).get("alarms/status/pump") == {"status": "running"})
            assert opened["id"] in [
                event["id"] for event in dict(heard)["alarms/state/pump"]["events"]
            ]
            process.kill()
            wait_until(lambda: dict(heard)["alarms/status/pump"] == {"status": "lost"})
    assert metrics["eigenstream_alarm", "pump"] == 1
    assert metrics["eigenstream_severity", "pump"] > 1
    assert 0 <= time.time() - metrics["eigenstream_last_sample_timestamp_seconds", "pump"] < 120
    assert opened["id"] in webhook.heard[0]["message"]

    with command(*line) as process, broker.listening("alarms/status/#") as heard:
        wait_until(lambda: dict(heard).get("alarms/status/pump") == {"status": "running"})
        wait_until(lambda: scrape(port).get(("eigenstream_samples_total", "pump")) == 720)
        process.terminate()
        assert opened["id"] in process.communicate()[0]
        wait_until(lambda: dict(heard).get("alarms/status/pump") == {"status": "stopped"})


def test_a_secret_reaches_the_receiver_and_nothing_else(webhook, monkeypatch):
    write_csv(Path("pump.csv"), faulty(900, 700, 720))
    monkeypatch.setenv("TOKEN", "s3cret")
    line = ["monitor", "pump.csv", "--model", "m.npz", "--report", "page.html", "--json"]
    urls = [f"{webhook.url}/$TOKEN", f"json://ada:${{TOKEN}}@127.0.0.1:{free_port()}"]
    with command(*line, "--notify", urls[0], "--notify", urls[1]) as process:
        out, err = process.communicate()
    assert (process.returncode, webhook.heard[0]["path"]) == (0, "/s3cret")
    assert webhook.heard[0]["title"].startswith("pump.csv: alarm")
    assert "Receiver 2 (JSON): could not deliver" in err
    assert "s3cret" not in out + err
    assert not any(b"s3cret" in Path(name).read_bytes() for name in ("m.npz", "page.html"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"notify": ["json://ada:s3cret@127.0.0.1"]}, "holds a secret"),
        ({"notify": ["gotify://127.0.0.1/s3cret"]}, "holds a secret"),
        ({"notify": ["json://ada:$s3cret@127.0.0.1"]}, "not set"),
        ({"notify": ["s3cret"]}, "not one that Apprise knows"),
        ({"metrics": "high"}, "not a port"),
        ({"publish": "mqtt://127.0.0.1/plant/alarms"}, "read back"),
    ],
)
def test_bad_options_are_refused_before_anything_is_opened(options, message):
    options = runtime.MonitorOptions(sources=["mqtt://127.0.0.1/plant/#"], **options)
    with (
        pytest.raises(ValueError, match=message) as refusal,
        open_delivery(options, runtime.Hooks()),
    ):
        pass
    assert "s3cret" not in str(refusal.value)


def test_only_events_that_last_are_sent(webhook):
    said = []
    with delivering(said, notify=[webhook.url], notify_after=4) as delivery:
        delivery.announce(event(0, 3))
        for length in (1, 4, 5):
            delivery.update(Status("pump", 9, 2.0, True, [event(10, length, is_open=True)]))
        delivery.announce(event(10, 6))
    assert [m["title"] for m in webhook.heard] == ["pump: alarm (flow)", "pump: alarm ended (flow)"]
    assert "flow high by 3.9: 44.1, expected 40.2" in webhook.heard[0]["message"]
    assert "1 event shorter than 4 samples" in said[0]


def test_a_flood_at_a_hung_receiver_holds_up_nothing_and_becomes_a_summary(webhook):
    webhook.may_answer.clear()
    with delivering(said := [], notify=[webhook.url]) as delivery:
        for number in range(12_000):
            delivery.announce(event(number, key=f"pump {number % 7}"))
        assert webhook.heard == []
        webhook.may_answer.set()
    counts = [m["title"].split(" events on ") for m in webhook.heard]
    assert sum(int(c[0].replace(",", "")) if len(c) == 2 else 1 for c in counts) == 12_000
    assert (len(counts) <= 3, said) == (True, [])


def test_a_steady_flood_is_held_to_the_rate(webhook):
    with delivering([], notify=[webhook.url]) as delivery:
        for number in range(20):
            delivery.announce(event(number))
            wait_until(lambda n=number: len(webhook.heard) >= min(n + 1, notifications.BURST))
            time.sleep(0.02)
    assert [m["title"][:9] for m in webhook.heard] == ["pump: ala"] * 5 + ["15 events"]


def test_a_failing_receiver_is_tried_again(webhook, monkeypatch):
    monkeypatch.setattr(notifications, "RETRY_SECONDS", (0.01, 0.01))
    webhook.status = 503
    with delivering(said := [], notify=[webhook.url]) as delivery:
        delivery.announce(event(0))
        wait_until(lambda: said)
        webhook.status = 200
    assert len(webhook.heard) == 1
    assert ["did not take" in said[0], "again" in said[1], len(said)] == [True, True, 2]


def test_names_stay_text_in_mail_topics_and_metrics(broker):
    class Mailbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(message_from_bytes(envelope.content, policy=policy.default))
            return "250 OK"

    key, mailbox, port = '<b>#1+"\nBcc: x', Mailbox(), free_port()
    server = Controller(mailbox, hostname="127.0.0.1", port=free_port())
    server.start()
    mail = f"mailto://127.0.0.1:{server.port}?from=monitor@example.com&to=ada@example.com"
    try:
        with delivering([], notify=[mail], publish=f"{broker.url}/a", metrics=port) as delivery:
            delivery.update(Status(key, 9, 2.0, True, [event(0, is_open=True, key=key)]))
            assert scrape(port)["eigenstream_alarm", key] == 1
    finally:
        server.stop()
    assert mailbox[0]["Subject"] == '<b>#1+" Bcc: x: alarm (flow)'
    assert mailbox[0].get_content_type() == "text/plain"
    with broker.listening("a/state/+") as heard:
        wait_until(lambda: heard)
    assert (heard[0][0], heard[0][1]["key"]) == ('a/state/<b>%231%2B"%0ABcc: x', key)


def test_a_wide_baseline_serves_a_source_of_single_readings():
    X = faulty(900, 700, 720)
    table = pd.DataFrame(X, columns=NAMES)
    table["time"] = pd.date_range("2031-03-12", periods=len(X), freq="10s")
    table[:600].to_csv("normal.csv", index=False)
    table[600:].to_csv("wide.csv", index=False)
    table[600:].melt("time", var_name="tag").to_csv("long.csv", index=False)
    spans = []
    for name, reading in [("wide.csv", ReadOptions()), ("long.csv", ReadOptions(every="10s"))]:
        events = []
        options = runtime.MonitorOptions(sources=[name], baseline=["normal.csv"], reading=reading)
        runtime.monitor(options, runtime.Hooks(on_event=events.append))
        spans.append([(event["start"], event["end"]) for event in events])
    assert spans[0] == spans[1] != []


def test_an_event_that_closed_and_waited_at_a_kill_reaches_people_once(broker, webhook):
    line = ["monitor", f"{broker.url}/pump", "--notify", webhook.url, "--model", "m.npz"]
    webhook.status = 500
    with command(*line, "--checkpoint-every", 0.1) as process:
        broker.wait_for_subscriber("pump")
        broker.publish("pump", messages(faulty(900, 700, 720)))
        wait_for_samples(900)
        process.kill()
        closed = [e["id"] for e in map(json.loads, process.stdout) if not e["open"]]
    webhook.status = 200
    for _ in range(2):
        with delivering([], notify=[webhook.url], model="m.npz"):
            pass
    assert [heard["message"].split()[-1] for heard in webhook.heard] == closed != []


def test_events_that_a_broker_missed_go_with_the_next_run(broker, monkeypatch):
    monkeypatch.setattr("eigenstream.io.mqtt.publisher.ANSWER_SECONDS", 0.5)
    options = {"publish": f"{broker.url}/alarms", "model": "m.npz"}
    with delivering([], **options) as delivery:
        broker.stop()
        delivery.announce(event(1))
    monkeypatch.setattr("eigenstream.io.mqtt.publisher.ANSWER_SECONDS", 10)
    broker.start()
    with broker.listening("alarms") as heard:
        with delivering([], **options) as delivery:
            delivery.announce(event(1))  # as after a crash
            delivery.announce(event(2))
        wait_until(lambda: len(heard) >= 2)
    assert [told["id"] for _, told in heard] == ["id1", "id2"]
    assert Store("m.npz").read("outbox/") == {}


@pytest.fixture
def discord(webhook, monkeypatch):
    """Apprise's own Discord plugin, posting to a server that has Discord's limit."""
    monkeypatch.setattr(
        "apprise.plugins.discord.NotifyDiscord.notify_url", f"http{webhook.url[4:]}"
    )
    monkeypatch.setenv("HOOK", "1234567890/" + "t" * 68)
    webhook.refuses = lambda body: len(body["content"]) > 2000
    return "discord://$HOOK"


def test_messages_fit_discord_and_call_nobody(webhook, discord):
    webhook.may_answer.clear()
    with delivering(said := [], notify=[discord]) as delivery:
        delivery.announce(event(0, key="<@&77> é" * 400))
        wait_until(lambda: webhook.asked)
        for number in range(1, 40):
            delivery.announce(event(number, key=f"@everyone at feed pump {number}"))
        webhook.may_answer.set()
    single, summary = (heard["content"] for heard in webhook.heard)
    assert (said, single.endswith("Event: id0"), "39 events" in summary) == ([], True, True)
    assert f"And {39 - summary.count('Event: id')} more." in summary
    assert "@everyone" not in summary
    assert "<@&" not in single


def test_a_message_that_keeps_failing_holds_up_no_other(webhook, monkeypatch):
    monkeypatch.setattr(notifications, "RETRY_SECONDS", (0.01, 0.01))
    monkeypatch.setenv("TOKEN", "s3cret")
    webhook.refuses = lambda body: "poison" in body["message"]
    webhook.status = 503
    with delivering(said := [], notify=[f"{webhook.url}/$TOKEN"]) as delivery:
        delivery.announce(event(0, key="poison"))
        delivery.announce(event(1))
        wait_until(lambda: webhook.asked >= 3)
        webhook.status = 200
        delivery.announce(event(2))
        wait_until(lambda: len(webhook.heard) == 2)
    assert sorted(heard["message"][-3:] for heard in webhook.heard) == ["id1", "id2"]
    assert ["503" in said[0], "400" in " ".join(said), "s3cret" in " ".join(said)] == [1, 1, 0]
    assert said[-1] == "Receiver 1 (JSON): could not deliver 1 event."


def test_one_bad_address_brings_the_others_no_repeats(monkeypatch):
    class Mailbox(list):
        delays = 0

        async def handle_RCPT(self, server, session, envelope, address, options):
            self.delays += address.startswith("zoe")
            if address.startswith("zoe") and self.delays <= 6:
                return "450 Try later"
            envelope.rcpt_tos.append(address)
            return "550 No such user" if address.startswith("gone") else "250 OK"

        async def handle_DATA(self, server, session, envelope):
            self.extend(envelope.rcpt_tos)
            return "250 OK"

    monkeypatch.setattr(notifications, "RETRY_SECONDS", (0.01, 0.01))
    server = Controller(mailbox := Mailbox(), hostname="127.0.0.1", port=free_port())
    server.start()
    to = "ada@example.com,gone@example.com,zoe@example.com"
    mail = f"mailto://127.0.0.1:{server.port}?from=monitor@example.com&to={to}"
    try:
        with delivering(said := [], notify=[mail], model="m.npz") as delivery:
            delivery.announce(event(0))
            wait_until(lambda: len(mailbox) == 2)
    finally:
        server.stop()
    assert mailbox == ["ada@example.com", "zoe@example.com"]
    assert said[-1].endswith("could not deliver 1 event to some addresses.")
    assert "gone@example.com" in said[0]
    assert Store("m.npz").read("outbox/") == {}


@pytest.mark.parametrize(
    ("url", "value", "whole"),
    [
        ("slack://$PART/alarms", "T1/B2/c3", "slack://T1/B2/c3/alarms"),
        ("json://$PART/a", "host:81", "json://host:81/a"),
        ("${PART}/a", "json://host", "json://host/a"),
        ("json://ada:$PART@host", "a/b@c:d", "json://ada:a%2Fb%40c%3Ad@host"),
        ("json://$PART@host", "ada:a#b", "json://ada:a%23b@host"),
        ("json://host?+key=$PART", "a&b", "json://host?+key=a%26b"),
    ],
)
def test_a_variable_stands_for_any_part_of_a_url(monkeypatch, url, value, whole):
    monkeypatch.setenv("PART", value)
    assert service._filled_in(1, url) == whole
    assert service.Service(1, url).name.startswith("Receiver 1")


def test_a_broker_that_is_down_at_the_start_gets_the_events_later(broker):
    broker.stop()
    with delivering(said := [], publish=f"{broker.url}/alarms", model="m.npz") as delivery:
        assert "Events wait until it is back" in said[0]
        delivery.announce(event(1))
        delivery.update(Status("pump", 9, 0.5, True, []))
        delivery.keep()
        assert len(Store("m.npz").read("outbox/")) == 1
        broker.start()
        with broker.listening("alarms/state/#") as heard:
            wait_until(lambda: heard)
    assert Store("m.npz").read("outbox/") == {}
    assert not any("could not deliver" in sentence for sentence in said)
