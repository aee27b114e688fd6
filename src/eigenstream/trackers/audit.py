"""Whether a per-sample tracker's components hold as much as its running variances say."""

from typing import Any

import numpy as np

from eigenstream.kernels.audit import AUDIT_PACE

#: The audit keeps an n×n matrix, so wider streams go without.
WIDEST_AUDIT = 256
#: Times n/k: the samples from one pick to the next, at which it costs about 3% of the time.
_STRIDE = 16
#: The picks that must fit in the tracker's memory for the audit to say anything.
_FEWEST_PICKS = 4
#: The audit is noisier than the running variances. It overrules them only if it finds more left
#: over by this many points of the total, or by this factor.
_POINTS, _FACTOR = 0.02, 1.5


def settings(n_features: int, n_rows: int, forgetting_factor: float) -> dict[str, float]:
    """The audit's settings, for a basis of so many rows."""
    stride = _STRIDE * n_features / n_rows
    is_long = _FEWEST_PICKS * stride * (1 - forgetting_factor) < 1
    return {"audits": n_features <= WIDEST_AUDIT and is_long, "longest_stride": stride}


def share_left(state: Any, components: np.ndarray, scale: np.ndarray, claimed: float) -> float:
    """The share of the variance that is noise to ``components``: as ``claimed``, or more."""
    audit = state.audit
    if not state.audits or not (audit.top.any() or audit.corner.any()):
        return claimed
    below = np.hstack([audit.top[:, len(audit.top) :].conj().T, audit.corner])
    scatter = np.vstack([audit.top, below]) / scale / scale[:, None]
    held = np.vdot(components, components @ scatter).real / scatter.trace().real
    found = float(np.clip(held if not state.variances.keeps_covariance else 1 - held, 0, 1))
    picks = 2 * audit.weight / min(1 + audit.weight / AUDIT_PACE, audit.longest_stride)
    chance = 1.5 * found * (1 - found) / np.sqrt(picks)  # about a standard error, or two
    if found - claimed <= max(chance, min(_POINTS, (_FACTOR - 1) * claimed)):
        return claimed
    # After a warm start, the audit speaks only for the later samples.
    return claimed + (found - claimed) * min(audit.weight / (state.variances.weight.value or 1), 1)
