"""One state's regression: every channel's recent past, plus the terms that a search adds."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float
from scipy import linalg

from elsewise.graph.evidence import log_tail, winsorise
from elsewise.graph.features import Features, Term

_RIDGE = 1e-10


class LinearPast:
    """All channels at lags 1 to `order`, made orthonormal lag by lag.

    A shorter history is then the leading rows of `basis`, so one factorisation serves every state.
    """

    def __init__(self, features: Features, order: int) -> None:
        columns = features.lagged(order)
        columns -= columns.mean(axis=1, keepdims=True)
        self.n_channels, self.order = len(features.owner), order
        gram = columns @ columns.T + _RIDGE * columns.shape[1] * np.eye(len(columns))
        # columns = mix @ basis
        self.mix = np.linalg.cholesky(gram)
        self.unmix = linalg.solve_triangular(self.mix, np.eye(len(gram)), lower=True)
        self.basis: Float[np.ndarray, "column sample"] = self.unmix @ columns

    def best_orders(self, responses: Float[np.ndarray, "state sample"]) -> list[int]:
        """Choose each state's history by the Bayesian information criterion."""
        n = responses.shape[1]
        widths = self.n_channels * np.arange(1, self.order + 1)
        explained = np.cumsum((responses @ self.basis.T) ** 2, axis=1)[:, widths - 1]
        total = (responses**2).sum(axis=1, keepdims=True)
        left = np.maximum(total - explained, 1e-12 * total + 1e-300)
        return (1 + np.argmin(n * np.log(left) + widths * np.log(n), axis=1)).tolist()


@dataclass
class Regression:
    """A least-squares fit that grows term by term."""

    features: Features
    past: LinearPast
    order: int
    response: Float[np.ndarray, " sample"]
    # Variance under this counts as none, so that rounding in exact data proves nothing.
    noise_floor: float
    terms: list[Term] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.basis = self.past.basis[: self.order * self.past.n_channels]
        self.added = np.empty((0, len(self.response)))
        self.residual = self.unexplained(self.response[None])[0]

    @property
    def degrees(self) -> int:
        return max(len(self.response) - len(self.basis) - len(self.added) - 1, 1)

    def variance(self, residual: Float[np.ndarray, " sample"]) -> float:
        return float(residual @ residual) / self.degrees + self.noise_floor

    def unexplained(self, columns: Float[np.ndarray, "column sample"]) -> np.ndarray:
        """Return the part of `columns` that the regression does not span yet."""
        columns = columns - (columns @ self.basis.T) @ self.basis
        return columns - (columns @ self.added.T) @ self.added

    def grow(self, candidates: dict[Term, float], most: int) -> bool:
        """Add candidates, best first, while one has a log p-value under its own bar."""
        if not candidates:
            return False
        blocks = [self.features.columns(term) for term in candidates]
        edges = np.cumsum([len(block) for block in blocks])[:-1]
        parts = np.split(self.unexplained(np.concatenate(blocks)), edges)
        waiting = dict(zip(candidates, parts, strict=True))
        before = len(self.terms)
        while waiting and len(self.terms) < most:
            tamed = winsorise(self.residual)
            axes = {term: orthonormal(part) for term, part in waiting.items()}
            margin = {term: self._log_p(axes[term], tamed) - candidates[term] for term in waiting}
            best = min(margin, key=margin.__getitem__)
            if margin[best] > 0:
                break
            new = axes[best]
            self.terms.append(best)
            self.added = np.concatenate([self.added, new])
            self.residual = self.residual - (new @ self.residual) @ new
            waiting = {
                term: part - (part @ new.T) @ new
                for term, part in waiting.items()
                # One that is far from its bar now is left to the next search.
                if term != best and margin[term] < -candidates[term] / 2
            }
        return len(self.terms) > before

    def _log_p(self, axes: Float[np.ndarray, "column sample"], residual: np.ndarray) -> float:
        if not len(axes):
            return 0.0
        local = float(np.einsum("cs,cs->s", axes, axes) @ residual**2) / len(axes)
        statistic = np.sum((axes @ residual) ** 2) / max(self.variance(residual), local)
        return float(log_tail(statistic, len(axes)))


def orthonormal(columns: Float[np.ndarray, "column sample"]) -> Float[np.ndarray, "axis sample"]:
    """Return orthonormal axes for the columns, without those that are all but zero."""
    sizes, axes = np.linalg.eigh(columns @ columns.T)
    real = sizes > 1e-8 * columns.shape[1]
    return (axes[:, real] / np.sqrt(sizes[real])).T @ columns
