"""One state's regression: every channel's recent past, plus the terms that a search adds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from elsewise.graph.evidence import log_tail
from elsewise.graph.features import Term
from elsewise.graph.past import LinearPast, Stack


class Form(NamedTuple):
    """What a search settled for one state. It is all that the tests need."""

    order: int
    # The longest lag that was on offer.
    max_lag: int
    terms: tuple[Term, ...]


@dataclass
class Regression:
    """A least-squares fit that grows term by term."""

    past: LinearPast
    order: int
    residual: Float[np.ndarray, " place"]
    # Variance under this counts as none, so that rounding in exact data proves nothing.
    noise_floor: float
    terms: list[Term] = field(default_factory=list)

    def __post_init__(self) -> None:
        # Orthonormal axes of what the terms add to the linear past.
        self.added = np.empty((0, len(self.residual)))

    @property
    def degrees(self) -> int:
        used = self.order * self.past.n_channels + len(self.added)
        return max(len(self.past.features) - used - 1, 1)

    def variance(self, residual: Float[np.ndarray, " place"]) -> float:
        return float(residual @ residual) / self.degrees + self.noise_floor

    def grow(self, bars: Mapping[Term, float], columns: Stack, most: int) -> bool:
        """Add terms, best first, while one has a log p-value under its own bar.

        `columns` are theirs, less what the linear past explains.
        """
        features, before = self.past.features, len(self.terms)
        if before:
            columns -= (columns @ self.added.T) @ self.added
        edges = np.cumsum([term.width for term in bars])
        waiting = dict(zip(bars, np.split(columns, edges), strict=False))
        while waiting and len(self.terms) < most:
            tamed = features.tame(self.residual)
            axes = [orthonormal(part, len(features)) for part in waiting.values()]
            margins = self._log_p(axes, tamed) - [bars[term] for term in waiting]
            if margins[best := margins.argmin()] > 0:
                break
            new = axes[best]
            self.terms.append(list(waiting)[best])
            self.added = np.concatenate([self.added, new])
            self.residual = self.residual - (new @ self.residual) @ new
            waiting = {
                term: part - np.dot(part @ new.T, new)
                for (term, part), margin in zip(waiting.items(), margins, strict=True)
                # One that is far from its bar now is left to the next search.
                if term != self.terms[-1] and margin < -bars[term] / 2
            }
        return len(self.terms) > before

    def _log_p(self, axes: list[Stack], residual: Float[np.ndarray, " place"]) -> np.ndarray:
        power, variance, statistics = residual**2, self.variance(residual), []
        for own in axes:
            local = np.sum(own**2 @ power) / max(len(own), 1)
            statistics.append(np.sum((own @ residual) ** 2) / max(variance, local))
        return log_tail(statistics, [len(own) for own in axes])


def orthonormal(columns: Stack, samples: int | None = None) -> Stack:
    """Return orthonormal axes for the columns, without those that are all but zero."""
    sizes, axes = np.linalg.eigh(columns @ columns.T)
    real = sizes > 1e-8 * (samples or columns.shape[1])
    return np.dot((axes[:, real] / np.sqrt(sizes[real])).T, columns)
