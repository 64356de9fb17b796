"""Ranks candidate plans by where a world model says their actions lead."""

from collections import deque
from itertools import islice, repeat

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.control.context.likelihood import Steps
from elsewise.control.diffusion.network import Situation
from elsewise.control.diffusion.noise import Plans
from elsewise.control.diffusion.policy import DiffusionPolicy
from elsewise.core.channels import Series
from elsewise.core.system import System
from elsewise.dynamics.rollout import recorded_noise, rollout

# The model's mean error over this many rows is taken to last, as that of an unknown wind does.
_RECENT = 5
# Hidden causes are inferred from this many, which bounds the time that an action takes.
_INFERRED = 200


class Ranker:
    def __init__(self, policy: DiffusionPolicy, system: System) -> None:
        self.policy, self.networks, self.units = policy, policy.networks, policy.networks.units
        self.dynamics, self.scaling, self.estimator = (
            system.causal,
            system.scaling,
            system.estimator,
        )
        self.n_states = self.scaling.n_states
        # Standardised as the world model has them, with angles unwrapped.
        kept = max(self.dynamics.history + _RECENT, _INFERRED if system.hidden else 0)
        self.rows: deque[np.ndarray] = deque(maxlen=kept)

    def see(self, states: Float[np.ndarray, "episode state"]) -> None:
        """Begin a row. Until `do`, its controls are the last row's."""
        split = self.n_states
        row = (
            self.rows[-1].copy() if self.rows else np.zeros((len(states), len(self.scaling.scale)))
        )
        seen = (states - self.scaling.centre[:split]) / self.scaling.scale[:split]
        turns = np.round((seen - row[:, :split]) / (2 * np.pi)) * self.units.turning
        row[:, :split] = seen - 2 * np.pi * turns
        self.rows.append(row)

    def do(self, commands: Float[np.ndarray, "episode control"]) -> None:
        self.rows[-1][:, self.n_states :] = self._controls(commands)

    def scores(self, situation: Situation, plans: Plans) -> Float[Tensor, " plan"]:
        """Return the discounted reward that each plan leads to, or its nearness to the goal."""
        networks, units, settings = self.networks, self.units, self.networks.settings
        commands = units.commands(self._actions(situation, plans))
        states = torch.cat([situation.states[:, None], self._outcomes(commands)], dim=1)
        if settings.goal:
            later = (situation._replace(states=own) for own in states.unbind(1)[1:])
            return torch.stack([networks.expect(own).mean for own in later]).mean(dim=0)
        assert self.policy.context_filter is not None
        change = units.change(states[:, :-1], states[:, 1:])
        steps = Steps(units.features(states[:, :-1]), units.actions(commands), change, change)
        rewards = self.policy.context_filter.reward(steps, situation.belief.mean[:, None])
        weights = (1 - settings.discount) * settings.discount ** torch.arange(settings.horizon)
        rest = networks.expect(situation._replace(states=states[:, -1])).mean
        return rewards @ weights + settings.discount**settings.horizon * rest

    def _actions(self, situation: Situation, plans: Plans) -> Float[Tensor, "plan step control"]:
        actions = []
        for step in plans.unbind(1):
            actions.append(self.networks.action(situation, step))
            if not self.networks.acts:
                change = step[:, : self.n_states] * torch.tensor(self.units.interface.pace)
                situation = situation._replace(states=situation.states + change)
        return torch.stack(actions, dim=1)

    def _outcomes(self, commands: Float[np.ndarray, "plan step control"]) -> Tensor:
        split, length = self.n_states, self.dynamics.history
        recent = min(_RECENT, len(self.rows) - 1)
        padded = [self.rows[0]] * (length + recent - len(self.rows)) + list(self.rows)
        rows = torch.tensor(np.stack(padded[-length - recent :], axis=1))
        hidden = self._hidden(commands.shape[1])
        lasting = rows.new_zeros(len(rows), 1, split)
        if recent:
            errors = recorded_noise(
                self.dynamics, rows[:, :length], rows[:, length:], repeat(hidden[:, 0])
            )
            lasting = errors.mean(dim=1, keepdim=True)
        each, controls = len(commands) // len(rows), torch.tensor(self._controls(commands))
        history = rows[:, -length:].repeat_interleave(each, dim=0)
        history[:, -1, split:] = controls[:, 0]
        later = torch.cat([controls[:, 1:], controls[:, -1:]], dim=1)
        noise = lasting.repeat_interleave(each, dim=0).expand(-1, later.shape[1], -1)
        hidden = hidden.repeat_interleave(each, dim=0)
        run = rollout(self.dynamics, history, later, noise=noise, hidden=hidden).states.numpy()
        return self.units.states(self.scaling.restore(run))

    def _hidden(self, steps: int) -> Float[Tensor, "episode step cause"]:
        """Return the hidden causes that each episode's rows so far lead one to expect."""
        rows = np.stack(self.rows, axis=1)
        count, length, _ = rows.shape
        series = Series(self.scaling, np.concatenate(rows), np.tile(np.arange(length) + 1, count))
        bounds = length * np.arange(count + 1)
        paths = self.estimator.infer(series, bounds).predicted(bounds[1:] - 1, 1)
        return torch.cat([*islice(paths, steps)], dim=1)

    def _controls(self, commands: np.ndarray) -> np.ndarray:
        split = self.n_states
        return (commands - self.scaling.centre[split:]) / self.scaling.scale[split:]
