import json
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eigenstream
from eigenstream.datasets import make_spiked
from eigenstream.metrics import subspace_error
from tests.mpi import mpiexec

JOBS = Path(__file__).with_name("mpi_jobs.py")


def wide(dtype=float, n_samples=150, n_features=4600):
    X, _ = make_spiked(
        n_samples, n_features, 3, variances=[90, 30, 10], dtype=dtype, random_state=0
    )
    return X


def run_job(n_ranks, job, folder):
    result = mpiexec(n_ranks, JOBS, job, folder)
    assert result.returncode == 0, result.stderr


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shares")
    np.save(folder / "real.npy", wide() + 100)
    np.save(folder / "complex.npy", wide(complex))
    np.save(folder / "drifting.npy", wide() * np.geomspace(1e-3, 1e3, 4600))
    run_job(4, "shares", folder)
    return folder


@pytest.mark.parametrize("name", ["real", "complex", "drifting"])
@pytest.mark.parametrize("kind", ["one-pass", "replayed"])
def test_the_model_does_not_depend_on_how_the_work_is_shared(fitted, name, kind):
    one, *others = (eigenstream.load(fitted / f"{name}-{kind}-{n}.npz") for n in (1, 2, 3, 4))
    for model in others:
        assert_allclose(model.components_, one.components_, atol=1e-10)
        assert_allclose(model.explained_variance_, one.explained_variance_, rtol=1e-10)
        assert_allclose(model.mean_, one.mean_, rtol=1e-12)
        assert model.n_samples_seen_ == 150


@pytest.mark.parametrize(("kind", "tolerance"), [("replayed", 0.003), ("one-pass", 0.15)])
@pytest.mark.parametrize("name", ["real", "complex"])
def test_it_agrees_with_batch_pca(fitted, name, kind, tolerance):
    X = np.load(fitted / f"{name}.npy")
    mean = X.mean(axis=0) * (name == "real")
    _, values, rows = np.linalg.svd(X - mean, full_matrices=False)
    model = eigenstream.load(fitted / f"{name}-{kind}-4.npz")
    assert subspace_error(rows[:3], model.components_) < tolerance
    assert_allclose(model.explained_variance_ratio_, values[:3] ** 2 / (values @ values), tolerance)
    assert_allclose(model.mean_, mean, atol=1e-10)


def test_standardizing_and_forgetting_agree_with_the_one_process_estimator(fitted):
    X = np.load(fitted / "drifting.npy")
    serial = eigenstream.StreamingPCA(3, forgetting_factor=0.995, standardize=True).fit(X)
    model = eigenstream.load(fitted / "drifting-replayed-3.npz")
    assert subspace_error(serial.components_, model.components_) < 0.05
    assert_allclose(model.scale_, serial.scale_, rtol=0.02)
    assert_allclose(model.explained_variance_, serial.explained_variance_, rtol=0.05)


def test_the_model_goes_on_learning_in_one_process(fitted):
    X = np.load(fitted / "real.npy")
    model = eigenstream.load(fitted / "real-replayed-2.npz")
    before = model.components_
    assert subspace_error(before, model.partial_fit(X).components_) < 0.01
    assert model.n_samples_seen_ == 300


def test_ranks_run_the_update_of_the_wireless_simulation():
    program = """
import numpy as np
from mpi4py.MPI import COMM_WORLD
from eigenstream import metrics, network
from eigenstream.cluster.mpi import MPITracker

X, init = np.split(np.random.default_rng(0).standard_normal((102, 64)), [100])
mine = [slice(0, 20), slice(20, 64)][COMM_WORLD.rank]
tracker = MPITracker(2, n_spare=0, block_size=3, init=init[:, mine])
model = tracker.partial_fit(X[:, mine]).gather()
if model is not None:
    radio = network.simulate(X, network.Layout.grid(64), n_components=2, init=init)
    print(metrics.subspace_error(radio.basis_, model.components_))
"""
    assert float(mpiexec(2, "-c", program).stdout) < 1e-10


def test_a_blocks_sum_overlaps_the_arrival_of_the_next(tmp_path):
    run_job(2, "overlap", tmp_path)


def test_an_error_on_one_rank_is_raised_on_all(tmp_path):
    run_job(3, "errors", tmp_path)
    expected = {
        "early gap": "nan at row 0, column 7",
        "late gap": "nan at row 199, column 7",
        "first call": "needs rows and columns",
        "own error": "unplugged",
        "last moment": "division by zero",
        "a row short": "same number of samples",
        "blocks short": "same number of samples",
        "flat start": "does not span",
        "other setting": "n_components must be the same",
    }
    for case, message in expected.items():
        for rank in range(3):
            assert message in (tmp_path / f"{case}-{rank}.txt").read_text(), (case, rank)
    assert (tmp_path / "late gap-2.txt").read_text().startswith("Rank 1: ")


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("uncaught", "unplugged"),
        ("exits", "stopped before the others"),
        ("before_the_tracker", "absent.npy"),
        ("killed", "signaled with Killed"),
    ],
)
def test_a_rank_that_stops_ends_the_job(job, message, tmp_path):
    start = time.monotonic()
    result = mpiexec(2, JOBS, job, tmp_path, timeout=60)
    assert result.returncode != 0 or job == "killed"  # this launcher's status ignores signals
    assert message in result.stderr
    assert time.monotonic() - start < 60, "only the launcher's time limit ended it"


def test_the_manuals_program_runs_and_opens_no_port(tmp_path):
    page = (JOBS.parents[2] / "docs" / "engines.md").read_text(encoding="utf-8")
    program = page.partition("```py\n")[2].partition("```")[0]
    program += """
import psutil
rank = psutil.Process()
assert not rank.net_connections("inet") + rank.parent().net_connections("inet")
"""
    result = mpiexec(2, "-c", program, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert eigenstream.load(tmp_path / "wide.npz").components_.shape == (10, 2100)


def track(n_ranks, *arguments, folder):
    return mpiexec(n_ranks, "-m", "eigenstream", "track", "--engine", "mpi", *arguments, cwd=folder)


def test_the_command_writes_an_ordinary_model_and_speaks_once(tmp_path):
    X = wide(np.float32, 300, 101)
    np.save(tmp_path / "wide.npy", X)
    arguments = "wide.npy", "-k", 3, "--exclude", 2, "--model", "m.npz", "--json"
    result = track(3, *arguments, folder=tmp_path)
    assert result.returncode == 0, result.stderr
    serial = eigenstream.StreamingPCA(3).fit(np.delete(X, 1, axis=1))
    printed = json.loads(result.stdout)
    assert (printed["n_samples"], printed["columns"][:2]) == (300, ["1", "3"])
    assert_allclose(printed["explained_variance"], serial.explained_variance_, rtol=1e-4)
    cosines = eigenstream.load(tmp_path / "m.npz").components_ @ serial.components_.T
    assert_allclose(np.abs(cosines), np.eye(3), atol=1e-4)


def test_a_few_columns_with_no_clear_order_come_out_exactly(tmp_path):
    X = np.asfortranarray(np.random.default_rng(0).integers(0, 9, (70, 3)))
    np.save(tmp_path / "few.npy", X)
    program = "from eigenstream.cluster.mpi import track_file\n"
    program += "if found := track_file('few.npy'): found[0].save('m')"
    result = mpiexec(4, "-c", program, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    variances = np.linalg.eigvalsh(np.cov(X.T))[:0:-1]
    assert_allclose(eigenstream.load(tmp_path / "m").explained_variance_, variances)


def test_the_command_names_a_gap_in_another_ranks_columns(tmp_path):
    X = wide(float, 100, 30)
    X[70, 29] = np.nan
    np.save(tmp_path / "wide.npy", X)
    result = track(2, "wide.npy", "--model", "m.npz", folder=tmp_path)
    assert result.returncode == 2
    assert result.stderr.count("row 70, column 29") == 1
    assert not (tmp_path / "m.npz").exists()
