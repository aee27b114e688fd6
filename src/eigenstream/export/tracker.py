"""A tracker as a library: which kernels are public, and what the self-test expects of them."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

import eigenstream
from eigenstream.export import precision, samples
from eigenstream.export.library import Library, check_size
from eigenstream.export.translator.unit import Entry
from eigenstream.kernels import driver, readout
from eigenstream.kernels.language import MAX_ENERGY, MIN_ENERGY
from eigenstream.trackers.per_sample import PerSampleTracker
from eigenstream.trackers.streaming_pca import StreamingPCA

DEFAULT_METHOD = "past"
QUIETEST = 1e6 * MIN_ENERGY.single  # the least mean energy whose residuals float32 can still see
LOUDEST_MEAN = MAX_ENERGY.single / 100  # or ordinary samples would be refused

_SAMPLE = {"sample": ("n",)}
_STATUSES = {driver.ACCEPTED: "OK", driver.NOT_FINITE: "NOT_FINITE"}
_ENTRIES = [
    Entry("update", readout.update, _SAMPLE, _STATUSES),
    Entry("basis", readout.write_basis, {"rows": ("k", "n")}),
    Entry("residual_energy", readout.residual_energy, _SAMPLE),
]
_SCORE_ENTRIES = [
    Entry("project", readout.write_scores, _SAMPLE | {"scores": ("k",)}),
    Entry("reconstruct", readout.write_sample, _SAMPLE | {"scores": ("k",)}),
]


def methods() -> dict[str, Any]:
    """The trackers that can be exported, by the name that ``method`` takes."""
    classes = {key: getattr(eigenstream, name) for key, name in eigenstream.METHODS.items()}
    return {key: kind for key, kind in classes.items() if issubclass(kind, PerSampleTracker)}


def method_class(method: str) -> Any:
    if method.lower() not in methods():
        raise ValueError(
            f"The method {method!r} cannot run as C. Choose from: {', '.join(methods())}."
        )
    return methods()[method.lower()]


def warm_start(model: StreamingPCA, tracker: Any, forgetting_factor: float | None = None) -> Any:
    """Let a new tracker go on from a ``StreamingPCA``, with its subspace or what that leaves."""
    if not getattr(model, "n_samples_seen_", 0):
        raise ValueError("This StreamingPCA has seen no data. Fit it, or export a fresh tracker.")
    model = model.principal()
    n, k = model.n_features_in_, model.n_components_
    if tracker.is_minor and k == n:
        raise ValueError(f"The model keeps all {n} components, which leaves no minor subspace.")
    tracker.set_params(
        n_components=n - k if tracker.is_minor else k,
        forgetting_factor=forgetting_factor or model.forgetting_factor,
        center=model.center,
        standardize=model.standardize,
        random_state=0,
    )
    return tracker.start_from(model)


def tracker_library(tracker: Any, name: str, covariance: bool = True) -> Library:
    """The library for what ``per_sample`` gave."""
    tracker = in_single_precision(tracker)
    changes = {"ignores_signs": True, "audits": False}
    settings = tracker.state.settings
    if not (covariance or settings["fills_gaps"] or settings.get("follows_scores")):  # they use it
        changes |= {"keeps_covariance": False, "knows_scores": False}
    state = precision.in_single_precision(tracker.state, **changes)
    is_complement = bool(state.settings.get("complement"))
    entries = _ENTRIES if is_complement else _ENTRIES + _SCORE_ENTRIES
    sizes = {"n": "N_FEATURES", "k": "N_ROWS" if is_complement else "N_COMPONENTS"}
    counts = {"N_COMPONENTS" if is_complement else "N_ROWS": int(tracker.n_components)}
    if state.settings.get("n_spare"):  # callers never see ISVD's spare rows
        sizes |= {"k": "N_TRACKED", "n_components": "N_COMPONENTS"}
        entries = [_without_spares(entry) for entry in entries]
    return Library(
        name,
        _description(tracker, is_complement),
        state,
        entries,
        sizes,
        samples.self_test(tracker, name),
        counts,
        [str(channel) for channel in getattr(tracker, "feature_names_in_", ())],
        samples.typical_samples(tracker),
    )


def _without_spares(entry: Entry) -> Entry:
    shapes = {
        name: tuple("n_components" if size == "k" else size for size in shape)
        for name, shape in entry.shapes.items()
    }
    return replace(entry, shapes=shapes)


def per_sample(model: Any, method: str | None, n_features: int | None) -> Any:
    """A per-sample tracker that has a state, and is not the caller's object."""
    if not isinstance(model, PerSampleTracker | StreamingPCA):
        raise ValueError(
            f"A {type(model).__name__} cannot be exported. Give a Monitor, a StreamingPCA or one "
            f"of these trackers: {', '.join(kind.__name__ for kind in methods().values())}."
        )
    dtype = np.dtype(getattr(model, "dtype_", None) or model.dtype or np.float64)
    if dtype.kind == "c":
        raise ValueError(f"The model is {dtype}. Only a model of real data can be exported.")
    n = getattr(model, "n_features_in_", n_features)
    if n_features not in (None, n):
        raise ValueError(f"The model has {n} channels, not {n_features}. Leave the number out.")
    if isinstance(model, StreamingPCA):
        return warm_start(model, method_class(method or DEFAULT_METHOD)())
    if method is not None and method_class(method) is not type(model):
        raise ValueError(
            f"The model is a {type(model).__name__}, and cannot become {method}. Leave the method "
            "out, or train a StreamingPCA, which can start any method."
        )
    if n is None:
        raise ValueError(f"This {type(model).__name__} has seen no data. Give n_features.")
    check_size(n * int(model.state_settings(n)["k"]))
    tracker = copy.deepcopy(model)
    return tracker if tracker.is_started else tracker.start(n, dtype=dtype)


def in_single_precision(tracker: Any) -> Any:
    """The tracker as C will run it: in float32, and refusing the gaps that it does not fill."""
    state, n = tracker.state, tracker.n_features_in_
    check_size(sum(array.size for array in state.arrays().values()))
    offset = float(np.square(tracker.mean_).sum())
    energy = state.variances.energy.value
    loudness = offset + (float(np.square(tracker.scale_).sum()) if tracker.standardize else energy)
    quietest = float(np.square(tracker.scale_).min()) if tracker.standardize else energy
    if loudness > LOUDEST_MEAN or MIN_ENERGY.of(state.dtype) < quietest < QUIETEST:
        found = loudness if loudness > LOUDEST_MEAN else quietest
        raise ValueError(
            f"The C library works in float32, where the mean energy must lie between "
            f"{QUIETEST:g} and {LOUDEST_MEAN:g}, but this model's is about {found:.3g}. "
            + precision.REMEDY
        )
    precision.check_range("settings", {key: np.asarray(x) for key, x in state.settings.items()})
    single = clone(tracker).set_params(dtype=np.float32)
    single.start(n, getattr(tracker, "feature_names_in_", None))
    precision.carry_over(state, single.state)
    return single


def _description(tracker: Any, is_complement: bool) -> list[str]:
    size = f"{tracker.n_components} {'minor ' * tracker.is_minor}components"
    left_out = ("n_components", "dtype", "missing", "init", "random_state")
    parameters = tracker.get_params().items()
    lines = [
        f"{type(tracker).__name__}, {tracker.n_features_in_} channels, {size}, float32, "
        f"after {tracker.n_samples_seen_} samples.",
        ", ".join(f"{key}={value}" for key, value in parameters if key not in left_out) + ".",
    ]
    lines.append(
        f"A sample with a gap (NaN) is {'filled' if tracker.missing == 'fill' else 'refused'}."
    )
    if is_complement:
        lines.append("The basis holds the directions that the minor subspace lacks.")
    return lines
