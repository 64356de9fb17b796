"""Chooses among the parameters of a quadratic by adding, dropping and swapping them."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
from jaxtyping import Bool, Float

from elsewise.statespace.information import Quadratic

_COLLINEAR = 1e-9
_MOST_MOVES = 300


class Tableau:
    """The information, swept on the chosen parameters.

    `values` has the estimate of each chosen parameter, and the score of each other.
    """

    def __init__(self, quadratic: Quadratic, now: np.ndarray, chosen: np.ndarray) -> None:
        self.scale = quadratic.information.diagonal().clip(1e-300) ** 0.5
        self.swept = quadratic.information / np.outer(self.scale, self.scale)
        self.swept[np.diag_indices(len(now))] += _COLLINEAR / 10
        self.values, self.chosen = quadratic.score / self.scale, np.zeros(len(now), bool)
        for k in np.flatnonzero(chosen).tolist():
            self.toggle(k)
        self.values += now * self.scale

    @property
    def estimates(self) -> Float[np.ndarray, " parameter"]:
        return np.where(self.chosen, self.values / self.scale, 0)

    def toggle(self, k: int) -> None:
        pivot, column, value = self.swept[k, k], self.swept[k].copy(), self.values[k]
        sign = -1 if self.chosen[k] else 1
        self.swept -= np.outer(column, column / pivot)
        self.values -= column * value / pivot
        self.swept[k] = self.swept[:, k] = sign * column / pivot
        self.swept[k, k], self.values[k] = -1 / pivot, sign * value / pivot
        self.chosen[k] = not self.chosen[k]

    def worth(self) -> Float[np.ndarray, " parameter"]:
        """The deviance that each chosen parameter saves, and that each other would."""
        pivots = np.abs(self.swept.diagonal())
        return np.where(
            self.chosen | (pivots > _COLLINEAR), self.values**2 / pivots.clip(1e-300), 0
        )

    def worth_instead(self, old: np.ndarray, new: np.ndarray) -> Float[np.ndarray, "old new"]:
        """What each `new` parameter would save once an `old` one is gone."""
        ties, pivots = self.swept[np.ix_(old, new)], self.swept[old, old, None]
        left = self.swept[new, new] - ties**2 / pivots
        scores = self.values[new] - ties * self.values[old, None] / pivots
        return np.where(left > _COLLINEAR, scores**2 / left.clip(1e-300), 0)


def select(
    tableau: Tableau,
    prices: Float[np.ndarray, " parameter"],
    groups: Sequence[set[Hashable]],
    group_price: Callable[[Hashable], float],
    admits: Callable[[np.ndarray, np.ndarray], Bool[np.ndarray, " parameter"]],
) -> None:
    """Move while that lowers the deviance plus the prices. A price of -inf keeps a parameter.

    `admits` is given the chosen parameters and the gain of each other, and says which may enter.
    """
    names = list({name: None for own in groups for name in own})
    member = np.array([[name in own for name in names] for own in groups], float)
    member = member.reshape(len(groups), len(names))
    fees = np.array([group_price(name) for name in names])
    offered = ~tableau.chosen
    for _ in range(_MOST_MOVES):
        chosen, worth = tableau.chosen, tableau.worth()
        counts = chosen @ member
        saved = np.where(chosen, prices + member @ (fees * (counts == 1)) - worth, -np.inf)
        if saved.max() > 0:
            tableau.toggle(int(saved.argmax()))
            continue
        cost = prices + member @ (fees * (counts == 0))
        gains = np.where(chosen, -np.inf, worth - cost)
        old, new = np.flatnonzero(np.isfinite(saved)), np.flatnonzero(~chosen)
        kept_fees = member[old] * fees * (counts == 1) @ member[new].T
        swaps = saved[old, None] + tableau.worth_instead(old, new) - cost[new] - kept_fees
        admitted = admits(chosen, gains)
        gains = np.where(admitted, gains, -np.inf)
        swaps[~(admitted[new] | offered[old, None])] = -np.inf
        if swaps.size and swaps.max() > max(gains.max(), 0.5):
            one, other = np.unravel_index(swaps.argmax(), swaps.shape)
            tableau.toggle(int(old[one]))
            tableau.toggle(int(new[other]))
        elif gains.max() > 0:
            tableau.toggle(int(gains.argmax()))
        else:
            return
