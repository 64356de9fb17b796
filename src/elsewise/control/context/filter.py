"""Follows the context while an agent acts. The likelihood gives factors, and `Drift` joins them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from elsewise.control.context.likelihood import PERSISTENCE, ContextLikelihood, Steps
from elsewise.control.context.training import PredictiveLikelihoodStage
from elsewise.inference.variational.drift import BLOCK, Drift, DriftStage, FactorSums, new_drift
from elsewise.inference.variational.posterior import Factors
from elsewise.training.loop import Trainer, seeded
from elsewise.training.soap import LayerSoap

_CHUNK = 4096
_RESPONSE_SHARE, _DRIFT_SHARE, _MOST_DRIFT_STEPS = 0.8, 0.03, 500
# A context of which a row tells less precision than this is dropped.
_LEAST_SURE = 0.05
# The rows that a prior reads.
REACH = BLOCK - 1


class ContextBelief(NamedTuple):
    mean: Float[Tensor, "batch context"]
    variance: Float[Tensor, "batch context"]

    def take(self, rows: np.ndarray | slice | Tensor) -> "ContextBelief":
        return ContextBelief(self.mean[rows], self.variance[rows])

    def inputs(self) -> Float[Tensor, "batch input"]:
        return torch.cat([self.mean.clamp(-4, 4), self.variance.sqrt()], dim=1)

    def given(
        self, factors: Factors, trust: Float[Tensor, " batch"] | float = 1.0
    ) -> "ContextBelief":
        """Return the posterior that also reads the next step, whose factor may be discounted."""
        share = torch.as_tensor(trust).to(self.mean).view(-1, 1)
        trusted = Factors(share[..., None] * factors.precision, share * factors.information)
        mean, covariance = trusted.update(self.mean, torch.diag_embed(self.variance))
        return ContextBelief(mean, covariance.diagonal(dim1=1, dim2=2))


@dataclass(frozen=True, eq=False)
class ContextFilter:
    likelihood: ContextLikelihood
    # The directions of the response's context that are kept, the surest first.
    axes: Float[Tensor, "offered context"]
    drift: Drift | None = None

    def factors(self, steps: Steps) -> Factors:
        precision, information = self.likelihood(steps).factors()
        return Factors(self.axes.T @ precision @ self.axes, information @ self.axes)

    def reward(self, steps: Steps, context: Float[Tensor, "*row context"]) -> Float[Tensor, "*row"]:
        """Return the reward that these steps should earn. Their own is not read."""
        miss, _, slopes = self.likelihood(steps._replace(reward=0 * steps.change[..., :1]))
        return (slopes[..., -1, :] @ self.axes * context).sum(dim=-1) - miss[..., -1]

    def track(self, steps: Steps, complete: Bool[np.ndarray, " row"]) -> FactorSums:
        """Return the running sums of all rows' factors, on the processor."""
        chunks = [slice(first, first + _CHUNK) for first in range(0, len(complete), _CHUNK)]
        parts = zip(*(self.factors(steps.take(chunk)) for chunk in chunks), strict=True)
        precision, information = (torch.cat(part).cpu().double()[:, None] for part in parts)
        precision[~complete], information[~complete] = 0, 0
        return FactorSums.of(Factors(precision, information))

    def prior(self, track: FactorSums, limits: Int[np.ndarray, "case 2"]) -> ContextBelief:
        """Return the context of the row that follows each span of rows, from that span alone."""
        if self.drift is None:
            return ContextBelief(*torch.zeros(2, len(limits), 0))
        parts = []
        for spans in np.split(limits, range(_CHUNK, len(limits), _CHUNK)):
            factors = track.blocks(spans[:, 1] - REACH, spans, 1)
            *_, last = self.drift.follow(factors, 0 * factors.information)
            parts.append((last.context.float(), last.variance.float()))
        return ContextBelief(*map(torch.cat, zip(*parts, strict=True)))


def learn_filter(
    steps: Steps,
    complete: Bool[np.ndarray, " row"],
    runs: Int[np.ndarray, "row 2"],
    held: Bool[np.ndarray, " row"],
    n_context: int,
    units: int,
    budget: int,
    trainer: Trainer,
) -> ContextFilter:
    """`runs` gives each row the limits of its episode. `budget` is the planner's own steps."""
    features, controls, states, rewards = (part.shape[1] for part in steps)
    with seeded(trainer.seed):
        likelihood = ContextLikelihood((features, controls, states, rewards), n_context, units)
        likelihood.to(trainer.device)
        stage = PredictiveLikelihoodStage(
            likelihood, steps, complete, runs, held, int(_RESPONSE_SHARE * budget)
        )
    trainer.train(stage, LayerSoap)
    context_filter = ContextFilter(
        likelihood.requires_grad_(False), torch.eye(n_context, device=trainer.device)
    )
    sample = np.random.default_rng(0).choice(np.flatnonzero(stage.training), _CHUNK)
    sureness, axes = torch.linalg.eigh(
        context_filter.factors(steps.take(sample)).precision.mean(dim=0)
    )
    context_filter = replace(
        context_filter, axes=axes[:, sureness > _LEAST_SURE].flip(1).contiguous()
    )
    if not context_filter.axes.shape[1]:
        return context_filter
    drift = new_drift(context_filter.axes.shape[1], PERSISTENCE, 1, trainer.seed)
    rows = np.column_stack([np.arange(len(runs)), runs])
    track, count = context_filter.track(steps, complete), int(_DRIFT_SHARE * budget)
    parts = rows[stage.training], rows[stage.held_out]
    trainer.train(DriftStage(drift, track, *parts, min(count, _MOST_DRIFT_STEPS)))
    return replace(context_filter, drift=drift.requires_grad_(False))
