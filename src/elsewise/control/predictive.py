"""Model-predictive control: at each step, the best plan for the plant as it is linear just now."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from elsewise.control.filtering import Filter, Linear
from elsewise.core.goals import Limits
from elsewise.core.system import System
from elsewise.queries.aims import Aim, allowed_ends, lever_ends
from elsewise.queries.plant import Plant

_LEAST, _MOST, _BLOCKS = 20, 300, 12
# The horizon ends where the response is this near its end, or is this many times its first ramp.
_NEAR, _GROWN = 0.1, 8.0


class PredictiveControl:
    """One episode of it. All is standardised."""

    def __init__(
        self,
        system: System,
        plant: Plant,
        levers: Sequence[str],
        limits: Limits,
        smoothness: float,
        row: Float[np.ndarray, " variable"],
    ) -> None:
        names, n = system.layout.variables, plant.n_states
        self.system, self.plant, self.limits, self.smoothness = system, plant, limits, smoothness
        self.levers = np.array([names.index(name) for name in levers]) - n
        self.ends, self.filter = lever_ends(system, levers, limits), Filter(system, plant, row)
        self.shown = [*range(n), *(law.output for law in plant.laws)]
        self.action, self.begun = self.filter.row[n:], False
        self.action[self.levers] = self.action[self.levers].clip(*self.ends)
        # What an on/off lever still owes of the share that it should have been on.
        self.owed, self.horizons = np.zeros(len(levers)), dict[tuple[int, ...], int]()

    def act(
        self, row: Float[np.ndarray, " variable"], goals: Mapping[int, float]
    ) -> Float[np.ndarray, " lever"]:
        """Read the states and any other controls, which may be empty. `goals` are by variable."""
        n, belief, scales = self.plant.n_states, self.filter, self.system.scaling.variables
        if self.begun:
            belief.update(row[:n])
        told = np.isfinite(row[n:]) & ~np.isin(np.arange(len(row) - n), self.levers)
        self.action, self.begun = np.where(told, row[n:], self.action), True
        step, places = belief.linear(self.action), tuple(map(self.shown.index, goals))
        if places not in self.horizons:
            self.horizons[places] = _horizon(self._responses(step, _MOST)[1][:, places])
        run, responses = self._responses(step, self.horizons[places])
        turning = np.array([scales[k].turn_rate is not None for k in self.shown])
        low, high = allowed_ends(self.system, self.shown, self.limits, run[:1])
        aim = Aim(np.zeros_like(run), np.zeros_like(run), low, high, turning)
        aim.target[:, places], aim.weight[:, places] = [*goals.values()], 1
        slopes = _blocked(responses)
        blocks, now = slopes.shape[2] // len(self.levers), self.action[self.levers]
        jumps = np.kron(np.eye(blocks) - np.eye(blocks, k=-1), np.eye(len(now)))
        price = self.smoothness**0.5 * jumps, np.zeros(len(jumps))
        chosen = (
            now + aim.best_move(run, slopes, price, np.tile(self.ends - now, blocks))[: len(now)]
        )
        for k, own in enumerate(scales[n + place] for place in self.levers):
            if own.on_off and np.isclose(np.ptp(self.ends[:, k]) * own.scale, 1):
                wanted = chosen[k] + self.owed[k]
                chosen[k] = self.ends[int(wanted > self.ends[:, k].mean()), k]
                self.owed[k] = wanted - chosen[k]
        earlier, self.action[self.levers] = self.action.copy(), chosen
        belief.predict(step, self.action - earlier)
        return chosen

    def _responses(
        self, step: Linear, horizon: int
    ) -> tuple[Float[np.ndarray, "step shown"], Float[np.ndarray, "step shown lever"]]:
        """Return the run with the levers held, and what a lasting step of each would add."""
        places, mean = self.plant.latest[self.shown], self.filter.mean
        pushes = np.column_stack([step.ahead - mean, step.action[:, self.levers]])
        moved, rows = pushes, []
        for _ in range(horizon):
            rows.append(moved[places])
            moved = step.belief @ moved + pushes
        found = np.array(rows)
        return mean[places] + found[..., 0], found[..., 1:]


def _horizon(responses: Float[np.ndarray, "step goal lever"]) -> int:
    sizes = np.linalg.norm(np.nan_to_num(responses).clip(-1e50, 1e50), axis=(1, 2))
    dead = int(np.argmax(sizes > 1e-9))
    # Far ahead, an unstable plant would swamp the cost with what later actions will put right.
    rates = sizes[dead:] / np.arange(1, len(sizes) - dead + 1)
    stop = dead + np.flatnonzero(rates > _GROWN * rates[:_LEAST].max()).min(initial=_MOST)
    moving = np.flatnonzero(abs(sizes - sizes[-1]) > _NEAR * sizes.max())
    return int(min(max(min(moving.max(initial=0), stop), dead + _LEAST), _MOST))


def _blocked(
    responses: Float[np.ndarray, "step shown lever"],
) -> Float[np.ndarray, "step shown block_and_lever"]:
    """Return the response to each lever's level in each block. Blocks grow, and the last lasts."""
    horizon = len(responses)
    starts = np.unique(np.geomspace(1, 0.6 * horizon, _BLOCKS).round().astype(int)) - 1
    delayed = np.zeros((len(starts) + 1, *responses.shape))
    for own, start in zip(delayed, starts, strict=False):
        own[start:] = responses[: horizon - start]
    return np.moveaxis(-np.diff(delayed, axis=0), 0, 2).reshape(*responses.shape[:2], -1)
