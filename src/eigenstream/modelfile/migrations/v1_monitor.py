"""From format 1 to 2: the monitor.

Format 1 held each channel's AR(1) fit, and a subspace of their innovations. That becomes the first
regime. It never held the levels' correlations, so the innovations' stand in for them, with little
weight, until the monitor has learnt its own.
"""

import numpy as np

from eigenstream.modelfile.saved import SavedModel

Arrays = dict[str, np.ndarray]

_COUNTS = {
    "seen": "n_samples_seen_",
    "n_filled": "n_filled_",
    "n_alarms": "n_alarms_",
    "n_events": "n_events_",
    "n_regimes": "n_regimes_",
}


def rebuild_monitor(saved: SavedModel) -> None:
    """Carry the channels, the subspace, the counts and the event over to the regimes' design."""
    if saved.kind != "Monitor" or not saved.details:
        return
    old, details = saved.arrays, saved.details
    dtype = np.dtype(saved.parameters["dtype"] or float)
    n = int(details["n_features"])
    new: dict[str, object] = {name: int(details[count]) for name, count in _COUNTS.items()}
    new |= {"bank.regimes.0.is_known": True, "bank.visited": -1}
    if "waiting" in old:  # the rows of an unfinished first warm-up, which will be counted again
        new |= {"pending.rows": old["waiting"], "pending.gaps": old["gaps"]}
        new["seen"] = details["n_samples_seen_"] - len(old["waiting"])
        new["n_filled"] = details["n_filled_"] - int(old["gaps"].sum())
        new["channels.count"] = np.zeros(old["waiting"].shape[1])
    else:
        weight = min(max(float(old["age"]), 1.0), 5.0 * saved.parameters["warmup"])
        regime = _regime(old, saved.parameters["n_components"], weight)
        new |= {f"bank.regimes.0.{name}": value for name, value in regime.items()}
        new |= _channels(old) | _event(old)
        new["age"] = float(min(old["age"], saved.parameters["warmup"]))
        new |= {"limit.count": weight / 4, "limit.variance": old["sustained.variance"]}
    arrays = {name: np.asarray(value) for name, value in new.items()}
    saved.arrays = {k: v.astype(dtype) if v.dtype.kind == "f" else v for k, v in arrays.items()}
    saved.details = {"n_features": n, "dtype": dtype.name, "feature_names": details["names"]}


def _channels(old: Arrays) -> dict[str, object]:
    spread, step = old["channels.spread"], old["channels.resolution"]
    last_step = np.abs(old["channels.last"] - old["channels.before_last"])
    return {
        "channels.count": np.full(len(spread), 3.0),
        "channels.last": old["channels.last"],
        "channels.before_last": old["channels.before_last"],
        "channels.absent": 1.0 * (old["channels.streak"] == 0),
        "channels.moves": 30.0 * (step > 0) * (old["channels.jitter"] > step),
        "channels.finest": step,
        "channels.resolution": step,
        "channels.record": np.max([6 * old["channels.jitter"], step, last_step], axis=0),
        # Format 1 saw no outage, so the spell in progress is taken as a usual one.
        "bank.regimes.0.longest_still": old["channels.still"],
    }


def _regime(old: Arrays, n_components: float, weight: float) -> dict[str, object]:
    spread = old["channels.spread"].astype(float)
    n, varies = len(spread), spread > 0
    roughness = np.minimum(old["channels.jitter"], 2 * spread) / np.where(varies, spread, 1)
    persistence = np.maximum(1 - 0.5 * roughness**2, 0)
    sizes = np.minimum(roughness * np.sqrt(0.5 + 0.5 * persistence), 1)

    rows = old["model.isvd.rotation"].astype(float) @ old["model.isvd.basis"]
    variances = old["model.isvd.energies"] / max(float(old["model.weight"]), 1)
    factor = np.sqrt(np.maximum(variances - old["model.noise"], 0))[:, None] * rows
    factor *= varies / np.sqrt((factor**2).sum(axis=0) + max(float(old["model.noise"]), 1e-4))

    regime: dict[str, object] = {
        "weight": weight,
        "weights": np.full(n, weight),
        "anchor": old["channels.anchor"],
        "mean": old["channels.mean"],
        "unit": spread,
        "steps": roughness**2,
    }
    k = n_components if isinstance(n_components, int) else 32
    for name, scale in (("levels", 1.0 * varies), ("innovations", sizes)):
        scaled = factor * scale
        regime[f"{name}.variances"] = scale**2
        if n >= 4 * k:  # only a subspace is tracked
            basis = np.zeros((k, n))
            basis[: len(scaled)] = np.linalg.svd(scaled, full_matrices=False)[2][:k]
            regime[f"{name}.basis"], regime[f"{name}.rank"] = basis, min(k, len(scaled))
            regime[f"{name}.moments"] = basis @ scaled.T @ scaled
        else:
            regime[f"{name}.moments"] = scaled.T @ scaled + np.diag(scale**2 - (scaled**2).sum(0))
    return regime


def _event(old: Arrays) -> dict[str, object]:
    span = {name: old[f"event.{name}"] for name in ("start", "end", "peak", "peak_limit")}
    span["status"] = np.asarray(int(old["event.is_open"]))
    # Severity past the limit now grows as a logarithm.
    severity = old["event.peak_score"] / (old["event.peak_limit"] or 1)
    span["peak_score"] = old["event.peak_limit"] * (1 + np.log(np.maximum(severity, 1)))
    blame = old["event.blame"]
    new: dict[str, object] = {f"event.{name}": value for name, value in span.items()}
    new |= {f"alarms.events.0.{name}": value for name, value in span.items()}
    new |= {"alarms.events.0.blame": blame, "alarms.events.0.least_blame": 0.1 * blame.max()}
    if old["event.is_open"] and old["event.end"] == old["seen"] - 1:
        new |= {"streak": 2.0, "smoothed": 1.0}
    return new
