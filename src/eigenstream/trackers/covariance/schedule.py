"""When a stream folds its buffer, and refreshes its causal model and the signs' reference.

Only counts and settings decide, so how the stream is cut into calls changes none of these.
"""

import math

from eigenstream.trackers.covariance.exact import ExactScatter
from eigenstream.trackers.covariance.moments import BlockMoments

#: The most rows by which the model behind causal fills and scores may lag.
MAX_LAG = 512
#: Past this width, refreshing that model from the exact scatter costs more than hundreds of rows.
_WIDE = 768


def block_size(moments: BlockMoments) -> int:
    """The rows that are buffered and folded together."""
    width = len(moments.mean)
    if isinstance(moments.scatter, ExactScatter):
        return 2048 if width <= 128 else min(1024, 1 + 2**24 // width)
    return max(moments.scatter.rank, min(512, 3_000_000 // width))


def causal_span(count: int, moments: BlockMoments, arrival: int | None) -> tuple[int, int]:
    """The samples that the causal model holds, and the count at which it is next refreshed.

    It lags by at most an eighth of its memory, and of the samples so far, or half of them if it
    is costly. ``arrival`` is the count at which late channels began, if some did: they get a model
    after 1, 2, 4, ... readings.
    """
    is_costly = len(moments.mean) > _WIDE and isinstance(moments.scatter, ExactScatter)
    memory = _memory(moments.settings.forgetting_factor)
    most = int(min(count / (2 if is_costly else 8), memory / 8, MAX_LAG))
    lag = 1 << max(most.bit_length() - 1, 0)
    first = count - count % lag
    if arrival is None:
        return first, first + lag
    following = 1 << (count - arrival).bit_length()
    return max(first, arrival + following // 2), min(first + lag, arrival + following)


def next_reference(count: int, moments: BlockMoments) -> int:
    """The count at which three quarters of the weight is new, or a refresh is worth its cost."""
    width, memory = len(moments.mean), _memory(moments.settings.forgetting_factor)
    if isinstance(moments.scatter, ExactScatter):
        first, shortest = max(8, width // 4), max(64, 4 * width)
    else:
        first, shortest = moments.scatter.rank, block_size(moments)
        if first <= count < shortest:  # later ones then fall on the edges of blocks
            return shortest
    interval = min(3 * count, max(shortest, math.log(4) * memory))
    return count + max(first, int(interval))


def _memory(forgetting_factor: float) -> float:
    return 1 / (1 - forgetting_factor) if forgetting_factor < 1 else math.inf
