"""Tables III and IV and Figures 5 and 6 of Marchioni et al., from exported C under emulation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eigenstream import export
from eigenstream.export.targets import toolchain
from eigenstream.export.targets.board import Board
from eigenstream.export.targets.emulator import DeviceCost, measure
from eigenstream.extras import MissingExtraError, require
from eigenstream.metrics import subspace_error
from eigenstream.papers.settings import CASES, Case, samples
from eigenstream.trackers import frames

CHECKPOINTS = (10, 20, 30, 50, 70, 100, 150, 200, 300)
WIDTHS = (20, 50, 100, 200)


@dataclass(frozen=True)
class Emulation:
    #: By method, at n = 100.
    costs: dict[str, DeviceCost]
    #: By method and n: the most instructions among the first ten updates.
    slowest: dict[str, dict[int, int]]
    #: By method: numbers of samples, and the firmware's error after each.
    errors: dict[str, tuple[tuple[int, ...], list[float]]]


def missing_tool() -> str | None:
    """What to install before ``emulate`` can run, if anything."""
    try:
        toolchain.locate(toolchain.ARM_COMPILER)
        toolchain.locate(toolchain.EMULATOR)
        require("unicorn", "mcu")
        require("elftools", "mcu")
    except (FileNotFoundError, MissingExtraError) as error:
        return str(error)
    return None


def cost(
    case: Case,
    n_features: int = 100,
    n_samples: int = 200,
    optimisation: str = "-Ofast",
    covariance: bool = True,
    **changes: Any,
) -> DeviceCost:
    """What an update costs on a Cortex-M7, over the first samples from a random start."""
    library = export.build(
        case.tracker(n_features, **changes), n_features=n_features, covariance=covariance
    )
    return measure(
        library, samples(n_samples, n_features)[0], optimisation=optimisation, troubles=False
    )


def figure_6(
    labels: Iterable[str] = CASES, checkpoints: tuple[int, ...] = CHECKPOINTS
) -> dict[str, tuple[tuple[int, ...], list[float]]]:
    """The error of the basis that the firmware returns, after each number of samples."""
    X, signal = samples(checkpoints[-1])
    curves = {}
    for label in labels:
        case, errors = CASES[label], []
        truth = frames.complement(signal) if case.is_minor else signal
        with Board(export.build(case.tracker(), n_features=X.shape[1])) as board:
            for rows in np.split(X, checkpoints[:-1]):
                board.update(rows)
                errors.append(subspace_error(truth, board.basis()))
        curves[label] = checkpoints, errors
    return curves


def emulate(
    labels: Sequence[str] = tuple(CASES), widths: Sequence[int] = WIDTHS, n_samples: int = 300
) -> Emulation:
    """Count what the first ``n_samples`` updates cost, and let the firmware find the subspace."""
    cases = {label: CASES[label] for label in labels}
    costs = {label: cost(case, n_samples=n_samples) for label, case in cases.items()}
    slowest = {
        label: {n: cost(case, n, n_samples=10).worst_instructions for n in widths}
        for label, case in cases.items()
    }
    return Emulation(costs, slowest, figure_6(labels, (*CHECKPOINTS, 500, 1000)))
