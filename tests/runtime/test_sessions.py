"""A model that has moved keeps its session, and no other model takes it."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

from eigenstream import modelfile, runtime
from eigenstream.io import ReadOptions
from tests.mosquitto import wait_until
from tests.programs import needs

pytestmark = needs("mosquitto", "mosquitto")


def send(broker, *flows):
    broker.publish(
        "pump", [json.dumps({"time": f"12:0{flow}", "flow": flow + 0.5}) for flow in flows]
    )


def learn(broker, folder, flow, client_id=None):
    """Run until a new reading is learnt. Give the model's count, and what was said."""
    Path(folder).mkdir(exist_ok=True)
    said, stop, before = [], Event(), broker.subscriptions("pump")
    options = runtime.TrackOptions(
        sources=[f"{broker.url}/pump"],
        reading=ReadOptions(client_id=client_id),
        model=f"{folder}/m.npz",
        resume=True,
        output=(table := Path(folder, "s.jsonl")),
    )
    hooks = runtime.Hooks(notify=said.append, stop=stop)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(runtime.track, options, hooks)
        try:
            wait_until(lambda: broker.subscriptions("pump") > before)
            send(broker, flow)
            wait_until(lambda: table.exists() and f"12:0{flow}" in table.read_text())
        finally:
            stop.set()
        return running.result().model.n_samples_seen_, " ".join(said)


def test_a_copy_leaves_the_originals_messages_alone(broker):
    learn(broker, "plant", 1)
    send(broker, 2, 3)
    Path("trial").mkdir()
    shutil.copy("plant/m.npz", "trial")
    count, said = learn(broker, "trial", 4)
    assert (count, "is a copy" in said) == (2, True)
    assert learn(broker, "plant", 5)[0] == 5
    assert learn(broker, "trial", 6) == (4, "Left out 'time': a time column.")


def test_a_copy_takes_over_when_given_the_sessions_name(broker):
    learn(broker, "plant", 1)
    send(broker, 2, 3)
    name = modelfile.read_metadata("plant/m.npz")["position"]["source"]["name"]
    Path("new").mkdir()
    shutil.copy("plant/m.npz", "new")
    assert learn(broker, "new", 4, name)[0] == 4


def test_a_folder_that_moved_keeps_its_messages_though_another_takes_its_place(broker):
    learn(broker, "plant", 1)
    send(broker, 2, 3)
    Path("plant").rename("moved")
    assert learn(broker, "plant", 4)[0] == 1
    assert learn(broker, "moved", 5)[0] == 5
    Path("moved/.m.npz.sqlite").unlink()
    send(broker, 6)
    assert learn(broker, "moved", 7)[0] == 7
