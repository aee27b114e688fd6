import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import eigenstream
from eigenstream import ISVD, PAST, Fleet, Monitor, Oja, StreamingPCA, modelfile
from eigenstream import fleet as module
from eigenstream.trackers import per_sample

N = 5


def plant(rows, seed=0):
    mixing = np.random.default_rng(0).normal(size=(2, N))
    rng = np.random.default_rng(seed + 1)
    return rng.normal(size=(rows, 2)) @ mixing + 0.1 * rng.normal(size=(rows, N))


def machines(count=6, rows=900, seed=0):
    """Interleaved machines, with faults, new regimes, dead sensors and gaps."""
    rng = np.random.default_rng(seed)
    keys = rng.permutation(np.repeat(np.arange(count), rows))
    X = np.empty((len(keys), N))
    for key in range(count):
        own = plant(rows, seed + key)
        start = rng.integers(rows // 3, rows // 2)
        own[start : start + rng.choice([20, rows]), key % N] += [0, 8, 30][key % 3]
        own[rows - 200 : rows - 200 + 80 * (key % 4), 2] = np.nan
        own[rng.random(own.shape) < 0.005] = np.nan
        X[keys == key] = own
    return keys, X


def monitor(**more):
    return Monitor(warmup=100, relearn_after=150, **more)


def assert_same(first, second):
    ours, theirs = first.state.arrays(), second.state.arrays()
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name)


@pytest.mark.parametrize(
    ("seed", "is_trained", "more"),
    [(0, False, {}), (1, True, {}), (2, True, {"n_components": 1, "dtype": "float32"})],
)
def test_each_key_equals_a_lone_monitor(seed, is_trained, more, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "PIECE_SIZE", 1000)
    keys, X = machines(seed=seed)
    model = monitor(**more).fit(plant(500, 99)) if is_trained else monitor(**more)
    fleet, results = Fleet(model), []
    cuts = np.sort(np.random.default_rng(seed).integers(len(X), size=6))
    for part in np.split(np.arange(len(X)), [0, 1, *cuts]):
        results.append(fleet.process(keys[part], X[part]))
        fleet.save(tmp_path / "fleet.npz")
        fleet = pickle.loads(pickle.dumps(eigenstream.load(tmp_path / "fleet.npz")))
    events = [event for result in results for event in result.events]
    assert {event.kind for event in events} == {"alarm", "new_regime", "sensor"}
    assert fleet.open_events
    for key in fleet:
        lone, own = deepcopy(model), keys == int(key)
        expected = lone.process(X[own])
        for name in ("score", "limit", "alarm", "t2", "q"):
            found = np.concatenate([getattr(result, name) for result in results])
            np.testing.assert_array_equal(found[own], getattr(expected, name))
        for ours, theirs in ((events, expected.events), (fleet.open_events, lone.open_events)):
            assert [e for e in ours if e.key == key] == [replace(e, key=key) for e in theirs]
        assert_same(fleet[key], lone)
    assert Fleet(model).process(keys, X).events == events


@pytest.mark.parametrize(
    "model",
    [
        ISVD(2, missing="fill", random_state=0),
        Oja(2, missing="skip", robust=True, average=True, standardize=True, random_state=0),
        PAST(2, missing="fill", dtype="complex64", forgetting_factor=0.99, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_each_key_equals_a_lone_tracker(model):
    keys, X = machines(3, 400)
    fleet = Fleet(model).partial_fit(keys[:500], X[:500])
    energies = fleet.update(keys[500:], X[500:])
    for key in range(3):
        lone = deepcopy(model)
        expected = lone.fill_and_learn(X[keys == key], scores=False).residual_energy
        found = energies[keys[500:] == key]
        np.testing.assert_array_equal(found, expected[-len(found) :])
        assert_same(fleet[key], lone)


def test_a_baseline_learnt_for_a_fleet_is_the_same_monitor():
    keys, X = machines()
    blocks = np.array_split(X[keys == keys[0]], 3)
    lone, stacked = (
        Monitor().fit_blocks(blocks),
        Monitor()._fit_blocks([(block, None) for block in blocks], None, None, True),
    )
    np.testing.assert_equal(stacked.state.arrays(), lone.state.arrays())


def test_single_precision_widens_as_a_lone_tracker_does(monkeypatch, tmp_path):
    monkeypatch.setattr(per_sample, "SINGLE_PRECISION_SAMPLES", 100)
    X, lone = plant(300).astype(np.float32), ISVD(2, random_state=0)
    fleet = Fleet(deepcopy(lone))
    for part in np.split(X, 3):
        fleet.partial_fit(["a"] * 100, part).save(tmp_path / "fleet.npz")
        fleet = eigenstream.load(tmp_path / "fleet.npz")
        lone.partial_fit(part)
    assert lone.state.dtype == float
    assert_same(fleet["a"], lone)


def test_keys_are_text_however_they_come():
    fleet = Fleet(monitor())
    assert len(fleet) == 0
    assert "a" not in fleet
    for keys in (
        [7, "007"],
        np.array([7.0, 2.5]),
        np.array(["7", "é"]),
        pd.Series(["é", "7"], dtype="category"),
        pa.chunked_array([[7], [7]]),
        (2**70, "7"),
    ):
        fleet.process(keys, plant(2))
    assert list(fleet) == ["7", "007", "2.5", "é", str(2**70)]
    assert fleet[7].n_samples_seen_ == fleet["7"].n_samples_seen_ == 7
    with pytest.raises(KeyError):
        fleet[8]


@pytest.mark.parametrize(
    ("keys", "width", "cause"),
    [
        (["b", None], N, "Row 1 has no key"),
        ([1.0, np.nan], N, "Row 1 has no key"),
        ([1, None], N, "has no key"),
        (["b"], N, "1 keys for 2 rows"),
        ("ab", N, "is one key"),
        ([(1, 2), (1, 3)], N, "text or numbers"),
        (["b", "c"], N, "limit is 2"),
        (["a", "x" * 1001], N, "1,001 characters"),
        (["a", "b"], 3, "3 features"),
    ],
)
def test_a_refused_call_changes_nothing(keys, width, cause, monkeypatch):
    monkeypatch.setattr(module, "MAX_KEYS", 2)
    fleet = Fleet(monitor())
    fleet.process(["a"], plant(1))
    with pytest.raises(ValueError, match=cause):
        fleet.process(keys, plant(2)[:, :width])
    assert (list(fleet), fleet.n_samples_seen_) == (["a"], 1)


def test_a_refused_first_call_fixes_no_width():
    fleet = Fleet(monitor())
    with pytest.raises(ValueError, match="characters"):
        fleet.process(["x" * 1001], plant(1))
    assert not fleet.is_started


def test_other_models_and_methods_are_refused():
    with pytest.raises(ValueError, match="Choose ISVD"):
        Fleet(StreamingPCA(2)).partial_fit([1], plant(1))
    with pytest.raises(ValueError, match="by process"):
        Fleet(monitor()).partial_fit([1], plant(1))


def test_new_parameters_reach_every_key():
    X, model = plant(400), monitor()
    fleet, lone = Fleet(model), monitor()
    fleet.process(["a"] * 200, X[:200])
    lone.process(X[:200])
    fleet.set_params(model__threshold=1.0)
    expected = lone.set_params(threshold=1.0).process(X[200:])
    np.testing.assert_array_equal(fleet.process(["a"] * 200, X[200:]).limit, expected.limit)
    assert not model.is_started
    assert model.threshold == 3
    with pytest.raises(ValueError, match="warmup cannot change"):
        fleet.set_params(model__warmup=50).process(["a"], X[:1])


def test_parameters_that_need_a_state_of_another_size_are_refused():
    fleet = Fleet(eigenstream.ISVD(2)).partial_fit([1] * 50, plant(50))
    with pytest.raises(ValueError, match="does not fit what"):
        fleet.set_params(model__forgetting_factor=0.99).partial_fit([1], plant(50)[:1])


def test_new_parameters_need_no_second_copy_of_the_keys():
    fleet, X = Fleet(monitor()), plant(5000)
    fleet.process(range(5000), X)
    tracemalloc.start()
    fleet.set_params(model__threshold=1.0).process([0], X[:1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * fleet.state.stack.item_bytes / 10


def test_threads_may_share_a_fleet():
    fleet, lone, X = Fleet(monitor()), monitor(), plant(600)

    def feed(thread):
        for index, part in enumerate(np.split(X, 30)):
            fleet.process([thread] * len(part) + [f"{thread}.{index}"], [*part, X[0]])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(feed, range(4)))
    lone.process(X)
    for thread in range(4):
        assert_same(fleet[thread], lone)


def test_a_file_holds_only_the_regimes_in_use(tmp_path):
    fleet = Fleet(monitor().fit(plant(500)))
    fleet.process(range(200), plant(200))
    fleet.save(tmp_path / "fleet.npz")
    whole = sum(array.nbytes for array in fleet[0].state.arrays().values())
    assert (tmp_path / "fleet.npz").stat().st_size < 200 * whole / 3


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("keys.bank.current", lambda array: array + np.array([0, 9])),
        ("keys.used.bank.regimes.0", lambda array: array + 5),
        ("keys.channels.last", lambda array: array[:1]),
    ],
)
def test_a_damaged_file_is_refused(name, change, tmp_path):
    fleet = Fleet(monitor())
    fleet.process([1, 2], plant(2))
    saved = fleet.to_saved()
    saved.arrays[name] = change(saved.arrays[name])
    modelfile.write(tmp_path / "fleet.npz", saved)
    with pytest.raises(modelfile.ModelFileError):
        eigenstream.load(tmp_path / "fleet.npz")


def test_saving_copies_only_a_small_part_at_a_time(tmp_path):
    fleet = Fleet(Monitor(warmup=100).fit(plant(300)))
    fleet.process(np.arange(5000), plant(5000))
    tracemalloc.start()
    try:
        fleet.save(tmp_path / "fleet.npz")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (tmp_path / "fleet.npz").stat().st_size / 2
