"""The planner's networks: a critic of outcomes, and the diffusion model of plans."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from elsewise.control.context.filter import ContextBelief, ContextFilter
from elsewise.control.context.likelihood import Steps
from elsewise.control.diffusion.noise import Levels, Plans, shares
from elsewise.control.scaling import FAR, PlannerScaling, States
from elsewise.control.settings import PlannerSettings
from elsewise.training.networks import perceptron

Tokens = Float[Tensor, "batch step width"]
# Waves over a goal's columns let the networks tell one side of a wall from the other. They are
# whole numbers, so that they suit angles too.
_WAVES = (2, 5)


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    width, max(1, width // 32), 2 * width, 0.0, batch_first=True, norm_first=True
                )
                for _ in range(layers)
            )
        )

    def forward(self, tokens: Tokens) -> Tokens:
        return self.layers(tokens)


class UNet(nn.Module):
    """Convolutions in time, at the full rate and at each of `layers` halvings."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.before, self.after = _Residual(width), _Residual(width)
        self.down = nn.Conv1d(width, width, 3, stride=2, padding=1)
        self.inner = UNet(width, layers - 1) if layers > 1 else _Residual(width)

    def forward(self, tokens: Tokens) -> Tokens:
        tokens = self.before(tokens)
        coarse = self.inner(self.down(tokens.mT).mT)
        return self.after(tokens + torch.repeat_interleave(coarse, 2, dim=1)[:, : tokens.shape[1]])


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        # Each step is normalised by itself, since a clean one and a noisy one differ in size.
        self.norm, self.mix = nn.LayerNorm(width), nn.Conv1d(width, width, 3, padding=1)
        self.out = nn.Sequential(nn.SiLU(), nn.Linear(width, width))

    def forward(self, tokens: Tokens) -> Tokens:
        return tokens + self.out(self.mix(self.norm(tokens).mT).mT)


DENOISERS = {"transformer": Transformer, "unet": UNet}


class Situation(NamedTuple):
    """All that is known when an action is due."""

    states: States
    belief: ContextBelief
    history: Float[Tensor, "batch lag number"]
    goal: States

    def take(self, rows: slice | Tensor) -> "Situation":
        return Situation(
            self.states[rows], self.belief.take(rows), self.history[rows], self.goal[rows]
        )


class PlanNetworks(nn.Module):
    """A plan's step holds an action, the states' change and the reward, or some of them."""

    def __init__(
        self, settings: PlannerSettings, units: PlannerScaling, n_context: int, goal: list[int]
    ) -> None:
        super().__init__()
        self.settings, self.units, self.goal = settings, units, goal
        features, controls, states, rewards = units.sizes
        self.acts = settings.mode != "states"
        self.foresees = settings.mode != "policy" or settings.glimpses
        self.parts = [controls * self.acts, states * self.foresees, rewards * self.foresees]
        known = features + 2 * n_context + settings.history * (controls + states + rewards)
        known += (2 + 4 * len(_WAVES)) * len(goal)
        size, wide, width = sum(self.parts), settings.units, settings.width
        self.critic = perceptron(known, 2 * wide // 3, 2 * wide // 3, 2, last=0.3)
        # Most weights read the situation once, not once for each step of the plan.
        self.trunk = perceptron(known + 1, wide, wide, wide, width + settings.horizon * size)
        self.log_spread = nn.Parameter(torch.full((settings.horizon, size), -1.0))
        self.place = nn.Parameter(0.3 * torch.randn(settings.horizon, width))
        self.inward = nn.Linear(2 * size + 2, width)
        self.mixer = DENOISERS[settings.denoiser](width, settings.layers)
        self.outward = perceptron(width, size, last=0.1)
        self.inverse = None if self.acts else perceptron(known + states, wide, wide, controls)
        # How far an imagined step counts as evidence of the context, by its noise level.
        self.trust = nn.Parameter(torch.tensor([-1.0, -3.0]))

    def inputs(self, situation: Situation) -> Float[Tensor, "batch input"]:
        states, belief, history, goal = situation
        way = self.units.apart(states, goal)[:, self.goal].clamp(-FAR, FAR)
        parts = self.units.features(states), belief.inputs(), history.flatten(1), way
        places = torch.cat([states[:, self.goal], goal[:, self.goal]], dim=1)
        waves = [wave(number * places) for number in _WAVES for wave in (torch.sin, torch.cos)]
        # The second scale tells a near goal from one that is reached.
        return torch.cat([*parts, (8 * way).tanh(), *waves], dim=1)

    def expect(self, situation: Situation) -> torch.distributions.Normal:
        """Return how well the logs usually do from here."""
        mean, spread = self.critic(self.inputs(situation)).unbind(1)
        return torch.distributions.Normal(mean, 0.02 + (spread - 1).exp(), validate_args=False)

    def sketch(
        self, situation: Situation, return_quantile: Float[Tensor, " batch"]
    ) -> tuple[Tensor, Plans]:
        """Return a summary for the denoiser, and the mean plan.

        `return_quantile` is the share of the logs' stretches from here that the plan outdoes.
        """
        told = (4 * return_quantile[:, None] - 2) * bool(self.settings.target_quantile)
        summary, mean = self.trunk(torch.cat([self.inputs(situation), told], dim=1)).tensor_split(
            [self.settings.width], dim=1
        )
        return summary, mean.unflatten(1, self.log_spread.shape)

    def denoise(self, sketch: tuple[Tensor, Plans], noisy: Plans, levels: Levels) -> Plans:
        """Estimate the clean plan: exactly if plans were normal around the mean, plus the rest."""
        (summary, mean), (signal, noise), spread = sketch, shares(levels), self.log_spread.exp()
        whole = ((signal * spread).square() + noise.square()).sqrt()
        shown = (noisy - signal * mean) / whole * (signal * spread / whole)
        tokens = self.inward(torch.cat([shown, mean, signal, noise], dim=2))
        rest = self.outward(self.mixer(tokens + summary[:, None] + self.place))
        return mean + spread * (shown + noise / whole * rest)

    def plans_of(self, steps: Steps) -> Plans:
        kept = (part for part, size in zip(steps[1:], self.parts, strict=True) if size)
        return torch.cat([*kept], dim=2)

    def action(self, situation: Situation, step: Float[Tensor, "batch number"]) -> Tensor:
        """Return the action of the step of a plan that begins in `situation`."""
        action, change, _ = step.split(self.parts, dim=1)
        if self.inverse is None:
            return action
        return self.inverse(torch.cat([self.inputs(situation), change], dim=1))

    def imagined(
        self, situation: Situation, plans: Plans, level: Tensor, context_filter: ContextFilter
    ) -> ContextBelief:
        """Return the posterior that reads the first step of estimated plans as if it were seen."""
        with torch.no_grad():
            _, change, reward = plans[:, 0].split(self.parts, dim=1)
            features, action = (
                self.units.features(situation.states),
                self.action(situation, plans[:, 0]),
            )
            factors = context_filter.factors(Steps(features, action, change, reward))
        return situation.belief.given(factors, (self.trust[0] + self.trust[1] * level).sigmoid())
