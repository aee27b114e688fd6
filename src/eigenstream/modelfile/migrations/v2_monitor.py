"""From format 2 to 3: the monitor, alone or in a fleet.

Format 2 predicted each channel from its own last reading, and kept no ranges. The regression on
all channels, and the ranges, are estimated from its covariances, on the cautious side. Each regime
then owes a warm-up's samples, in which it is judged as usual but for its spread.

Every array here has a first axis of machines, as in a fleet's file. A regime or an event has rows
only for the machines that ``used.PART`` lists.
"""

from typing import Any

import numpy as np

from eigenstream.modelfile.saved import SavedModel, with_prefix

Arrays = dict[str, np.ndarray]

_N_EVENTS, _N_OUTAGES = 5, 4
_SPAN = "#status #start #end #peak peak_score peak_limit"
_GAUSSIAN = "variances:n moments:kn #rank precision:kn diagonal:n"
_TRACKED = " basis:kn inverse_noise:n"
#: Each part's fields in format 2: # marks a whole number, ? a flag, and a colon the sizes.
_FIELDS = {
    "channels.": "count:n last:n before_last:n absent:n still:n moves:n arrival:n finest:n "
    "resolution:n record:n rises:n is_counter:n",
    "bank.": "#current #visited strangers ?has_moved_on",
    "parts.": "bias:n drift:n",
    "limit.": "count mean variance",
    "event.": _SPAN,
    "alarms.": "#newest ?is_jump unexplained calm",
    "outages.": "#newest #n_open #earliest longest_gap:n",
    "": "smoothed last_t2 age streak switching #seen #n_filled #n_alarms #n_events #n_regimes "
    "#n_closed",
}
_REGIME = (
    "?is_known weight met #last_used until_refresh n_varying maturity log_volume usual weights:n "
    "anchor:n mean:n unit:n resolution:n steps:n longest_still:n"
)
_EVENT = _SPAN + " least_blame blame:n read:n error:n"
_OUTAGE = "#status #start #end missing:n frozen:n read:n"


def _n_places(parameters: dict[str, Any]) -> int:
    return int(parameters.get("max_regimes", 4)) + 2


def _zeros(parameters: dict[str, Any], details: dict[str, Any]) -> Arrays:
    """A lone monitor of format 2, with every field."""
    n, k = int(details["n_features"]), parameters["n_components"]
    k = k if isinstance(k, int) else 32
    sizes = {"n": n, "k": k if n >= 4 * k else n}
    parts = dict(_FIELDS)
    for place in range(_n_places(parameters)):
        parts[f"bank.regimes.{place}."] = _REGIME
        for name in ("levels", "innovations"):
            parts[f"bank.regimes.{place}.{name}."] = _GAUSSIAN + _TRACKED * (sizes["k"] < n)
    parts |= {f"alarms.events.{place}.": _EVENT for place in range(_N_EVENTS)}
    parts |= {f"outages.events.{place}.": _OUTAGE for place in range(_N_OUTAGES)}
    arrays = {}
    for prefix, fields in parts.items():
        for field in fields.split():
            name, _, shape = field.lstrip("#?").partition(":")
            dtype = {"#": np.int64, "?": bool}.get(field[0], details["dtype"])
            arrays[prefix + name] = np.zeros([sizes[size] for size in shape], dtype)
    return arrays


def describe_device(saved: SavedModel, defaults: dict[str, Any]) -> None:
    """A monitor of format 2 had these fields, and relearnt after 1,000 samples by default."""
    if saved.kind == "Monitor":
        saved.arrays = _zeros(saved.parameters, saved.details)
        defaults["relearn_after"] = 1000


def add_prediction(saved: SavedModel) -> None:
    """Give a monitor, or each of a fleet's, the regression, the ranges and the meters."""
    if saved.kind == "Monitor" and saved.details:
        saved.arrays = _alone(saved.arrays, saved.parameters, saved.details)
    elif saved.kind == "Fleet" and saved.details["kind"] == "Monitor" and saved.details["model"]:
        model = _alone(
            with_prefix(saved.arrays, "model."), saved.parameters, saved.details["model"]
        )
        keys = with_prefix(saved.arrays, "keys.")
        if keys:
            _upgrade(keys, saved.parameters)
        saved.arrays = {f"model.{name}": array for name, array in model.items()}
        saved.arrays |= {f"keys.{name}": array for name, array in keys.items()}


def _alone(old: Arrays, parameters: dict[str, Any], details: dict[str, Any]) -> Arrays:
    width = len(old.get("channels.count", ()))
    if details["n_features"] != width or not 0 < _n_places(parameters) <= 34:
        raise ValueError(f"it claims {details['n_features']} features, or regimes, that it lacks")
    arrays = {name: array[None] for name, array in (_zeros(parameters, details) | old).items()}
    used = {
        f"used.bank.regimes.{place}": np.zeros(1, int) for place in range(_n_places(parameters))
    }
    _upgrade(arrays := arrays | used, parameters)
    return {
        name: array[0, ...] for name, array in arrays.items() if len(array) and name not in used
    }


def _upgrade(arrays: Arrays, parameters: dict[str, Any]) -> None:
    n_places = _n_places(parameters)
    owners = [arrays.pop(f"used.bank.regimes.{place}") for place in range(n_places)]
    regimes = {
        name: np.concatenate([arrays.pop(f"bank.regimes.{i}.{name}") for i in range(n_places)])
        for name in with_prefix(arrays, "bank.regimes.0.")
    }
    owner = np.concatenate(owners)
    place = np.repeat(np.arange(n_places), [len(machines) for machines in owners])

    _add_limits(arrays, regimes, owner)
    _add_ranges(arrays, regimes, owner)
    _add_regression(regimes, parameters["warmup"])
    _add_meters(arrays, regimes, owner)
    for index in range(_N_EVENTS):
        event = f"alarms.events.{index}."
        error = arrays[event + "error"]
        arrays[event + "away"] = (arrays[event + "status"] == 1).astype(error.dtype)
        arrays[event + "half_way"] = error / 2
        arrays[event + "moved"] = arrays[event + "manner"] = np.zeros_like(error)
    arrays["bank.misfits"] = arrays.pop("bank.strangers")
    arrays["alarms.usual_q"] = np.full_like(arrays["age"], 1e6)  # it soon falls
    for name in ("signs.record_residual", "signs.record_energy", "signs.record_bias"):
        arrays[name] = np.full_like(arrays["age"], 100)
    arrays["usual_t2"] = arrays["last_t2"]
    arrays["far_off"] = arrays["signs.record_spread"] = np.zeros_like(arrays["age"])
    arrays["has_history"] = np.zeros_like(arrays.pop("bank.has_moved_on"))
    arrays["parts.excess"] = np.zeros_like(arrays.pop("parts.drift"))

    place = _with_one_place_less(arrays, regimes, owner, place, n_places)
    for index in range(n_places - 1):
        rows = np.flatnonzero(place == index)
        rows = rows[np.argsort(owner[rows])]
        arrays[f"used.bank.regimes.{index}"] = owner[rows]
        arrays |= {f"bank.regimes.{index}.{name}": array[rows] for name, array in regimes.items()}


def _with_one_place_less(
    arrays: Arrays, regimes: Arrays, owner: np.ndarray, place: np.ndarray, n_places: int
) -> np.ndarray:
    """Each regime's new place, or -1. The last moves to the place that has least to lose."""
    worth = np.zeros((len(arrays["age"]), n_places))
    worth[owner, place] = np.where(regimes["is_known"], np.inf, regimes["met"])
    freed = worth[:, ::-1].argmin(axis=1)
    freed = n_places - 1 - freed

    def moved(old: np.ndarray, free: np.ndarray) -> np.ndarray:
        return np.where(old == free, -1, np.where(old == n_places - 1, free, old))

    for name in ("bank.current", "bank.visited"):
        arrays[name] = moved(arrays[name], freed)
    return moved(place, freed[owner])


def _add_limits(arrays: Arrays, regimes: Arrays, owner: np.ndarray) -> None:
    """Two of the score's three parts are like the old one. It is smoothed less, so varies more."""
    n_varying = np.zeros_like(arrays["age"])
    np.maximum.at(n_varying, owner, regimes["n_varying"] * regimes["is_known"])
    for name in ("limit.mean", "smoothed"):
        arrays[name] = arrays[name] * (2 / 3)
    regimes["usual"] = regimes["usual"] * (2 / 3)
    arrays["limit.variance"] = 2 * arrays["limit.variance"]
    arrays["limit.count"] = np.minimum(arrays["limit.count"], 1000)
    is_calibrated = (arrays["limit.count"] > 0).astype(n_varying.dtype)
    arrays["limit.n_varying"] = arrays["spread_limit.n_varying"] = n_varying
    arrays["spread_limit.count"] = 200 * is_calibrated
    arrays["spread_limit.variance"] = 2 * is_calibrated
    arrays["spread_limit.mean"] = 0 * is_calibrated


def _add_ranges(arrays: Arrays, regimes: Arrays, owner: np.ndarray) -> None:
    """Four standard deviations either side of each known regime's mean."""
    last = arrays["channels.last"]
    is_read = (regimes["weights"] > 0) & regimes["is_known"][:, None]
    mean = regimes["anchor"] + regimes["mean"]
    reach = 4 * regimes["unit"] * np.sqrt(regimes["levels.variances"])
    low, high = np.full_like(last, np.inf), np.full_like(last, -np.inf)
    np.minimum.at(low, owner, np.where(is_read, mean - reach, np.inf))
    np.maximum.at(high, owner, np.where(is_read, mean + reach, -np.inf))
    has_range = low <= high
    arrays["channels.has_range"] = has_range.astype(last.dtype)
    arrays["channels.low"] = np.where(has_range, low, 0)
    arrays["channels.high"] = np.where(has_range, high, 0)
    arrays["channels.earlier"] = last
    arrays["channels.is_input"] = arrays["channels.spikes"] = np.zeros_like(last)


def _add_regression(regimes: Arrays, warmup: float) -> None:
    """Take each slow feature of the old innovations as an AR(1) process, and predict it so."""
    dtype, weight = regimes["unit"].dtype, regimes["weight"]
    regimes["left"] = regimes["stay"] = regimes["until_refresh"] = np.zeros_like(weight)
    regimes["owed"] = (warmup * regimes["is_known"] * (weight > 0)).astype(dtype)
    regimes["steps"] = np.minimum(2 * regimes["steps"], 1.2 * regimes["levels.variances"])
    if "levels.basis" in regimes:  # a wide one still predicts each channel by itself
        for name in ("innovations.moments", "innovations.variances"):
            regimes[name] = 1.5 * regimes[name]
    else:
        levels, innovations = (_covariance(regimes, name) for name in ("levels", "innovations"))
        values, vectors = np.linalg.eigh(levels)
        colour = vectors * np.sqrt(np.maximum(values, 1e-6))[:, None]
        whiten = np.linalg.inv(colour)
        roughness, features = np.linalg.eigh(whiten @ innovations @ whiten.mT)
        colour = colour @ features
        persistence = np.sqrt(1 - roughness.clip(0, 1))
        lagged = persistence / (4 - 3 * persistence)  # with the EWMA, whose rate is ¼
        # A smooth signal leaves its EWMA further behind than a random walk does.
        error = np.minimum(3 * (1 - lagged**2 / (0.2 + 0.8 * lagged)), 1)
        moments = (colour * error[:, None]) @ colour.mT
        regimes["lagged"] = ((colour * lagged[:, None]) @ colour.mT).astype(dtype)
        regimes["predictor"] = np.zeros_like(regimes["lagged"])
        regimes["innovations.moments"] = moments.astype(dtype)
        regimes["innovations.variances"] = moments.diagonal(axis1=1, axis2=2).astype(dtype)
    regimes["is_pooled"] = np.zeros_like(regimes["is_known"])
    regimes["rounding"] = np.zeros_like(regimes["unit"])
    regimes["errors"] = regimes["innovations.variances"]


def _covariance(regimes: Arrays, name: str) -> np.ndarray:
    """The moments, with the variance that gaps left out of them."""
    moments = regimes[f"{name}.moments"].astype(float)
    lacking = np.maximum(regimes[f"{name}.variances"] - moments.diagonal(axis1=1, axis2=2), 0)
    return np.asarray(moments + lacking[:, None] * np.eye(moments.shape[1]))


def _add_meters(arrays: Arrays, regimes: Arrays, owner: np.ndarray) -> None:
    """Counters were not judged, so their rates start as late channels do."""
    is_counter, rises = arrays.pop("channels.is_counter"), arrays.pop("channels.rises")
    last, zeros = arrays["channels.last"], np.zeros_like(rises)
    is_read = arrays["channels.count"] > 0
    meters = dict.fromkeys(("idle", "floor", "surplus", "turn"), zeros) | {
        "shown": last,
        "age": is_read * (arrays["channels.absent"] + 1),
        "pace": np.maximum(arrays["channels.record"] / 10, arrays.pop("channels.arrival")),
        "rises": np.where(is_counter > 0, 20, np.maximum(rises, -1)),
        "run": np.maximum(rises, 0),
        "is_counter": is_counter,
        "has_reset": is_counter,
        "least": np.minimum(
            arrays["channels.low"] + (arrays["channels.high"] - arrays["channels.low"]) / 4, 0
        ),
        "most": np.maximum(last, 0),
    }
    arrays |= {f"meters.{name}": array for name, array in meters.items()}
    for name in ("count", "still", "moves", "finest", "resolution", "record", "has_range"):
        arrays[f"channels.{name}"] = arrays[f"channels.{name}"] * (1 - is_counter)
    for name in ("weights", "mean", "unit", "longest_still"):
        regimes[name] = regimes[name] * (1 - is_counter[owner])
