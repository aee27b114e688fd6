"""The Dask engine, on a real cluster of processes on loopback."""

import os
import socket

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.decomposition import PCA

from eigenstream import StreamingPCA
from eigenstream.cluster import dask as engine
from eigenstream.datasets import make_spiked
from eigenstream.metrics import subspace_error

X = make_spiked(3000, 12, 3, variances=[9, 4, 1], random_state=0)[0]
X += np.linspace(100, 101, len(X))[:, None]


@pytest.fixture(scope="module")
def client():
    with engine.connect(max_workers=2) as client:
        yield client


def assert_equals_serial(model, data=X):
    serial = clone(model).fit(data)
    assert model.n_samples_seen_ == serial.n_samples_seen_
    assert_allclose(model.mean_, serial.mean_, 1e-12)
    assert_allclose(model.explained_variance_, serial.explained_variance_, 1e-9)
    assert_allclose(abs(model.components_), abs(serial.components_), atol=1e-9)


@pytest.mark.parametrize("keywords", [{}, {"forgetting_factor": 0.998, "standardize": True}])
def test_an_array_gives_the_serial_model(client, keywords):
    chunks = (1, 0, 999, 300, 300, 200, 1200), (5, 7)
    model = StreamingPCA(3, **keywords)
    assert_equals_serial(engine.fit(model, da.from_array(X, chunks=chunks), client))
    assert not hasattr(model, "mean_")


def test_a_filtered_frame_gives_the_serial_model_and_its_names(client):
    frame = pd.DataFrame(X, columns=list("abcdefghijkl"))
    lazy = dd.from_pandas(frame, npartitions=9)
    model = engine.fit(StreamingPCA(0.9), lazy[lazy.a > 100.5], client)
    assert_equals_serial(model, frame[frame.a > 100.5])
    assert list(model.feature_names_in_) == list(frame)


def test_wide_data_is_as_accurate_as_serial_without_a_client():
    wide = make_spiked(2400, 800, 40, variances=1 / np.arange(1, 41), random_state=0)[0]
    with dask.config.set(scheduler="threads"):
        model = engine.fit(StreamingPCA(5), da.from_array(wide, chunks=(400, -1)))
    best = PCA(5, svd_solver="covariance_eigh").fit(wide)
    assert subspace_error(best.components_, model.components_) < 0.02
    serial = clone(model).fit(wide)
    assert model.transform(wide).var(axis=0).sum() > 0.9999 * serial.transform(wide).var(0).sum()


def test_files_give_the_serial_model_and_their_summaries(client, tmp_path):
    def read(path):
        rows = np.load(path)
        if len(rows):
            yield from np.array_split(rows, 3)
        return len(rows)

    parts = np.split(X, [0, 700, 900, 1000, 2000])
    paths = [tmp_path / f"{index}.npy" for index in range(len(parts))]
    for path, part in zip(paths, parts, strict=True):
        np.save(path, part)
    model = StreamingPCA(3, forgetting_factor=0.999)
    fitted, summaries = engine.fit_files(model, paths, read, client.scheduler.address)
    assert_equals_serial(fitted)
    assert summaries == [len(part) for part in parts]


def test_a_bad_sample_is_reported_with_its_partition(client):
    spoilt = X.copy()
    spoilt[1005, 2] = np.nan
    with pytest.raises(ValueError, match="Partition 1: X contains NaN at row 5, column 2"):
        engine.fit(StreamingPCA(3), da.from_array(spoilt, chunks=(1000, -1)), client)


def test_the_local_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    sockets = [item for process in processes for item in process.net_connections()]
    assert {item.laddr.ip for item in sockets if item.status == "LISTEN"} == {"127.0.0.1"}


def test_a_worker_lost_midway_changes_nothing(client, tmp_path):
    def partition(index):
        """The worker that meets its fourth partition first dies, with the models that it holds."""
        with open(tmp_path / f"{os.getpid()}.log", "a") as log:
            log.write(".")
            is_fourth = log.tell() == 4
        if is_fourth:
            try:
                (tmp_path / "died").touch(exist_ok=False)
            except FileExistsError:
                pass
            else:
                os._exit(1)
        return X[250 * index : 250 * (index + 1)]

    blocks = [da.from_delayed(dask.delayed(partition)(j), (250, 12), float) for j in range(12)]
    model = engine.fit(StreamingPCA(3, forgetting_factor=0.999), da.vstack(blocks), client)
    assert (tmp_path / "died").exists()
    assert_equals_serial(model)


def test_an_absent_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(engine, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ValueError, match=f"No Dask scheduler answers at '{address}'"):
            engine.fit_files(StreamingPCA(1), ["a"], print, address)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (PCA(), da.ones((4, 2)), "Use StreamingPCA"),
        (StreamingPCA(1), X, "call model.fit"),
        (StreamingPCA(1), da.ones(4), "2-D"),
        (StreamingPCA(1), da.ones((0, 2)), "no sample"),
    ],
)
def test_what_cannot_be_fitted_is_refused(model, data, message):
    with pytest.raises(ValueError, match=message):
        engine.fit(model, data)


@pytest.mark.parametrize("share", [0.1, 0.3])
def test_short_partitions_with_gaps_agree_with_the_serial_model(share):
    X, _ = make_spiked(10_000, 20, 3, variances=[9, 4, 1], noise_variance=0.01, random_state=0)
    X[np.random.default_rng(0).random(X.shape) < share] = X[:3000, 0] = X[77] = np.nan
    model = StreamingPCA(3, missing="fill")
    with dask.config.set(scheduler="synchronous"):
        merged = engine.fit(model, da.from_array(X + 50, chunks=(200, 20)))
    assert merged.n_samples_seen_ == model.fit(X + 50).n_samples_seen_
    # A variance from 10,000 samples has a standard error of 1.4%.
    np.testing.assert_allclose(merged.explained_variance_, model.explained_variance_, rtol=0.014)
    assert subspace_error(model.components_, merged.components_) < 0.015
