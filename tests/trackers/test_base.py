"""Input and parameters, which all trackers check with the same code."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_set_output_transform_pandas,
    check_transformer_get_feature_names_out_pandas,
)

from eigenstream import OPAST, StreamingPCA
from eigenstream.trackers.validation import PIECE_SIZE, SampleError, pieces

X = np.random.default_rng(0).integers(0, 50, (40, 4)).astype(float)
FRAME = pd.DataFrame(X, columns=list("abcd"))
pytestmark = pytest.mark.filterwarnings("error")


def spoilt(value, dtype=float):
    rows = X.astype(dtype)
    rows[30, 2] = value
    return rows


@pytest.mark.parametrize(
    "data",
    [
        X.astype(np.uint8),
        X.astype(">f8"),
        X.astype(np.longdouble),
        X.astype(object),
        X.tolist(),
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape),
        FRAME,
        FRAME.astype({"a": "Int64", "b": np.float32, "c": object}),
        pa.Table.from_pandas(FRAME),
    ],
)
def test_any_form_of_the_same_numbers_gives_the_same_model(data):
    model = StreamingPCA(2).fit(data)
    assert model.dtype_ == np.float64
    assert_allclose(model.transform(data), StreamingPCA(2).fit_transform(X))


@pytest.mark.parametrize(
    "data",
    [np.ma.masked_equal(spoilt(-1, int), -1), pd.DataFrame(spoilt(np.nan)).astype("Int64")],
)
def test_masked_and_null_entries_are_gaps(data):
    model = StreamingPCA(2, missing="skip").fit(data)
    assert_allclose(model.mean_, np.delete(X, 30, axis=0).mean(axis=0))
    assert np.isnan(model.transform(data)).all(axis=1).nonzero()[0].tolist() == [30]
    assert np.isnan(model.update(spoilt(np.nan)[30]))


def test_pieces_are_not_needless_copies():
    assert all(np.shares_memory(piece, X) for piece in pieces(X, X.dtype))


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_a_memory_map_is_never_copied_whole(tmp_path, dtype):
    rows = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", dtype, (400_000, 32))
    rows[::2] = 1
    tracemalloc.start()
    model = StreamingPCA(1).fit(np.load(tmp_path / "x.npy", mmap_mode="r"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(model.mean_, 0.5)
    assert peak < 12e6


@pytest.mark.parametrize("method", ["partial_fit", "fill_and_learn", "transform"])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (X[:, :3], "3 features.*expecting 4"),
        (X[0], "Reshape"),
        (spoilt(np.nan), "NaN at row 30, column 2"),
        (spoilt(-np.inf), "infinity at row 30, column 2"),
        (spoilt(1e16), r"1e\+16 at row 30.*float32"),
        (spoilt(1e300), r"1e\+300 at row 30"),
        (X * 1j, "complex"),
        (X.astype(str), "not numbers"),
        (FRAME.assign(d="Bad"), r"not numbers: \['d'\]"),
        (FRAME.assign(a=pd.Timestamp(0)), r"not numbers: \['a'\]"),
        (FRAME.assign(a=pd.Timestamp(0, tz="UTC")), r"not numbers: \['a'\]"),
        (pa.table(FRAME.assign(d="Bad")), r"not numbers: \['d'\]"),
        (pa.table(FRAME.assign(a=pd.Timestamp(0))), r"not numbers: \['a'\]"),
        ("plant.csv", "is a str, not a table"),
        (FRAME[list("bacd")], "same order"),
    ],
)
def test_a_refused_call_changes_nothing(method, bad, message):
    model = StreamingPCA(2, dtype=np.float32).fit(FRAME)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(bad)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("bad", [spoilt(np.inf), X[:0], X[:, :1], X * np.nan])
def test_a_refused_fit_keeps_the_old_model(bad):
    model = StreamingPCA(2, missing="skip").fit(FRAME)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=r"infinity|0 sample|exceeds"):
        model.fit(bad)
    assert pickle.dumps(model) == before


def test_a_fault_in_a_late_piece_is_found_before_any_learning():
    rows = np.ones((PIECE_SIZE + 5, 2))
    rows[-1, 1] = np.nan
    model = StreamingPCA(1)
    with pytest.raises(SampleError) as caught:
        model.partial_fit(rows)
    assert (caught.value.row, caught.value.column) == (PIECE_SIZE + 4, 1)
    with pytest.raises(NotFittedError):
        model.transform(rows[:1])


def test_large_samples_are_judged_one_by_one():
    assert StreamingPCA(1).fit(np.full((100, 1), 9e14, np.float32)).n_samples_seen_ == 100


@pytest.mark.parametrize(
    "keywords",
    [
        *({"n_components": value} for value in (0, 5, 1.0, -0.5, True, "2", np.nan)),
        *({"forgetting_factor": value} for value in (0, 1.1, np.nan, "1", None)),
        {"center": "no"},
        {"standardize": None},
        {"whiten": np.ones(2)},
        {"missing": "drop"},
        {"dtype": int},
        {"dtype": "nonsense"},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(keywords):
    (name,) = keywords
    with pytest.raises(ValueError, match=f"{name}="):
        StreamingPCA(**keywords).fit(X)
    with pytest.raises(ValueError, match=f"{name}="):
        StreamingPCA().fit(X).set_params(**keywords).partial_fit(X)


@pytest.mark.parametrize(
    ("n_features", "n_components"), [(10**7 + 1, 1), (20_000, 10_001), (10**6, 251), (10_001, None)]
)
def test_sizes_past_the_limits_are_refused(n_features, n_components):
    with pytest.raises(ValueError, match="limit"):
        StreamingPCA(n_components).fit(np.broadcast_to(0.0, (10**6, n_features)))


@pytest.mark.parametrize(("name", "value"), [("center", False), ("dtype", np.float32)])
def test_a_parameter_that_cannot_change_can_be_set_back(name, value):
    model = StreamingPCA(2).fit(X)
    old = getattr(model, name)
    setattr(model, name, value)
    with pytest.raises(ValueError, match=f"{name} cannot change"):
        model.partial_fit(X)
    assert model.set_params(**{name: old}).partial_fit(X).n_samples_seen_ == 80


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize(
    "check",
    [
        check_dataframe_column_names_consistency,
        check_set_output_transform_pandas,
        check_transformer_get_feature_names_out_pandas,
    ],
)
def test_data_frames_follow_scikit_learn(check):
    check("StreamingPCA", StreamingPCA(2))


def test_update_checks_the_names_of_a_series():
    model = StreamingPCA(2).fit(FRAME)
    assert model.residual_energy(X[:1])[0] == pytest.approx(model.update(FRAME.iloc[0]))
    with pytest.raises(ValueError, match="same order"):
        model.update(FRAME.iloc[0, ::-1])
    with pytest.raises(ValueError, match="one sample"):
        model.update(X)


def test_the_row_by_row_report_is_that_of_the_earlier_model():
    rows = spoilt(np.nan)
    steps = OPAST(2, missing="fill", random_state=0).fill_and_learn(rows)
    before = OPAST(2, missing="fill", random_state=0).fit(rows[:30])
    assert_array_equal(steps.filled[:30], rows[:30])
    assert_allclose(steps.filled[30], before.impute(rows)[30])
    assert_allclose(steps.scores[30], before.transform(rows)[30])
    assert_allclose(steps.residual_energy[30], before.residual_energy(rows)[30])


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix])
def test_update_takes_the_rows_of_a_sparse_table(kind):
    dense, other = StreamingPCA(2), StreamingPCA(2)
    assert [other.update(row) for row in kind(X)] == [dense.update(row) for row in X]


def test_an_empty_list_is_a_block_of_no_rows():
    model = StreamingPCA(2).partial_fit([]).partial_fit(X).partial_fit([])
    assert model.n_samples_seen_ == len(X)
