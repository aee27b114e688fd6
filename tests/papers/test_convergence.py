import numpy as np
import pytest

from eigenstream.metrics import subspace_error
from eigenstream.papers import convergence
from eigenstream.papers.convergence import BATCH, TUNINGS
from eigenstream.papers.settings import CASES

# Median errors after 200 and 1,000 samples, measured with textbook NumPy forms on other draws.
# The paper prints none.
TEXTBOOK = {
    "Oja": (0.28, 0.29),
    "Krasulina": (0.34, 0.33),
    "PAST": (0.079, 0.068),
    "ISVD": (0.35, 0.37),
    "GROUSE": (0.27, 0.27),
    "Minor Oja": (0.36, 0.35),
    "Minor Krasulina": (0.35, 0.34),
    "HFRANS": (0.33, 0.33),
    BATCH: (0.069, 0.030),
}


@pytest.fixture(scope="module")
def curves():
    return convergence.figure_3(30, (20, 100, 200, 1000))


@pytest.mark.parametrize("label", TEXTBOOK)
def test_medians_agree_with_the_textbook_forms(curves, label):
    spread = curves[label]
    assert (spread.at(200), spread.at(1000)) == pytest.approx(TEXTBOOK[label], rel=0.15)
    assert all((spread.low < spread.median) & (spread.median < spread.high))


def test_what_the_paper_says_of_figure_3(curves):
    def ranked(count, minor):
        labels = [label for label, case in CASES.items() if case.is_minor == minor]
        return sorted(labels, key=lambda label: curves[label].at(count))

    assert ranked(20, minor=False)[:2] == ["ISVD", "PAST"]
    assert ranked(1000, minor=False)[0] == "PAST"
    assert ranked(100, minor=True)[0] == "HFRANS"


def test_the_sweep_passes_through_figure_3_at_the_papers_choice():
    sweeps, curves = convergence.sweep(3), convergence.figure_3(3, (100, 1000))
    for label, tuning in TUNINGS.items():
        for count, spread in sweeps[label].items():
            assert spread.at(tuning.chosen) == pytest.approx(curves[label].at(count))
            assert len(set(spread.median)) > 2
        assert tuning.values[0] == tuning.printed_range[0]
        assert tuning.values[-1] == (1.9 if label == "HFRANS" else tuning.printed_range[1])


def test_the_printed_error_is_the_subspace_error_of_an_orthonormal_basis():
    (trial,) = convergence.draw_trials(1, 1)
    found = convergence.printed_error(trial.signal, trial.start[:10])
    assert found == pytest.approx(subspace_error(trial.signal, trial.start[:10]))


def test_batch_svd_of_fewer_samples_than_channels():
    (trial,) = convergence.draw_trials(1, 20)
    expected = subspace_error(trial.signal, np.linalg.svd(trial.X)[2][:10])
    assert convergence.figure_3(1, (20,))[BATCH].at(20) == pytest.approx(expected, rel=1e-3)
