import io
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import eigenstream
from eigenstream import StreamingPCA, modelfile
from eigenstream.modelfile import ModelFileError, SavedModel

FIXTURES = Path(__file__).parent / "fixtures"


def waves(n_features):
    """The stream whose first 70 rows the fixtures learnt. It has rank 3."""
    times, channels = np.arange(100.0)[:, None], np.arange(n_features)
    return 5 + sum(np.sin(j * times) * np.cos(j * channels) / j for j in (1, 2, 3))


@pytest.fixture
def path(tmp_path):
    StreamingPCA(2).fit(waves(6)).save(tmp_path / "model.npz", {"position": 100})
    return tmp_path / "model.npz"


def rewrite(path, header=(), save=np.savez, **arrays):
    with np.load(path) as file:
        entries = dict(file)
    text = json.dumps(json.loads(entries["eigenstream"].tobytes()) | dict(header))
    entries["eigenstream"] = np.frombuffer(text.encode(), np.uint8)
    save(path, **entries | {f"state.{name}": array for name, array in arrays.items()})


@pytest.mark.parametrize(("name", "n_features"), [("exact", 6), ("sketch", 800)])
def test_format_1_always_loads_and_carries_on(name, n_features):
    """Never write these fixtures again: they stand for the files that users have."""
    path = FIXTURES / f"format-1-streaming-pca-{name}.npz"
    model, X = eigenstream.load(path), waves(n_features)
    assert repr(model) == "StreamingPCA(forgetting_factor=0.99, missing='fill', n_components=2)"
    assert list(model.feature_names_in_) == [f"tag {j}" for j in range(n_features)]
    assert modelfile.read_metadata(path) == {"position": 70}
    assert model.n_samples_seen_ == 70
    covariance = np.cov(X.T, aweights=0.99 ** np.arange(100)[::-1])
    model.partial_fit(X[70:])
    assert_allclose(model.explained_variance_, np.linalg.eigvalsh(covariance)[:-3:-1])


def test_parameters_come_back_whole(tmp_path):
    parameters = {
        "init": np.eye(2) * 1j,
        "rows": [[1.0, 2j]],
        "dtype": np.float32,
        "k": np.int64(3),
        "legacy": np.random.RandomState(1),
        "generator": np.random.Generator(np.random.Philox(2)),
    }
    modelfile.write(tmp_path / "no suffix", SavedModel("Any", parameters, {}, {}))
    found = modelfile.read(tmp_path / "no suffix").parameters
    for name in ("init", "rows", "k"):
        assert_array_equal(found[name], parameters[name])
    assert found["dtype"] == np.float32
    for name in ("legacy", "generator"):
        assert_array_equal(found[name].normal(size=3), parameters[name].normal(size=3))


def test_a_failed_save_leaves_the_old_file_and_no_other(path, monkeypatch):
    before, model = path.read_bytes(), StreamingPCA(1).fit(np.eye(3))
    with pytest.raises(ValueError, match="cannot hold"):
        model.save(path, {"when": object()})
    with pytest.raises(ValueError, match="NaN"):
        modelfile.write(path, SavedModel("Any", {}, {}, {"mean": np.array(np.nan)}))

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*model\.npz"):
        model.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_a_link_and_the_permissions(path):
    link = path.with_name("link.npz")
    link.symlink_to(path)
    path.chmod(0o600)
    StreamingPCA(1).fit(np.eye(3)).save(link)
    assert eigenstream.load(path).n_features_in_ == 3
    assert path.stat().st_mode & 0o777 == 0o600


def claim_a_huge_array(path):
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("state.more.npy", header.getvalue())


DETAILS = {"n_features": 9_000_000, "dtype": "float64", "feature_names": None}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes()[:-50]), "truncated"),
        (lambda path: path.write_text("a,b\n1,2\n"), "not an eigenstream model"),
        (lambda path: np.savez(path, x=np.eye(2)), "not an eigenstream model"),
        (lambda path: rewrite(path, {"format": 4}), "format 4.*Upgrade"),
        (lambda path: rewrite(path, {"kind": "load"}), "no model called 'load'"),
        (lambda path: rewrite(path, {"details": {}}), "lacks 'n_features'"),
        (lambda path: rewrite(path, {"details": DETAILS}), "claims 9000000 features"),
        (lambda path: rewrite(path, {"parameters": {"missing": 3}}), "missing=3"),
        (lambda path: rewrite(path, mean=np.full(6, np.nan)), "NaN"),
        (lambda path: rewrite(path, mean=np.zeros(7)), "shape"),
        (lambda path: rewrite(path, mean=np.array([print])), "allow_pickle"),
        (lambda path: rewrite(path, save=np.savez_compressed, mean=np.zeros(10**6)), "unpack"),
        (claim_a_huge_array, "shape"),
    ],
)
def test_a_bad_file_is_refused_by_name(path, spoil, message):
    spoil(path)
    with pytest.raises(ModelFileError, match=rf"model\.npz.*{message}"):
        eigenstream.load(path)


def test_a_file_past_the_limit_is_refused(path, monkeypatch):
    monkeypatch.setattr(modelfile.archive, "MAX_FILE_BYTES", 1000)
    with pytest.raises(ModelFileError, match="too large"):
        eigenstream.load(path)


def test_a_flipped_bit_never_gives_another_model(path):
    good, expected = path.read_bytes(), eigenstream.load(path).components_

    @given(st.integers(0, len(good) - 1), st.integers(0, 7))
    def check(place, bit):
        path.write_bytes(good[:place] + bytes([good[place] ^ 1 << bit]) + good[place + 1 :])
        try:
            model = eigenstream.load(path)
        except ModelFileError:
            return
        assert_array_equal(model.components_, expected)

    check()
