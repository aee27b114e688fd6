"""A model's components, as people read them."""

from dataclasses import dataclass

import numpy as np

from eigenstream.runtime import Outcome


@dataclass(frozen=True)
class Loadings:
    """Weights (k×n) of the named channels, and each component's share of the variance.

    A minor subspace has no shares.
    """

    names: list[str]
    weights: np.ndarray
    shares: np.ndarray | None

    @classmethod
    def of(cls, outcome: Outcome) -> "Loadings":
        shares = outcome.variances.explained_variance_ratio
        return cls(outcome.names, outcome.model.components_, shares)

    @property
    def real_weights(self) -> np.ndarray:
        """The weights, or their magnitudes when they are complex."""
        return np.abs(self.weights) if np.iscomplexobj(self.weights) else self.weights

    def leading(self, component: int, count: int) -> list[tuple[str, float]]:
        """The channels that weigh most in a component, without those that hardly count."""
        weights = self.real_weights[component]
        order = np.argsort(-np.abs(weights), kind="stable")[:count]
        floor = 0.005 * np.abs(weights).max()
        return [(self.names[i], float(weights[i])) for i in order if abs(weights[i]) >= floor]
