"""Tables III and IV and Figures 5 and 6 of Marchioni et al., from exported C under emulation."""

from collections.abc import Sequence
from dataclasses import dataclass

from eigenstream.export import paper, toolchain
from eigenstream.export.emulator import DeviceCost
from eigenstream.extras import MissingExtraError, require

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


def emulate(
    labels: Sequence[str] = tuple(paper.CASES), widths: Sequence[int] = WIDTHS, n_samples: int = 300
) -> Emulation:
    """Count what the first ``n_samples`` updates cost, and let the firmware find the subspace."""
    cases = {label: paper.CASES[label] for label in labels}
    costs = {label: paper.cost(case, n_samples=n_samples) for label, case in cases.items()}
    slowest = {
        label: {n: paper.cost(case, n, n_samples=10).worst_instructions for n in widths}
        for label, case in cases.items()
    }
    return Emulation(costs, slowest, paper.figure_6(labels, (*paper.CHECKPOINTS, 500, 1000)))
