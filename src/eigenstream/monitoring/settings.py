"""From a monitor's parameters to its kernel's state."""

from numbers import Integral
from typing import Any

import numpy as np

from eigenstream.checks import check_choice, check_count, check_number
from eigenstream.kernels.monitor.bank import NONE
from eigenstream.kernels.monitor.detector import MOST_MEMORY, Detector
from eigenstream.kernels.monitor.events import CLOSED, OPEN
from eigenstream.trackers import parameters

THRESHOLD = 3.0
SHORTEST_WARMUP = 20
MOST_REGIMES = 32
MOST_LISTED = 10  # channels in a message
RECURRING = 1000  # samples in finished visits that make a state a regime, without a history
TRACKED_COMPONENTS = 32  # where `n_components` is a share
CHANNELS_PER_COMPONENT = 4  # from here on, a tracked subspace is cheaper than the whole covariance


def rank_of(n_components: Any, n_channels: int) -> int:
    """The rows that a covariance holds: those of a tracked subspace, or one for each channel."""
    k = int(n_components) if isinstance(n_components, Integral) else TRACKED_COMPONENTS
    return k if n_channels >= CHANNELS_PER_COMPONENT * k else n_channels


def same_layout(n_components: Any, n_before: int, n_after: int) -> Any:
    """The nearest ``n_components`` that keeps a whole covariance whole, and a subspace tracked."""
    if rank_of(n_components, n_before) == n_before:
        if rank_of(n_components, n_after) < n_after:
            return n_after // CHANNELS_PER_COMPONENT + 1
        return min(n_components, n_after)
    if n_after < CHANNELS_PER_COMPONENT:
        raise ValueError(
            f"A monitor that tracks a subspace cannot go down to {n_after} channels. Keep at least "
            f"{CHANNELS_PER_COMPONENT}, or fit a new one."
        )
    is_tracked = rank_of(n_components, n_after) < n_after
    return n_components if is_tracked else n_after // CHANNELS_PER_COMPONENT


def check_parameters(monitor: Any, n_channels: int) -> None:
    """Refuse parameters that cannot work on so many channels."""
    longest = int(MOST_MEMORY)
    check_count("warmup", monitor.warmup, SHORTEST_WARMUP, longest)
    check_count("smoothing", monitor.smoothing, 1, longest)
    check_count("memory", monitor.memory, SHORTEST_WARMUP, longest)
    if monitor.relearn_after not in ("auto", None):
        check_count("relearn_after", monitor.relearn_after, 1, longest)
    if monitor.inputs is not None and not isinstance(monitor.inputs, list | tuple):
        raise ValueError(f"inputs={monitor.inputs!r} is not valid. Give a list of channels.")
    check_count("max_regimes", monitor.max_regimes, 1, MOST_REGIMES)
    check_number("threshold", monitor.threshold, 0, 20, open_low=True)
    check_choice("adapt", monitor.adapt, (True, False))
    if isinstance(monitor.n_components, Integral):
        parameters.check_n_components(monitor.n_components, n_channels)
    else:
        check_number("n_components", monitor.n_components, 0, 1, open_low=True)
    # Two covariances a regime, each with its inverse and its basis.
    size = 6 * (monitor.max_regimes + 1) * rank_of(monitor.n_components, n_channels)
    if size * n_channels > parameters.MAX_BASIS_SIZE:
        raise ValueError(
            f"A monitor of {n_channels:,} channels would pass the limit of "
            f"{parameters.MAX_BASIS_SIZE:,} numbers. Choose a smaller whole number as "
            "n_components, or watch fewer channels."
        )


def new_detector(monitor: Any, n_channels: int, dtype: np.dtype, **changes: float) -> Detector:
    """A state that has learnt nothing, for checked parameters."""
    k = rank_of(monitor.n_components, n_channels)
    n_inputs = 0 if monitor.inputs is None else len(monitor.inputs)
    is_auto = monitor.relearn_after == "auto"
    settings = {
        "n": n_channels,
        "k": k,
        "is_tracked": k < n_channels,
        "is_narrow": k >= n_channels,
        "n_inputs": n_inputs,
        "has_inputs": n_inputs > 0,
        "warmup": int(monitor.warmup),
        "joining": monitor.warmup / 4,
        "threshold": float(monitor.threshold),
        "caution": max(monitor.threshold / THRESHOLD, 1),
        "smoothing": int(monitor.smoothing),
        "memory": int(max(monitor.memory, monitor.warmup)),
        "relearn_after": RECURRING if is_auto else int(monitor.relearn_after or 0),
        "is_unattended": isinstance(monitor.relearn_after, Integral),
        "n_regimes": int(monitor.max_regimes) + 1,
        "adapts": bool(monitor.adapt),
    }
    state = Detector(dtype, **settings | changes)
    state.bank.regimes[0].is_known = True
    state.bank.visited = NONE
    return state


def end_history(state: Detector) -> None:
    """Keep what a known-good history taught, but not its end: what follows is another stream."""
    state.channels.absent[:] = 1
    state.channels.still[:] = state.meters.age[:] = state.meters.surplus[:] = 0
    state.parts.bias[:] = state.parts.excess[:] = 0
    state.has_history = True
    state.streak = state.switching = 0
    state.smoothed = state.limit.mean
    state.seen = state.n_filled = state.n_regimes = state.n_alarms = state.n_events = 0
    state.n_closed = state.outages.n_open = 0
    for event in (state.event, *state.alarms.events, *state.outages.events):
        event.status = CLOSED
    state.bank.visited = NONE
    for regime in state.bank.regimes:
        regime.last_used = regime.met = regime.stay = regime.left = regime.until_refresh = 0


def input_flags(inputs: Any, names: list[str] | None, n_channels: int) -> np.ndarray:
    """1 for each channel that is an input."""
    flags = np.zeros(n_channels)
    if inputs is None:
        return flags
    known = names or [f"x{i}" for i in range(n_channels)]
    for item in inputs:
        if isinstance(item, str) and item in known:
            flags[known.index(item)] += 1
        elif (
            isinstance(item, Integral)
            and not isinstance(item, bool)
            and 0 <= int(item) < n_channels
        ):
            flags[int(item)] += 1
        else:
            shown = ", ".join(known[:MOST_LISTED]) + ", ..." * (n_channels > MOST_LISTED)
            raise ValueError(
                f"`inputs` has {item!r}, which is not one of the {n_channels:,} channels. Give "
                f"their names ({shown}), or their positions from 0."
            )
    if flags.max() > 1:
        raise ValueError(f"`inputs` has {known[flags.argmax()]!r} twice. Give each channel once.")
    if flags.all():
        raise ValueError("`inputs` has every channel, so none is watched. Leave some out.")
    return flags


def check_places(state: Any) -> None:
    """Refuse a state from a file, or a stack of them, whose indexes lead outside its memory."""
    bank, alarms, outages = state.bank, state.alarms, state.outages
    known = np.array([regime.is_known for regime in bank.regimes])
    n_open = sum(event.status == OPEN for event in alarms.events)
    rules: list[Any] = [
        sum(is_known & (bank.current == index) for index, is_known in enumerate(known)),
        known.sum(axis=0) <= len(known) - 1,
        np.isin(bank.visited, range(NONE, len(known))),
        np.isin(alarms.newest, range(len(alarms.events))),
        n_open < len(alarms.events),
        (n_open > 0) == (state.event.status == OPEN),
        np.isin(outages.newest, range(len(outages.events))),
        *(model.rank >= 0 for r in bank.regimes for model in (r.levels, r.innovations)),
    ]
    if not np.all(rules):
        raise ValueError("its regimes or events contradict each other")
