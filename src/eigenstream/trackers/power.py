"""The block power method."""

from dataclasses import dataclass
from typing import Any

from numpy import ndarray

from eigenstream.checks import check_count, check_number
from eigenstream.kernels.rules import power
from eigenstream.trackers.per_sample import PerSampleTracker

#: Single precision counts exactly up to here.
LONGEST_BLOCK = 2**23


@dataclass(eq=False, repr=False, kw_only=True)
class BlockPower(PerSampleTracker):
    """One step of the power method for each block of samples, in O(nk) a sample.

    Mitliagkas, Caramanis and Jain (2013); Hardt and Price (2014). The basis changes only at the end
    of a block, and rests on that block alone. The blocks therefore grow, up to the memory that
    ``forgetting_factor`` sets.

    Parameters
    ----------
    block_size : int or None
        The samples in the first block. None is 2k + 4.
    growth : float, from 1 to 10
        Each block's length over that of the one before.
    """

    block_size: int | None = None
    growth: float = 1.25

    _rule = power.Power

    def _settings(self, n_features: int) -> dict[str, float]:
        first = 2 * self.n_components + 4 if self.block_size is None else self.block_size
        check_number("growth", self.growth, 1, 10)
        return {
            "first_block": check_count("block_size", first, 1, LONGEST_BLOCK),
            "growth": self.growth,
            "longest_block": 1 / max(1 - self.forgetting_factor, 1 / LONGEST_BLOCK),
        }

    def _seed_rule(self, state: Any, weight: float, variances: ndarray, rest: float) -> None:
        state.length = weight
