import numpy as np
import pytest

from eigenstream import PAST
from eigenstream.datasets import make_spiked
from tests.programs import needs


@pytest.fixture
def models(run, tmp_path):
    X, _ = make_spiked(200, 4, 2, dtype=np.float32, random_state=0)
    np.savetxt("log.csv", X, delimiter=",", header="flow,speed,heat,load", comments="")
    assert run("track", "log.csv", "-k", 2, "--model", "pca.npz").status == 0
    PAST(2).fit(X).save("past.npz")


def header(folder, name):
    return (folder / "out" / "src" / f"{name}.h").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["pca.npz"], ["PAST, 4 channels, 2 components", "after 200 samples", '3: "load"']),
        (["pca.npz", "--method", "isvd", "--half-life", 1], ["ISVD", "forgetting_factor=0.5"]),
        (["pca.npz", "--method", "oja", "--minor"], ["Oja, 4 channels, 2 minor components"]),
        (["past.npz", "--method", "past"], ["PAST, 4 channels"]),
        (
            ["-n", 9, "-k", 3, "--no-center", "--set", "delta=2"],
            ["9 channels", "center=False, delta=2"],
        ),
    ],
)
def test_it_writes_the_library_that_was_asked_for(run, models, tmp_path, options, words):
    result = run("export", *options, "--name", "pump", "--to", "out")
    assert result.status == 0, result.err
    assert all(word in header(tmp_path, "pump") for word in words)


@needs("arm-none-eabi-gcc", "gcc-arm-none-eabi")
def test_measure_reports_counts_and_calls_the_rest_estimates(run, models, tmp_path):
    [cost] = run("export", "pca.npz", "--measure", "--json").json
    assert 100 < cost["mean_instructions"] <= cost["worst_instructions"] < 5000
    assert cost["ram_bytes"] >= cost["state_bytes"] + cost["stack_bytes"]
    assert cost["estimated_seconds"][0] < cost["estimated_seconds"][1]
    text = run("export", "pca.npz", "--measure").out
    assert f"{cost['flash_bytes']:,} bytes" in text
    assert "Estimated for an STM32H743" in text
    assert "STM32H743" not in run("export", "pca.npz", "--measure", "--processor", "cortex-m4f").out


def test_a_kept_file_is_mentioned(run, models, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    assert "Kept what . already had as README.md" in run("export", "pca.npz", "--to", ".").err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "-n and -k"),
        (["-n", 3, "-k", 4], "-k 4 exceeds -n 3"),
        (["-n", 3, "-k", 1, "--method", "streamingpca"], "Choose from: oja"),
        (["-n", 3, "-k", 1, "--minor"], "only principal"),
        (["absent.npz"], "absent.npz"),
        (["log.csv"], "log.csv"),
        (["pca.npz", "--name", "my pump"], "The name 'my pump'"),
        (["pca.npz", "--processor", "z80"], "cortex-m7"),
        (["pca.npz", "-k", 1], "already settles -k"),
        (["pca.npz", "--set", "center=false"], "already settles --set center"),
        (["pca.npz", "-n", 5], "has 4 channels"),
        (["past.npz", "--method", "oja"], "already settles --method"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(run, models, tmp_path, options, message):
    result = run("export", *options, "--to", "out")
    assert result.status == 2
    assert message in result.err
    assert not (tmp_path / "out").exists()


def test_it_needs_something_to_do(run):
    assert "--to FOLDER" in run("export", "-n", 3, "-k", 1).err
