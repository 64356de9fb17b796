"""Trains the likelihood: each row's outcome is predicted with the context of earlier rows."""

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from elsewise.control.context.likelihood import PERSISTENCE, ContextLikelihood, Steps
from elsewise.inference.variational.posterior import Factors
from elsewise.training.networks import perceptron

_ROWS, _BLOCKS, _WIDEST_GAP = 16, 24, 6
# The price of a slope, in noise, which keeps idle contexts out; and the rows foreseen from afar.
_PRICE, _AFAR = 0.003, 0.2
_SUREST_HINT = 4

Means = Float[Tensor, "block row context"]
Covariances = Float[Tensor, "block row context context"]


class PredictiveLikelihoodStage:
    name, learning_rate = "response to context", 0.006

    def __init__(
        self,
        likelihood: ContextLikelihood,
        rows: Steps,
        complete: Bool[np.ndarray, " row"],
        runs: Int[np.ndarray, "row 2"],
        held: Bool[np.ndarray, " row"],
        steps: int,
    ) -> None:
        """`runs` gives each row the limits of its episode."""
        self.likelihood, self.rows, self.runs, self.steps = likelihood, rows, runs, steps
        self.training, self.held_out = complete & ~held, complete & held
        # In neighbouring rows the network makes like errors, which would pass for a context.
        self.gap = int(np.clip(np.median(np.diff(runs)) // (2 * _ROWS), 1, _WIDEST_GAP))
        # Whoever acted in the logs may have known the context, so that a row's state and action
        # betray it. This network takes that up, and is then dropped: another agent's would not.
        inputs = rows.features.shape[1] + rows.action.shape[1]
        self.hint: nn.Module = nn.Identity()
        if likelihood.n_context:
            self.hint = perceptron(inputs, 64, 2 * likelihood.n_context).to(rows.action)
        self.parameters: dict[str, Tensor] = dict(likelihood.named_parameters())
        self.parameters |= dict(self.hint.named_parameters("hint"))

    def loss(self, rng: np.random.Generator) -> Tensor:
        return self._nll(self.training, _BLOCKS, rng)

    def validate(self) -> Float[Tensor, " part"]:
        return self._nll(self.held_out, 6 * _BLOCKS, np.random.default_rng(0))[None]

    def _nll(
        self, usable: Bool[np.ndarray, " row"], blocks: int, rng: np.random.Generator
    ) -> Tensor:
        """Score each number by itself. Scored jointly, a context would serve as shared noise."""
        steps, counts = self._draw(usable, blocks, rng)
        expected, keeps = self.likelihood(steps), PERSISTENCE**self.gap
        (precision, information), (miss, noise, slopes) = expected.factors(), expected
        factors = Factors(precision * counts[..., None, None], information * counts[..., None])
        belief = _from_afar(*_predicted(factors, keeps), keeps, rng)
        hints = self.hint(torch.cat(steps[:2], dim=2))[..., : 2 * slopes.shape[3]]
        betrayed, sureness = hints.tensor_split(2, dim=2)
        sureness = _SUREST_HINT * (sureness - 1).sigmoid()
        mean, covariance = Factors(sureness.diag_embed(), sureness * betrayed).update(*belief)
        miss = miss - (slopes * mean[:, :, None]).sum(dim=3)
        variance = noise.square() + (slopes @ covariance * slopes).sum(dim=3)
        price = _PRICE * ((slopes / noise[..., None]).square().sum(dim=3) + 0.01).sqrt()
        by_number = (miss.square() / variance + variance.log()) / 2 + price
        if usable is self.training:
            # Else the exact numbers would take all of the gradient (Seitzer et al., 2022).
            by_number = by_number * variance.detach().sqrt()
        # The reward counts as much as all the states together.
        parts = by_number.tensor_split([steps.change.shape[2]], dim=2)
        nll = sum(part.mean(dim=2) for part in parts if part.shape[2])
        return (nll * counts).sum() / counts.sum()

    def _draw(
        self, usable: Bool[np.ndarray, " row"], blocks: int, rng: np.random.Generator
    ) -> tuple[Steps, Float[Tensor, "block row"]]:
        """Return spaced rows around usable ones, and 1 for each that counts."""
        middle = rng.choice(np.flatnonzero(usable), blocks)
        start, stop = self.runs[middle].T
        before = np.maximum(_ROWS // 2, _ROWS - 1 - (stop - 1 - middle) // self.gap)
        first = middle - self.gap * np.minimum(before, (middle - start) // self.gap)
        rows = first[:, None] + self.gap * np.arange(_ROWS)
        within = rows < stop[:, None]
        rows = rows * within
        return self.rows.take(rows), torch.as_tensor(within & usable[rows]).to(self.rows.action)


def _predicted(factors: Factors, persistence: float) -> tuple[Means, Covariances]:
    """Return each row's context given the rows before it, by Kalman's filter."""
    precision, information = (part.double().unbind(1) for part in factors)
    identity = torch.eye(information[0].shape[1]).to(information[0])
    renewal, keeps = (1 - persistence**2) * identity, persistence**2
    means, covariances = [0 * information[0]], [identity.expand_as(precision[0])]
    for own in map(Factors, precision[:-1], information):
        mean, covariance = own.update(means[-1], covariances[-1])
        means.append(persistence * mean)
        covariances.append(keeps * covariance + renewal)
    return torch.stack(means, dim=1).float(), torch.stack(covariances, dim=1).float()


def _from_afar(
    mean: Means, covariance: Covariances, persistence: float, rng: np.random.Generator
) -> tuple[Means, Covariances]:
    """Let some rows be foreseen from an earlier one, which only a lasting context can do."""
    blocks, rows, size = mean.shape
    lag = rng.integers(1, np.arange(rows).clip(min=2), (blocks, rows)).clip(max=np.arange(rows))
    lag *= rng.random(lag.shape) < _AFAR
    source = np.arange(blocks)[:, None], np.arange(rows) - lag
    keeps, identity = persistence ** torch.as_tensor(lag).to(mean), torch.eye(size).to(mean)
    return (
        keeps[..., None] * mean[source],
        identity + keeps[..., None, None] ** 2 * (covariance[source] - identity),
    )
