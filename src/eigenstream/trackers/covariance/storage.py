"""StreamingPCA's state as the arrays of a model file, which holds statistics and not samples."""

from typing import Any

import numpy as np

from eigenstream.modelfile.saved import check_arrays
from eigenstream.trackers.covariance.choice import as_sketch
from eigenstream.trackers.covariance.exact import ExactScatter
from eigenstream.trackers.covariance.moments import BlockMoments, CovarianceSettings
from eigenstream.trackers.covariance.short import ShortScatter
from eigenstream.trackers.covariance.sketch import SketchedScatter
from eigenstream.trackers.parameters import MAX_COMPONENTS

#: A row of smaller weight counts for nothing, and dividing by its weight could overflow.
_LEAST_WEIGHT = 1e-60


def stand_ins(rows: np.ndarray, forgetting_factor: float) -> np.ndarray:
    """As many rows with the same weighted mean and scatter, made from their principal axes."""
    if len(rows) < 2:
        return rows
    weights = forgetting_factor ** np.arange(len(rows) - 1.0, -1, -1)
    roots = np.sqrt(weights[weights >= _LEAST_WEIGHT])[:, None]
    # Measured from the last row, a constant channel stays exactly constant.
    mean = rows[-1] + weights @ (rows - rows[-1]) / weights.sum()
    # A reflection in this vector swaps the last row with the weighted sum, which is zero.
    mirror = roots / np.linalg.norm(roots)
    mirror[-1] += 1

    def reflect(table: np.ndarray) -> np.ndarray:
        return table - mirror * (mirror.T @ table / mirror[-1])

    factor = reflect(roots * (rows[-len(roots) :] - mean))[:-1]
    if len(factor) > factor.shape[1]:
        factor = np.asarray(np.linalg.qr(factor, mode="r"))
    deviations = np.zeros((len(roots), len(mean)), rows.dtype)
    axes = np.linalg.eigh(factor @ factor.conj().T).eigenvectors
    deviations[-1 - len(factor) : -1] = axes.conj().T @ factor
    result = np.tile(mean, (len(rows), 1))
    result[-len(roots) :] += reflect(deviations) / roots
    return result


def summary(moments: BlockMoments) -> dict[str, Any]:
    """Moments by name."""
    scatter = moments.scatter
    values = {
        "count": np.int64(moments.count),
        "weight": moments.weight,
        "squared_weight": moments.squared_weight,
        "mean": moments.mean,
    }
    if isinstance(scatter, ShortScatter):
        return values | {"triangle": scatter.rows()}
    if isinstance(scatter, ExactScatter):
        return values | {"scatter": scatter.matrix}
    sketch = {"factor": scatter.factor, "diagonal": scatter.diagonal, "loss": scatter.usual_loss}
    return values | sketch


def from_summary(arrays: dict[str, np.ndarray], settings: CovarianceSettings) -> BlockMoments:
    """The inverse of ``summary``."""
    scatter: ExactScatter | SketchedScatter
    if "scatter" in arrays:
        scatter = ExactScatter(arrays["scatter"])
    elif "triangle" in arrays:
        scatter = ShortScatter(arrays["triangle"])
    else:
        factor, diagonal, loss = arrays["factor"], arrays["diagonal"], float(arrays["loss"])
        scatter = SketchedScatter(factor, diagonal, settings.n_components, loss)
    if scatter.rank < settings.n_components:
        raise ValueError(f"only {scatter.rank} components of these wide samples were kept")
    weights = float(arrays["weight"]), float(arrays["squared_weight"])
    moments = BlockMoments(settings, int(arrays["count"]), *weights, arrays["mean"], scatter)
    if settings.has_fixed_size and settings.n_features > MAX_COMPONENTS:  # it may not have had one
        return as_sketch(moments, settings.n_components)
    return moments


def check_layout(arrays: dict[str, np.ndarray], settings: CovarianceSettings) -> None:
    """Refuse arrays that are not those of a stream with these settings."""
    n_features, dtype = settings.n_features, settings.dtype

    def table(name: str) -> tuple[tuple[int, ...], Any]:
        return (*np.shape(arrays.get(name, [0]))[:1], n_features), dtype

    def moments(prefix: str) -> dict[str, Any]:
        forms = {"count": ((), np.int64), "mean": ((n_features,), dtype)}
        forms |= dict.fromkeys(("weight", "squared_weight"), ((), float))
        if f"{prefix}scatter" in arrays:
            forms["scatter"] = (n_features, n_features), dtype
        elif f"{prefix}triangle" in arrays:
            forms["triangle"] = table(f"{prefix}triangle")
        else:
            forms["factor"] = table(f"{prefix}factor")
            forms |= {"diagonal": ((n_features,), float), "loss": ((), float)}
        return {prefix + name: form for name, form in forms.items()}

    layout = {
        **moments(""),
        **dict.fromkeys(("step_weight", "forgetting_factor"), ((), float)),
        "next_reference": ((), np.int64),
        "last": ((n_features,), dtype),
        "pending": table("pending"),
        "reference": table("reference"),
        "seen": ((n_features,), bool),
        "squared_steps": ((n_features,), float),
    }
    if "past.lacking" in arrays:
        layout |= moments("past.") | {"past.lacking": layout["seen"]}
    if "ranges" in arrays:
        layout["ranges"] = (2, n_features), dtype
    like = {
        name: np.broadcast_to(np.zeros((), kind), shape) for name, (shape, kind) in layout.items()
    }
    check_arrays(arrays, like)
