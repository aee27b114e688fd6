from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from eigenstream.datasets import make_spiked
from eigenstream.network import Layout, simulate

NAMES = [f"site {letter}" for letter in "abcdefghijk"]
PLACES = np.random.default_rng(0).random((11, 2)) + np.array([40, 116])


@pytest.fixture
def readings(run):
    X, _ = make_spiked(400, 11, 1, random_state=0)
    table = pd.DataFrame(X + 50, pd.date_range("2024", periods=400, freq="h", name="time"), NAMES)
    table.iloc[:3, 0] = table.iloc[100:105, 4] = np.nan
    table.to_csv("readings.csv")
    places = pd.DataFrame(PLACES, pd.Index(NAMES, name="station"), ["latitude", "longitude"])
    places[::-1].to_csv("places.csv")
    return table.ffill().bfill().to_numpy()


def test_it_prints_and_draws_every_scheme(run):
    result = run(
        "network", "--nodes", 16, "--slots", 300, "--learning-rate", 0.05, "--plot", "n.svg"
    )
    assert result.status == 0, result.err
    rows = {line.split()[0]: line.split()[-3:] for line in result.out.splitlines()[-4:]}
    assert rows["hierarchical"] == ["20", "4", "20"]
    assert rows["gossip"] == ["512", "32", "512"]
    assert rows["naive"] == ["10", "2", "10"]
    assert all(text in Path("n.svg").read_text() for text in ("Cells", "Subspace error", "Power"))


def test_a_file_at_named_places_gives_the_librarys_result(run, readings):
    result = run("network", "readings.csv", "--positions", "places.csv", "--half-duplex", "--json")
    (printed,) = result.json
    layout = Layout.from_latitude_longitude(PLACES)
    expected = simulate(readings, layout, half_duplex=True, random_state=0)
    ours = printed["schemes"]["hierarchical"]
    assert_allclose(ours["components"], expected.components_, atol=1e-9)
    assert ours["power"] == pytest.approx(expected.power)
    assert ours["error"] < 0.02
    assert (printed["columns"], printed["input"]["gaps"]) == (NAMES, 8)
    assert "repeats its last reading" in result.err


def test_faults_are_shown_beside_the_fault_free_run(run, readings):
    faults = "--loss", 0.2, "--bits", 8, "--dead", "site b@100,11"
    arguments = "network", "readings.csv", "--scheme", "hierarchical", "--plot", "n.png", "--json"
    clean, faulty = run(*arguments, *faults).json[0]["schemes"].values()
    assert np.flatnonzero(np.array(faulty["components"][0]) == 0).tolist() == [1, 10]
    assert faulty["error"] < 0.05
    assert faulty["bandwidth"] > clean["bandwidth"]


def test_gossip_is_left_out_of_a_large_network(run):
    result = run("network", "--nodes", 4096, "--slots", 120, "--complex", "--json")
    assert list(result.json[0]["schemes"]) == ["hierarchical", "naive", "centralized"]
    assert "Gossip is left out" in result.err


def test_one_node_sends_nothing(run):
    result = run("network", "--nodes", 1, "--slots", 5, "--plot", "n.png", "--json")
    assert {scheme["power"] for scheme in result.json[0]["schemes"].values()} == {0}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "does not exist"),
        (["readings.csv", "--nodes", 5], "contradicts the 11 nodes"),
        (["readings.csv", "-k", 12], "from 1 to 11"),
        (["readings.csv", "--learning-rate", 9], "too large for this data"),
        (["readings.csv", "--positions", "readings.csv"], "latitude and longitude"),
        (["--dead", "65"], "from 1 to 64"),
        (["--dead", "3@soon"], "1@500"),
        (["--loss", 20], "0.2"),
        (["--loss", 0.1, "--scheme", "gossip"], "Faults apply"),
        (["--scheme", "flood"], "Choose from"),
        (["--plot", "n.txt"], ".png"),
        (["--nodes", 4096, "--slots", 10**7], "--slots 61035"),
    ],
)
def test_bad_input_exits_2_with_the_remedy(run, readings, arguments, message):
    result = run("network", *arguments)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
