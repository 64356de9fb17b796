"""Choosing the hidden causes' axes: how many, and which directions.

Any mixture of them explains the recordings equally well. Gradients move along such a valley far too
slowly, so the sparsest axes are searched for directly.
"""

from collections.abc import Callable
from itertools import combinations_with_replacement

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from elsewise.dynamics.attention.heads import Heads
from elsewise.dynamics.attention.weights import Weights
from elsewise.hidden.material import Explained, Material, Prior, some

_ROWS, _CELLS = 24_000, 6000
# The recordings must settle this share of a direction's variance.
_LEAST_KNOWN = 0.15
# Nats that a parameter must gain in an episode, and a context in a row.
_LEAST_GAIN, _LEAST_GAIN_PER_ROW = 0.25, 0.003
# One that the others predict this well only makes up for the link's shape.
_DERIVED = 0.7
_STARTS, _STEPS = 4, 150


def turn(weights: Weights, material: Material, prior: Prior, rng: np.random.Generator) -> Prior:
    """Drop the directions that the recordings do not show, and turn the rest to the sparsest."""
    parts = material.explain(weights.heads(), prior, some(material.training, _ROWS))
    split, jacobian = prior.n_parameters, torch.cat([_jacobian(part) for part in parts], dim=1)
    values = torch.cat([_by_row(part) for part in parts])
    origin = values.mean(dim=0)
    parameters, context = (values - origin).split([split, len(origin) - split], dim=1)
    axes = _known_axes(parameters)
    # What the parameters predict of the context is theirs.
    scores = parameters @ torch.linalg.pinv(axes).T
    slopes = context.T @ scores / len(scores)
    drifting = torch.nn.functional.pad(_known_axes(context - scores @ slopes.T), (0, 0, split, 0))
    kinds = [
        kind @ sparsest(jacobian @ kind, rng) if kind.shape[1] > 1 else kind
        for kind in (torch.cat([axes, slopes]), drifting)
    ]
    weights.change_axes(torch.cat(kinds, dim=1), origin, axes.shape[1])
    return prior._replace(n_parameters=axes.shape[1])


def _known_axes(centred: Float[Tensor, "row cause"]) -> Float[Tensor, "cause known"]:
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
    return (axes * variances.clamp(min=0).sqrt())[:, variances > _LEAST_KNOWN]


def sparsest(cells: Float[Tensor, "free sample cause"], rng: np.random.Generator) -> Tensor:
    """Return the axes on which each cell, one state in one row, answers the fewest causes.

    The causes come uncorrelated, with unit variance. They keep the variance, and may correlate.
    """
    cells = cells.flatten(0, 1)
    odds = cells.norm(dim=1).double().numpy() + 1e-30
    cells = normalize(cells[rng.choice(len(cells), _CELLS, p=odds / odds.sum())], dim=1)
    return search(
        lambda axes, power: ((cells @ axes).square() + 1e-3) ** power, cells.shape[1], rng
    )


def search(
    spread: Callable[[Tensor, float], Tensor], size: int, rng: np.random.Generator
) -> Tensor:
    """Minimise the mean of `spread`, first among rotations and then among all axes."""
    starts = torch.linalg.qr(torch.as_tensor(rng.standard_normal((_STARTS, size, size))).float()).Q

    def rotations(free: Tensor) -> Tensor:
        return starts @ torch.matrix_exp(free - free.mT)

    def oblique(free: Tensor) -> Tensor:
        return torch.linalg.inv(normalize(starts.mT + free, dim=2))

    for form, power, pace in ((rotations, 0.5, 0.05), (oblique, 0.35, 0.01)):
        free = torch.zeros_like(starts, requires_grad=True)
        optimiser = torch.optim.Adam([free])
        for step in range(_STEPS):
            optimiser.param_groups[0]["lr"] = pace * (1 - step / _STEPS)
            optimiser.zero_grad()
            costs = spread(form(free), power).mean(dim=(1, 2))
            costs.sum().backward()
            optimiser.step()
        starts = form(free).detach()
    return starts[costs.argmin()]


def keep_useful(
    weights: Weights, material: Material, prior: Prior, most: int
) -> tuple[Prior, list[int]]:
    """Keep the hidden causes that held-out rows need, the most needed first: `most` parameters."""
    blocks = some(material.held_out, _ROWS // 3)
    rows_per_span = material.held_out.counts.sum() / material.held_out.n_spans
    heads = weights.heads()
    kept = list(range(heads.index.shape[1]))

    def narrowed(causes: list[int]) -> tuple[Heads, Prior]:
        count = sum(cause < prior.n_parameters for cause in causes)
        return heads.with_causes(causes), prior._replace(n_parameters=count)

    while kept:
        whole, count = material.cost(*narrowed(kept), blocks), narrowed(kept)[1].n_parameters
        without = [[other for other in kept if other != cause] for cause in kept]
        worth = np.array([material.cost(*narrowed(rest), blocks) - whole for rest in without])
        worth[:count] *= rows_per_span / _LEAST_GAIN
        worth[count:] /= _LEAST_GAIN_PER_ROW
        parts = material.explain(*narrowed(kept), some(material.training, _ROWS))
        values = torch.cat([part.posterior.parameters for part in parts])
        derived = _predictable(values.numpy()) > _DERIVED
        doubtful = worth < 1
        doubtful[:count] |= derived if derived.any() else count > most
        if not doubtful.any():
            kept = [kept[k] for k in np.lexsort((-worth, np.arange(len(kept)) >= count))]
            break
        kept.pop(int(np.where(doubtful, worth, np.inf).argmin()))
    identity, prior = torch.eye(heads.index.shape[1]), narrowed(kept)[1]
    weights.change_axes(identity[:, kept], identity.new_zeros(len(identity)), prior.n_parameters)
    return prior, kept


def _predictable(values: Float[np.ndarray, "span parameter"]) -> Float[np.ndarray, " parameter"]:
    """Return the share of each parameter that a quadratic in the others gives, if rows allow."""
    shares = np.zeros(values.shape[1])
    for own, target in enumerate(values.T):
        others = [np.ones(len(values)), *np.delete(values, own, axis=1).T]
        terms = np.stack([a * b for a, b in combinations_with_replacement(others, 2)], axis=1)
        if len(values) >= 5 * terms.shape[1]:
            left = target - terms @ np.linalg.lstsq(terms, target)[0]
            shares[own] = 1 - left @ left / (len(left) - terms.shape[1]) / (target.var() + 1e-12)
    return shares


def _by_row(part: Explained) -> Float[Tensor, "row cause"]:
    mode = part.posterior.mode().permute(1, 2, 0).expand(*part.blocks.counts.shape, -1)
    return mode[torch.as_tensor(part.blocks.counts)]


def _jacobian(part: Explained) -> Float[Tensor, "free batch cause"]:
    heads, messages, _, counts = part.evidence
    jacobian = heads.jacobian(messages, heads.link(part.posterior.mode())).detach()
    return (jacobian * counts / messages.variance.mean(dim=1).sqrt()[:, None, None]).mT
