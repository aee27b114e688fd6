"""Whether a per-sample tracker's components hold as much as its running variances say."""

from typing import Any, NamedTuple

import numpy as np

from eigenstream.kernels.audit import AUDIT_PACE, SIGN_PRIME
from eigenstream.trackers import frames
from eigenstream.trackers.projection import Projection

#: The audit keeps a square matrix, so wider samples are narrowed to this many entries.
WIDEST_AUDIT = 256
#: Narrowed samples say little of a basis with more rows than this.
_MOST_ROWS = WIDEST_AUDIT // 4
#: Times m/k: the samples from one pick to the next, at which it costs about 3% of the time.
_STRIDE = 16
#: The picks that must fit in the tracker's memory for the audit to say anything.
_FEWEST_PICKS = 4
#: The audit is noisier than the running variances. It overrules them only if it finds more left
#: over by this many points of the total, or by this factor.
_POINTS, _FACTOR = 0.02, 1.5


class Shares(NamedTuple):
    """How the variance divides between a subspace and the rest."""

    #: None for a minor subspace.
    variances: np.ndarray | None
    #: The variance off a principal subspace, or in a minor one.
    residual: float
    total: float


def corrected(state: Any, projection: Projection, shares: Shares) -> Shares:
    """The running variances, or less for the subspace if the audit shows that it holds less."""
    variances, residual, total = shares
    if total <= 0:
        return shares
    claimed = residual / total if variances is None else max(1 - variances.sum() / total, 0)
    rows = frames.orthonormal(projection.components)  # float32 rounding would pass for residual
    left = _share_left(state, rows, projection.scale, claimed)
    if left <= claimed:
        return shares
    held = None if variances is None else variances * (1 - left) / (1 - claimed)
    return Shares(held, left * total, total)


def settings(tracker: dict[str, Any]) -> dict[str, float]:
    """The audit's settings, for a tracker that has these."""
    n, k = tracker["n"], tracker["k"]
    width = min(n, WIDEST_AUDIT)
    stride = _STRIDE * width / k
    is_long = _FEWEST_PICKS * stride * tracker["one_minus_beta"] < 1
    fits = width == n or (k <= _MOST_ROWS and not tracker["spans_noise"])
    return {"audits": fits and is_long, "longest_stride": stride, "m": width}


def _narrowed_left(state: Any, scatter: np.ndarray, rows: np.ndarray, scale: np.ndarray) -> float:
    """The share of a narrowed scatter outside principal rows, which are narrowed alike."""
    (k, n), m = rows.shape, len(scatter)
    if state.moments.standardize:
        taken = np.arange(m) * n // m
        rows, scatter = rows[:, taken], scatter / scale[taken] / scale[taken, None]
    else:
        signed = np.where(np.arange(n) ** 2 % SIGN_PRIME % 2, -rows, rows)
        rows = np.pad(signed, [(0, 0), (0, -n % m)]).reshape(k, -1, m).sum(axis=1)
    # Among fewer entries, the rows catch more of the rest by chance.
    return (1 - _held(frames.orthonormal(rows), scatter)) * (1 - k / n) / (1 - k / m)


def _held(rows: np.ndarray, scatter: np.ndarray) -> float:
    return float(np.vdot(rows, rows @ scatter).real / scatter.trace().real)


def _share_left(state: Any, components: np.ndarray, scale: np.ndarray, claimed: float) -> float:
    """The share of the variance that is noise to ``components``: as ``claimed``, or more."""
    audit = state.audit
    if not state.audits or not (audit.top.any() or audit.corner.any()):
        return claimed
    below = np.hstack([audit.top[:, len(audit.top) :].conj().T, audit.corner])
    scatter = np.vstack([audit.top, below])
    is_principal, is_narrowed = state.variances.keeps_covariance, len(scatter) < len(scale)
    if is_narrowed:
        stored = state.average.basis if state.averages else state.basis
        found = _narrowed_left(state, scatter, components if is_principal else stored, scale)
    else:
        held = _held(components, scatter / scale / scale[:, None])
        found = 1 - held if is_principal else held
    found = float(np.clip(found, 0, 1))
    picks = 2 * audit.weight / min(1 + audit.weight / AUDIT_PACE, audit.longest_stride)
    # About a standard error, or two.
    chance = 1.5 * found * (1 - found) * np.sqrt(1 / picks + is_narrowed / WIDEST_AUDIT)
    if found - claimed <= max(chance, min(_POINTS, (_FACTOR - 1) * claimed)):
        return claimed
    # After a warm start, the audit speaks only for the later samples.
    return claimed + (found - claimed) * min(audit.weight / (state.variances.weight.value or 1), 1)
