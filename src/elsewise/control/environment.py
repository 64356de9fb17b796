"""A fitted model as a Gymnasium environment."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
import torch
from jaxtyping import Float

from elsewise.control.filtering import HiddenPrior, sensor_noise
from elsewise.core.dynamics import FAR
from elsewise.core.errors import ElsewiseError, counted, listing
from elsewise.core.system import System
from elsewise.queries.plant import Plant
from elsewise.training.devices import one_thread

Reward = Callable[[Any, Any], float]
# An episode is cut short once a state is this many recorded ranges outside that range.
_ASTRAY = 1.0


class Named(np.ndarray):
    """Numbers that can also be looked up by name."""

    names: Sequence[str] = ()

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[self.names.index(key) if isinstance(key, str) else key]


def _named(values: np.ndarray, names: Sequence[str]) -> Named:
    named = values.copy().view(Named)
    named.names = names
    return named


class ModelEnvironment(gymnasium.Env):
    """Observations are the states' readings and actions the controls, in the user's units.

    Each episode draws its weights and hidden parameters from those that the data allow.
    """

    def __init__(
        self,
        system: System,
        plant: Plant,
        controls: Sequence[str],
        reward: Reward | None,
        steps: int,
        starts: Float[np.ndarray, "row variable"],
    ) -> None:
        self.observed, self.controls = system.layout.states, list(controls)
        self._system, self._plant, self._reward = system, plant, reward
        self._steps, self._starts, self._prior = steps, starts, HiddenPrior.of(system)
        self._places = [system.layout.variables.index(name) for name in controls]
        ends, n = (
            np.array([(own.low, own.high) for own in system.scaling.variables]).T,
            plant.n_states,
        )
        self._ends, far = ends, (FAR + 10) * system.scaling.scale[:n] + abs(ends[:, :n]).max(axis=0)
        self.action_space = gymnasium.spaces.Box(*ends[:, self._places], dtype=np.float64)
        self.observation_space = gymnasium.spaces.Box(-far, far, dtype=np.float64)
        self._vector: torch.Tensor | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        rng, plant = self.np_random, self._plant
        self._plant = replace(plant, variant=torch.tensor([rng.integers(plant.dynamics.variants)]))
        self._vector = plant.start(torch.as_tensor(rng.choice(self._starts))[None])
        self._hidden, self._age = rng.normal(0, self._prior.variance**0.5), 0
        return self._observation(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._vector is None:
            raise ElsewiseError("The episode has not begun. Call reset() first.")
        action = np.atleast_1d(np.asarray(action, dtype=float))
        if action.shape != (len(self.controls),) or not np.isfinite(action).all():
            raise ElsewiseError(
                f"The action should be {counted(len(self.controls), 'finite number')}, for "
                f"{listing(self.controls)}, not {action!r}."
            )
        rng, plant, scaling = self.np_random, self._plant, self._system.scaling
        row, n = scaling.restore(self._vector[0, plant.latest].numpy()), plant.n_states
        row[self._places] = action.clip(*self._ends[:, self._places])
        whole = [bool(own.categories) or own.on_off for own in scaling.variables]
        row = np.where(whole, row.round(), row)
        stretches = self._system.noise.stretches
        if not self._age % stretches.shape[1]:
            self._noise = torch.tensor(rng.choice(stretches))
        noise, control = self._noise[self._age % len(self._noise)], scaling.standardise(row)[n:]
        hidden = torch.as_tensor(self._hidden)[None] if len(self._hidden) else None
        with one_thread():
            self._vector = plant.advance(
                self._vector, torch.as_tensor(control)[None], noise[None], hidden
            )
        self._hidden = self._prior.keep * self._hidden + rng.normal(0, self._prior.fresh**0.5)
        self._age += 1
        seen, (low, high) = self._observation(), self._ends[:, :n]
        astray = (abs(seen - seen.clip(low, high)) > _ASTRAY * (high - low) + 1e-9).any()
        given = _named(seen, self.observed), _named(row[self._places], self.controls)
        reward = float(self._reward(*given)) if self._reward else 0.0
        truncated = bool(astray or self._age >= self._steps)
        return seen, reward, False, truncated, {"outside_recorded_range": bool(astray)}

    def _observation(self) -> np.ndarray:
        assert self._vector is not None
        system, plant = self._system, self._plant
        states = self._vector[0, plant.latest[: plant.n_states]].numpy()
        values = system.scaling.restore(states + self.np_random.normal(0, sensor_noise(system)))
        return np.array([c.wrap(x) for c, x in zip(system.layout.columns, values, strict=False)])
