"""Which models export, what they become, and what the others are told."""

import pickle
import re
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA

from eigenstream import HFRANS, ISVD, PAST, Oja, StreamingPCA, export
from eigenstream.export.targets.host import HostProgram
from eigenstream.export.tracker import methods
from tests.programs import needs


@needs("cc", "gcc")
def test_constants_round_trip_exactly(tracker):
    tracker._state.basis[0, :4] = 1e-45, -0.0, np.nextafter(np.float32(1), np.float32(2)), 1e-5
    with HostProgram(export.build(tracker)) as c:
        assert c.call("basis").tobytes() == tracker.basis_.tobytes()


@needs("cc", "gcc")
@pytest.mark.parametrize("method", [None, "isvd", "hfrans"])
def test_streaming_pca_warm_starts_a_tracker(data, method):
    model = StreamingPCA(3, standardize=True, forgetting_factor=0.999).fit(data[:300].astype(float))
    library = export.build(model, method=method)
    assert library.description[0].startswith((method or "past").upper())
    with HostProgram(library) as c:
        assert c.self_test() == 0
        assert_allclose(c.call("residual_energy", data), model.residual_energy(data), rtol=1e-3)
        c.call("update", data[300:])
        size = 5 if method == "hfrans" else 3
        twin = methods()[method or "past"](size, standardize=True, forgetting_factor=0.999)
        twin.set_params(dtype=np.float32).start_from(model).partial_fit(data[300:])
        assert_allclose(c.call("residual_energy", data), twin.residual_energy(data), rtol=1e-2)


@needs("cc", "gcc")
def test_a_float64_mean_keeps_its_digits(data):
    X = (data + np.float32(1e6)).astype(float)  # float32 holds these samples, but not their mean
    model = StreamingPCA(3).fit(X)
    assert np.abs(model.mean_ - model.mean_.astype(np.float32)).max() > 0.01
    with HostProgram(export.build(model), ["-Ofast"]) as c:
        assert_allclose(c.call("project", X), model.transform(X), atol=1e-5)


@needs("cc", "gcc")
@pytest.mark.parametrize("kind", [PAST, ISVD, HFRANS])
def test_a_model_that_fills_gaps_fills_them_in_c(data, kind):
    data[::7, 2] = data[::3, 5] = data[400] = np.nan
    tracker = kind(3, missing="fill", standardize=True, random_state=0).fit(data[:300])
    with HostProgram(export.build(tracker), ["-Ofast"]) as c:
        assert np.flatnonzero(c.call("update", data[300:])).tolist() == [100]
        restored = export.restore(tracker, c.call("save")[1])
    assert_allclose(restored.basis_, tracker.partial_fit(data[300:]).basis_, atol=1e-3)


@needs("cc", "gcc")
def test_any_other_says_that_it_refuses_them(data):
    data[::7, 2] = np.nan
    library = export.build(PAST(3, missing="skip", random_state=0).fit(data))
    assert "gap (NaN) is refused" in library.files["src/tracker.h"]
    assert not re.search("tracker_gaps", library.files["src/tracker.h"])
    with HostProgram(library) as c:
        assert_array_equal(c.call("update", data), np.where(np.isnan(data[:, 2]), -1, 0))


@needs("cc", "gcc")
def test_test_vectors_are_never_too_loud(data):
    X = 1e11 + 1e6 * data[:2]
    with HostProgram(export.build(PAST(1, center=False, standardize=True).fit(X))) as c:
        assert c.self_test() == 0


def test_the_model_is_unchanged_and_always_gives_the_same_text(tracker):
    before = pickle.dumps(tracker)
    assert export.build(tracker).files == export.build(pickle.loads(before)).files
    assert pickle.dumps(tracker) == before
    fresh = PAST(2)
    export.build(fresh, n_features=5)
    assert not hasattr(fresh, "n_features_in_")


def test_a_parameter_set_after_fitting_is_exported(tracker):
    source = export.build(tracker.set_params(forgetting_factor=0.75)).files["src/tracker.c"]
    assert "ONE_MINUS_BETA = 0.25f;" in source


def test_every_per_sample_method_is_offered():
    assert len(methods()) == 16
    assert "streamingpca" not in methods()


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda X: PCA(2).fit(X), {}, "A PCA cannot be exported. Give .* PAST"),
        (lambda X: StreamingPCA(2).fit(X * 1j), {}, "complex.* real data"),
        (lambda X: PAST(dtype=np.complex64), {"n_features": 4}, "complex64"),
        (lambda X: StreamingPCA(2), {"n_features": 4}, "has seen no data"),
        (lambda X: PAST(2), {}, "Give n_features"),
        (lambda X: PAST(9), {"n_features": 4}, "n_components=9"),
        (lambda X: PAST(2).fit(X), {"n_features": 4}, "has 8 channels, not 4"),
        (lambda X: PAST(2).fit(X), {"method": "oja"}, "cannot become oja"),
        (lambda X: StreamingPCA(2).fit(X), {"method": "streamingpca"}, "Choose from: oja"),
        (lambda X: StreamingPCA().fit(X), {"method": "hfrans"}, "leaves no minor subspace"),
        (lambda X: StreamingPCA(2).fit(1e20 * X.astype(float)), {}, "float32.* Rescale"),
        (lambda X: StreamingPCA(2).fit(1e-20 * X.astype(float)), {}, "float32.* Rescale"),
        (lambda X: StreamingPCA(2).fit(1e-30 * X.astype(float)), {"method": "isvd"}, "Rescale"),
        (lambda X: Oja(2, learning_rate=1e50), {"n_features": 4}, "rate .* reaches 1e\\+50"),
        (lambda X: ISVD(1000), {"n_features": 100_000}, "limit for C"),
        (lambda X: HFRANS(2999, complement=False), {"n_features": 3000}, "limit for C"),
    ],
)
def test_a_model_that_cannot_be_exported_is_told_why(data, tmp_path, make, options, message):
    with pytest.raises(ValueError, match=message):
        export.to_c(make(data), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_documented_modules_can_be_imported():
    assert import_module("eigenstream.export.host").HostProgram is HostProgram
    assert import_module("eigenstream.export.emulator").measure is export.emulator.measure
    assert import_module("eigenstream.export.board").Board is export.board.Board
