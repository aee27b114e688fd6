"""StreamingPCA beside the fastest batch PCA, on token embeddings, text and arrays on disk.

The embeddings are downloaded once from Hugging Face, with their models (1.8 GB).
"""

import argparse
import re
import tracemalloc
from functools import cache, partial, reduce
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import daal4py
import dask.array
import faiss
import h5py
import numpy as np
import sklearnex.decomposition
import xarray
import zarr
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from threadpoolctl import threadpool_limits

from benchmarks.interfaces import held, seconds, without_gap
from benchmarks.publish import publish, table
from eigenstream import StreamingPCA
from eigenstream.datasets import make_spiked

PAGE = "performance.md"
MODELS = {
    "DistilBERT": "distilbert/distilbert-base-uncased",
    "BERT": "google-bert/bert-base-uncased",
    "RoBERTa": "FacebookAI/roberta-base",
    "GPT-2": "openai-community/gpt2",
}


@cache
def embeddings(*names):
    """The models' token embeddings side by side, for as many tokens as they all have."""
    tables = []
    for name in names:
        with safe_open(hf_hub_download(MODELS[name], "model.safetensors"), "np") as file:
            (key,) = filter(re.compile(r"(word_embeddings|wte)\.weight").search, file.keys())
            tables.append(file.get_tensor(key))
    return np.hstack([rows[: min(map(len, tables))] for rows in tables])


def size_of(X, k):
    return f"{X.shape[0]:,} × {X.shape[1]:,}, k = {k}"


def spectrum(X):
    return np.linalg.eigvalsh(np.cov(X.T))[::-1]


def accuracy(k=50):
    padded = np.pad(embeddings("DistilBERT"), [(0, 0), (0, 1)])
    lines = []
    for name, X in [
        ("DistilBERT and a zero column", padded),
        ("DistilBERT and BERT", embeddings("DistilBERT", "BERT")),
        ("Those and RoBERTa, by the sketch", embeddings("DistilBERT", "BERT", "RoBERTa")),
    ]:
        values = spectrum(X)[:k]
        shards = (StreamingPCA(k).fit(shard) for shard in np.array_split(X, 16))
        cells = []
        for model in StreamingPCA(k).fit(X), reduce(StreamingPCA.merge, shards):
            share = held(X, model.components_) * len(X) / (len(X) - 1) / values.sum()
            cells += [f"{share:.3%}", f"{model.explained_variance_[-1] / values[-1]:.4f}"]
        lines.append([name, size_of(X, k), *cells])
    columns = ["Variance held", "Last variance"]
    header = ["Embeddings", "Size", *columns, *(f"{name}, 16 shards" for name in columns)]
    publish(PAGE, "batch-accuracy", table(header, lines))


def by_faiss(X, k):
    matrix = faiss.PCAMatrix(X.shape[1], k)
    matrix.max_points_per_d = len(X)  # or it would take a sample of the rows
    matrix.train(X)


def batch_tools(k):
    return {
        "scikit-learn, `covariance_eigh`": PCA(k, svd_solver="covariance_eigh").fit,
        "scikit-learn, `randomized`": PCA(k, svd_solver="randomized", random_state=0).fit,
        "oneDAL": sklearnex.decomposition.PCA(k, svd_solver="covariance_eigh").fit,
        "faiss": partial(by_faiss, k=k),
    }


def fitted(X, k):
    model = StreamingPCA(k).fit(X)
    _ = model.components_
    return model


def race(name, X, k, peers, quality, repeats=5):
    """A line of the table. The peers get float16 as float32, which is their quickest way."""

    def run(peer):
        return peers[peer](X.astype(np.float32) if X.dtype == np.float16 else X)

    best = min(peers, key=lambda peer: seconds(partial(run, peer), 2)[0])
    ours = theirs = np.inf
    for _ in range(repeats):  # in turn, so that both meet the same machine
        time, model = seconds(partial(fitted, X, k), 1)
        ours, theirs = min(ours, time), min(theirs, seconds(partial(run, best), 1)[0])
    times = f"{ours:.3f} s", f"{theirs:.3f} s", f"{theirs / ours:.1f}×"
    return [name, size_of(X, k), best, *times, quality(X, model)]


def largest_error(X, model):
    """In a reported variance, as a share of its sampling error."""
    values, k = spectrum(X), model.n_components_
    errors = np.abs(model.explained_variance_ / values[:k] - 1)
    noise = abs(model.noise_variance_ / values[k:].mean() - 1) * np.sqrt(len(values) - k)
    return f"Off by {max(errors.max(), noise) / np.sqrt(2 / len(X)):.3f}"


def share_held(X, model):
    best = PCA(model.n_components_, svd_solver="arpack").fit(X).components_
    return f"Holds {held(X, model.components_) / held(X, best):.2%}"


def docstrings(count=30_000):
    """The TF-IDF of the longer docstrings of the installed packages: real text, at hand."""
    files = sorted(Path(np.__file__).parent.parent.rglob("*.py"))
    texts = (path.read_text("utf-8", "replace") for path in files)
    found = (doc for text in texts for doc in re.findall('"""(.*?)"""', text, re.DOTALL))
    documents = list(islice((doc for doc in found if len(doc) > 150), count))
    np.random.default_rng(0).shuffle(documents)
    return TfidfVectorizer(max_features=26_000).fit_transform(documents)


def speed():
    narrow = make_spiked(1_000_000, 128, 10, dtype=np.float32, random_state=0)[0]
    distilbert, pair = embeddings("DistilBERT"), embeddings("DistilBERT", "BERT")
    lines = [
        race(name, X, k, batch_tools(k), largest_error)
        for name, X, k in [
            ("Spiked", narrow, 10),
            ("DistilBERT", distilbert, 50),
            ("DistilBERT, float16", distilbert.astype(np.float16), 50),
            ("GPT-2", embeddings("GPT-2"), 50),
            ("DistilBERT and BERT", pair, 50),
        ]
    ]
    peer = {"scikit-learn": PCA(0.9).fit}
    lines.append(race("DistilBERT", distilbert, 0.9, peer, largest_error))
    peer = {"scikit-learn, `randomized`": PCA(50, svd_solver="randomized", random_state=0).fit}
    lines.append(race("Variances 1/i", without_gap(8000, 4096).astype("f"), 50, peer, share_held))
    text, arpack = docstrings(), PCA(50, svd_solver="arpack")
    lines.append(race("TF-IDF", text, 50, {"ARPACK": arpack.fit}, share_held, 2))
    ours, theirs = (seconds(partial(m.transform, text))[0] for m in (fitted(text, 50), arpack))
    times = f"{ours:.3f} s", f"{theirs:.3f} s", f"{theirs / ours:.1f}×"
    lines.append(["TF-IDF, `transform`", size_of(text, 50), "ARPACK", *times, ""])
    header = ["Data", "Size", "Fastest peer", "StreamingPCA", "Peer", "Speed-up", "Accuracy"]
    publish(PAGE, "batch-speed", table(header, lines))


def memory():
    X = make_spiked(400_000, 128, 10, dtype=np.float32, random_state=0)[0]
    with TemporaryDirectory() as folder, h5py.File(f"{folder}/x.h5", "w") as file:
        stored = zarr.create_array(f"{folder}/x.zarr", data=X, chunks=(10_000, 128))
        lazy = dask.array.from_zarr(stored)
        sources = {
            "HDF5": file.create_dataset("x", data=X),
            "zarr": stored,
            "Dask": lazy,
            "xarray": xarray.DataArray(lazy),
        }
        peaks = []
        for source in sources.values():
            tracemalloc.start()
            model = fitted(source, 10)
            peaks.append(f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
            tracemalloc.stop()
            assert np.allclose(model.var_, X.var(axis=0, dtype=float), rtol=1e-4)
    line = [f"{X.nbytes / 1e6:.0f} MB", *peaks]
    publish(PAGE, "batch-memory", table(["Array", *sources], [line]))


PARTS = {"accuracy": accuracy, "speed": speed, "memory": memory}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"run only these of {', '.join(PARTS)}")
    parser.add_argument("--data", help="not used")
    daal4py.daalinit(1)
    with threadpool_limits(1):
        for name in parser.parse_args().names or PARTS:
            PARTS[name]()


if __name__ == "__main__":
    main()
