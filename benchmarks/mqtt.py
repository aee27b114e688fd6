"""Messages a second from a local Mosquitto, beside a plain paho subscriber."""

import argparse
import json
import tempfile
import time
from pathlib import Path
from threading import Event

import numpy as np
from paho.mqtt import client as paho

from benchmarks.publish import publish, table
from eigenstream import Monitor
from eigenstream.io import ReadOptions, open_source
from eigenstream.io.mqtt.broker import parse_address
from eigenstream.io.mqtt.subscription import Subscription
from tests.mosquitto import Mosquitto

MESSAGES = 30_000


def drain_with_paho(url: str, session: str, model: Path) -> np.ndarray:
    rows, address = [], parse_address(url)
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, session, clean_session=False)
    client.on_message = lambda _, __, message: rows.append([*json.loads(message.payload).values()])
    client.connect(address.host, address.port)
    while len(rows) < MESSAGES:
        if client.loop():
            raise ConnectionError("paho lost the broker")
    client.disconnect()
    return np.array([row[1:] for row in rows])


def drain(url: str, session: str, model: Path | None = None) -> np.ndarray:
    blocks, stop, monitor = [], Event(), Monitor()
    options = ReadOptions(client_id=session, checkpoint=model, resume_state={})
    with open_source(url, options, stop=stop) as source:
        for block in source:
            blocks.append(block.values)
            if model:
                monitor.process(block.values)
            if source.account.rows >= MESSAGES:
                stop.set()
            if model and (source.needs_checkpoint or stop.is_set()):
                monitor.save(model)
                source.acknowledge()
    return np.vstack(blocks)


CONSUMERS = {
    "paho and `json.loads`": drain_with_paho,
    "`open_source`": lambda url, session, model: drain(url, session),
    "`open_source`, `Monitor` and checkpoints": drain,
}


def rates(folder: Path, fields: int) -> list[str]:
    X = np.random.default_rng(0).normal(50, 10, (MESSAGES, fields)).round(3)
    Monitor().process(X[:1000])  # compiles
    names = ["time", *(f"tag{i}" for i in range(fields))]
    payloads = [
        json.dumps(dict(zip(names, [i, *x], strict=True))) for i, x in enumerate(X.tolist())
    ]
    with Mosquitto(folder, "allow_anonymous true", f"max_queued_messages {MESSAGES}") as broker:
        url, results = f"{broker.url}/plant", []
        sessions = [f"consumer{i}" for i in range(len(CONSUMERS))]
        for session in sessions:
            Subscription(parse_address(url), ReadOptions(client_id=session), print, print).close()
        broker.publish("plant", payloads)
        for session, consume in zip(sessions, CONSUMERS.values(), strict=True):
            start = time.perf_counter()
            received = consume(url, session, folder / "model.npz")
            results.append(f"{round(MESSAGES / (time.perf_counter() - start), -2):,.0f}")
            np.testing.assert_array_equal(received, X)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="not used: the messages are made up")
    parser.parse_args()
    columns = []
    for fields in (8, 38):
        with tempfile.TemporaryDirectory() as folder:
            columns.append(rates(Path(folder), fields))
    rows = zip(CONSUMERS, *columns, strict=True)
    publish("performance.md", "mqtt", table(["Consumer", "8 fields", "38 fields"], rows))


if __name__ == "__main__":
    main()
