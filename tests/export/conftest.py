import numpy as np
import pytest

from eigenstream import PAST
from eigenstream.datasets import make_spiked


@pytest.fixture
def data():
    X, _ = make_spiked(600, 8, 3, dtype=np.float32, random_state=0)
    return X + np.arange(8, dtype=np.float32)


@pytest.fixture
def tracker(data):
    return PAST(3, random_state=0).fit(data[:300])
