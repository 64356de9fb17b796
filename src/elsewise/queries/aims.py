"""Goals and limits as a cost of runs, and the move that lowers it most where runs are linear."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import lsq_linear

from elsewise.core.errors import ElsewiseError
from elsewise.core.goals import Limits
from elsewise.core.system import System

Runs = Float[np.ndarray, "*run step shown"]
Ends = Float[np.ndarray, "2 lever"]
# A state may pass its recorded range by this share of it, as an answer may without a warning.
_SLACK = 0.2
# Passing a limit weighs this many times as much as missing the dearest goal by as much.
_STRICT, _ROUNDS = 100.0, 8


def lever_ends(system: System, levers: Sequence[str], limits: Limits) -> Ends:
    """Return the standardised part of each one's recorded range that its limits allow."""
    ends = []
    for name in levers:
        own = system.scaling.variables[system.layout.variables.index(name)]
        low, high = limits.get(name, (-np.inf, np.inf))
        if low > own.high or high < own.low:
            raise ElsewiseError(
                f"The limits keep '{name}' outside its recorded range, {own.low:.4g} to "
                f"{own.high:.4g}, where the model is untested. Widen them, or record such runs."
            )
        ends.append((np.array([max(low, own.low), min(high, own.high)]) - own.centre) / own.scale)
    return np.array(ends).T


def allowed_ends(
    system: System, shown: Sequence[int], limits: Limits, anyway: Float[np.ndarray, "step shown"]
) -> Float[np.ndarray, "2 shown"]:
    """Return the user's limits, and within them what the data support or is passed `anyway`."""
    ends = []
    for place, seen in zip(shown, anyway.T, strict=True):
        own = system.scaling.variables[place]
        slack = np.inf if own.turn_rate else _SLACK * (own.high - own.low)
        support = (np.array([own.low - slack, own.high + slack]) - own.centre) / own.scale
        asked = np.array(limits.get(system.layout.variables[place], (-np.inf, np.inf)))
        support = np.array([min(support[0], seen.min()), max(support[1], seen.max())])
        ends.append(support.clip(*(asked - own.centre) / own.scale))
    return np.array(ends).T


@dataclass(frozen=True, eq=False)
class Aim:
    """All is standardised. A weight multiplies a miss before that is squared."""

    target: Float[np.ndarray, "step shown"]
    weight: Float[np.ndarray, "step shown"]
    low: Float[np.ndarray, "*step shown"]
    high: Float[np.ndarray, "*step shown"]
    turning: Bool[np.ndarray, " shown"]

    def misses(self, runs: Runs) -> Runs:
        misses = runs - self.target
        return misses - self.turning * 2 * np.pi * np.round(misses / (2 * np.pi))

    def excess(self, runs: Runs) -> Runs:
        return runs - runs.clip(self.low, self.high)

    def cost(self, runs: Runs) -> np.ndarray:
        strict = _STRICT * self.weight.max()
        squares = (self.weight * self.misses(runs)) ** 2 + (strict * self.excess(runs)) ** 2
        return np.nan_to_num(squares.sum(axis=(-2, -1)), nan=np.inf)

    def best_move(
        self,
        run: Float[np.ndarray, "step shown"],
        slopes: Float[np.ndarray, "step shown knot"],
        price: tuple[Float[np.ndarray, "term knot"], Float[np.ndarray, " term"]],
        room: Float[np.ndarray, "2 knot"],
    ) -> Float[np.ndarray, " knot"]:
        """Minimise the cost, plus the squares of `price[0] @ move + price[1]`, within the room."""
        wanted, strict = self.weight > 0, _STRICT * self.weight.max()
        table = np.vstack([self.weight[wanted, None] * slopes[wanted], price[0]])
        left = np.r_[(self.weight * self.misses(run))[wanted], price[1]]
        # The solver wants some room for each.
        bounds = room[0], np.maximum(room[1], room[0] + 1e-12)
        best, ends = (np.inf, 0 * room[0]), run.clip(self.low, self.high)
        held = ends != run
        for _ in range(_ROUNDS):
            rows = np.vstack([table, strict * slopes[held]])
            sums = np.r_[left, strict * (run - ends)[held]]
            square = np.asarray(np.linalg.qr(np.column_stack([rows, sums]), mode="r"))
            move = lsq_linear(square[:, :-1], -square[:, -1], bounds, method="bvls").x
            moved = run + slopes @ move
            cost = np.sum((table @ move + left) ** 2) + np.sum((strict * self.excess(moved)) ** 2)
            best = min(best, (cost, move), key=lambda own: own[0])
            ends, before = moved.clip(self.low, self.high), held
            if ((held := ends != moved) == before).all():
                break
        return best[1].clip(*room)
