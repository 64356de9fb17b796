"""Between the user's numbers and the networks'."""

from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.control.settings import Interface
from elsewise.core.channels import Scaling
from elsewise.core.episodes import Episodes

States = Float[Tensor, "*row state"]

# A control with no more values than this is a switch or a gear, and takes no others.
_FEW = 10
# In standard deviations. A wild reading must not swamp the other inputs.
FAR = 10.0


class PlannerScaling:
    """Standardised states keep their angles in radians."""

    def __init__(self, interface: Interface) -> None:
        self.interface, self.n_states = interface, interface.scaling.n_states
        variables = interface.scaling.variables
        self._states = Scaling(variables=variables[: self.n_states], n_states=self.n_states)
        self._controls = Scaling(variables=variables[self.n_states :], n_states=0)
        self.turning = np.array([v.turn_rate is not None for v in self._states.variables])
        self.low, self.high = np.array([(v.low, v.high) for v in self._controls.variables]).T

    @cached_property
    def sizes(self) -> tuple[int, int, int, int]:
        """The numbers of features, controls, states and rewards."""
        rewards = int(self.interface.reward is not None)
        return len(self._states.owner), len(self.low), self.n_states, rewards

    def states(self, values: np.ndarray) -> States:
        return torch.tensor(self._states.standardise(values)).float()

    def features(self, states: States) -> Float[Tensor, "*row feature"]:
        return self._states.channels(states, states, torch).clamp(-FAR, FAR)

    def apart(self, before: States, after: States) -> States:
        """Angles go the short way round."""
        gap, turning = after - before, torch.as_tensor(self.turning, device=after.device)
        return torch.where(turning, (gap + np.pi) % (2 * np.pi) - np.pi, gap)

    def change(self, before: States, after: States) -> States:
        pace = after.new_tensor(self.interface.pace)
        return (self.apart(before, after) / pace).clamp(-FAR, FAR)

    def actions(self, values: np.ndarray) -> Float[Tensor, "*row control"]:
        return torch.tensor(self._controls.standardise(values)).float()

    def rewards(self, values: Float[np.ndarray, " row"]) -> Float[Tensor, "row reward"]:
        if self.interface.reward is None:
            return torch.zeros(len(values), 0)
        mean, spread = self.interface.reward
        return torch.tensor((values[:, None] - mean) / spread).float()

    def commands(self, actions: Float[Tensor, "*row control"]) -> np.ndarray:
        """Return actions in the user's units, within what the logs hold."""
        values = actions.double().numpy() * self._controls.scale + self._controls.centre
        for control, levels in enumerate(map(np.array, self.interface.levels)):
            if len(levels):
                values[..., control] = levels[abs(values[..., control, None] - levels).argmin(-1)]
        return values.clip(self.low, self.high)


def measure(episodes: Episodes) -> Interface:
    """The reward, if any, is the one auxiliary column."""
    scaling, n_states = Scaling.of(episodes), len(episodes.layout.states)
    changes = np.diff(scaling.standardise(episodes.variables)[:, :n_states], axis=0)
    pace = np.sqrt(np.mean(changes[episodes.run_lengths[1:] >= 2] ** 2, axis=0))
    rewards = episodes.values[:, len(scaling.variables) :]
    values = (np.unique(own[np.isfinite(own)]) for own in episodes.variables.T[n_states:])
    return Interface(
        scaling=scaling,
        pace=np.where(pace > 0, pace, 1).tolist(),
        reward=(np.nanmean(rewards), np.nanstd(rewards) or 1.0) if rewards.size else None,
        levels=tuple(tuple(own) if len(own) <= _FEW else () for own in values),
    )
