"""The commands of docs/on-call.md, in their order, on a generated solar plant."""

import json
import re
import shlex
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from tests.cli.streams import command
from tests.mosquitto import Mosquitto, wait_until
from tests.programs import needs
from tests.runtime.test_delivery import webhook  # noqa: F401

GUIDE = (Path(__file__).parents[2] / "docs/on-call.md").read_text("utf-8")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE)


CHECK, RECHECK, REHEARSE, SERVE, ACCEPT = (
    shlex.split(block.replace("\\\n", ""))[1:] for block in blocks("sh")
)


def solar_plant():
    random, times = (
        np.random.default_rng(0),
        pd.date_range("2024-05-01", "2024-06-10", freq="15min"),
    )

    def wandering(persistence):
        return lfilter(
            [(1 - persistence**2) ** 0.5], [1, -persistence], random.normal(size=len(times))
        )

    hours = (times.hour + times.minute / 60).to_numpy()
    sun = np.sin((hours - 6) * np.pi / 12).clip(0) * (0.8 + 0.1 * wandering(0.9))
    heat = 18 + 30 * sun + 2 * wandering(0.99)
    frames = []
    for name in ("INV1", "INV2", "INV3", "INV4"):
        share = np.ones(len(times))
        for key, start, end in [
            ("INV3", "05-12 11:00", "05-12 14:00"),
            ("INV4", "06-03 11:00", "06-03 14:00"),
            ("INV1", "06-09 08:00", "06-09 16:00"),
            ("INV4", "06-09 16:15", "06-09 18:00"),
        ]:
            share[(key == name) & (times >= f"2024-{start}") & (times <= f"2024-{end}")] = 0
        dc = 12_000 * sun * share + 60 * wandering(0)
        ac = 0.97 * dc + 20 * wandering(0) + 900 * (name == "INV2") * (times >= "2024-06-08 10:00")
        columns = {"time": times.astype(str), "inverter": name, "irradiation": sun}
        columns |= {"module_temp": heat, "dc_power": dc, "ac_power": ac}
        frames.append(pd.DataFrame(columns | {"cabinet_temp": 35 + 3 * wandering(0.998)}).round(3))
    return pd.concat(frames).sort_values("time", kind="stable")


@pytest.fixture
def plant(run):
    frame = solar_plant()
    frame[frame.time < "2024-06"].to_csv("may.csv", index=False)
    frame[frame.time.between("2024-06", "2024-06-08")].to_csv("june.csv", index=False)
    Path("periods.csv").write_text(blocks("csv")[0])
    return frame


def test_before_going_live(run, plant):
    def shape(text):
        return re.sub(r"\d[\d,.]*|[ad]c_", "0", " ".join(text.split()))

    header, output = blocks("text")
    assert Path("may.csv").read_text().startswith(header)
    assert shape(run(*CHECK).out) == shape(output)
    out = run(*RECHECK).out
    assert re.search(r"INV3 +at once +.c_power low by", out)
    assert "--threshold" in out
    (event,) = run(*REHEARSE).json
    assert (event["key"], event["start_time"]) == ("INV4", "2024-06-03 11:00:00")


@needs("mosquitto", "mosquitto")
def test_the_service(run, plant, tmp_path, monkeypatch, webhook):  # noqa: F811
    def publish(start, end):
        rows = plant[plant.time.between(f"2024-06-{start}", f"2024-06-{end}")]
        broker.publish("solar/plant", list(map(json.dumps, rows.to_dict("records"))))

    def heard():
        return " ".join(f"{body['title']} {body['message']}" for body in webhook.heard)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("ON_CALL", webhook.url)
    with Mosquitto(tmp_path) as broker:
        line = [word.replace("mqtt://broker.example.com", broker.url) for word in SERVE]
        with command(*line) as service:
            broker.wait_for_subscriber("solar/#")
            publish("08 06", "08 14")
            wait_until(lambda: "ac_power high by" in heard(), 90)
            assert [event["key"] for event in run(*ACCEPT).json] == ["INV2"]
            wait_until(lambda: "Accepted as normal" in heard(), 90)
            with open("periods.csv", "a") as log:
                log.write(blocks("csv")[1])
            assert any("Read periods.csv again" in said for said in service.stderr)
            publish("08 14", "09 18")
            wait_until(lambda: "INV4" in heard(), 90)
            service.send_signal(signal.SIGTERM)
            events = list(map(json.loads, service.stdout))
    assert {(event["key"], event["start_time"]) for event in events} == {
        ("INV2", "2024-06-08 10:00:00"),
        ("INV4", "2024-06-09 16:15:00"),
    }
    assert "INV2: New regime" in Path("solar.html").read_text()
