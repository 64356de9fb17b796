"""How well learned states match the true ones, one to one."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

TrueStates = Float[np.ndarray, "row true"]
LearnedStates = Float[np.ndarray, "row learned"]

# A spread under this share of a column's size is rounding.
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Matching:
    """Each true variable's own learned state."""

    # The learned state's position, or -1 where there were too few to go round.
    learned: Int[np.ndarray, " true"]
    # Signed, and 0 without a match.
    correlation: Float[np.ndarray, " true"]

    @property
    def signs(self) -> Float[np.ndarray, " true"]:
        return np.sign(self.correlation)

    @property
    def mcc(self) -> float:
        """The mean absolute correlation over all true variables."""
        return float(np.abs(self.correlation).mean())


def match_states(true: TrueStates, learned: LearnedStates, *, rank: bool = False) -> Matching:
    """Pair the variables so that their mean absolute correlation is greatest."""
    from scipy.optimize import linear_sum_assignment

    table = correlations(true, learned, rank=rank)
    rows, columns = linear_sum_assignment(np.abs(table), maximize=True)
    partner, correlation = np.full(len(table), -1), np.zeros(len(table))
    partner[rows], correlation[rows] = columns, table[rows, columns]
    return Matching(partner, correlation)


def correlations(
    true: TrueStates, learned: LearnedStates, *, rank: bool = False
) -> Float[np.ndarray, "true learned"]:
    """Return Pearson's correlations, or with `rank` Spearman's. A constant correlates with none."""
    if rank:
        from scipy.stats import rankdata

        true, learned = rankdata(true, axis=0), rankdata(learned, axis=0)
    return np.clip(standardise(true).T @ standardise(learned) / len(true), -1, 1)


def standardise(
    values: Float[np.ndarray, "row variable"],
    like: Float[np.ndarray, "other variable"] | None = None,
) -> Float[np.ndarray, "row variable"]:
    """Centre and scale each column as `like` would need. One that is constant there becomes 0."""
    like = np.asarray(values if like is None else like, dtype=float)
    spread = like.std(axis=0)
    constant = spread <= _ROUNDING * np.abs(like).max(axis=0)
    return (values - like.mean(axis=0)) / np.where(constant, np.inf, spread)
