"""What a linear transition leaves of candidate states, and how likely that is as noise."""

import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.observation.learned.algebra import Weights, centred, regress
from elsewise.observation.learned.sample import Sample, Windows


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
