"""Between the user's numbers and the networks'."""

from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.control.settings import Interface, Limits
from elsewise.core.channels import Scaling
from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError

States = Float[Tensor, "*row state"]

# A control with no more values than this is a switch or a gear, and takes no others.
_FEW = 10
# In standard deviations. A wild reading must not swamp the other inputs.
FAR = 10.0
# Gives a choice between two names the spread of a standardised number.
_CHOSEN = 2.0


class PlannerScaling:
    """Standardised states keep their angles in radians."""

    def __init__(self, interface: Interface) -> None:
        self.interface, self.n_states = interface, interface.scaling.n_states
        variables = interface.scaling.variables
        self._states = Scaling(variables=variables[: self.n_states], n_states=self.n_states)
        self._controls = Scaling(variables=variables[self.n_states :], n_states=0)
        self.turning = np.array([v.turn_rate is not None for v in self._states.variables])
        logged = [(v.low, v.high) for v in self._controls.variables]
        self.low, self.high = np.array(interface.limits or logged).T
        # A named control has a number for each name, and the largest wins.
        self._widths = [max(1, v.categories) for v in self._controls.variables]

    @cached_property
    def sizes(self) -> tuple[int, int, int, int]:
        """The numbers of features, controls, states and rewards."""
        rewards = int(self.interface.reward is not None)
        return len(self._states.owner), sum(self._widths), self.n_states, rewards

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
        columns = np.split(self._controls.standardise(values), len(self._widths), axis=-1)
        parts = [
            _CHOSEN * (np.sign(1 - abs(own - np.arange(width))).clip(0) - 1 / width)
            if width > 1
            else own
            for own, width in zip(columns, self._widths, strict=True)
        ]
        return torch.tensor(np.concatenate(parts, axis=-1)).float()

    def rewards(self, values: Float[np.ndarray, " row"]) -> Float[Tensor, "row reward"]:
        if self.interface.reward is None:
            return torch.zeros(len(values), 0)
        mean, spread = self.interface.reward
        return torch.tensor((values[:, None] - mean) / spread).float()

    def commands(self, actions: Float[Tensor, "*row control"]) -> np.ndarray:
        """Return actions in the user's units, within their limits. A name is its position."""
        parts = actions.double().split(self._widths, dim=-1)
        values = np.stack([x.argmax(-1) if x.shape[-1] > 1 else x[..., 0] for x in parts], axis=-1)
        values = values * self._controls.scale + self._controls.centre
        for control, levels in enumerate(map(np.array, self.interface.levels)):
            if len(levels):
                values[..., control] = levels[abs(values[..., control, None] - levels).argmin(-1)]
        return values.clip(self.low, self.high)


def measure(episodes: Episodes, limits: Limits) -> Interface:
    """The reward, if any, is the one auxiliary column."""
    scaling, n_states = Scaling.of(episodes), len(episodes.layout.states)
    changes = np.diff(scaling.standardise(episodes.variables)[:, :n_states], axis=0)
    pace = np.sqrt(np.mean(changes[episodes.run_lengths[1:] >= 2] ** 2, axis=0))
    rewards = episodes.values[:, len(scaling.variables) :]
    values = (np.unique(own[np.isfinite(own)]) for own in episodes.variables.T[n_states:])
    ranges, levels = [], []
    for name, own in zip(episodes.layout.controls, values, strict=True):
        low, high = limits.get(name, (-np.inf, np.inf))
        few, within = len(own) <= _FEW, own[(low <= own) & (own <= high)]
        if not len(within):
            raise ElsewiseError(
                f"`limit` keeps '{name}' from {low:g} to {high:g}, where the logs never have it: "
                f"they go from {own[0]:g} to {own[-1]:g}. Check its units."
            )
        ranges.append((max(low, own[0]), min(high, own[-1])))
        levels.append(tuple(within) if few else ())
    return Interface(
        scaling=scaling,
        pace=np.where(pace > 0, pace, 1).tolist(),
        reward=(np.nanmean(rewards), np.nanstd(rewards) or 1.0) if rewards.size else None,
        levels=tuple(levels),
        limits=tuple(ranges) if limits else (),
    )
