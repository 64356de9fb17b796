"""A smooth change of coordinates, by the exact likelihood of a linear transition.

The Jacobian's determinant is part of that likelihood, so no coordinate gains by folding or
collapsing. This undoes the nonlinear mixing that the alignment map leaves.
"""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.observation.learned.algebra import (
    Weights,
    affine,
    centred,
    eye,
    normal,
    regress,
    trainable,
)
from elsewise.observation.learned.sample import Sample, Windows, WindowStage
from elsewise.training.loop import Trainer

_UNITS, _LEARNING_RATE, _BATCH_ROWS = 128, 0.01, 768


def present_and_past(
    states: Float[Tensor, "window time state"], sample: Sample, windows: Windows, order: int
) -> tuple[Float[Tensor, "row state"], Float[Tensor, "row cause"]]:
    """Return centred rows, and before each the states, (at order 2) their change, and controls."""
    before = slice(order - 1, -1)
    past = [states[:, before], states.diff(dim=1)[:, :-1]][:order]
    past.append(sample.controls[windows[:, before]] if order else states[..., :0])
    return centred(states[:, order:].flatten(0, 1)), centred(torch.cat(past, -1).flatten(0, 1))


def innovations(
    states: Float[Tensor, "window time state"], sample: Sample, windows: Windows, order: int
) -> Float[Tensor, "row state"]:
    """The regression is solved on these very rows, so it keeps up as the states are trained."""
    present, past = present_and_past(states, sample, windows, order)
    return present - past @ regress(past, present)


def new_noise(states: int, sample: Sample, *copies: int) -> Weights:
    """Return a model of unit noise, whose mean and size the conditions will move."""
    zeros, terms = sample.design.new_zeros, sample.design.shape[1]
    return {
        "shift": zeros(*copies, terms, states),
        "stretch": zeros(*copies, terms, states),
        "size": zeros(*copies, 1, states),
        "tails": zeros(*copies, 1, states) + 1.5,
    }


def nll(
    noise: Float[Tensor, "*copy row state"], design: Tensor, model: Weights, rows: int
) -> Float[Tensor, "*copy"]:
    """Return the mean negative log density of independent Student's t noise, up to a constant.

    The conditions' effects have a prior, which counts once among all the `rows` of the data.
    """
    log_size, freedom = design @ model["stretch"] + model["size"], model["tails"].exp() + 1
    scaled = (noise - design @ model["shift"]) * (-log_size).exp()
    spread = log_size + (freedom + 1) / 2 * torch.log1p(scaled.square() / freedom)
    constant = torch.lgamma(freedom / 2) - torch.lgamma((freedom + 1) / 2) + freedom.log() / 2
    prior = 2 * (model["shift"].square() + model["stretch"].square()).sum(dim=(-1, -2)) / rows
    return (spread + constant).mean(dim=-2).sum(dim=-1) + prior


def run_bend(weights: Weights, coordinates: Tensor) -> Tensor:
    units = torch.tanh(affine(coordinates, weights["bend_in"]))
    return coordinates @ weights["mix"] + units @ weights["bend_out"]


def unbent(mixing: Float[Tensor, "state state"]) -> Weights:
    """Return the weights of a purely linear change."""
    count = len(mixing)
    zeros = mixing.new_zeros
    return {"mix": mixing, "bend_in": zeros(count + 1, 1), "bend_out": zeros(1, count)}


def between(before: Tensor, weights: Weights, after: Tensor) -> Weights:
    """Fold a linear change before the bend, and one after it, into its weights."""
    inward = weights["bend_in"]
    return {
        "mix": before @ weights["mix"] @ after,
        "bend_in": torch.cat([before @ inward[:-1], inward[-1:]]),
        "bend_out": weights["bend_out"] @ after,
    }


def fit_bend(
    name: str,
    coordinates: Float[Tensor, "row state"],
    sample: Sample,
    order: int,
    steps: int,
    trainer: Trainer,
    rng: np.random.Generator,
) -> Weights:
    """Start from coordinates that are linearly unmixed and of unit variance."""
    count = coordinates.shape[1]
    inward = normal(rng, coordinates, count + 1, _UNITS)
    inward[:-1] *= 1.5 / count**0.5
    outward = coordinates.new_zeros(_UNITS, count)
    raw = trainable({"mix": eye(count, inward), "bend_in": inward, "bend_out": outward})
    noise = trainable(new_noise(count, sample))
    size = innovations(coordinates[sample.training], sample, sample.training, order).std(dim=0)

    def weights() -> Weights:
        return raw | {"bend_out": raw["bend_out"] / _UNITS**0.5}

    def error(windows: Windows, rng: np.random.Generator, training: bool) -> Tensor:
        now, before = weights(), coordinates[windows]
        left = innovations(run_bend(now, before), sample, windows, order) / (size + 1e-6)
        slopes = 1 - torch.tanh(affine(before[:, order:].flatten(0, 1), now["bend_in"])).square()
        paths = (now["bend_in"][:-1].T[:, :, None] * now["bend_out"][:, None]).flatten(1)
        jacobians = now["mix"] + (slopes @ paths).view(-1, count, count)
        design = sample.design[windows[:, order:].flatten()]
        volume = torch.linalg.slogdet(jacobians).logabsdet.mean()
        return nll(left, design, noise, len(sample.training)) - volume

    trainer.train(WindowStage(name, steps, _LEARNING_RATE, raw | noise, error, sample, _BATCH_ROWS))
    return {key: value.detach() for key, value in weights().items()}
