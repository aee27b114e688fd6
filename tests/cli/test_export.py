import re
import subprocess

import numpy as np
import pytest

from eigenstream import PAST, Monitor, export, load
from eigenstream.datasets import make_spiked
from eigenstream.export.targets.host import HostProgram
from eigenstream.export.targets.toolchain import compile_c
from tests.cli.test_bands import shaking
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
        (["pca.npz", "--link", "--packet-size", 40], ["ISVD", "PUMP_PACKET_SIZE 40"]),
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
        (["--method", "monitor"], "-n or --bands"),
        (["--method", "monitor", "-n", 3, "--no-center"], "--center is for trackers"),
        (["--method", "monitor", "-n", 3, "--set", "delta=2"], "delta"),
        (["pca.npz", "--bands", 2], "learnt without --bands"),
        (["absent.npz"], "absent.npz"),
        (["log.csv"], "log.csv"),
        (["pca.npz", "--name", "my pump"], "The name 'my pump'"),
        (["pca.npz", "--processor", "z80"], "cortex-m7"),
        (["pca.npz", "--error", 0.1], "Add --link"),
        (["past.npz", "--link"], "cannot start from PAST"),
        (["pca.npz", "--gain", "x"], "--gain x is not numbers"),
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


def saved_on_device(model, X, **options):
    with HostProgram(export.build(model, **options)) as c:
        c.call("update", X)
        return c.call("save")[1].tobytes()


@needs("cc", "gcc")
def test_import_gives_a_model_that_track_resumes(run, models, tmp_path):
    X = np.loadtxt("log.csv", delimiter=",", skiprows=1)
    (tmp_path / "state.bin").write_bytes(saved_on_device(load("pca.npz"), X, method="isvd"))
    refused = run("import", "pca.npz", "state.bin", "--to", "new.npz")
    assert (refused.status, "state.bin: The saved state is" in refused.err) == (2, True)
    command = "import", "pca.npz", "state.bin", "--method", "isvd", "--to", "new.npz"
    assert run(*command).out == "Wrote new.npz: ISVD, after 400 samples.\n"
    assert "--overwrite" in run(*command).err
    np.savetxt("more.csv", 2 * X[:50], delimiter=",", header="flow,speed,heat,load", comments="")
    assert run("track", "more.csv", "--model", "new.npz", "--resume").status == 0
    assert load("new.npz").n_samples_seen_ == 450


@needs("cc", "gcc")
def test_a_fresh_monitor_is_exported_with_its_size_and_imported_with_its_bands(run, tmp_path):
    options = "--method", "monitor", "--window", 64, "--bands", 6, "--set", "warmup=100"
    result = run("export", *options, "--to", "out")
    assert re.search(r"to warm up on the device for 100.*kB of RAM, and \d+ kB", result.out, re.S)
    assert result.err == ""
    assert "--set max_regimes=1" in run("export", *options, "-n", 60, "--to", "out").err
    X = shaking()[:, 1]
    with HostProgram(export.build(Monitor(warmup=100), window=64, bands=6), ["-O0"]) as c:
        c.call("push", X[: 64 * 120, None])
        (tmp_path / "state.bin").write_bytes(c.call("save")[1])
    assert "after 120" in run("import", "state.bin", *options, "--to", "new.npz").out
    np.savetxt("later.csv", X[64 * 120 :], header="motor", comments="")
    (event,) = run("monitor", "later.csv", "--model", "new.npz", "--resume").json
    assert (event["start"], event["channels"]) == (150, ["motor"])
    assert event["evidence"][0]["band"] == "band 5"


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("--window 64 --bands 4 -n 3", "4 channels for each signal"),
        ("--bands 4", "needs --window"),
        ("--window 64 --bands 4 --link", "without --bands"),
        ("--window 16384 --bands 4", "a shorter --window"),
    ],
)
def test_an_export_of_bands_names_the_remedy_that_helps(run, options, remedy):
    assert remedy in run("export", "-k", 2, *options.split(), "--to", "out").err


@needs("cc", "gcc")
def test_the_state_of_a_link_is_imported(run, models, tmp_path):
    assert run("export", "pca.npz", "--link", "--to", "out").status == 0
    (tmp_path / "out/main.c").write_text("""
        #include <stdio.h>
        #include "tracker.h"
        int main(void) {
            tracker_state state;
            uint8_t bytes[TRACKER_SAVED_SIZE];
            tracker_init(&state);
            tracker_update(&state, (float[]){1, 2, 3, 4});
            return tracker_save(&state, bytes) || !fwrite(bytes, sizeof bytes, 1, stdout);
        }
    """)
    program = compile_c("cc", tmp_path / "out", ["main.c", "src/tracker.c"])
    (tmp_path / "state.bin").write_bytes(subprocess.check_output(program))
    assert "after 201" in run("import", "pca.npz", "state.bin", "--link", "--to", "new.npz").out


@needs("arm-none-eabi-gcc", "gcc-arm-none-eabi")
def test_a_windowed_model_exports_its_window_and_is_measured_on_a_file(run, models, tmp_path):
    run("track", "log.csv", "-k", 2, "--window", 5, "--hop", 3, "--model", "windows.npz")
    options = "--gain", "1,2,3,4", "--fill", "--data", "log.csv", "--voltage", 3.3, "--json"
    [cost] = run("export", "windows.npz", "--to", "out", *options).json
    assert (cost["n_samples"], cost["voltage"]) == (66, 3.3)
    assert "gaps" in cost["worst_by_input"]
    wanted = "_N_SIGNALS 4", "_WINDOW 5", "_HOP 3", "tracker_push_int16("
    assert all(text in header(tmp_path, "tracker") for text in wanted)
