"""Choosing the hidden causes' axes: how many, and which directions.

Any mixture of them explains the recordings equally well. Gradients move along such a valley far too
slowly, so the sparsest axes are searched for directly.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import normalize

from elsewise.dynamics.attention.heads import Heads
from elsewise.dynamics.attention.weights import Weights
from elsewise.inference.variational.transitions import Explained, Prior, TransitionBlocks, some

_ROWS, _CELLS = 24_000, 6000
# The recordings must settle this share of a direction's variance.
LEAST_KNOWN = 0.15
# Nats that a parameter must gain in an episode, and a context in a row.
_LEAST_GAIN, _LEAST_GAIN_PER_ROW = 0.25, 0.003
# A context's mean in each episode would gain a little as a parameter, and be missed in the context.
_BESIDE_CONTEXT = 1.0
# One that the others predict this well only makes up for the link's shape.
_DERIVED = 0.7
# Variance between an episode's halves, beyond their doubt, that marks a drift.
_DRIFTS = 0.02
# From few rows, a spare parameter learns to take up the noise of an impact or two.
_AGREED = 0.5
_FAINT_SHARE = 0.01
_STARTS, _STEPS = 4, 150


def turn(
    weights: Weights, data: TransitionBlocks, prior: Prior, least: float, rng: np.random.Generator
) -> Prior:
    """Keep the directions of which rows settle the share `least`, and turn them to the sparsest."""
    parts = data.explain(weights.heads(), prior, some(data.training, _ROWS))
    split, jacobian = prior.n_parameters, torch.cat([_jacobian(part) for part in parts], dim=1)
    values = torch.cat([_by_row(part) for part in parts])
    origin = values.mean(dim=0)
    parameters, context = (values - origin).split([split, len(origin) - split], dim=1)
    axes = _known_axes(parameters, least)
    # What the parameters predict of the context is theirs.
    scores = parameters @ torch.linalg.pinv(axes).T
    slopes = (torch.linalg.pinv(scores) @ context).T
    drifting = _known_axes(context - scores @ slopes.T, least)
    drifting = torch.nn.functional.pad(drifting, (0, 0, split, 0))
    kinds = [
        kind @ sparsest(jacobian @ kind, rng) if kind.shape[1] > 1 else kind
        for kind in (torch.cat([axes, slopes]), drifting)
    ]
    weights.change_axes(torch.cat(kinds, dim=1), origin, axes.shape[1])
    return prior._replace(n_parameters=axes.shape[1])


def pin(weights: Weights, data: TransitionBlocks, prior: Prior) -> None:
    """Cut each cause from the states that it hardly moves, and never apart from a stronger cause.

    Strands that cancel would keep such an edge, and along it the axes would wander off again.
    """
    heads = weights.heads()
    parts = data.explain(heads, prior, some(data.training, _ROWS // 3))
    squares = torch.cat([_jacobian(part) for part in parts], dim=1).square()
    shares = squares.sum(dim=1) / (squares.sum(dim=(1, 2))[:, None] + 1e-30)
    apart = (squares * (squares > squares.sum(dim=2, keepdim=True) / 2)).sum(dim=1)
    faint = (
        (shares < _FAINT_SHARE) & (apart < squares.sum(dim=1) / 2) & (shares < shares.amax(dim=0))
    )
    weights.masks["sees"] *= (heads.sends != 0).flatten(1).T.float() @ (~faint).float() > 0
    weights.cut_faint()


def realign(weights: Weights, data: TransitionBlocks, prior: Prior, earlier: Heads) -> None:
    """Give each hidden cause the mean and spread that the `earlier` heads give it on these rows."""
    blocks = some(data.training, _ROWS)
    old, new = (
        torch.cat([_by_row(part) for part in data.explain(heads, prior, blocks)])
        for heads in (earlier, weights.heads())
    )
    if old.numel():
        ratio = (new.std(dim=0) + 0.01) / (old.std(dim=0) + 0.01)
        origin = new.mean(dim=0) - ratio * old.mean(dim=0)
        weights.change_axes(ratio.diag(), origin, prior.n_parameters)


def set_adrift(
    weights: Weights, data: TransitionBlocks, prior: Prior, most: int, n_context: int
) -> Prior:
    """Of causes all fitted as parameters, make context of those that change in an episode.

    Fitted together from the start, either kind may take the other's part and keep it.
    """
    means, doubts = _by_halves(data, weights.heads(), prior)
    excess, axes = torch.linalg.eigh((means[0] - means[1]).T.cov() - sum(doubts))
    steady = len(excess) - min(n_context, int((excess > _DRIFTS).sum()))
    rest, drifting = axes[:, :steady], axes[:, steady:]
    shared = rest.T @ ((means[0] + means[1]).T.cov() - (means[0] - means[1]).T.cov()) @ rest / 4
    agreement, turned = torch.linalg.eigh(shared)
    rest = (rest @ turned).flip(1)
    count = min(most, int((agreement > LEAST_KNOWN**2).sum()))
    unused = rest[:, steady - n_context + drifting.shape[1] :]
    axes = torch.cat([rest[:, :count], drifting, unused], dim=1).float()
    weights.change_axes(axes, torch.cat(means).mean(dim=0).float(), count)
    return prior._replace(n_parameters=count)


def _by_halves(
    data: TransitionBlocks, heads: Heads, prior: Prior
) -> tuple[list[Float[Tensor, "span parameter"]], list[Tensor]]:
    """Return the parameters by each half of the episodes, and their mean covariance."""
    blocks = some(data.training, _ROWS)
    rows = np.bincount(blocks.span, (blocks.rows * blocks.counts).sum(axis=1))
    middle = rows / np.bincount(blocks.span, blocks.counts.sum(axis=1))
    early = blocks.rows < middle[blocks.span, None]
    means, doubts = [], []
    for half in (early, ~early):
        parts = data.explain(heads, prior, replace(blocks, counts=blocks.counts & half))
        means.append(torch.cat([part.posterior.parameters for part in parts]))
        roots = torch.cat([part.posterior.root for part in parts])
        doubts.append(torch.cholesky_inverse(roots).mean(dim=0))
    return means, doubts


def _fleeting(data: TransitionBlocks, heads: Heads, prior: Prior) -> Bool[np.ndarray, " parameter"]:
    """Mark those on which an episode's halves agree far less than each is sure.

    For a true one, the covariance of the halves' means is the product of their variances.
    """
    early, late = (own - own.mean(dim=0) for own in _by_halves(data, heads, prior)[0])
    due = early.square().mean(dim=0) * late.square().mean(dim=0)
    return ((early * late).mean(dim=0) + (due / len(early)).sqrt() < _AGREED * due).numpy()


def _known_axes(centred: Float[Tensor, "row cause"], least: float) -> Float[Tensor, "cause known"]:
    """Return axes that give uncorrelated values of unit variance, where they had `least`."""
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
    return (axes * variances.clamp(min=0).sqrt())[:, variances > least]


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
    weights: Weights, data: TransitionBlocks, prior: Prior, most: int
) -> tuple[Prior, list[int]]:
    """Keep the hidden causes that held-out rows need, the most needed first: `most` parameters."""
    blocks = some(data.held_out, _ROWS // 3)
    rows_per_span = data.held_out.counts.sum() / data.held_out.n_spans
    heads = weights.heads()
    kept = list(range(heads.index.shape[1]))

    def narrowed(causes: list[int]) -> tuple[Heads, Prior]:
        count = sum(cause < prior.n_parameters for cause in causes)
        return heads.with_causes(causes), prior._replace(n_parameters=count)

    while kept:
        whole, count = data.cost(*narrowed(kept), blocks), narrowed(kept)[1].n_parameters
        without = [[other for other in kept if other != cause] for cause in kept]
        worth = np.array([data.cost(*narrowed(rest), blocks) - whole for rest in without])
        worth[:count] *= rows_per_span / (_LEAST_GAIN if count == len(kept) else _BESIDE_CONTEXT)
        worth[count:] /= _LEAST_GAIN_PER_ROW
        parts = data.explain(*narrowed(kept), some(data.training, _ROWS))
        values = torch.cat([part.posterior.parameters for part in parts])
        derived = _predictable(values.numpy()) > _DERIVED
        doubtful = worth < 1
        if count and data.scarcity:
            doubtful[:count] |= _fleeting(data, *narrowed(kept))
        doubtful[:count] |= derived if derived.any() else count > most
        if not doubtful.any():
            kept = [kept[k] for k in np.lexsort((-worth, np.arange(len(kept)) >= count))]
            break
        kept.pop(int(np.where(doubtful, worth, np.inf).argmin()))
    identity, prior = torch.eye(heads.index.shape[1]), narrowed(kept)[1]
    weights.change_axes(identity[:, kept], identity.new_zeros(len(identity)), prior.n_parameters)
    return prior, kept


def _predictable(values: Float[np.ndarray, "span parameter"]) -> Float[np.ndarray, " parameter"]:
    """Return what products of the others explain of each parameter, beyond the others' sums."""
    shares = np.zeros(values.shape[1])
    for own, target in enumerate(values.T):
        others = [np.ones(len(values)), *np.delete(values, own, axis=1).T]
        products = [a * b for a, b in combinations_with_replacement(others, 2)]
        if len(values) >= 5 * len(products):
            shares[own] = 1 - _left(products, target) / (_left(others, target) + 1e-12)
    return shares


def _left(terms: list[np.ndarray], target: np.ndarray) -> float:
    columns = np.stack(terms, axis=1)
    left = target - columns @ np.linalg.lstsq(columns, target)[0]
    return left @ left / (len(left) - len(terms))


def _by_row(part: Explained) -> Float[Tensor, "row cause"]:
    mode = part.posterior.mode().permute(1, 2, 0).expand(*part.blocks.counts.shape, -1)
    return mode[torch.as_tensor(part.blocks.counts)]


def _jacobian(part: Explained) -> Float[Tensor, "free batch cause"]:
    heads, messages, _, counts = part.residuals
    jacobian = heads.jacobian(messages, heads.link(part.posterior.mode())).detach()
    return (jacobian * counts / messages.variance.mean(dim=1).sqrt()[:, None, None]).mT
