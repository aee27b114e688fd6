"""Channels that start late. Their past follows from how they move with the others later on.

This is the maximum-likelihood estimate for a monotone pattern of gaps (Anderson, 1957), with a
ridge. It is made again at each reading of the model, so it improves as the stream goes on.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eigenstream.trackers.covariance.gaps import ridge_for
from eigenstream.trackers.covariance.moments import BlockMoments, channel_scale


class EarlierMoments(NamedTuple):
    """The moments of the samples that came before the channels in ``lacking`` did."""

    moments: BlockMoments
    lacking: np.ndarray

    def followed_by(self, later: BlockMoments) -> BlockMoments:
        """The moments of the whole stream. ``later`` counts the past's samples, but lacks them."""
        later = replace(later, count=later.count - self.moments.count)
        if later.count == 0:
            return self.moments
        return completed(self.moments, self.lacking, later).merged(later)


def completed(part: BlockMoments, lacking: np.ndarray, guide: BlockMoments) -> BlockMoments:
    """The moments that ``part`` would have, if its lacking channels behaved as in ``guide``."""
    shift = np.where(lacking, 0, part.mean - guide.mean)
    # The wider spread of the two, or a channel that is quiet in the guide would be extrapolated.
    spread = np.maximum(guide.variance, part.variance + np.abs(shift) ** 2)
    weight = guide.weight or 1
    units = np.where(lacking, np.inf, channel_scale(spread, guide.mean) * np.sqrt(weight))
    known = guide.scatter.rows()
    # What a sketch has dropped from a channel is noise, which makes it a worse regressor.
    dropped = np.maximum(guide.scatter.diagonal - (np.abs(known) ** 2).sum(axis=0), 0)
    units *= np.sqrt(dropped / units / units + ridge_for(guide))
    regressors = known / units
    gram = regressors @ regressors.conj().T + np.eye(len(known))
    coefficients = regressors.conj().T @ np.linalg.solve(gram, known[:, lacking]) / units[:, None]

    rows, share = part.scatter.rows(), part.weight / weight
    rows[:, lacking] = rows @ coefficients
    # A few rows can hold the scatter of all that the regression leaves.
    errors = np.linalg.qr(known[:, lacking] - known @ coefficients, mode="r")
    unexplained = np.zeros((len(errors), len(units)), known.dtype)
    unexplained[:, lacking] = errors * np.sqrt(share)
    rows = np.vstack([rows, unexplained])
    diagonal = (np.abs(rows) ** 2).sum(axis=0) + share * dropped
    diagonal = np.where(lacking, diagonal, part.scatter.diagonal)
    mean = part.mean.copy()
    mean[lacking] = guide.mean[lacking] + shift @ coefficients
    return replace(part, mean=mean, scatter=part.scatter.of_rows(rows, diagonal, guide.scale))
