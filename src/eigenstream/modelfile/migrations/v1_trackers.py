"""From format 1 to 2: the trackers."""

import numpy as np

from eigenstream.modelfile.saved import SavedModel


def rename_upkeep(saved: SavedModel) -> None:
    """Give reorthogonalisation its name."""
    for old, new in (("upkeep.wear", "reorth.rows_due"), ("upkeep.turn", "reorth.next_row")):
        saved.arrays = {key.replace(old, new): array for key, array in saved.arrays.items()}


def centre_waiting_rows(saved: SavedModel) -> None:
    """StreamingPCA's rows become deviations from its mean. The next save writes stand-ins."""
    if saved.kind == "StreamingPCA":
        for name in ("pending", "last"):
            saved.arrays[name] = saved.arrays[name] - saved.arrays["mean"]


def add_unread_channels(saved: SavedModel) -> None:
    """A tracker that fills gaps marks the channels that have had no reading, and counts gaps."""
    if "gaps.last" in saved.arrays:
        weights = saved.arrays["moments.weights"]
        # The weights were only kept up for centring and scaling.
        unread = ((weights == 0) & ("moments.mean" in saved.arrays)).astype(weights.dtype)
        saved.arrays |= {"gaps.unread": unread, "gaps.n_unread": np.array(unread.sum())}
        if saved.kind in ("Oja", "Krasulina", "GROUSE", "HFRANS"):
            saved.arrays["usual_gaps"] = np.zeros((), weights.dtype)


def keep_isvd_rank(saved: SavedModel) -> None:
    """An ISVD goes on with the rows that it had, and no spare one."""
    if saved.kind == "ISVD":
        saved.parameters["n_spare"] = 0


def factor_oja_basis(saved: SavedModel) -> None:
    """Oja's principal rows U become B, where U = BW and W is the rotation that it already had."""
    if saved.kind == "Oja" and "rotation" in saved.arrays:
        saved.arrays["basis"] = np.linalg.solve(saved.arrays["rotation"], saved.arrays["basis"])


def replace_automatic_step(saved: SavedModel) -> None:
    """Start a gradient rule's new step from the variances that it had learnt."""
    if saved.kind not in ("Oja", "Krasulina", "GROUSE", "HFRANS"):
        return
    arrays, parameters = saved.arrays, saved.parameters
    sums = {name: arrays.pop(name) for name in ("coupling", "noise")}
    if parameters.get("learning_rate", parameters.get("alpha")) != "auto":
        return
    basis, zero = arrays["basis"], np.zeros_like(sums["noise"])
    k, n = basis.shape
    is_minor = saved.kind == "HFRANS" or parameters.get("subspace") == "minor"
    is_complement = k != parameters["n_components"] or (
        parameters.get("complement") is True and k < n
    )
    if is_minor and not is_complement:
        arrays |= {f"probe.{name}": np.zeros(n, basis.dtype) for name in ("direction", "smoothed")}
        numbers = "freshness", "weight", "variance", "energy", "kept", "whole"
        arrays |= sums | {f"probe.{name}": zero for name in numbers}
        return
    if "variances.settled" in arrays:
        weakest = max(np.linalg.eigvalsh(arrays["variances.settled"])[0], 0)
    else:
        weakest = max(arrays["variances.energy.value"] - arrays["variances.residual.value"], 0) / k
    weight = min(arrays["seen"], 1 / max(1 - parameters["forgetting_factor"], 1e-18))
    arrays |= {
        "score_scatter.scatter": (weight * weakest * np.eye(k)).astype(basis.dtype),
        **{f"score_scatter.{name}": np.zeros(k, basis.dtype) for name in ("direction", "previous")},
        **{f"score_scatter.{name}": zero for name in ("least", "gain", "lagged")},
        "score_scatter.next_search": np.zeros((), np.int64),
    }
