"""`network`: gather the samples and the layout, and run each scheme on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from eigenstream import io
from eigenstream.checks import check_count
from eigenstream.cli import options
from eigenstream.cli.messages import note
from eigenstream.cli.network import NetworkRequest
from eigenstream.cli.runs.locations import read_options
from eigenstream.cli.runs.pictures import check_plot
from eigenstream.datasets import make_spiked
from eigenstream.network import (
    SCHEMES,
    Faults,
    Layout,
    Schedule,
    Simulation,
    hierarchical_schedule,
    simulate,
)

#: Readings that one run may hold in memory.
MAX_READINGS = 250_000_000
#: Gossip is left out, unless asked for, where it would average more numbers than this.
GOSSIP_BUDGET = 2 * 10**9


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


def run(request: NetworkRequest) -> Trial:
    _check(request)
    k, forgetting_factor = request.components, options.forgetting_factor(request.half_life)
    if request.samples:
        samples, source = _read_samples(request.samples, request)
        layout, unit = _place(request, source)
        names, account = source.columns, source.account.as_dict()
    else:
        layout, unit = _place(request, None)
        names, account = [str(node + 1) for node in range(layout.n_nodes)], None
    check_count("-k", k, 1, layout.n_nodes, ", the number of nodes")
    faults = Faults(request.loss, _deaths(request.dead, names), request.bits, request.attempts)
    if request.samples:
        truth = _central_pca(samples, request, forgetting_factor)
    else:
        samples, truth = _synthesise(request, layout.n_nodes)

    def trial(scheme: str, faults: Faults | None = None) -> Simulation:
        return simulate(
            samples,
            layout,
            scheme,
            n_components=k,
            learning_rate=request.learning_rate,
            step_offset=request.step_offset,
            forgetting_factor=forgetting_factor,
            center=request.center,
            half_duplex=request.half_duplex,
            pack_bands=request.pack_bands,
            faults=faults,
            gossip_rounds=request.gossip_rounds,
            truth=truth,
            random_state=request.seed,
        )

    results = {}
    for scheme in _schemes(request, len(samples), layout.n_nodes, faults):
        results[scheme] = trial(scheme)
        if faults and scheme in ("hierarchical", "naive"):
            results[f"{scheme} with faults"] = trial(scheme, faults)
    schedule = hierarchical_schedule(
        layout, half_duplex=request.half_duplex, pack_bands=request.pack_bands
    )
    return Trial(names, len(samples), layout, unit, schedule, faults, account, results)


def _check(request: NetworkRequest) -> None:
    if request.samples and request.complex:
        raise ValueError("--complex is for synthetic data. Leave it out, or leave out the file.")
    if request.plot:
        inputs = [path for path in (request.samples, request.positions) if path]
        check_plot(request.plot, inputs)


def _read_samples(path: str, request: NetworkRequest) -> tuple[np.ndarray, Any]:
    blocks, n_rows = [], 0
    with io.open_source(path, read_options(request), notify=note) as source:
        for block in source:
            blocks.append(block.values)
            n_rows += len(block.values)
            _check_size(min(n_rows, request.slots or n_rows), len(source.columns))
            if request.slots and n_rows >= request.slots:
                break
    for line in source.account.summary():
        note(line)
    if n_rows < 2:
        raise ValueError(f"{source.name} needs at least 2 rows of samples, and has {n_rows}.")
    samples = np.concatenate(blocks)[: request.slots]
    gappy = np.flatnonzero(np.isnan(samples).any(axis=0))
    for column in gappy:
        _hold_last_reading(samples[:, column], source.columns[column])
    if gappy.size:
        note("In a gap, a node repeats its last reading.")
    return samples, source


def _hold_last_reading(readings: np.ndarray, name: str) -> None:
    known = np.flatnonzero(~np.isnan(readings))
    if not known.size:
        raise ValueError(f"Column {name!r} has no reading at all. Leave it out with --exclude.")
    readings[:] = np.repeat(readings[known], np.diff([0, *known[1:], len(readings)]))


def _place(request: NetworkRequest, source: Any) -> tuple[Layout, str | None]:
    channels = source.columns if source else None
    layout, unit = None, None
    if request.positions:
        reading = io.ReadOptions(decimal=request.decimal, encoding=request.encoding)
        named = bool(source and source.named)
        found = io.read_positions(request.positions, channels, reading, named=named)
        if channels and not found.matched:
            note(f"{request.positions} does not name the channels, so its rows are taken in order.")
        make = Layout.from_latitude_longitude if found.geographic else Layout
        layout, unit = make(found.coordinates), "km" if found.geographic else "units"
    layout = layout or Layout.grid(len(channels) if channels else request.nodes or 64)
    if request.nodes not in (None, layout.n_nodes):
        raise ValueError(
            f"--nodes {request.nodes} contradicts the {layout.n_nodes} nodes of "
            f"{request.samples or request.positions}. Leave it out."
        )
    return layout, unit


def _synthesise(request: NetworkRequest, n_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    n_slots = request.slots or 3000
    _check_size(n_slots, n_nodes)
    return make_spiked(
        n_slots,
        n_nodes,
        request.components,
        variances=np.linspace(1, 0.5, request.components),
        noise_variance=0.5 / max(n_nodes, 4),
        dtype=np.complex64 if request.complex else np.float32,
        random_state=request.seed,
    )


def _central_pca(samples: np.ndarray, request: NetworkRequest, forgetting: float) -> np.ndarray:
    from eigenstream import StreamingPCA

    model = StreamingPCA(request.components, forgetting_factor=forgetting, center=request.center)
    return model.fit(samples).components_


def _check_size(n_slots: int, n_nodes: int) -> None:
    if n_slots * n_nodes > MAX_READINGS:
        raise ValueError(
            f"{n_slots:,} slots of {n_nodes:,} nodes pass the limit of {MAX_READINGS:,} readings. "
            f"Give --slots {MAX_READINGS // n_nodes} or fewer."
        )


def _deaths(given: list[str] | None, names: list[str]) -> dict[int, int]:
    nodes = {str(node + 1): node for node in range(len(names))}
    nodes |= {name: node for node, name in enumerate(names)}
    deaths = {}
    for death in options.names(given) or []:
        name, slot = (death, "0") if death in nodes else death.rpartition("@")[::2]
        if name not in nodes or not slot.isdecimal():
            raise ValueError(
                f"--dead {death!r} is not a node. Give a column's name or a number from 1 to "
                f"{len(names)}, and then @ and a slot if it dies later, as in 1@500."
            )
        deaths[nodes[name]] = int(slot)
    return deaths


def _schemes(request: NetworkRequest, n_slots: int, n_nodes: int, faults: Faults) -> list[str]:
    if asked := options.names(request.scheme):
        if faults and not {"hierarchical", "naive"} & set(asked):
            raise ValueError("Faults apply to the hierarchical and naive schemes. Add one of them.")
        return list(dict.fromkeys(asked))
    k = request.components
    if request.gossip_rounds or n_slots * n_nodes**2 * k * (k + 1) <= GOSSIP_BUDGET:
        return list(SCHEMES)
    note(
        f"Gossip is left out: {n_nodes**2:,} exchanges a sample are slow to simulate. "
        "Ask for it with --scheme or --gossip-rounds."
    )
    return [scheme for scheme in SCHEMES if scheme != "gossip"]
