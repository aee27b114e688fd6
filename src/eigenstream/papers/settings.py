"""The methods, settings and data of Marchioni et al., with the costs that they print."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import eigenstream
from eigenstream.datasets import make_spiked


@dataclass(frozen=True)
class Case:
    """A method at the paper's settings, and its figures for n = 100."""

    method: str
    parameters: Mapping[str, Any]
    cycles: int  # on the STM32H743, from Table III
    ram_kb: float  # Table IV, whose figures for minor methods count scalars and not bytes
    authors_instructions: int  # of their C in Unicorn, with GCC 12 at -Ofast for Cortex-M7

    @property
    def is_minor(self) -> bool:
        return "complement" in self.parameters

    def tracker(self, n_features: int = 100, **changes: Any) -> Any:
        """A fresh tracker for a signal in a tenth of the dimensions."""
        size = n_features - n_features // 10 if self.is_minor else n_features // 10
        settings = {"center": False, "dtype": np.float32, "random_state": 1, **self.parameters}
        return getattr(eigenstream, self.method)(size, **settings | changes)


_MINOR = {"subspace": "minor", "learning_rate": 0.1, "complement": False}
CASES = {
    "Oja": Case("Oja", {"learning_rate": 1.0}, 109_970, 4.80, 95_700),
    "Krasulina": Case("Krasulina", {"learning_rate": 0.1}, 114_860, 4.80, 99_600),
    "PAST": Case("PAST", {"delta": 1.0, "forgetting_factor": 0.99}, 20_180, 5.24, 18_000),
    "ISVD": Case("ISVD", {"forgetting_factor": 0.81}, 136_020, 4.97, 114_300),
    "GROUSE": Case("GROUSE", {"alpha": 0.2}, 22_960, 4.84, 21_700),
    "Minor Oja": Case("Oja", _MINOR, 8_711_270, 68.8, 7_700_000),
    "Minor Krasulina": Case("Krasulina", _MINOR, 8_748_480, 68.8, 7_700_000),
    "HFRANS": Case("HFRANS", {"learning_rate": 1.0, "complement": False}, 235_300, 37.2, 174_400),
}


def samples(n_samples: int, n_features: int = 100) -> tuple[NDArray[Any], NDArray[Any]]:
    """The paper's data, and its true basis."""
    return make_spiked(n_samples, n_features, n_features // 10, dtype=np.float32, random_state=0)
