"""A trial of the wireless network: gather its samples and layout, and run each scheme."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eigenstream import io
from eigenstream.checks import check_count
from eigenstream.datasets import make_spiked
from eigenstream.io.source import Notify
from eigenstream.network import (
    Faults,
    Layout,
    Schedule,
    Simulation,
    hierarchical_schedule,
    simulate,
)
from eigenstream.trials.options import TrialOptions

#: Readings that one run may hold in memory.
MAX_READINGS = 250_000_000
#: Gossip is left out, unless asked for, where it would average more numbers than this.
GOSSIP_BUDGET = 2 * 10**9
#: The schemes that run unless others are asked for.
_COMPARED = ("hierarchical", "gossip", "naive", "centralized")


@dataclass(frozen=True)
class Trial:
    """The network, its data, and each scheme's result by its label."""

    names: list[str]
    n_slots: int
    layout: Layout
    #: The unit of ``layout.side``, where the user gave positions.
    unit: str | None
    schedule: Schedule
    faults: Faults
    account: dict[str, Any] | None
    results: dict[str, Simulation]


def run_trial(options: TrialOptions, notify: Notify) -> Trial:
    if options.samples and options.complex:
        raise ValueError(
            "`complex=True` is for synthetic data. Leave it out, or leave out the file."
        )
    if options.samples:
        samples, source = _read_samples(options.samples, options, notify)
        layout, unit = _place(options, source, notify)
        names, account = source.columns, source.account.as_dict()
    else:
        layout, unit = _place(options, None, notify)
        names, account = [str(node + 1) for node in range(layout.n_nodes)], None
    check_count("components", options.components, 1, layout.n_nodes, ", the number of nodes")
    faults = Faults(
        options.loss, _deaths(options.dead or (), names), options.bits, options.attempts
    )
    if options.samples:
        truth = _central_pca(samples, options)
    else:
        samples, truth = _synthesise(options, layout.n_nodes)

    def trial(scheme: str, faults: Faults | None = None) -> Simulation:
        return simulate(
            samples,
            layout,
            scheme,
            n_components=options.components,
            learning_rate=options.learning_rate,
            step_offset=options.step_offset,
            forgetting_factor=options.forgetting_factor,
            center=options.center,
            half_duplex=options.half_duplex,
            pack_bands=options.pack_bands,
            faults=faults,
            gossip_rounds=options.gossip_rounds,
            truth=truth,
            random_state=options.seed,
        )

    results = {}
    for scheme in _schemes(options, len(samples), layout.n_nodes, faults, notify):
        results[scheme] = trial(scheme)
        if faults and scheme in ("hierarchical", "naive"):
            results[f"{scheme} with faults"] = trial(scheme, faults)
    schedule = hierarchical_schedule(
        layout, half_duplex=options.half_duplex, pack_bands=options.pack_bands
    )
    return Trial(names, len(samples), layout, unit, schedule, faults, account, results)


def _read_samples(path: str, options: TrialOptions, notify: Notify) -> tuple[np.ndarray, Any]:
    blocks, n_rows = [], 0
    with io.open_source(path, options.reading, notify) as source:
        for block in source:
            blocks.append(block.values)
            n_rows += len(block.values)
            _check_size(min(n_rows, options.slots or n_rows), len(source.columns))
            if options.slots and n_rows >= options.slots:
                break
    for line in source.account.summary():
        notify(line)
    if n_rows < 2:
        raise ValueError(f"{source.name} needs at least 2 rows of samples, and has {n_rows}.")
    samples = np.concatenate(blocks)[: options.slots]
    gappy = np.flatnonzero(np.isnan(samples).any(axis=0))
    for column in gappy:
        _hold_last_reading(samples[:, column], source.columns[column])
    if gappy.size:
        notify("In a gap, a node repeats its last reading.")
    return samples, source


def _hold_last_reading(readings: np.ndarray, name: str) -> None:
    known = np.flatnonzero(~np.isnan(readings))
    if not known.size:
        raise ValueError(f"Column {name!r} has no reading at all. Leave it out with `exclude`.")
    readings[:] = np.repeat(readings[known], np.diff([0, *known[1:], len(readings)]))


def _place(options: TrialOptions, source: Any, notify: Notify) -> tuple[Layout, str | None]:
    channels = source.columns if source else None
    layout, unit = None, None
    if options.positions:
        reading = io.ReadOptions(decimal=options.reading.decimal, encoding=options.reading.encoding)
        named = bool(source and source.named)
        found = io.read_positions(options.positions, channels, reading, named=named)
        if channels and not found.matched:
            notify(
                f"{options.positions} does not name the channels, so its rows are taken in order."
            )
        make = Layout.from_latitude_longitude if found.geographic else Layout
        layout, unit = make(found.coordinates), "km" if found.geographic else "units"
    layout = layout or Layout.grid(len(channels) if channels else options.nodes or 64)
    if options.nodes not in (None, layout.n_nodes):
        raise ValueError(
            f"`nodes` {options.nodes} contradicts the {layout.n_nodes} nodes of "
            f"{options.samples or options.positions}. Leave it out."
        )
    return layout, unit


def _synthesise(options: TrialOptions, n_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    n_slots = options.slots or 3000
    _check_size(n_slots, n_nodes)
    return make_spiked(
        n_slots,
        n_nodes,
        options.components,
        variances=np.linspace(1, 0.5, options.components),
        noise_variance=0.5 / max(n_nodes, 4),
        dtype=np.complex64 if options.complex else np.float32,
        random_state=options.seed,
    )


def _central_pca(samples: np.ndarray, options: TrialOptions) -> np.ndarray:
    from eigenstream import StreamingPCA

    model = StreamingPCA(
        options.components, forgetting_factor=options.forgetting_factor, center=options.center
    )
    return model.fit(samples).components_


def _check_size(n_slots: int, n_nodes: int) -> None:
    if n_slots * n_nodes > MAX_READINGS:
        raise ValueError(
            f"{n_slots:,} slots of {n_nodes:,} nodes pass the limit of {MAX_READINGS:,} readings. "
            f"Give `slots={MAX_READINGS // n_nodes}` or fewer."
        )


def _deaths(given: Sequence[str], names: list[str]) -> dict[int, int]:
    nodes = {str(node + 1): node for node in range(len(names))}
    nodes |= {name: node for node, name in enumerate(names)}
    deaths = {}
    for death in given:
        name, slot = (death, "0") if death in nodes else death.rpartition("@")[::2]
        if name not in nodes or not slot.isdecimal():
            raise ValueError(
                f"`dead` {death!r} is not a node. Give a column's name or a number from 1 to "
                f"{len(names)}, and then @ and a slot if it dies later, as in 1@500."
            )
        deaths[nodes[name]] = int(slot)
    return deaths


def _schemes(
    options: TrialOptions, n_slots: int, n_nodes: int, faults: Faults, notify: Notify
) -> list[str]:
    if asked := options.scheme:
        if faults and not {"hierarchical", "naive"} & set(asked):
            raise ValueError("Faults apply to the hierarchical and naive schemes. Add one of them.")
        return list(dict.fromkeys(asked))
    k = options.components
    if options.gossip_rounds or n_slots * n_nodes**2 * k * (k + 1) <= GOSSIP_BUDGET:
        return list(_COMPARED)
    notify(
        f"Gossip is left out: {n_nodes**2:,} exchanges a sample are slow to simulate. "
        "Ask for it with `scheme` or `gossip_rounds`."
    )
    return [scheme for scheme in _COMPARED if scheme != "gossip"]
