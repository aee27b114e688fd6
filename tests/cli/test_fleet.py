import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import eigenstream
from eigenstream import runtime
from eigenstream.cluster import archive
from eigenstream.io import ReadOptions
from eigenstream.runtime.events import pace
from eigenstream.runtime.jobs.monitoring import MonitorJob
from tests.cli.streams import command
from tests.mosquitto import Mosquitto, wait_until
from tests.programs import needs
from tests.test_fleet import N, assert_same, machines, plant

NAMES = [f"s{i}" for i in range(N)]
KEYS = ["007", "7", "=1+1", "<b>é</b>", "a,b", "pump/1"]
QUICK = ["--warmup", 100, "--relearn-after", 150]


def frame_of(keys, X):
    frame = pd.DataFrame(X.round(6), columns=NAMES)
    frame.insert(0, "unit", keys)
    seconds = pd.to_timedelta(frame.groupby("unit").cumcount(), "s")
    frame.insert(0, "time", pd.Timestamp("2024-01-01") + seconds)
    return frame


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    codes, X = machines()
    frame = frame_of(np.array(KEYS)[codes], X)
    frame.to_csv("fleet.csv", index=False)
    return frame


def events(result):
    return sorted(result.json, key=lambda event: event["id"])


def test_each_machine_has_the_events_and_scores_of_a_run_of_its_own(run, frame):
    line = ["fleet.csv", "--by", "unit", *QUICK, "--output", "all.jsonl", "--report", "all.html"]
    found = events(run("monitor", *line))
    scores = pd.read_json("all.jsonl", lines=True, dtype={"key": str})
    assert scores.key.tolist() == frame.unit.tolist()
    assert {event["kind"] for event in found} == {"alarm", "new_regime", "sensor"}

    def told(events):
        return sorted((e["start"], e["kind"], e["message"], e["peak_time"]) for e in events)

    for key in KEYS:
        frame[frame.unit == key].drop(columns="unit").to_csv("one.csv", index=False)
        alone = events(run("monitor", "one.csv", *QUICK, "--output", "one.jsonl"))
        assert told(event for event in found if event["key"] == key) == told(alone)
        expected = pd.read_json("one.jsonl", lines=True).score
        np.testing.assert_array_equal(scores.score[scores.key == key], expected)
    page = Path("all.html").read_text()
    assert "&lt;b&gt;é" in page
    assert "<b>é" not in page


def test_a_resumed_fleet_is_that_of_one_run(run, frame):
    line = ["--by", "unit", *QUICK, "--resume"]
    whole = events(run("monitor", "fleet.csv", *line, "--model", "a.npz", "--output", "a.csv"))
    latest = {}
    for stop in (1000, 2500, 4300, 4330, len(frame)):
        frame[:stop].to_csv("grows.csv", index=False)
        result = run("monitor", "grows.csv", *line, "--model", "b.npz", "--output", "b.csv")
        latest |= {event["id"]: event for event in events(result)}
    assert sorted(latest.values(), key=lambda event: event["id"]) == whole
    assert Path("a.csv").read_bytes() == Path("b.csv").read_bytes()
    assert "'=1+1" in Path("a.csv").read_text()
    for key in KEYS:
        assert_same(eigenstream.load("a.npz")[key], eigenstream.load("b.npz")[key])
    assert '"read"' not in json.dumps(eigenstream.modelfile.read_metadata("b.npz"))


def test_machines_that_read_alike_are_not_taken_for_an_overlap(run, frame):
    for key in "ab":
        frame_of([key] * 300, plant(300)).to_csv(f"{key}.csv", index=False)
    frame_of(["b"] * 400, plant(400, 5))[300:].to_csv("c.csv", index=False)
    pd.concat([pd.read_csv("b.csv")[100:], pd.read_csv("c.csv")]).to_csv("c.csv", index=False)
    run("track", "a.csv", "b.csv", "c.csv", "--by", "unit", "--model", "m.npz")
    fleet = eigenstream.load("m.npz")
    assert [fleet[key].n_samples_seen_ for key in fleet] == [300, 400]


@pytest.mark.parametrize("has_units", [True, False])
def test_a_new_machine_is_watched_from_its_first_row(run, frame, has_units):
    healthy = frame_of(np.arange(900) % 30, plant(900, 50))
    (healthy if has_units else healthy.drop(columns="unit")).to_csv("good.csv", index=False)
    X = plant(40)
    X[1::2, 3] += 9
    frame_of(["well", "ill"] * 20, X).to_csv("new.csv", index=False)
    (event,) = events(run("monitor", "new.csv", "--by", "unit", "--baseline", "good.csv"))
    assert (event["key"], event["start"], event["channels"][0]) == ("ill", 0, "s3")


def test_the_step_from_one_baseline_machine_to_the_next_is_not_learnt(run, frame):
    units = np.arange(1200) % 20
    X = plant(1200, 50) + 30 * np.random.default_rng(0).normal(size=(20, N))[units]
    frame_of(units, X).to_csv("good.csv", index=False)
    frame[:1].to_csv("new.csv", index=False)
    run("monitor", "new.csv", "--by", "unit", "--baseline", "good.csv", "--model", "m.npz")
    assert eigenstream.load("m.npz").model.state.channels.record.max() < 10


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("monitor fleet.csv", "Add --by unit"),
        ("track fleet.csv", "or --exclude unit"),
        ("export fleet.npz --to out", "a device runs one model"),
        ("monitor fleet.csv --engine dask", "needs --by"),
        ("track fleet.csv --by unit --method streamingpca", "Choose ISVD"),
        ("monitor blank.csv --by unit", "data row 3: --by unit is empty"),
        ("monitor blank.csv --model fleet.npz --resume", "holds a fleet"),
        ("track fleet.csv --by unit --model fleet.npz --resume", "holds a monitor"),
        ("monitor fleet.csv --by unit --model one.npz --resume", "holds one model"),
        ("monitor fleet.csv --by unit --baseline fleet.npz", "a baseline is one monitor"),
    ],
)
def test_refusals(run, frame, line, cause):
    frame.assign(unit=frame.unit.where(frame.index != 2)).to_csv("blank.csv", index=False)
    eigenstream.Fleet(eigenstream.Monitor()).save("fleet.npz")
    eigenstream.Monitor().save("one.npz")
    result = run(*line.split())
    assert result.status == 2
    assert cause in result.err


def test_a_fleet_of_trackers(run, frame):
    line = ["--by", "unit", "-k", 2, "--model", "m.npz", "--json", "--output", "o.parquet"]
    summary = json.loads(run("track", "fleet.csv", *line, "--report", "r.html").out)
    own = frame.unit == "007"
    lone = eigenstream.ISVD(2, missing="fill", random_state=0)
    energies = lone.fill_and_learn(frame[own][NAMES], scores=False).residual_energy
    assert_same(eigenstream.load("m.npz")["007"], lone)
    np.testing.assert_array_equal(pd.read_parquet("o.parquet").residual_energy[own], energies)
    means = {entry["key"]: entry["mean_residual_energy"] for entry in summary["machines"]}
    assert means["007"] == pytest.approx(energies.mean())


def test_a_long_table_gives_the_wide_ones_events(run, frame):
    frame = frame.fillna(0)
    frame.to_csv("wide.csv", index=False)
    frame.melt(["time", "unit"], var_name="tag").to_csv("long.csv", index=False)
    wide, long = (
        events(run("monitor", name, "--by", "unit", *QUICK)) for name in ("wide.csv", "long.csv")
    )
    assert wide == long != []


def test_dask_gives_the_serial_events_and_model(run, frame):
    distributed = pytest.importorskip("distributed")
    frame[:3000].to_csv("1.csv", index=False)
    frame[2000:].to_csv("2.csv", index=False)
    line = ["monitor", "1.csv", "2.csv", "--by", "unit", *QUICK, "--report", "r.html", "--model"]
    serial = run(*line, "a.npz")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    with distributed.LocalCluster(n_workers=2, protocol="tcp", **local) as cluster:
        shared = run(*line, "b.npz", "--engine", "dask", "--scheduler", cluster.scheduler_address)
    assert events(shared) == events(serial)
    first, second = eigenstream.load("a.npz"), eigenstream.load("b.npz")
    assert list(first) == list(second)
    for key in KEYS:
        assert_same(first[key], second[key])
    assert "already learnt" in run(*line, "b.npz", "--resume").err
    assert eigenstream.load("b.npz").n_samples_seen_ == len(frame)


@pytest.mark.parametrize("layout", ["files", "row groups", "a machine that comes late"])
def test_dask_workers_read_only_their_own_machines(run, frame, monkeypatch, layout):
    distributed = pytest.importorskip("distributed")
    groups = [own for _, own in frame.groupby("unit")]
    halves = [own[:300] for own in groups] + [own[300:] for own in groups]
    if layout == "row groups":
        files, tables = (
            ["all.parquet"],
            [pa.Table.from_pandas(own, preserve_index=False) for own in halves],
        )
        with pq.ParquetWriter(files[0], tables[0].schema) as writer:
            for own in tables:
                writer.write_table(own)
    else:
        if layout != "files":  # past the first block, by which a text file is judged
            monkeypatch.setattr("eigenstream.cluster.archive._start", first_key_only)
            late = halves.pop(len(groups))
            halves[-1] = pd.concat([halves[-1], late])
        files = [f"{number}.csv" for number in range(len(halves))]
        for name, own in zip(files, halves, strict=False):
            own.to_csv(name, index=False)
    line = ["monitor", *files, "--by", "unit", *QUICK, "--model"]
    serial, read = run(*line, "a.npz"), []
    learn = MonitorJob.learn
    monkeypatch.setattr(
        MonitorJob, "learn", lambda job, rows: read.append(len(rows)) or learn(job, rows)
    )
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, protocol="tcp", **local
    ) as cluster:
        shared = run(*line, "b.npz", "--engine", "dask", "--scheduler", cluster.scheduler_address)
    assert events(shared) == events(serial) != []
    assert sum(read) == len(frame) * (3 if "late" in layout else 1)
    assert run(*line, "b.npz", "--resume").status == 0
    first, second = eigenstream.load("a.npz"), eigenstream.load("b.npz")
    assert list(first) == list(second)
    for key in KEYS:
        assert_same(first[key], second[key])


def first_key_only(path, reading):
    return [archive._Piece(path, None, 1, [pd.read_csv(path, dtype=str).unit[0]])]


def test_one_machines_silence_is_told_while_the_others_go_on(frame, monkeypatch):
    monkeypatch.setattr(pace, "UNKNOWN_SECONDS", 0.5)
    monkeypatch.setattr(pace, "LEAST_SECONDS", 0.5)
    os.mkfifo("pumps")
    options, told = runtime.MonitorOptions(sources=["pumps"], reading=ReadOptions(by="unit")), []
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(runtime.monitor, options, runtime.Hooks(on_event=told.append))
        with open("pumps", "w", buffering=1) as pumps:
            pumps.write("unit,a,b\nquiet,1.5,2.5\n,1.1,2.1\n")

            def is_told():
                pumps.write("busy,1.2,2.2\n")
                return any(event["key"] == "quiet" for event in told)

            wait_until(is_told, 90)
        assert done.result().account.malformed == 1
    assert {event["kind"] for event in told if event["key"] == "quiet"} == {"silence"}


@needs("mosquitto", "mosquitto")
def test_a_live_fleet_killed_in_mid_stream_misses_nothing(frame, tmp_path):
    X = {"a": plant(300, 1), "b": plant(300, 2)}
    X["b"][250:, 1] += 20

    def publish(rows):
        for key, own in X.items():
            records = [dict(zip(NAMES, row, strict=True)) for row in own[rows].tolist()]
            broker.publish(f"pumps/{key}", list(map(json.dumps, records)))

    def wait_for(count):
        path = Path("m.npz")
        wait_until(lambda: path.exists() and eigenstream.load(path).n_samples_seen_ >= count, 90)

    with Mosquitto(tmp_path) as broker:
        line = ["monitor", f"{broker.url}/pumps/+", "--by", "topic", *QUICK, "--model", "m.npz"]
        line += ["--resume", "--checkpoint-every", 0.1, "--report", "r.html"]
        with command(*line) as process:
            broker.wait_for_subscriber("pumps/+")
            publish(slice(150))
            wait_for(100)
            process.kill()
        publish(slice(150, None))
        with command(*line) as process:
            wait_for(600)
            process.send_signal(signal.SIGTERM)
            out, _ = process.communicate()
    last = json.loads(out.splitlines()[-1])
    assert (last["key"], last["start"], last["open"]) == ("b", 250, True)
    for key, own in X.items():
        lone = eigenstream.Monitor(warmup=100, relearn_after=150)
        lone.process(own)
        assert_same(eigenstream.load("m.npz")[key], lone)
    assert "s1 high" in Path("r.html").read_text()
