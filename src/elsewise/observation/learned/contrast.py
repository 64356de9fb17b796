"""Contrastive objectives: states should tell which conditions a row was recorded under."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import cross_entropy, softplus

from elsewise.core.settings import Objective
from elsewise.observation.learned.algebra import Weights, affine
from elsewise.observation.learned.sample import Sample

_STATISTICS = 3


def new_critic(objective: Objective, width: int, sample: Sample) -> Weights:
    zeros = sample.design.new_zeros
    if objective == "infonce":
        return {"critic": zeros(1)}
    outputs = int(sample.classes.max()) + 1 if objective == "tcl" else sample.design.shape[1] + 1
    return {"critic": zeros(_STATISTICS * width + 1, outputs)}


def contrast(
    objective: Objective,
    critic: Tensor,
    values: Float[Tensor, "row width"],
    sample: Sample,
    rows: Int[Tensor, " row"],
    rng: np.random.Generator,
) -> Tensor:
    """Return the loss of `values`, which belong to these rows of the sample."""
    if objective == "infonce":
        return _infonce(values * critic.exp(), sample.classes[rows], rows)
    # A sum over the coordinates of functions of one each: that is what singles them out.
    size = (values.square() + 0.01).sqrt()
    scores = affine(torch.cat([values, size, size.square().log1p()], dim=1), critic)
    if objective == "tcl":
        return cross_entropy(scores, sample.classes[rows])
    others = sample.design[rng.integers(len(sample.design), size=len(rows))]
    true, false = (
        (scores[:, 1:] * design).sum(dim=1) + scores[:, 0]
        for design in (sample.design[rows], others)
    )
    return (softplus(-true) + softplus(false)).mean()


def _infonce(values: Tensor, classes: Tensor, rows: Tensor) -> Tensor:
    """Each row should lie nearer to the others of its class than to the rest."""
    lengths = values.square().sum(dim=1)
    itself = rows[:, None] == rows
    nearness = (2 * values @ values.T - lengths) / values.shape[1]
    chances = nearness.masked_fill(itself, -1e9).log_softmax(dim=1)
    alike = (classes[:, None] == classes) & ~itself
    return -(chances * alike).sum() / alike.sum().clamp(min=1)
