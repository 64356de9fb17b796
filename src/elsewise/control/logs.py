"""Logged episodes as the networks learn from them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy.signal import lfilter
from torch import Tensor

from elsewise.control.context.likelihood import Steps
from elsewise.control.endings import ended
from elsewise.control.scaling import PlannerScaling
from elsewise.control.settings import PlannerSettings
from elsewise.core.episodes import Episodes
from elsewise.core.split import hold_out

Rows = Int[np.ndarray, " batch"]

# A goal is a place that the logs reached within this many rows.
_FARTHEST_GOAL = 600
# Its outcome is this, less the logarithm of those rows.
_CENTRE = 4


class HindsightGoals(NamedTuple):
    """What stretches of the logs are taken to have wanted, and how well they did."""

    # The standardised states that they went on to reach. Without --goal, none are read.
    goal: Float[Tensor, "batch state"]
    outcome: Float[Tensor, " batch"]


@dataclass(frozen=True, eq=False)
class PlannerLogs:
    settings: PlannerSettings
    states: Float[Tensor, "row state"]
    # Zero where a row does not lead to a next one.
    steps: Steps
    # The complete steps that follow one another from each row on, and that lead up to it.
    ahead: Int[np.ndarray, " row"]
    behind: Int[np.ndarray, " row"]
    # The limits of each row's episode, or of its part between pauses.
    runs: Int[np.ndarray, "row 2"]
    held: Bool[np.ndarray, " row"]
    # The discounted mean of the standardised rewards from each row on.
    returns: Float[Tensor, " row"]
    # The last row of each episode that ended for good.
    final: Bool[np.ndarray, " row"]

    @classmethod
    def of(
        cls,
        episodes: Episodes,
        units: PlannerScaling,
        settings: PlannerSettings,
        device: torch.device,
    ) -> "PlannerLogs":
        n_states, n_variables = units.n_states, len(episodes.layout.variables)
        states, rewards = units.states(episodes.values[:, :n_states]), episodes.values[:, -1]
        steps = Steps(
            units.features(states),
            units.actions(episodes.values[:, n_states:n_variables]),
            units.change(states, states.roll(-1, 0)),
            units.rewards(rewards),
        )
        complete, row = complete_steps(episodes), np.arange(len(states))
        ahead = np.minimum.accumulate(np.where(complete, len(row), row)[::-1])[::-1] - row
        behind = np.roll(row - np.maximum.accumulate(np.where(complete, -1, row)), 1)
        edges = np.append(np.flatnonzero(episodes.starts), len(row))
        runs = np.repeat(np.column_stack([edges[:-1], edges[1:]]), np.diff(edges), axis=0)
        returns = torch.zeros(len(row))
        if units.interface.reward is not None:
            returns = units.rewards(_returns(episodes, edges, settings.discount))[:, 0]
        known = torch.as_tensor(complete)[:, None]
        return cls(
            settings,
            states.nan_to_num().to(device),
            Steps(*(part.where(known, 0).to(device) for part in steps)),
            ahead,
            behind,
            runs,
            hold_out(episodes, complete),
            returns.to(device),
            np.isin(row + 1, episodes.bounds[1:][ended(episodes)]),
        )

    @cached_property
    def rows(self) -> tuple[Rows, Rows]:
        """The rows that begin a step: those to train on, and those held out."""
        usable = self.ahead > 0
        return np.flatnonzero(usable & ~self.held), np.flatnonzero(usable & self.held)

    def following(self, rows: Rows) -> tuple[Steps, Bool[Tensor, "batch step"]]:
        """Return the steps of a plan from each row on, and which of them the logs hold."""
        offsets = np.arange(self.settings.horizon)
        known = offsets < self.ahead[rows, None]
        steps = self.steps.take(rows[:, None] + offsets * known)
        return steps, torch.as_tensor(known, device=self.states.device)

    def history(self, rows: Rows) -> Float[Tensor, "batch lag number"]:
        """Return the steps before each row, the latest first. Those it lacks are zeros."""
        lags = 1 + np.arange(self.settings.history)
        known = lags <= self.behind[rows, None]
        steps = torch.cat(self.steps.take(rows[:, None] - lags * known)[1:], dim=2)
        return steps * torch.as_tensor(known[..., None]).to(steps)

    def hindsight(self, rows: Rows, rng: np.random.Generator) -> HindsightGoals:
        if not self.settings.goal:
            return HindsightGoals(self.states[rows], self.returns[rows])
        # Near goals teach how to arrive, and far ones the way.
        reach, share = self.ahead[rows].clip(max=_FARTHEST_GOAL), rng.random(len(rows))
        later = np.ceil(np.where(rng.random(len(rows)) < 0.3, reach**share, reach * share))
        later = later.clip(1, reach).astype(int)
        return HindsightGoals(
            self.states[rows + later], torch.tensor(_CENTRE - np.log(later)).to(self.returns)
        )


def rows_to_goal(outcome: Tensor) -> Tensor:
    return (_CENTRE - outcome).exp()


def complete_steps(episodes: Episodes) -> Bool[np.ndarray, " row"]:
    """Mark the rows that have all their cells, and are followed by the next states."""
    known = np.isfinite(episodes.values)
    follows = known[:, : len(episodes.layout.states)].all(axis=1) & ~episodes.starts
    return known.all(axis=1) & np.roll(follows, -1)


def _returns(episodes: Episodes, edges: np.ndarray, discount: float) -> Float[np.ndarray, " row"]:
    """An episode that has ended earns nothing more. One that was cut off goes on as it was."""
    rewards, ends, returns = episodes.values[:, -1], set(episodes.bounds[1:][ended(episodes)]), []
    for first, stop in pairwise(edges):
        backwards = rewards[first:stop][::-1]
        parts = np.stack([np.nan_to_num(backwards), np.isfinite(backwards)])
        total, weight = lfilter([1 - discount], [1, -discount], parts)
        weight += (stop in ends) * discount ** np.arange(1, len(backwards) + 1)
        returns.append((total / weight.clip(min=1e-12))[::-1])
    return np.concatenate(returns)
