"""Acts in several episodes at once, and remembers what each has shown so far."""

from collections import deque
from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.control.context.filter import REACH, ContextBelief
from elsewise.control.context.likelihood import Steps
from elsewise.control.diffusion.network import Situation
from elsewise.control.diffusion.policy import DiffusionPolicy
from elsewise.control.diffusion.sampling import Drawn, sample
from elsewise.control.ranking import Ranker
from elsewise.inference.variational.drift import FactorSums
from elsewise.inference.variational.posterior import Factors
from elsewise.training.threads import one_thread

Commands = Float[np.ndarray, "episode control"]


class Pilot:
    """Its numbers are in the user's units, and already checked."""

    def __init__(
        self,
        policy: DiffusionPolicy,
        seeds: Sequence[int],
        ranker: Ranker | None = None,
        bounds: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        self.policy, self.ranker, self.networks = policy, ranker, policy.networks
        self.settings, self.units = policy.networks.settings, policy.networks.units
        self.bounds = bounds or (self.units.low, self.units.high)
        self.rngs = [np.random.default_rng([seed, 7]) for seed in seeds]
        self.factors: deque[Factors] = deque(maxlen=REACH)
        self.history = torch.zeros(len(seeds), self.settings.history, sum(self.units.sizes[1:]))
        self.belief = self.hindsight = ContextBelief(*torch.zeros(2, len(seeds), 0))
        self.last: tuple[Tensor, Tensor] | None = None
        self.drawn: Drawn | None = None
        self.age = 0

    def act(
        self,
        values: Float[np.ndarray, "episode state"],
        rewards: Float[np.ndarray, " episode"],
        goals: Float[np.ndarray, "episode state"],
    ) -> Commands:
        """`rewards` are those of the last actions, and are not read before the first."""
        with torch.inference_mode(), one_thread():
            states = self.units.states(values)
            self._learn_from(states, rewards)
            situation = Situation(states, self.belief, self.history, self.units.states(goals))
            if self.ranker:
                self.ranker.see(values)
            if self.age % self.settings.chunk == 0:
                self.drawn = self._plan(situation)
            assert self.drawn is not None
            action = self.networks.action(situation, self.drawn.plans[:, 0])
            commands = self.units.commands(action).clip(*self.bounds)
            if self.ranker:
                self.ranker.do(commands)
            self.drawn = self.drawn.moved_on()
            self.last, self.age = (states, self.units.actions(commands)), self.age + 1
        return commands

    def _learn_from(self, states: Tensor, rewards: np.ndarray) -> None:
        """Update `belief`, and `hindsight`: the last row's context, given its outcome."""
        units, context_filter, count = self.units, self.policy.context_filter, len(states)
        if self.last is not None:
            before, action = self.last
            change = units.change(before, states)
            step = Steps(units.features(before), action, change, units.rewards(rewards))
            latest = torch.cat(step[1:], dim=1)[:, None]
            self.history = torch.cat([latest, self.history], dim=1)[:, :-1]
            if context_filter and context_filter.drift:
                self.factors.append(context_filter.factors(step))
                self.hindsight = self.belief.given(self.factors[-1])
        if context_filter and context_filter.drift:
            size, rows = context_filter.axes.shape[1], len(self.factors)
            # An empty row leads, so that there is a track before the first step.
            empty = Factors(torch.zeros(count, size, size), torch.zeros(count, size))
            parts = (torch.stack(own, dim=1) for own in zip(empty, *self.factors, strict=True))
            track = FactorSums.of(Factors(*(x.flatten(0, 1)[:, None].double() for x in parts)))
            first = np.arange(count) * (rows + 1)
            self.belief = context_filter.prior(track, np.column_stack([first, first + rows + 1]))

    def _plan(self, situation: Situation) -> Drawn:
        settings, each = self.settings, self.settings.candidates
        shape = (each, *self.networks.log_spread.shape)
        white = torch.tensor(np.stack([rng.standard_normal(shape) for rng in self.rngs])).float()
        # The first candidate is the usual plan, and the others explore.
        white[:, 0] *= settings.temperature
        owner = torch.arange(len(self.rngs)).repeat_interleave(each)
        earlier = self.drawn.bent[owner] if self.drawn and settings.warm else None
        situations = situation.take(owner)
        drawn = sample(self.policy, situations, white.flatten(0, 1), earlier)
        if self.ranker is None:
            return drawn
        best = self.ranker.scores(situations, drawn.plans).view(-1, each).argmax(dim=1)
        return Drawn(*(part[each * torch.arange(len(best)) + best] for part in drawn))
