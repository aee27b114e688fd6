import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import eigenstream
from tests.cli.streams import NAMES, command, faulty, readings, time_of, write_csv
from tests.mosquitto import wait_until
from tests.programs import needs

pytestmark = needs("mosquitto", "mosquitto")


def messages(X):
    rows = (dict(zip(NAMES, values, strict=True)) for values in X.tolist())
    return [json.dumps({"time": time_of(number), **row}) for number, row in enumerate(rows)]


def wait_for_samples(count):
    wait_until(
        lambda: Path("m.npz").exists() and eigenstream.load("m.npz").n_samples_seen_ >= count, 90
    )


def test_a_monitor_killed_in_mid_stream_misses_nothing_and_publishes_its_events(broker):
    X = faulty(900, 700, 720)
    payloads, heard = messages(X), []
    line = ["monitor", f"{broker.url}/pump", "--publish", f"{broker.url}/alarms"]
    line += ["--model", "m.npz", "--resume", "--checkpoint-every"]
    with broker.client() as listener:
        listener.on_message = lambda client, data, message: heard.append(
            json.loads(message.payload)
        )
        listener.subscribe("alarms", 1)
        with command(*line, 1000, "--output", "-") as process:
            broker.wait_for_subscriber("pump")
            broker.publish("pump", payloads[:300])
            assert all(process.stdout.readline() for _ in range(301))
            process.kill()
        broker.publish("pump", ["{broken", *payloads[300:]])
        with command(*line, 0.1) as process:
            wait_for_samples(900)
            process.send_signal(signal.SIGTERM)
            out, err = process.communicate()
        printed = [json.loads(event) for event in out.splitlines()]
        wait_until(lambda: len(heard) >= len(printed))
    assert (process.returncode, heard[-len(printed) :]) == (0, printed)
    assert "1 malformed" in err
    assert eigenstream.load("m.npz").n_samples_seen_ == 900
    expected = [(event.start, event.end) for event in eigenstream.Monitor().process(X).events]
    assert [(e["start"], e["end"]) for e in printed if not e["open"]] == expected != []


def test_track_learns_a_topic_in_windows(broker):
    X = readings(600)
    options = ["--window", 300, "--columns", "flow", "-k", 1, "--json"]
    with command(
        "track", f"{broker.url}/pump", *options, "--model", "m.npz", "--checkpoint-every", 0.1
    ) as process:
        broker.wait_for_subscriber("pump")
        broker.publish("pump", messages(X))
        wait_for_samples(2)
        process.send_signal(signal.SIGINT)
        result = json.loads(process.communicate()[0])
    np.testing.assert_allclose(result["mean"], X[:, 0].reshape(2, 300).mean(axis=0))


def test_the_manuals_example_raises_an_alarm(broker):
    page = (Path(__file__).parents[2] / "docs/input.md").read_text("utf-8")
    example = page.partition("```py\n")[2].partition("```")[0]
    program = [sys.executable, "-u", "-c", example.replace("mqtt://localhost", broker.url)]
    with subprocess.Popen(program, stdout=subprocess.PIPE, text=True) as process:
        deadline = threading.Timer(90, process.kill)
        deadline.start()
        try:
            broker.wait_for_subscriber("plant/pump")
            broker.publish("plant/pump", messages(faulty(900, 700, 720)))
            assert "alarm\n" in process.stdout
        finally:
            deadline.cancel()
            process.kill()


def test_a_model_that_is_new_to_a_topic_inherits_no_backlog(broker):
    write_csv(Path("a.csv"), readings(50))
    payloads, line = messages(readings(30)), ["track", "--model", "m.npz", "-k", 1]
    for turn in (1, 2):
        with command(*line, "a.csv", "--overwrite") as process:
            process.communicate()
        with command(*line, f"{broker.url}/pump", "--resume", "--checkpoint-every", 0) as process:
            wait_until(lambda n=turn: broker.subscriptions("pump") == n)
            broker.publish("pump", payloads[:10])
            wait_for_samples(60)
            process.terminate()
            assert "no session" not in process.communicate()[1]
        assert eigenstream.load("m.npz").n_samples_seen_ == 60
        broker.publish("pump", payloads[10:])


@pytest.mark.parametrize("qos", [0, 1])
def test_rows_that_will_not_come_again_stay_in_the_table(broker, qos):
    payloads, table = messages(readings(12)), Path("s.csv")
    line = ["monitor", f"{broker.url}/pump", "--model", "m.npz", "--resume", "--output", table]

    def send(start, stop):
        broker.publish("pump", payloads[start:stop], qos=qos)
        wait_until(lambda: table.exists() and time_of(stop - 1) in table.read_text())

    with command(*line) as process:
        broker.wait_for_subscriber("pump")
        send(0, 4)
        send(4, 8)
        process.kill()
    if qos:  # the broker loses the session
        broker.stop()
        next(Path().rglob("mosquitto.db")).unlink()
        broker.start()
    count = broker.subscriptions("pump")
    with command(*line):
        wait_until(lambda: broker.subscriptions("pump") > count)
        send(8, 12)
    assert [row.split(",")[0] for row in table.read_text().splitlines()[1:]] == [
        time_of(number) for number in range(12)
    ]
