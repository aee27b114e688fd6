"""scikit-learn's own tests of IncrementalPCA, run on StreamingPCA."""

import pytest
from sklearn.decomposition.tests import test_incremental_pca as theirs

from eigenstream import StreamingPCA

#: The tests of what differs on purpose, as docs/streaming-pca.md lists it.
DIFFERENCES = {
    "test_incremental_pca_sparse": "partial_fit takes sparse input",
    "test_incremental_pca_validation": "the first rows may be fewer than the components",
    "test_incremental_pca_set_params": "n_components may change in mid-stream",
    "test_incremental_pca_partial_fit_float_division": "learnt attributes are read-only",
    "test_incremental_pca_feature_names_out": "output names follow the class's",
}


@pytest.fixture(autouse=True)
def ours_in_place_of_theirs(monkeypatch):
    monkeypatch.setattr(theirs, "IncrementalPCA", StreamingPCA)


@pytest.fixture
def global_random_seed():
    return 42


TESTS = {name: test for name, test in vars(theirs).items() if name.startswith("test_")}
globals().update({name: test for name, test in TESTS.items() if name not in DIFFERENCES})
