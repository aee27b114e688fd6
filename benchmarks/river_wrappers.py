"""The river wrappers' time per sample, beside river's nearest estimators."""

import numpy as np
from river import anomaly, preprocessing

from benchmarks.publish import best_time, publish, table
from eigenstream import PAST, StreamingPCA, metrics
from eigenstream.datasets import make_spiked
from eigenstream.river import AnomalyDetector, Transformer

WARM, TIMED = 2000, 2000


def time_per_sample(model, samples):
    apply = model.score_one if hasattr(model, "score_one") else model.transform_one

    def run(part):
        for x in part:
            apply(x)
            model.learn_one(x)

    run(samples[:WARM])
    return best_time(lambda: run(samples[WARM:])) / TIMED


def times(n):
    X, basis = make_spiked(WARM + TIMED, n, 3, random_state=0)
    samples = [{f"x{i}": value for i, value in enumerate(row)} for row in X.tolist()]
    models = {
        "`Transformer(StreamingPCA(3))`": Transformer(StreamingPCA(3)),
        "`Transformer(PAST(3))`": Transformer(PAST(3)),
        "river's `StandardScaler()`": preprocessing.StandardScaler(),
        "`AnomalyDetector()`": AnomalyDetector(),
        "river's `HalfSpaceTrees()`": anomaly.HalfSpaceTrees(seed=0),
    }
    seconds = {name: time_per_sample(model, samples) for name, model in models.items()}
    for model in models.values():
        if isinstance(model, Transformer):
            columns = [int(name[1:]) for name in model.features_]
            assert metrics.subspace_error(basis[:, columns], model.tracker_.components_) < 0.1
        if isinstance(model, AnomalyDetector):
            assert np.median([model.score_one(x) for x in samples[-50:]]) < 1
            assert model.score_one(samples[-1] | {"x0": 100.0}) > 1
    return seconds


if __name__ == "__main__":
    narrow, wide = times(10), times(100)
    rows = [[name, *(f"{1e6 * t[name]:.1f} µs" for t in (narrow, wide))] for name in narrow]
    publish("performance.md", "river", table(["", "10 features", "100 features"], rows))
