"""Dependence within one step: links faster than the sampling, or a cause that nobody logged."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from elsewise.graph.evidence import winsorise

# The degrees of freedom of the Student distribution by which wild rows are weighted down.
_TAIL = 4
_MOST_FACTORS = 6


@dataclass(frozen=True)
class SameStep:
    """Pairwise findings on the states' innovations. Matrices are symmetric unless they say not."""

    correlation: Float[np.ndarray, "state state"]
    # Evidence of any dependence, and of a link that neither other states nor factors explain.
    marginal: Float[np.ndarray, "state state"]
    deviate: Float[np.ndarray, "state state"]
    share: Float[np.ndarray, "state state"]
    # Antisymmetric: evidence from the noise's shape that the first axis is the cause.
    contrast: Float[np.ndarray, "cause effect"]
    through_factor: Bool[np.ndarray, "state state"]
    # The share of each innovation's variance that the others explain.
    explained: Float[np.ndarray, " state"]


def analyse(innovations: Float[np.ndarray, "state sample"], degrees: int) -> SameStep:
    """Test each pair of innovations, which have `degrees` residual degrees of freedom."""
    n_states = len(innovations)
    weighted = _weigh_down_outliers(innovations)
    correlation = weighted @ weighted.T / weighted.shape[1]
    precision = _inverse(correlation)
    partial = -precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
    # Noise that swells and ebbs in two states at once makes chance correlations larger.
    squares = winsorise(weighted) ** 2
    squares /= squares.mean(axis=1, keepdims=True) + 1e-300
    uneven = (squares @ squares.T / squares.shape[1] - 2 * correlation**2).clip(1)
    count = max(degrees - n_states - 1, 1) / uneven

    hidden = _hidden_factors(partial, max(degrees - n_states, 1))
    direct = np.minimum(np.abs(partial), np.abs(partial - hidden))
    # Two causes of one effect are partially correlated, yet independent.
    direct = np.minimum(direct, np.abs(correlation)).clip(max=1 - 1e-9)
    np.fill_diagonal(direct, 0)
    loading = hidden.diagonal() * degrees > 2 * np.log(degrees + 1)
    return SameStep(
        correlation=correlation,
        marginal=np.sqrt(-count * np.log1p(-(correlation**2).clip(max=1 - 1e-9))),
        deviate=np.sqrt(-count * np.log1p(-(direct**2))),
        share=direct**2,
        contrast=_contrast(weighted) * np.sign(correlation) * _tails(_standardise(innovations)),
        through_factor=np.outer(loading, loading),
        explained=1 - 1 / precision.diagonal().clip(1),
    )


def _inverse(correlation: np.ndarray) -> np.ndarray:
    return np.linalg.inv(correlation + 1e-6 * np.eye(len(correlation)))


def _standardise(series: np.ndarray) -> np.ndarray:
    series = series - series.mean(axis=1, keepdims=True)
    return series / (series.std(axis=1, keepdims=True) + 1e-300)


def _weigh_down_outliers(innovations: Float[np.ndarray, "state sample"]) -> np.ndarray:
    """Scale whole rows, which keeps linear links between the states as they are."""
    weighted = innovations = _standardise(innovations)
    for _ in range(4):
        precision = _inverse(weighted @ weighted.T / weighted.shape[1])
        distance = np.einsum("is,is->s", precision @ innovations, innovations)
        weighted = innovations * np.sqrt((_TAIL + len(innovations)) / (_TAIL + distance))
    return _standardise(weighted)


def _hidden_factors(partial: Float[np.ndarray, "state state"], degrees: int) -> np.ndarray:
    """Return the part of the partial correlations that hidden common causes explain.

    Each such cause adds a dense matrix of rank one, where links add single entries. The split
    with the shortest description wins.
    """
    n_states = len(partial)
    off_diagonal = ~np.eye(n_states, dtype=bool)
    price = np.log(degrees) + 2 * np.log(n_states)

    def cost(low_rank: np.ndarray, rank: int) -> float:
        misfit = degrees * (partial - low_rank)[off_diagonal] ** 2
        return np.minimum(misfit, price).sum() / 2 + rank * n_states * np.log(degrees)

    best = np.zeros_like(partial)
    least = cost(best, 0)
    for rank in range(1, min(_MOST_FACTORS, (n_states - 1) // 3) + 1):
        low_rank = np.zeros_like(partial)
        for sweep in range(25):
            misfit = (partial - low_rank) * off_diagonal
            # Entries that fit far worse than most are links, and do not shape the factors.
            limit = max(np.sqrt(price / degrees), 3 * np.median(np.abs(misfit[off_diagonal])))
            misfit = misfit.clip(-limit, limit) if sweep < 15 else misfit * (abs(misfit) < limit)
            sizes, axes = np.linalg.eigh(low_rank + misfit)
            low_rank = (axes[:, -rank:] * sizes[-rank:].clip(0)) @ axes[:, -rank:].T
        if cost(low_rank, rank) >= least:
            break
        best, least = low_rank, cost(low_rank, rank)
    return best


def _contrast(series: Float[np.ndarray, "state sample"]) -> np.ndarray:
    """Return deviates of the pairwise likelihood ratio of Hyvarinen and Smith (2013).

    A cause's noise is further from normal than the sum that it makes with its effect's own.
    """
    n = series.shape[1]
    bent = np.tanh(series)
    moment = series @ bent.T / n
    mixed = (series * bent) @ (series * bent).T / n
    second = series**2 @ (bent**2).T / n
    difference = moment - moment.T
    spread = np.sqrt((second + second.T - 2 * mixed - difference**2).clip(1e-12) / n)
    return difference / spread


def _tails(series: Float[np.ndarray, "state sample"]) -> np.ndarray:
    """Return -1 for pairs with clearly lighter tails than normal, whose contrast is reversed."""
    bent = np.tanh(series)
    stein = series * bent - (1 - bent**2)
    lightness = stein.mean(axis=1) / (stein.std(axis=1) / np.sqrt(series.shape[1]) + 1e-12)
    return np.where(lightness[:, None] + lightness > 4, -1, 1)
