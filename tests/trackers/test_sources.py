"""Arrays that are not in memory, iterables of blocks, and bfloat16."""

import tracemalloc
from collections import deque

import dask.array
import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from eigenstream import PAST, StreamingPCA
from eigenstream.datasets import make_spiked
from eigenstream.trackers import validation

X = make_spiked(3000, 8, 3, variances=[9, 4, 1], random_state=0)[0]
SOURCES = {
    "generator": lambda X: (block for block in np.split(X, [0, 1, 700])),
    "list": lambda X: np.split(X, [1, 700]),
    "frames": lambda X: map(pd.DataFrame, np.split(X, 3)),
    "sparse": lambda X: map(sparse.csr_array, np.split(X, 3)),
    "rows": deque,
    "dask": lambda X: dask.array.from_array(X, chunks=(700, 3)),
}


@pytest.fixture
def short_reads(monkeypatch):
    monkeypatch.setattr(validation, "_READ_SIZE", 8000)


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
@pytest.mark.parametrize("make", [lambda: StreamingPCA(3), lambda: PAST(3, random_state=0)])
def test_a_source_gives_the_arrays_model_or_is_refused_whole(make, source, short_reads):
    expected, model = make().fit(X), make().fit(source(X))
    bad = X.copy()
    bad[2900, 5] = np.nan
    for call in model.fit, model.partial_fit:
        with pytest.raises(ValueError, match="NaN at row 2900, column 5"):
            call(source(bad))
    assert_allclose(model.components_, expected.components_, atol=1e-10)
    model.partial_fit(source(X))
    assert_allclose(model.explained_variance_, expected.partial_fit(X).explained_variance_)


def test_an_exhausted_iterator_is_refused():
    model = StreamingPCA(3).fit(X)
    with pytest.raises(ValueError, match="0 sample"):
        model.fit(iter([]))
    assert model.partial_fit(iter([])).n_samples_seen_ == len(X)


@pytest.mark.parametrize("chunks", [None, (3000, 8)])
def test_a_file_is_never_read_whole(tmp_path, chunks, short_reads):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        rows = file.create_dataset("x", data=np.tile(X, (100, 1)), chunks=chunks)
        tracemalloc.start()
        model = StreamingPCA(3).fit(rows)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < rows.nbytes / 4
    assert_allclose(model.var_, X.var(axis=0))


def test_bfloat16_is_learnt_as_float32(short_reads):
    rows = X.astype(ml_dtypes.bfloat16)
    model, expected = StreamingPCA(3).fit(rows), StreamingPCA(3).fit(rows.astype(np.float32))
    assert model.dtype_ == np.float32
    assert_allclose(model.transform(rows), expected.transform(rows.astype(np.float32)), atol=1e-4)
