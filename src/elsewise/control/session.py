"""A planner during its episodes: zig-zag sampling of plans, and the context that they refine."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.control.context.filter import REACH, ContextBelief
from elsewise.control.context.likelihood import Steps
from elsewise.control.diffusion.network import Situation
from elsewise.control.diffusion.noise import Plans, last_phase, levels_at, lowered, noised
from elsewise.control.diffusion.policy import DiffusionPolicy
from elsewise.control.ranking import Ranker
from elsewise.core.errors import ElsewiseError, listing, warn
from elsewise.core.observation import Observation
from elsewise.core.system import System
from elsewise.inference.variational.drift import FactorSums
from elsewise.inference.variational.posterior import Factors
from elsewise.training.devices import one_thread

# Kept whole, a plan's way would outlast the reason for it.
_KEPT = 0.4
# An observation that passes the logs' range by this many times its width gets a warning.
_STRANGE = 1.0
Commands = Float[np.ndarray, "episode control"]


class Drawn(NamedTuple):
    plans: Plans
    # How each departs from the mean plan, as by passing an obstacle on the left.
    bent: Plans

    def moved_on(self) -> "Drawn":
        return Drawn(*(torch.cat([part[:, 1:], part[:, -1:]], dim=1) for part in self))


def sample(
    policy: DiffusionPolicy, situation: Situation, white: Plans, bent: Plans | None = None
) -> Drawn:
    """Return plans whose first steps are clean. The later ones are the estimates so far.

    With the last plans' `bent`, the first pass is spared: they keep their way, from the new state.
    """
    networks, context_filter, settings = (
        policy.networks,
        policy.context_filter,
        policy.networks.settings,
    )
    return_quantile = torch.full((len(white),), policy.target_value)
    phases = np.linspace(1, last_phase(settings), settings.passes + 1)
    levels = [levels_at(torch.full((len(white),), phase), settings) for phase in phases]
    sketch = networks.sketch(situation, return_quantile)
    if bent is None or settings.passes == 1:
        plans = networks.denoise(sketch, white, levels[0])
    else:
        plans = sketch[1] + _KEPT * bent
    noisy = noised(plans, white, levels[1])
    zigzags = settings.refine and settings.zigzag and networks.foresees
    for before, now, after in zip(levels, levels[1:-1], levels[2:], strict=False):
        if zigzags and context_filter and context_filter.drift:
            refined = networks.imagined(situation, plans, before[:, 0], context_filter)
            sketch = networks.sketch(situation._replace(belief=refined), return_quantile)
        plans = networks.denoise(sketch, noisy, now)
        noisy = lowered(noisy, plans, now, after)
    return Drawn(plans, plans - sketch[1])


class PlannerSession:
    """Episodes in progress. What it is shown is in the user's units, and already checked."""

    def __init__(
        self,
        policy: DiffusionPolicy,
        seeds: Sequence[int],
        observation: Observation,
        system: System | None = None,
        bounds: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        """A `system` ranks the plans."""
        self.policy, self.networks = policy, policy.networks
        self.ranker = Ranker(policy, system) if system else None
        self.streams = [observation.stream() for _ in seeds]
        self.settings, self.units = policy.networks.settings, policy.networks.units
        self.bounds = bounds or (self.units.low, self.units.high)
        self.rngs = [np.random.default_rng([seed, 7]) for seed in seeds]
        self.factors: deque[Factors] = deque(maxlen=REACH)
        self.history = torch.zeros(len(seeds), self.settings.history, sum(self.units.sizes[1:]))
        self.belief = self.hindsight = ContextBelief(*torch.zeros(2, len(seeds), 0))
        self.last: tuple[Tensor, Tensor] | None = None
        self.drawn: Drawn | None = None
        self.age, self.warned, self.names = 0, False, observation.layout.states

    def act(
        self,
        seen: Sequence[np.ndarray],
        rewards: Float[np.ndarray, " episode"],
        goals: Float[np.ndarray, "episode state"],
    ) -> Commands:
        """`rewards` are those of the last actions, and are not read before the first."""
        values = np.stack([see(own) for see, own in zip(self.streams, seen, strict=True)])
        self._note_strange(values)
        with torch.inference_mode(), one_thread():
            states = self.units.states(values)
            self._learn_from(states, rewards)
            situation = Situation(states, self.belief, self.history, self.units.states(goals))
            if roadmap := self.policy.roadmap:
                situation = situation._replace(goal=roadmap.waypoints(self.networks, situation))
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
        if not np.isfinite(commands).all():
            raise ElsewiseError("The planner's networks give no finite action. Fit it again.")
        return commands

    def _note_strange(self, states: np.ndarray) -> None:
        if self.warned:
            return
        scales = zip(self.names, self.units.interface.scaling.variables, strict=False)
        strange = [
            name
            for (name, own), values in zip(scales, states.T, strict=True)
            if own.turn_rate is None
            and np.maximum(own.low - values, values - own.high).max()
            > _STRANGE * (own.high - own.low) + 1e-6 * (1 + abs(own.high))
        ]
        if strange:
            self.warned = True
            warn(
                [
                    f"These are far outside the logs' range, so the actions are guesses: "
                    f"{listing(strange)}. Check the order and the units of the observation."
                ]
            )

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
