"""A run that is broken off at random points ends as an unbroken one does."""

import multiprocessing
import os
import random
import resource
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eigenstream
from eigenstream import modelfile
from eigenstream.cli import main
from eigenstream.io.readers import delimited
from tests.cli.streams import csv_text, faulty, write_csv
from tests.cli.test_broker import messages
from tests.mosquitto import Mosquitto, wait_until
from tests.programs import needs

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [__name__, "eigenstream.runtime.jobs.monitoring", "eigenstream.report.summary"]
)
#: The calls that change a file or tell the broker something.
CHANGES = {"replace", "fsync", "truncate", "unlink", "send", "sendall", "executemany"}
FAULTS = ["kill", "kill", "stop", "full disk", "kill in mid-write"]


def suffer(folder, line, fault, point):
    """Run the command in this process, until a fault at ``point``, from 0 to 1."""
    os.chdir(folder)
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    countdown = int(point * 40)

    def count_changes(frame, event, function):
        nonlocal countdown
        if event == "c_return" and function.__name__ in CHANGES:
            countdown -= 1
            if countdown == -1:
                os.kill(os.getpid(), signal.SIGKILL if fault == "kill" else signal.SIGHUP)

    if fault in ("kill", "stop"):
        sys.setprofile(count_changes)
    elif fault is not None:
        largest = max((path.stat().st_size for path in Path().glob("out*")), default=0)
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest + int(point * 90_000),) * 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if fault == "kill in mid-write":
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    delimited.CHUNK_BYTES = 20_000
    sys.modules["eigenstream.io.readers.lines"].CHUNK_BYTES = 20_000
    sys.exit(main([*line, "--model", "m.npz", "--resume"]))


def start(folder, line, fault=None, point=0):
    process = PROCESSES.Process(target=suffer, args=(folder, line, fault, point), daemon=True)
    process.start()
    return process


def finish(process):
    process.join(90)
    assert process.exitcode in (0, 2, 128 + signal.SIGHUP, -1, -signal.SIGKILL, -signal.SIGXFSZ)
    return process.exitcode


def assert_same(broken, unbroken, table):
    expected = pd.read_csv(unbroken / table)
    pd.testing.assert_frame_equal(pd.read_csv(broken / table), expected, rtol=1e-7)
    found, wanted = (modelfile.read(folder / "m.npz") for folder in (broken, unbroken))
    assert found.details == wanted.details
    for name, array in wanted.arrays.items():
        np.testing.assert_allclose(found.arrays[name], array, rtol=1e-7, atol=1e-9, err_msg=name)
    histories = (saved.metadata["position"]["histories"].values() for saved in (found, wanted))
    first, second = ([e["start"] for own in each for e in own["events"]] for each in histories)
    assert first == second


@pytest.mark.parametrize(
    ("seed", "line"),
    list(
        enumerate(
            [
                "monitor log*.csv --output out.csv",
                "monitor log*.csv --window 3 --hop 2 --output out.csv.gz",
                "track log*.csv --method past --filled out.csv",
            ]
        )
    ),
)
def test_files_that_grow_and_overlap(tmp_path, seed, line):
    chance, line = random.Random(seed), line.split()
    X = faulty(6000, 4000, 4040)
    X[50::97, 1] = np.nan
    unbroken, folder = tmp_path / "unbroken", tmp_path / "broken"
    unbroken.mkdir()
    folder.mkdir()
    write_csv(unbroken / "log.csv", X)
    assert finish(start(unbroken, line)) == 0

    write_csv(folder / "log1.csv", X[:2500])
    text, statuses = csv_text(X[2000:], first=2000), []
    for turn, end in enumerate(sorted(chance.sample(range(9000, len(text)), 10))):
        (folder / "log2.csv").write_text(text[:end])
        every = ["--checkpoint-every", chance.choice(["0", "0", "30"])]
        statuses.append(finish(start(folder, line + every, chance.choice(FAULTS), chance.random())))
        folder = folder.rename(tmp_path / f"moved{turn}")
    (folder / "log2.csv").write_text(text)
    assert finish(start(folder, line)) == 0
    assert sum(map(bool, statuses)) >= 3, "too few runs were broken off to show anything"
    assert_same(folder, unbroken, line[-1])


@needs("mosquitto", "mosquitto")
@pytest.mark.parametrize(("seed", "table"), [(0, "out.csv"), (1, "out.csv.gz")])
def test_a_topic_whose_broker_comes_and_goes(tmp_path, seed, table):
    chance, X = random.Random(seed), faulty(2400, 1500, 1540)
    unbroken, folder = tmp_path / "unbroken", tmp_path / "broken"
    unbroken.mkdir()
    folder.mkdir()
    write_csv(unbroken / "log.csv", X)
    assert finish(start(unbroken, ["monitor", "log.csv", "--output", table])) == 0

    def saved():
        return (
            eigenstream.load(folder / "m.npz").n_samples_seen_ if (folder / "m.npz").exists() else 0
        )

    with Mosquitto(tmp_path, "allow_anonymous true", "max_queued_messages 0") as broker:
        line = ["monitor", f"{broker.url}/pump", "--output", table, "--checkpoint-every"]
        *parts, last = np.split(np.array(messages(X)), 8)
        for turn, part in enumerate(parts):
            fault = chance.choice([*FAULTS, "outage", "outage"]) if turn else "outage"
            every = chance.choice(["0", "30"])
            process = start(
                folder, [*line, every], None if fault == "outage" else fault, chance.random()
            )
            broker.wait_for_subscriber("pump")
            broker.publish("pump", part.tolist())
            process.join(0.6 + chance.random())
            if fault == "outage":
                broker.stop()
                process.terminate()
                process.join()
                broker.start()
            process.kill()
            process.join()
        process = start(folder, [*line, "0"])
        broker.publish("pump", last.tolist())
        wait_until(lambda: saved() >= len(X), 60)
        process.terminate()
        assert finish(process) == 0
    assert_same(folder, unbroken, table)
