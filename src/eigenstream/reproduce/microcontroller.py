"""Tables III and IV and Figures 5 and 6 of Marchioni et al., from exported C under emulation."""

from collections.abc import Sequence
from dataclasses import dataclass

from eigenstream.export import paper, toolchain
from eigenstream.export.emulator import Cost
from eigenstream.extras import MissingExtraError, require

WIDTHS = (20, 50, 100, 150)


@dataclass(frozen=True)
class Emulation:
    #: By method and n.
    costs: dict[str, dict[int, Cost]]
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
    labels: Sequence[str] = tuple(paper.CASES), widths: Sequence[int] = WIDTHS, n_samples: int = 50
) -> Emulation:
    """Count what the first ``n_samples`` updates cost, and let the firmware find the subspace."""
    costs = {
        label: {n: paper.cost(paper.CASES[label], n, n_samples) for n in widths} for label in labels
    }
    return Emulation(costs, paper.figure_6(labels))
