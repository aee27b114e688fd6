"""A real broker on loopback, for tests and benchmarks."""

import getpass
import socket
import subprocess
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

    def wait_for_subscriber(self, topic):
        wait_until(lambda: f" 1 {topic}\n" in self._log.read_text())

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


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
