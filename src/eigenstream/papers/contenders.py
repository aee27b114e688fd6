"""Every method, made to seek the same signal, so that their errors can be compared."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy import ndarray

import eigenstream
from eigenstream.trackers import frames

_RATES = (0.01, 0.03, 0.1, 0.3, 1)
_STEPS = [
    {"learning_rate": rate * 10 ** (2 * decay), "decay": decay}  # the same step at sample 100
    for decay in (0, 1)
    for rate in _RATES
]
_MEMORIES = (0.9, 0.97, 0.99, 0.997, 1)


@dataclass(frozen=True)
class Contender:
    """A class of tracker, and the keywords that choose its form."""

    name: str
    form: dict[str, Any] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"Minor {self.name}" if self.form else self.name

    @property
    def default(self) -> Any:
        return getattr(eigenstream, self.name)(**self.form)

    def seek(self, shape: tuple[int, ...], seed: int, **settings: Any) -> Any:
        """A tracker of a signal whose basis has this shape, or of the directions that it leaves."""
        (k, n), tracker = shape, self.default
        if hasattr(tracker, "random_state"):
            tracker.random_state = seed
        size = n - k if tracker.is_minor else k
        return tracker.set_params(n_components=size, dtype=np.float32, **settings)

    def candidates(self) -> list[dict[str, Any]]:
        """The fixed settings that one would try, for data of about unit variance."""
        keywords = self.default.get_params()
        if "decay" in keywords:
            return _STEPS
        if "learning_rate" in keywords:
            rates = _RATES[:-1] if self.name == "NOOja" else _RATES  # its rate is below 1
            return [{"learning_rate": rate} for rate in rates]
        if "alpha" in keywords:
            return [{"alpha": 1 - rate} for rate in _RATES]
        start = {"delta": 1} if "delta" in keywords else {}
        return [start | {"forgetting_factor": memory} for memory in _MEMORIES]


def contenders() -> list[Contender]:
    """The principal forms of all methods, and then the minor ones."""
    plain = [Contender(name) for name in eigenstream.METHODS.values()]
    minor = [
        Contender(c.name, {"subspace": "minor"}) for c in plain if hasattr(c.default, "subspace")
    ]
    return sorted(plain + minor, key=lambda contender: contender.default.is_minor)


def signal_found(tracker: Any) -> ndarray:
    """Orthonormal rows for the principal subspace, or for what a minor one leaves."""
    return frames.complement(tracker.basis_) if tracker.is_minor else tracker.components_
