"""The context's prior and posterior over a short block (stage 1 of Ada-Diffuser).

Both are GRUs that start as the exact filter of a first-order chain, and learn by the ELBO how the
context really moves. They read only each row's factor, so they know nothing of the states.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from elsewise.inference.variational.posterior import Factors
from elsewise.training.loop import seeded
from elsewise.training.process_group import process_group

BLOCK = 20
_UNITS = 24
_LONGEST_STRIDE = 32

Context = Float[Tensor, "batch context"]


class FactorSums(NamedTuple):
    """Running sums of rows' factors, from which any block can be cut."""

    precision: Float[Tensor, "row_and_one context context"]
    information: Float[Tensor, "row_and_one context"]

    @classmethod
    def of(cls, factors: Factors) -> "FactorSums":
        return cls(*(torch.cat([0 * x[:1, 0], x[:, 0].cumsum(dim=0)]) for x in factors))

    def blocks(
        self, first: Int[np.ndarray, " block"], limits: Int[np.ndarray, "block 2"], stride: int
    ) -> Factors:
        """Pool `stride` rows to a step, from `first` on. Rows outside `limits` show nothing."""
        edges = (first[:, None] + stride * np.arange(BLOCK + 1)).clip(limits[:, :1], limits[:, 1:])
        return Factors(*(sums[edges].diff(dim=1) for sums in self))


class DriftStep(NamedTuple):
    context: Context
    variance: Context
    memory: Float[Tensor, "batch unit"]
    # This step's part of the negative ELBO.
    cost: Float[Tensor, " batch"]


class Drift(nn.Module):
    def __init__(self, n_context: int, persistence: float, stride: int) -> None:
        super().__init__()
        self.stride, self.keeps = stride, persistence**stride
        self.prior, self.prior_head = (
            nn.GRUCell(n_context, _UNITS),
            nn.Linear(_UNITS, 2 * n_context),
        )
        self.posterior = nn.GRU(3 * n_context, _UNITS, batch_first=True)
        self.posterior_head = nn.Linear(_UNITS, 2 * n_context)
        for weights in (*self.prior_head.parameters(), *self.posterior_head.parameters()):
            nn.init.zeros_(weights)
        self.double()

    def advance(self, context: Context, memory: Tensor) -> tuple[Context, Context, Tensor]:
        """Return the next step's prior mean and standard deviation, and the prior's memory."""
        memory = self.prior(context, memory)
        shift, widening = self.prior_head(memory).chunk(2, dim=1)
        usual = (1 - self.keeps**2) ** 0.5
        return self.keeps * context + usual * shift, usual * widening.exp(), memory

    def follow(
        self, factors: Factors, white: Float[Tensor, "batch step context"]
    ) -> Iterator[DriftStep]:
        """Walk the posterior through a block. With `white` zero, that is its mean."""
        later = self._messages(factors)
        mean, scale = torch.zeros_like(white[:, 0]), torch.ones_like(white[:, 0])
        memory, variance = mean.new_zeros(len(mean), _UNITS), mean
        for step in range(white.shape[1]):
            own, information = (x[:, step] for x in factors)
            precision = own + later.precision[:, step] + torch.diag_embed(scale**-2)
            root = torch.linalg.cholesky(torch.linalg.inv(precision))
            covariance = root @ root.mT
            centre = _times(covariance, information + later.information[:, step] + mean / scale**2)
            context = centre + _times(root, white[:, step])
            # Both expectations are exact, given the step before.
            spread = covariance.diagonal(dim1=1, dim2=2)
            misfit = (
                centre * (_times(own, centre) / 2 - information) + (own * covariance).sum(dim=2) / 2
            )
            divergence = ((centre - mean).square() + spread) / (2 * scale**2) - 0.5
            divergence = divergence + (scale / root.diagonal(dim1=1, dim2=2)).log()
            variance = spread + (spread * self.keeps / scale**2).square() * variance
            yield DriftStep(context, variance, memory, (misfit + divergence).sum(dim=1))
            mean, scale, memory = self.advance(context, memory)

    def _messages(self, factors: Factors) -> Factors:
        """Return what the later steps say about each step."""
        identity = torch.eye(factors.information.shape[2]).to(factors.information)
        messages = [Factors(0 * factors.precision[:, 0], 0 * factors.information[:, 0])]
        for step in range(factors.information.shape[1] - 1, 0, -1):
            precision, information = (
                x[:, step] + m for x, m in zip(factors, messages[-1], strict=True)
            )
            fading = self.keeps * torch.linalg.inv(identity + (1 - self.keeps**2) * precision)
            messages.append(Factors(self.keeps * fading @ precision, _times(fading, information)))
        precision, information = (torch.stack(x[::-1], dim=1) for x in zip(*messages, strict=True))
        own = torch.linalg.solve(identity + factors.precision, factors.information)
        coming = torch.linalg.solve(identity + precision, information)
        sureness = factors.precision.diagonal(dim1=2, dim2=3).log1p() / 4
        read = self.posterior(torch.cat([own, 3 * (coming - own), sureness], dim=2).flip(1))[0]
        shift, gain = self.posterior_head(read.flip(1)).chunk(2, dim=2)
        gain = gain.exp()
        scaled = gain[..., None] * precision * gain[..., None, :]
        centre = torch.linalg.solve(1e-6 * identity + precision, information)
        return Factors(scaled, _times(scaled, centre + (1 - self.keeps**2) ** 0.5 * shift))


def new_drift(n_context: int, persistence: float, stride: int, seed: int = 0) -> Drift:
    with seeded(seed):
        return Drift(n_context, persistence, stride)


def choose_stride(mean_precision: Float[Tensor, "context context"], persistence: float) -> int:
    """Pool rows that show little, so that a block spans all that is worth remembering."""
    sureness = mean_precision.diagonal().min()
    memory = min(float((1 - persistence**2) * sureness + 1e-9) ** -0.5, 1 / (1 - persistence))
    return int(np.clip(round(memory / 3), 1, _LONGEST_STRIDE))


class DriftStage:
    name, learning_rate = "context", 0.01

    def __init__(
        self,
        drift: Drift,
        track: FactorSums,
        training: Int[np.ndarray, "row 3"],
        held_out: Int[np.ndarray, "row 3"],
        steps: int,
    ) -> None:
        """A row is given by its place in `track`, and the limits of its episode."""
        self.drift, self.track, self.steps = drift, track, steps
        self.training, self.held_out = training, held_out
        self.parameters: dict[str, Tensor] = dict(drift.named_parameters())

    def loss(self, rng: np.random.Generator) -> Tensor:
        return self._cost(process_group().of_batch(rng.choice(self.training, 96)), rng)

    def validate(self) -> Float[Tensor, " part"]:
        rng = np.random.default_rng(0)
        return self._cost(rng.choice(self.held_out, 1000), rng)[None]

    def _cost(self, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        stride = self.drift.stride
        factors = self.track.blocks(rows[:, 0] - BLOCK * stride // 2, rows[:, 1:], stride)
        white = torch.as_tensor(rng.standard_normal(factors.information.shape))
        return torch.stack([step.cost for step in self.drift.follow(factors, white)]).mean()


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix * vector[..., None, :]).sum(dim=-1)
