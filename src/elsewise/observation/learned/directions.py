"""A closed-form start: slow directions of the features, none a function of the earlier ones.

Slowness alone returns the harmonics of the slowest quantity before the next one. So each new
direction is the one that varies most, for the size of its steps, where the earlier ones are fixed.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.observation.learned.algebra import eye, moments, normal, regress, standard
from elsewise.observation.learned.sample import Sample

SLOW_COMPONENTS = 48
_ROWS, _WAVES = 6000, 300
# The fewer the episodes, the more a new scene may differ in ways that they do not show.
_UNSEEN = 0.1


@dataclass(frozen=True)
class Directions:
    # Axes of the inputs from slow to fast, each of unit variance.
    axes: Float[Tensor, "input input"]
    # Each axis's variance within episodes, in squared steps.
    widths: Float[Tensor, " input"]
    # The directions, as weights of the axes.
    chosen: Float[Tensor, "input direction"]
    # The share of the features' variance that each direction newly explains.
    gains: list[float]
    # The share of its own variance that the earlier directions leave.
    novelty: list[float]


def find_directions(
    sample: Sample, count: int, ridge: float, rng: np.random.Generator
) -> Directions:
    """Return up to `count` directions. `ridge` is a step that every input is assumed to take.

    It keeps faint drifts, such as those of the light, from leading. A large one gives the
    principal components.
    """
    windows = sample.training[:: -(-len(sample.training) // (3 * _ROWS))]
    steps = moments((sample.inputs[windows[:, 1]] - sample.inputs[windows[:, 0]]).double())
    spread = moments(sample.within(sample.inputs).double())
    between = float(sample.inputs[:, 0].square().mean() - spread[0, 0])
    steps += (ridge + _UNSEEN * between / (int(sample.episode[-1]) + 1)) * eye(len(steps), steps)
    whiten = torch.linalg.inv(torch.linalg.cholesky(steps)).T
    widths, turn = torch.linalg.eigh(whiten.T @ spread @ whiten)
    axes, widths = (whiten @ turn.flip(1)).float(), widths.flip(0).clamp(min=1e-9).float()
    axes = axes / (sample.inputs @ axes).std(dim=0).clamp(min=1e-9)

    every = -(-len(sample.inputs) // _ROWS)
    inputs = sample.inputs[::every]
    kept = min(len(widths), max(SLOW_COMPONENTS, 2 * count))
    slow = inputs @ axes[:, :kept] * widths[:kept].sqrt()
    both = torch.cat([slow, inputs], dim=1)
    whole = sample.within(both, every)
    left, unexplained = whole[:, :kept], [1.0]
    chosen, novelty = [], []
    for _ in range(min(count, kept)):
        chosen.append(_widest(left))
        novelty.append(float((left @ chosen[-1]).var() / (whole[:, :kept] @ chosen[-1]).var()))
        waves = smooth_functions(slow @ torch.stack(chosen, dim=1), rng)
        waves = sample.within(waves, every)
        left, rest = (whole - waves @ regress(waves, whole, 1e-4)).tensor_split([kept], dim=1)
        # So many waves explain a part of anything by chance.
        luck = 1 - waves.shape[1] / len(waves)
        unexplained.append(float(rest.square().sum() / whole[:, kept:].square().sum()) / luck)
    weights = torch.stack(chosen, dim=1) * widths[:kept, None].sqrt()
    weights = weights / (inputs @ axes[:, :kept] @ weights).std(dim=0).clamp(min=1e-9)
    weights = torch.nn.functional.pad(weights, (0, 0, 0, len(widths) - kept))
    return Directions(axes, widths, weights, (-np.diff(unexplained)).tolist(), novelty)


def telling_features(sample: Sample, count: int) -> Float[Tensor, "input feature"]:
    """Return, as weights of the inputs, the single features that together explain most of all."""
    features, left = sample.basis.T.to(sample.inputs), moments(sample.inputs)
    picks: list[int] = []
    for _ in range(min(count, features.shape[1])):
        shared = left @ features
        variance = (features * shared).sum(dim=0)
        variance = variance.clamp(min=0) + 1e-6 * variance.abs().max() + 1e-20
        gain = shared.square().sum(dim=0) / variance
        gain[picks] = -1
        picks.append(best := int(gain.argmax()))
        left = left - torch.outer(shared[:, best], shared[:, best]) / variance[best]
    return features[:, picks]


def _widest(values: Float[Tensor, "row axis"]) -> Float[Tensor, " axis"]:
    """Return the direction of the largest median size: a few rare rows must not choose it."""
    tries = torch.linalg.eigh(moments(values)).eigenvectors[:, -6:]
    for _ in range(8):
        along = values @ tries
        tries = values.T @ torch.tanh(2 * along / (along.abs().mean(dim=0) + 1e-12))
        tries = torch.nn.functional.normalize(tries, dim=0)
    return tries[:, (values @ tries).abs().median(dim=0).values.argmax()]


def smooth_functions(values: Float[Tensor, "row direction"], rng: np.random.Generator) -> Tensor:
    """Return smooth random functions of the values' ranks, for a nonlinear regression."""
    ranks = standard(values.argsort(dim=0).argsort(dim=0).float())
    count, width = min(_WAVES, len(values) // 12, 25 * values.shape[1] ** 2), values.shape[1]
    rates = values.new_tensor(np.geomspace(0.5, 3 + 9 / width**2, count)) / math.sqrt(width)
    phases = values.new_tensor(rng.uniform(0, 2 * math.pi, count))
    waves = torch.cos(ranks @ (normal(rng, values, width, count) * rates) + phases)
    return torch.cat([torch.ones_like(values[:, :1]), standard(values), ranks, waves], dim=1)
