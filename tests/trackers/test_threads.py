"""Threads may share a model."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from eigenstream import ISVD, PAST, StreamingPCA
from eigenstream.datasets import make_spiked
from eigenstream.metrics import subspace_error


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("kind", [StreamingPCA, PAST, ISVD])
def test_no_row_is_lost_and_no_reading_is_torn(kind):
    X, signal = make_spiked(20_000, 12, 3, random_state=0)
    model = kind(3, missing="fill").fit(X[:1000])
    gappy = np.where(np.eye(12), np.nan, X[:12])

    def blocks():
        for block in np.split(X, 40):
            model.partial_fit(block)

    def rows():
        for row in X[:2000]:
            model.update(row)

    def reads():
        for _ in range(50):
            assert np.abs(model.impute(gappy) - X[:12]).max() < 0.5
            assert subspace_error(signal, copy.deepcopy(model).components_) < 0.05
            model.set_params(missing="fill")

    with ThreadPoolExecutor(4) as pool:
        for job in [pool.submit(job) for job in (blocks, rows, blocks, reads)]:
            job.result()
    everything = np.vstack([X[:1000], X, X, X[:2000]])
    assert model.n_samples_seen_ == len(everything)
    np.testing.assert_allclose(model.mean_, everything.mean(axis=0), atol=1e-12)
