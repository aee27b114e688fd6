"""Real brokers on loopback, for tests and benchmarks."""

import getpass
import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

from paho.mqtt import client as paho


class Mosquitto:
    def __init__(self, folder, *settings):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._config, self._log = folder / "mosquitto.conf", folder / "mosquitto.log"
        lines = [
            f"user {getpass.getuser()}",
            f"log_dest file {self._log}",
            "log_type subscribe",
            "log_type error",
            "persistence true",
            f"persistence_location {folder}/",
            f"listener {self.port} 127.0.0.1",
            "set_tcp_nodelay true",
            *(settings or ["allow_anonymous true"]),
        ]
        self._config.write_text("\n".join(lines) + "\n")
        self._log.touch()

    def start(self):
        self._process = subprocess.Popen(["mosquitto", "-c", self._config])
        wait_until(self._is_listening)

    def _is_listening(self):
        assert self._process.poll() is None, self._log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def subscriptions(self, topic):
        return self._log.read_text().count(f" 1 {topic}\n" if topic else " 1 ")

    def wait_for_subscriber(self, topic):
        wait_until(lambda: self.subscriptions(topic))

    @contextmanager
    def listening(self, topic, decode=json.loads):
        """A growing list of the topics and contents heard."""
        heard, granted = [], []
        with self.client() as client:
            client.on_message = lambda _, __, m: heard.append((m.topic, decode(m.payload)))
            client.on_subscribe = lambda *answer: granted.append(answer)
            client.subscribe(topic, 1)
            wait_until(lambda: granted)
            yield heard

    @contextmanager
    def client(self, prepare=lambda client: None):
        client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        prepare(client)
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        try:
            yield client
        finally:
            client.disconnect()
            client.loop_stop()

    def publish(self, topic, payloads, prepare=lambda client: None, qos=1):
        with self.client(prepare) as client:
            for sent in [client.publish(topic, payload, qos) for payload in payloads]:
                sent.wait_for_publish(20)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()


class Amqtt(Mosquitto):
    """A broker that speaks only MQTT 3.1.1."""

    def start(self):
        settings = {
            "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{self.port}"}},
            "plugins": {
                "amqtt.plugins.base.BaseAuthPlugin": {},  # it keeps nothing for anonymous clients
                "amqtt.plugins.logging_amqtt.EventLoggerPlugin": {},
            },
        }
        self._config.write_text(json.dumps(settings))
        command = [sys.executable, "-m", "amqtt.scripts.broker_script", "-d", "-c", self._config]
        with self._log.open("a") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(self._is_listening)

    def subscriptions(self, topic):
        return self._log.read_text().count("client_subscribed' EVENT FIRED")


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
