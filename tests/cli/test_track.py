import io

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

import eigenstream
from eigenstream.datasets import PLANT, make_spiked
from eigenstream.metrics import subspace_error
from tests.cli.streams import NAMES, command, csv_text, readings, time_of, write_csv
from tests.mpi import mpiexec


def test_auto_chooses_the_number_of_components(run):
    (result,) = run("track", write_csv("a.csv", readings(2000)), "-k", "auto", "--json").json
    assert len(result["components"]) == 2
    assert "or auto" in run("track", "a.csv", "-k", "many").err


def test_a_file_gives_batch_pca_and_its_scores(run):
    X = readings(500)
    options = ["-k", 2, "--json", "--model", "m.npz", "--output", "scores.csv"]
    (result,) = run("track", write_csv("a.csv", X), *options).json
    batch = PCA(2).fit(X)
    assert (result["n_samples"], result["columns"]) == (500, NAMES)
    assert "time" in result["left_out"]
    np.testing.assert_allclose(result["explained_variance"], batch.explained_variance_, rtol=3e-3)
    assert subspace_error(batch.components_, np.array(result["components"])) < 1e-8

    scores = pd.read_csv("scores.csv")
    assert list(scores) == ["time", "pc1", "pc2", "residual_energy"]
    assert scores["time"].tolist() == [time_of(row) for row in range(500)]
    np.testing.assert_allclose(abs(scores[["pc1", "pc2"]]), abs(batch.transform(X)), atol=1e-8)
    residual = X - batch.inverse_transform(batch.transform(X))
    np.testing.assert_allclose(scores["residual_energy"], (residual**2).sum(axis=1), atol=1e-8)
    assert list(eigenstream.load("m.npz").feature_names_in_) == NAMES


def test_the_plant_record_is_read_whole(run):
    (result,) = run("track", PLANT.path, "--standardize", "--json").json
    assert (result["n_samples"], np.shape(result["components"])) == (3169, (5, 108))
    assert sum(result["text_cells"].values()) == 498


def test_a_column_that_swamps_the_rest_is_named(run):
    write_csv("a.csv", readings(200) * [1, 1, 1000, 1, 1, 1])
    _, out, err = run("track", "a.csv")
    assert "100.0%    100.0%  speed +1.00" in out
    assert "in speed alone" in err
    assert "in speed alone" in run("track", "a.csv", "--method", "isvd").err
    assert "--standardize" not in run("track", "a.csv", "--standardize").err
    assert "--standardize" not in run("track", write_csv("b.csv", readings(200))).err


def test_constant_readings_are_called_so(run):
    assert "No channel varies" in run("track", write_csv("a.csv", np.ones((9, 6)))).err


@pytest.mark.parametrize("method", eigenstream.METHODS)
def test_every_method_finds_its_subspace_and_repeats(run, method):
    X, basis = make_spiked(3000, 6, 3, random_state=0)
    np.save("a.npy", X)
    (first,), (second,) = (
        run("track", "a.npy", "-k", 3, "--method", method, "--json").json for _ in "12"
    )
    assert first == second
    if first["subspace"] == "minor":
        basis = np.linalg.svd(basis)[2][3:]
    assert subspace_error(basis, np.array(first["components"])) < 0.1


def test_a_minor_subspace_shows_the_law_that_ties_channels(run):
    X = np.random.default_rng(0).normal(size=(3000, 3))
    X[:, 2] = X[:, 0] + X[:, 1]
    write_csv("a.csv", X, ["in1", "in2", "out"])
    status, out, _ = run(
        "track", "a.csv", "-k", 1, "--method", "oja", "--minor", "--report", "r.html"
    )
    assert (status, out.count("0.58"), "Minor component" in out) == (0, 3, True)
    assert 0 <= float(out.split("along them is ")[1].split()[0].rstrip(".")) < 1e-4


def test_a_minor_subspace_is_exact_by_default(run):
    X = np.random.default_rng(0).normal(size=(500, 3)).cumsum(axis=0)
    write_csv("a.csv", X, ["a", "b", "c"])
    (result,) = run("track", "a.csv", "-k", 1, "--minor", "--json").json
    assert (result["method"], result["explained_variance"]) == ("StreamingPCA", None)
    assert result["noise_variance"] == pytest.approx(np.linalg.eigvalsh(np.cov(X.T))[0], rel=1e-4)


def test_the_printed_share_is_what_the_components_hold(run):
    X = np.random.default_rng(0).normal(size=(3000, 3)).cumsum(axis=0)
    write_csv("a.csv", X, ["a", "b", "c"])
    options = ["-k", 1, "--method", "grouse", "--set", "alpha=0.2", "--json"]
    (result,) = run("track", "a.csv", *options).json
    held = np.var(X @ result["components"][0]) / X.var(axis=0).sum()
    assert result["explained_variance_ratio"] == pytest.approx([held], rel=1e-4)


def test_options_reach_the_model(run):
    options = "--method past --half-life 100 --no-center --seed 7 --missing skip --set delta=0.5"
    write_csv("a.csv", readings(50))
    assert (
        run("track", "a.csv", "--exclude", "amps,volts", "--model", "m.npz", *options.split())[0]
        == 0
    )
    model = eigenstream.load("m.npz")
    assert model.forgetting_factor**100 == pytest.approx(0.5)
    assert (model.center, model.random_state, model.missing, model.delta) == (False, 7, "skip", 0.5)
    assert model.components_.shape == (4, 4)


def test_a_pattern_reads_numbered_files_in_order_and_by_name(run):
    X = readings(300)
    X[[5, 250], 1] = np.nan
    write_csv("log2.csv", X[:100])
    write_csv("log10.csv", X[100:, ::-1], NAMES[::-1], first=100)
    options = ["--half-life", 50, "--json"]
    (parts,) = run("track", "log*.csv", *options).json
    (whole,) = run("track", write_csv("a.csv", X), *options).json
    np.testing.assert_allclose(parts["components"], whole["components"], atol=1e-9)
    assert (parts["rows"], parts["gaps_by_column"]) == (300, {"level": 2})


def test_gaps_are_filled_from_the_past_alone(run):
    truth = readings(600)
    X = truth.copy()
    X[200::7, 1] = np.nan
    run("track", write_csv("a.csv", X), "-k", 2, "--filled", "all.csv")
    run("track", write_csv("b.csv", X[:400]), "-k", 2, "--filled", "start.csv")
    filled, start = (pd.read_csv(name)[NAMES].to_numpy() for name in ("all.csv", "start.csv"))
    np.testing.assert_allclose(filled[:400], start)
    gaps = np.isnan(X)
    np.testing.assert_array_equal(filled[~gaps], X[~gaps])
    assert np.std((filled - truth)[gaps]) < 0.6 * truth[:, 1].std()


def test_windows_are_samples_with_their_last_time(run):
    X = readings(100)
    options = ["--columns", "flow", "--window", 8, "--hop", 3, "-k", 2, "--output", "s.csv"]
    (result,) = run("track", write_csv("a.csv", X), *options, "--json").json
    windows = np.array([X[start : start + 8, 0] for start in range(0, 93, 3)])
    assert result["columns"][-2:] == ["flow[-1]", "flow[0]"]
    assert subspace_error(PCA(2).fit(windows).components_, np.array(result["components"])) < 1e-8
    assert pd.read_csv("s.csv")["time"].tolist() == [time_of(row) for row in range(7, 100, 3)]


def test_complex_samples(run):
    X, basis = make_spiked(500, 4, 1, dtype=np.complex64, random_state=0)
    np.save("a.npy", X)
    (result,) = run(
        "track", "a.npy", "-k", 1, "--json", "--output", "s.csv", "--report", "r.html"
    ).json
    assert subspace_error(basis, np.array(result["components"]) @ [1, 1j]) < 0.02
    assert list(pd.read_csv("s.csv")) == ["pc1_real", "pc1_imag", "residual_energy"]


def test_a_live_row_is_scored_before_it_is_learnt(pipe):
    X = readings(60)
    options = ["-k", 2, "--method", "isvd", "--output", "-", "--report", "r.html"]
    last = pd.read_csv(io.StringIO(pipe(csv_text(X), "track", "-", *options).out)).iloc[-1]
    before = eigenstream.ISVD(2, random_state=0).fit(X[:-1])
    expected = [*before.transform(X[-1:])[0], *before.residual_energy(X[-1:])]
    np.testing.assert_allclose(last[["pc1", "pc2", "residual_energy"]].tolist(), expected)


def test_an_absurd_value_is_located_in_a_file_and_survived_live(run, pipe):
    X = readings(30)
    X[11, 3] = 1e200
    status, _, err = run("track", write_csv("a.csv", X))
    assert (status, "a.csv, column torque, data row 12" in err) == (2, True)
    live = pipe(csv_text(X), "track", "-", "--json")
    assert live.json[0]["mean"][3] == pytest.approx(10, abs=2)
    assert "1e+200 is too large" in live.err


def test_each_line_is_answered_as_it_arrives():
    with command("track", "-", "-k", 1, "--output", "-") as process:
        for row, (a, b) in enumerate(readings(3)[:, :2]):
            print(f'{{"time": "{time_of(row)}", "a": {a}, "b": {b}}}', file=process.stdin)
            if row == 0:
                assert process.stdout.readline() == "time,pc1,residual_energy\n"
            assert process.stdout.readline().startswith(time_of(row))


def test_a_name_cannot_drive_the_terminal(run):
    write_csv("a.csv", readings(20)[:, :2], ["a\x1b[2J", "b"])
    _, out, err = run("track", "a.csv")
    assert "\x1b" not in out + err


def test_dask_gives_the_serial_model_and_leaves_it_resumable(run):
    X = readings(900)
    for part in range(3):
        write_csv(f"log{part}.csv", X[300 * part : 300 * part + 300], first=300 * part)
    options = ["log*.csv", "--half-life", 200, "--standardize", "--json"]
    (serial,) = run("track", *options).json
    (shared,) = run("track", *options, "--engine", "dask", "--model", "m.npz").json
    np.testing.assert_allclose(shared["explained_variance"], serial["explained_variance"])
    assert (shared["rows"], shared["columns"]) == (900, NAMES)
    assert run("track", *options, "--model", "m.npz", "--resume").json[0]["n_samples"] == 900


def test_mpi_leaves_an_ordinary_model_and_speaks_once(tmp_path):
    X, basis = make_spiked(2000, 21, 2, random_state=0)
    np.save(tmp_path / "a.npy", X)
    line = ["-m", "eigenstream", "track", str(tmp_path / "a.npy"), "-k", "2", "--engine", "mpi"]
    line += ["--model", str(tmp_path / "m.npz")]
    assert mpiexec(2, *line).stdout.count("2,000 samples") == 1
    assert subspace_error(basis, eigenstream.load(tmp_path / "m.npz").components_) < 0.05
    again = mpiexec(2, *line)
    assert (again.returncode, again.stderr.count("m.npz exists")) == (2, 1)


def test_a_channel_is_not_filled_before_its_first_reading(run):
    X = readings(60)
    X[:40, 1] = X[45, 1] = X[10, 2] = np.nan
    for rows in (30, 60):  # across a restart
        write_csv("a.csv", X[:rows])
        options = [
            "--filled",
            "f.csv",
            "--model",
            "m.npz",
            "--resume",
            "--columns",
            "flow,level,speed",
        ]
        assert run("track", "a.csv", *options).status == 0
    empty = pd.read_csv("f.csv").isna()
    assert empty["level"].tolist() == [True] * 40 + [False] * 20
    assert not empty["speed"].any()
