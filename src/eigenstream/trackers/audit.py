"""Whether a per-sample tracker's components hold what its running variances say."""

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
#: Or if it finds this many times the variance along a component, or that much less in all.
_MISSED = 1.2


class Shares(NamedTuple):
    """How the variance divides between a subspace and the rest."""

    #: None for a minor subspace.
    variances: np.ndarray | None
    #: The variance off a principal subspace, or in a minor one.
    residual: float
    total: float


class _Finding(NamedTuple):
    """What the audit's samples say."""

    #: The variance along each component.
    along: np.ndarray
    total: float
    #: The share of the total that is noise to the components.
    left: float
    #: One or two standard errors of a share, over that share and the rest.
    chance: float
    #: The share of the stream that it speaks for, which is less than all after a warm start.
    coverage: float


def corrected(state: Any, projection: Projection, shares: Shares) -> Shares:
    """The running variances, but for what the audit shows them to miss or to overstate."""
    if shares.total <= 0 or not state.audits:
        return shares
    rows = frames.orthonormal(projection.components)  # float32 rounding would pass for residual
    found = _finding(state, rows, projection.scale)
    if found is None:
        return shares
    return _with_missed(_without_overstated(shares, found), found)


def settings(tracker: dict[str, Any]) -> dict[str, float]:
    """The audit's settings, for a tracker that has these."""
    n, k = tracker["n"], tracker["k"]
    width = min(n, WIDEST_AUDIT)
    stride = _STRIDE * width / k
    is_long = _FEWEST_PICKS * stride * tracker["one_minus_beta"] < 1
    fits = width == n or (k <= _MOST_ROWS and not tracker["spans_noise"])
    return {"audits": fits and is_long, "longest_stride": stride, "m": width}


def _with_missed(shares: Shares, found: _Finding) -> Shares:
    """Add a transient that came before the basis had turned to it, or while it was young."""
    if (claimed := shares.variances) is None:
        return shares
    excess = found.coverage * (found.along - claimed)
    # Samples are picked by their energy, so the audit's errors are a share of the total.
    doubt = found.chance * found.total
    is_missed = excess > np.maximum((_MISSED - 1) * claimed, doubt)
    misplaced = found.coverage * (shares.residual - found.left * found.total)
    if not (is_missed.any() or misplaced > doubt):
        return shares
    held = claimed + is_missed * excess
    ordered = np.minimum.accumulate(held)  # the components keep their order
    residual = shares.residual - misplaced + (held - ordered).sum()
    return Shares(ordered, residual, ordered.sum() + residual)


def _without_overstated(shares: Shares, found: _Finding) -> Shares:
    """Take off what earlier bases and scales found in wandering data, and today's do not."""
    variances, residual, total = shares
    claimed = residual / total if variances is None else max(1 - variances.sum() / total, 0)
    chance = found.chance * found.left * (1 - found.left)
    if found.left - claimed > max(chance, min(_POINTS, (_FACTOR - 1) * claimed)):
        left = claimed + (found.left - claimed) * found.coverage
        variances = None if variances is None else variances * (1 - left) / (1 - claimed)
        residual = left * total
    kept = 1.0
    if total > (_MISSED + found.chance) * found.total:  # earlier scales were smaller than today's
        kept -= found.coverage * (1 - found.total / total)
    return Shares(None if variances is None else kept * variances, kept * residual, kept * total)


def _finding(state: Any, rows: np.ndarray, scale: np.ndarray) -> _Finding | None:
    """The audit of orthonormal components, or None if it has no samples."""
    audit = state.audit
    if not (audit.weight and (audit.top.any() or audit.corner.any())):
        return None
    below = np.hstack([audit.top[:, len(audit.top) :].conj().T, audit.corner])
    scatter = np.vstack([audit.top, below])
    is_principal, is_narrowed = state.variances.keeps_covariance, len(scatter) < len(scale)
    if is_narrowed:
        stored = state.average.basis if state.averages else state.basis
        scatter, rows = _narrowed(state, scatter, rows if is_principal else stored, scale)
    else:
        scatter = scatter / scale / scale[:, None]
    along, total = np.vecdot(rows, rows @ scatter).real, float(scatter.trace().real)
    left = held = along.sum() / total
    if is_narrowed:  # among fewer entries, the rows catch more of the rest by chance
        left = (1 - held) * (1 - len(rows) / len(scale)) / (1 - len(rows) / len(scatter))
    elif is_principal:
        left = 1 - held
    per_sample = audit.decay / max(audit.weight - state.moments.center, 1)
    picks = 2 * audit.weight / min(1 + audit.weight / AUDIT_PACE, audit.longest_stride)
    return _Finding(
        along * per_sample,
        total * per_sample,
        float(np.clip(left, 0, 1)),
        1.5 * np.sqrt(1 / picks + is_narrowed / WIDEST_AUDIT),
        min(audit.weight / (state.variances.weight.value or 1), 1),
    )


def _narrowed(
    state: Any, scatter: np.ndarray, rows: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A narrowed scatter in the model's units, and principal rows that are narrowed alike."""
    (k, n), m = rows.shape, len(scatter)
    if state.moments.standardize:
        taken = np.arange(m) * n // m
        rows, scatter = rows[:, taken], scatter / scale[taken] / scale[taken, None] * (n / m)
    else:
        signed = np.where(np.arange(n) ** 2 % SIGN_PRIME % 2, -rows, rows)
        rows = np.pad(signed, [(0, 0), (0, -n % m)]).reshape(k, -1, m).sum(axis=1)
    return scatter, frames.orthonormal(rows)
