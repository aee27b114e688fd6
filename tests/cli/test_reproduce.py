import re
from functools import partial
from pathlib import Path

import pytest

from eigenstream.papers import comparison, microcontroller, speed
from eigenstream.papers import network as experiments
from eigenstream.papers.contenders import Contender
from tests.programs import needs


@pytest.fixture(autouse=True)
def small_experiments(monkeypatch):
    sizes = [
        (speed, "figure_4", {"widths": (20, 100)}),
        (microcontroller, "emulate", {"labels": ["PAST"], "widths": (20, 30), "n_samples": 20}),
        (experiments, "theorem_1", {"sizes": (16, 64)}),
        (experiments, "theorem_2", {"runs": 3, "n_slots": 300}),
        (experiments, "figure_2", {"starts": 10, "covariances": 2}),
        (comparison, "compare", {"methods": [Contender("PAST")]}),
    ]
    for module, name, keywords in sizes:
        monkeypatch.setattr(module, name, partial(getattr(module, name), **keywords))


@needs("arm-none-eabi-gcc", "gcc-arm-none-eabi")
@needs("qemu-system-arm", "qemu-system-arm")
def test_one_page_holds_every_result_and_says_how_it_was_got(run):
    status, out, _ = run("reproduce", "--trials", 2)
    assert (status, out) == (0, "Wrote reproduction.html.\n")
    page = Path("reproduction.html").read_text("utf-8")
    blocks = re.findall(r"<h3>(.*?)</h3>(.*?)</figure>", page, re.DOTALL)
    assert {title.split(":")[0].split(" (")[0] for title, _ in blocks} >= {
        *(f"Figure {number}" for number in range(2, 7)),
        *("Table II", "Table III", "Table IV", "Theorem 1", "Theorem 2"),
        *("Defaults against tuned settings", "Drift", "Real spectra", "Accuracy against cost"),
    }
    for title, body in blocks:
        assert re.search(r"\((measured|emulated|estimated)\)", title + body), title
    for printed in ("116 ± 5", "20,180", "8.3 / 16.6", "5.24"):  # PAST in Tables II to IV
        assert f"<td>{printed}</td>" in page
    assert "not their plots" in page
    assert not re.search(r"\b(nan|inf)\b", page)


def test_without_the_toolchain_the_rest_is_still_written(run, monkeypatch):
    monkeypatch.setenv("PATH", "")
    status, _, err = run("reproduce", "--only=microcontroller", "--only=network", "--output=r.html")
    page = Path("r.html").read_text("utf-8")
    assert status == 0
    assert all("apt install gcc-arm-none-eabi" in text for text in (err, page))
    assert "Theorem 1" in page
    assert "Figure 3" not in page


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--output=absent/r.html", "absent"), ("--trials=0", "--trials"), ("--only=all", "speed")],
)
def test_a_mistake_is_named_before_any_experiment_runs(run, tmp_path, option, cause):
    status, _, err = run("reproduce", option)
    assert status == 2
    assert cause in err
    assert "convergence:" not in err
    assert not list(tmp_path.iterdir())
