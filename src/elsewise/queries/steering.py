"""Searches for the plan that meets an aim, by Gauss-Newton steps on batches of runs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from scipy.ndimage import gaussian_filter1d

from elsewise.queries.aims import Aim, Ends, Runs

Plans = Float[np.ndarray, "*plan block lever"]
# Beside a goal that is missed by its whole distance: the price of a lever that lies one standard
# deviation from the recorded course, and of one jump of that size.
_DEPARTURE, _JUMP = 1e-4, 1e-4
_MOST_STEPS, _GAIN = 30, 0.01
_DAMPINGS = (0.0, 3e-3, 3e-2, 0.3)
_SHARES = np.array([1.0, 0.5, 0.15])[:, None, None]
_DRAWN, _RESTARTS, _GENERATIONS, _ELITE = 384, 2, 5, 24


@dataclass(frozen=True, eq=False)
class Steering:
    """A plan holds each lever at one level in each block of steps."""

    run: Callable[[Plans], Runs]
    aim: Aim
    lengths: Int[np.ndarray, " block"]
    ends: Ends
    recorded: Float[np.ndarray, "block lever"]
    # The levers in the row before.
    before: Float[np.ndarray, " lever"]
    # Slopes are measured over this much, which must be coarse where anything switches.
    nudge: float

    @cached_property
    def _price(self) -> tuple[np.ndarray, np.ndarray]:
        """The price of a plan is the sum of the squares of `[0] @ plan - [1]`."""
        (blocks, levers), shares = self.recorded.shape, self.lengths / self.lengths.sum()
        jumps = _JUMP**0.5 * (np.eye(blocks) - np.eye(blocks, k=-1))
        departures = np.diag((_DEPARTURE * shares) ** 0.5)
        first = np.outer(jumps[0], self.before.clip(*self.ends))
        wanted = np.vstack([first, departures @ self.recorded]).ravel()
        return np.kron(np.vstack([jumps, departures]), np.eye(levers)), wanted

    def costs(self, plans: Plans) -> np.ndarray:
        terms = plans.reshape(len(plans), -1) @ self._price[0].T - self._price[1]
        return self.aim.cost(self.run(plans)) + (terms**2).sum(axis=1)

    def descend(self, plan: Plans) -> tuple[float, Plans]:
        table, wanted = self._price
        cost, identity = float(self.costs(plan[None])[0]), np.eye(plan.size)
        for _ in range(_MOST_STEPS):
            nudges = np.where(plan > self.ends.mean(axis=0), -self.nudge, self.nudge).ravel()
            runs = self.run(
                plan + np.vstack([0 * nudges, np.diag(nudges)]).reshape(-1, *plan.shape)
            )
            slopes = np.moveaxis(runs[1:] - runs[0], 0, -1) / nudges
            room = (self.ends[:, None] - plan).reshape(2, -1)
            left, tries = np.r_[table @ plan.ravel() - wanted, 0 * nudges], []
            for damping in _DAMPINGS:
                price = np.vstack([table, damping * cost**0.5 * identity]), left
                move = self.aim.best_move(runs[0], slopes, price, room).reshape(plan.shape)
                tries.append(plan + _SHARES * move)
            costs = self.costs(plans := np.concatenate(tries))
            earlier, cost = cost, min(cost, float(costs.min()))
            plan = plans[costs.argmin()] if cost < earlier else plan
            if cost > (1 - _GAIN) * earlier:
                break
        return cost, plan

    def restarts(self) -> list[Plans]:
        """Return good plans from afar, by the cross-entropy method: a swing-up has many valleys."""
        rng, (low, high), found = np.random.default_rng(0), self.ends, []
        for blur in np.geomspace(1, max(len(self.lengths) / 12, 1.5), _RESTARTS):
            centre, spread = (low + high) / 2 + 0 * self.recorded, (high - low) + 0 * self.recorded
            for _ in range(_GENERATIONS):
                white = gaussian_filter1d(rng.normal(size=(_DRAWN, *centre.shape)), blur, axis=1)
                plans = (centre + spread * white / white.std()).clip(low, high)
                elite = plans[np.argsort(self.costs(plans))[:_ELITE]]
                centre, spread = elite.mean(axis=0), elite.std(axis=0)
            found.append(elite[0])
        return found
