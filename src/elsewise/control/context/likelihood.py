"""How a row's outcome, the states' change and the reward, responds to the context.

The response is linear in the context, with slopes that a network reads from the row. So each row
gives an exact normal factor. What is not linear, such as the distance to a hidden target, is spread
over several contexts.
"""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from elsewise.inference.variational.posterior import Factors
from elsewise.training.networks import perceptron

# In standard deviations of the outcome. Below this, the network's errors would pass for context.
_LEAST_NOISE = 0.03
# The context's correlation between rows, before `Drift` learns better. Were it learned with the
# slopes, it would settle on the slowest of the network's own errors, and miss a wind that swings.
PERSISTENCE = 0.99
# The patterns in which a row's errors may go together, as they do when a foot strikes the floor.
_SHARED = 4


class Steps(NamedTuple):
    """Standardised rows. `reward` has one column, or none."""

    features: Float[Tensor, "*row feature"]
    action: Float[Tensor, "*row control"]
    change: Float[Tensor, "*row state"]
    reward: Float[Tensor, "*row reward"]

    def take(self, rows: np.ndarray | slice) -> "Steps":
        return Steps(*(part[rows] for part in self))


class Expected(NamedTuple):
    """Each number of the outcome is given those before it, so that their errors are independent."""

    # The outcome, less what it would be without context.
    miss: Float[Tensor, "*row outcome"]
    noise: Float[Tensor, "*row outcome"]
    slopes: Float[Tensor, "*row outcome context"]

    def factors(self) -> Factors:
        slopes, white = self.slopes / self.noise[..., None], self.miss / self.noise
        return Factors(slopes.mT @ slopes, (slopes * white[..., None]).sum(dim=-2))


class ContextLikelihood(nn.Module):
    def __init__(self, sizes: tuple[int, int, int, int], n_context: int, units: int) -> None:
        """`sizes` are those of the parts of `Steps`."""
        super().__init__()
        features, controls, states, rewards = sizes
        self.n_context, each = n_context, 2 + n_context
        self.motion = perceptron(
            features + controls, units, units, states * (each + 2 * _SHARED), last=0.3
        )
        self.links = nn.Parameter(torch.zeros(states, states))
        # A reward often hangs on the motion itself, as on a speed.
        self.payoff = perceptron(features + controls + states, 64, 64, each) if rewards else None

    def forward(self, steps: Steps) -> Expected:
        raw = self.motion(torch.cat(steps[:2], dim=-1)).unflatten(-1, (len(self.links), -1))
        raw, given, taken = raw.split([2 + self.n_context, _SHARED, _SHARED], dim=-1)
        miss = steps.change - raw[..., 0]
        passed = given * miss[..., None]
        told = ((passed.cumsum(dim=-2) - passed) * taken).sum(dim=-1)
        miss = miss - told - miss @ self.links.triu(1)
        if self.payoff is not None:
            own = self.payoff(torch.cat(steps[:3], dim=-1))
            miss = torch.cat([miss, steps.reward - own[..., :1]], dim=-1)
            raw = torch.cat([raw, own[..., None, :]], dim=-2)
        return Expected(miss, _LEAST_NOISE + (raw[..., 1] - 0.5).exp(), raw[..., 2:] / 2)
