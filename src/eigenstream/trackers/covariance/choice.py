"""The choice between the exact scatter and its sketch."""

from dataclasses import replace

import numpy as np

from eigenstream.trackers.covariance.exact import ExactScatter
from eigenstream.trackers.covariance.moments import BlockMoments, CovarianceSettings
from eigenstream.trackers.covariance.short import ShortScatter
from eigenstream.trackers.covariance.sketch import SketchedScatter, rank_for
from eigenstream.trackers.parameters import MAX_COMPONENTS

#: The covariance is kept up to this width, at which it takes 32 MB. A sketch is quicker from about
#: 768, but where the spectrum is flat, as that of embeddings is, it misses whole directions.
ALWAYS_EXACT = 2048


def empty_scatter(settings: CovarianceSettings) -> ExactScatter | SketchedScatter:
    """The cheapest summary that can give the components."""
    n_features, rank = settings.n_features, rank_for(settings.n_components)
    is_narrow = n_features <= min(max(ALWAYS_EXACT, 8 * rank), MAX_COMPONENTS)
    if is_narrow or not settings.has_fixed_size:
        return ShortScatter(np.zeros((0, n_features), settings.dtype))
    factor = np.zeros((min(rank, n_features), n_features), settings.dtype)
    return SketchedScatter(factor, np.zeros(n_features), settings.n_components)


def as_sketch(moments: BlockMoments, n_components: int) -> BlockMoments:
    """The same moments with a sketched scatter, so that they merge with others that have one."""
    if isinstance(moments.scatter, SketchedScatter):
        return moments
    values, directions = moments.scatter.eigen(moments.scale, rank_for(n_components))
    factor = np.sqrt(values)[:, None] * directions * moments.scale
    scatter = SketchedScatter(factor, moments.scatter.diagonal, n_components)
    return replace(moments, scatter=scatter)
