"""The variational encoder: from the rows of a span to a normal posterior of its hidden causes.

Each row gives a normal factor, by linearising the dynamics in the hidden causes. Factors multiply,
so a span may have any length, and a rare event counts for what it shows. A few rounds reach the
posterior's mode. The parameters' prior is standard normal. Within a block the context's is a
first-order Markov chain with unit variance.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from elsewise.dynamics.attention.heads import Heads, Messages

ROUNDS = 8
_LONGEST_STEP = 1.5


class Factors(NamedTuple):
    """Each row's likelihood is exp(information @ hidden - hidden @ precision @ hidden / 2)."""

    precision: Float[Tensor, "block row cause cause"]
    information: Float[Tensor, "block row cause"]

    def update(self, mean: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and covariance of a Gaussian belief that has read these rows."""
        identity = torch.eye(mean.shape[-1]).to(mean)
        narrowed = torch.linalg.solve(identity + covariance @ self.precision, covariance)
        innovation = self.information[..., None] - self.precision @ mean[..., None]
        return mean + (narrowed @ innovation)[..., 0], narrowed


class RowPosterior(NamedTuple):
    """Without context, a block's rows share one."""

    mean: Float[Tensor, "cause block _row"]
    covariance: Float[Tensor, "block _row cause cause"]


class Residuals(NamedTuple):
    """A batch of blocks, as the heads see it."""

    heads: Heads
    messages: Messages
    responses: Float[Tensor, "free batch"]
    counts: Float[Tensor, " batch"]

    def nll(self, squares: Float[Tensor, "free batch"]) -> Float[Tensor, "free batch"]:
        """Return the negative log-likelihood of squared residuals, less a constant."""
        variance, half = self.messages.variance, self.heads.degrees / 2
        height = half.lgamma() - (half + 0.5).lgamma() + half.log() / 2
        cost = variance.log() / 2 + (half + 0.5) * torch.log1p(squares / (2 * half * variance))
        return (cost + height) * self.counts

    def weights(self, squares: Float[Tensor, "free batch"]) -> Float[Tensor, "free batch"]:
        """Return the weights with which least squares follow the gradient of `nll`."""
        degrees = self.heads.degrees
        return self.counts * (degrees + 1) / (degrees * self.messages.variance + squares)

    def linearised(self, belief: RowPosterior) -> tuple[Tensor, Tensor, Tensor]:
        """Return the residuals at the mean, their Jacobian, and the variance that doubt adds."""
        link = self.heads.link(belief.mean)
        residuals = self.responses - self.heads.respond(self.messages, link)
        jacobian = self.heads.jacobian(self.messages, link)
        covariance = belief.covariance.float().flatten(0, 1)
        by_belief = jacobian.permute(2, 0, 1).unflatten(0, (len(covariance), -1)).flatten(1, 2)
        extra_variance = ((by_belief @ covariance) * by_belief).sum(dim=2)
        return residuals, jacobian, extra_variance.view(-1, len(residuals)).T.clamp(min=0)

    def factors(self, belief: RowPosterior) -> tuple[Factors, Float[Tensor, "free batch"]]:
        """Return factors, and the weights behind them. Rows that share their causes share one."""
        residuals, jacobian, extra_variance = self.linearised(belief)
        weights = self.weights(residuals.square() + extra_variance)
        root = weights.sqrt()[:, None]
        scaled = (torch.cat([jacobian, residuals[:, None]], dim=1) * root).permute(2, 0, 1)
        scaled = scaled.double().reshape(*belief.mean.shape[1:], -1, scaled.shape[2])
        moments = scaled.mT @ scaled
        precision = moments[..., :-1, :-1]
        known = (precision * belief.mean.permute(1, 2, 0)[:, :, None]).sum(dim=3)
        return Factors(precision, moments[..., :-1, -1] + known), weights


@dataclass(frozen=True, eq=False)
class BlockPosterior:
    span: Int[Tensor, " block"]
    parameters: Float[Tensor, "span parameter"]
    # Cholesky factors of precisions: the parameters' own, and the context's given them.
    root: Float[Tensor, "span parameter parameter"]
    context: Float[Tensor, "block row context"]
    context_root: Float[Tensor, "block row_and_context row_and_context"]
    # How the context's mean falls as the parameters rise.
    trade: Float[Tensor, "block row_and_context parameter"]
    # The mode is the least-squares solution under these. Training with any others would keep
    # inflating the hidden causes' effects.
    weights: Float[Tensor, "free batch"]

    def mode(self) -> Float[Tensor, "cause block _row"]:
        return _joined(self.parameters[self.span], self.context)

    def draw(self, rng: np.random.Generator) -> Float[Tensor, "cause block _row"]:
        def scatter(root: Tensor) -> Tensor:
            white = torch.as_tensor(rng.standard_normal((*root.shape[:2], 1)))
            return torch.linalg.solve_triangular(root.mT, white, upper=True)

        shift = scatter(self.root)[self.span]
        drift = (scatter(self.context_root) - self.trade @ shift).view_as(self.context)
        return _joined(self.parameters[self.span] + shift[..., 0], self.context + drift)

    def belief(self) -> RowPosterior:
        n_blocks, length, n_context = self.context.shape
        covariance = torch.cholesky_inverse(self.root)[self.span, None]
        if n_context:
            split, shape = self.root.shape[1], (n_blocks, length, n_context)
            follows = torch.eye(split).to(covariance).expand(n_blocks, length, split, split)
            follows = torch.cat([follows, -self.trade.view(*shape, split)], dim=2)
            covariance = follows @ covariance @ follows.mT
            own = torch.cholesky_inverse(self.context_root).reshape(*shape, length, n_context)
            covariance[..., split:, split:] += own.diagonal(0, 1, 3).permute(0, 3, 1, 2)
        return RowPosterior(self.mode(), covariance)

    def cost(self, residuals: Residuals, persistence: float) -> Float[Tensor, " span"]:
        """Return the negative ELBO, less a constant for each row."""

        def log_root(root: Tensor) -> Tensor:
            return root.diagonal(dim1=1, dim2=2).log().sum(dim=1)

        misses, _, extra_variance = residuals.linearised(self.belief())
        squares = misses.square() + extra_variance
        # The second term is the divergence's trace, given that the precision is the factors'.
        cells = residuals.nll(squares) - residuals.weights(squares) * extra_variance / 2
        of_blocks = cells.sum(dim=0).view(len(self.span), -1).sum(dim=1) + log_root(
            self.context_root
        )
        if self.context.numel():
            of_blocks += chain_nll(self.context, torch.tensor(persistence))
        of_spans = self.parameters.square().sum(dim=1) / 2 + log_root(self.root)
        return of_spans.index_add(0, self.span, of_blocks)


@torch.no_grad()
def encode(
    residuals: Residuals,
    span: Int[np.ndarray, " block"],
    n_parameters: int,
    persistence: float,
    rounds: int = ROUNDS,
) -> BlockPosterior:
    """`persistence` is the context's correlation from one row to the next."""
    owner, n_blocks, n_spans = torch.as_tensor(span), len(span), int(span.max()) + 1
    split, n_context = n_parameters, residuals.heads.index.shape[1] - n_parameters
    length = len(residuals.counts) // n_blocks if n_context else 1
    parameters = torch.zeros(n_spans, n_parameters, dtype=torch.float64)
    context = parameters.new_zeros(n_blocks, length, n_context)
    chain = torch.kron(_chain_precision(length, persistence), torch.eye(n_context))
    prior = torch.eye(split + n_context).expand(n_blocks, length, -1, -1)
    posterior = None
    for _ in range(rounds):
        belief = (
            posterior.belief()
            if posterior
            else RowPosterior(_joined(parameters[owner], context), prior)
        )
        (precision, information), weights = residuals.factors(belief)
        # The context of each block is integrated out, which leaves a factor on the parameters.
        joint = chain.repeat(n_blocks, 1, 1)
        by_row = joint.view(n_blocks, length, n_context, length, n_context).diagonal(0, 1, 3)
        by_row += precision[..., split:, split:].permute(0, 2, 3, 1)
        context_root = _cholesky(joint)
        across = torch.cat(
            [precision[..., split:, :split], information[..., split:, None]], 3
        ).flatten(1, 2)
        solved = torch.cholesky_solve(across, context_root)
        own = torch.cat([precision[..., :split, :split], information[..., :split, None]], 3).sum(
            dim=1
        )
        own = own - across[..., :split].mT @ solved
        own = own.new_zeros(n_spans, split, split + 1).index_add_(0, owner, own)
        root = _cholesky(own[..., :split] + torch.eye(split))
        best = torch.cholesky_solve(own[..., split:], root)[..., 0]
        parameters = _towards(parameters, best)
        drift = solved[..., split:] - solved[..., :split] @ parameters[owner][..., None]
        context = _towards(context, drift.view_as(context))
        posterior = BlockPosterior(
            owner, parameters, root, context, context_root, solved[..., :split], weights
        )
    assert posterior is not None
    return posterior


@torch.no_grad()
def context_factors(residuals: Residuals, parameters: Float[Tensor, "batch parameter"]) -> Factors:
    """Return what each row by itself says about its context. Each row is one block."""
    split, n_context = parameters.shape[1], residuals.heads.index.shape[1] - parameters.shape[1]
    context = parameters.new_zeros(len(parameters), 1, n_context)
    covariance = torch.eye(n_context).expand(len(parameters), 1, -1, -1)
    for _ in range(ROUNDS // 2):
        whole = torch.nn.functional.pad(covariance, (split, 0, split, 0))
        precision, information = residuals.factors(
            RowPosterior(_joined(parameters, context), whole)
        )[0]
        given = (precision[..., split:, :split] * parameters[:, None, None]).sum(dim=3)
        precision, information = precision[..., split:, split:], information[..., split:] - given
        covariance = torch.linalg.inv(precision + torch.eye(n_context))
        context = _towards(context, (covariance @ information[..., None])[..., 0])
    return Factors(precision, information)


def chain_nll(
    context: Float[Tensor, "block row context"], persistence: Tensor
) -> Float[Tensor, " block"]:
    """Return the negative log prior of each block's context, less a constant."""
    variance = 1 - persistence**2
    steps = (context[:, 1:] - persistence * context[:, :-1]).square() / variance + variance.log()
    return (context[:, 0].square().sum(dim=1) + steps.sum(dim=(1, 2))) / 2


def _chain_precision(length: int, persistence: float) -> Float[Tensor, "row row"]:
    steps = torch.eye(length).double() - persistence * torch.ones(length - 1).double().diag(-1)
    steps[1:] /= (1 - persistence**2) ** 0.5
    return (steps.T @ steps).contiguous()


def _cholesky(precision: Tensor) -> Tensor:
    # Sure rows give huge precisions, whose rounding must not outweigh the prior.
    diagonal = precision.diagonal(dim1=1, dim2=2)
    return torch.linalg.cholesky(precision + torch.diag_embed(1e-9 * diagonal))


def _towards(now: Tensor, best: Tensor) -> Tensor:
    return now + (best - now).clamp(-_LONGEST_STEP, _LONGEST_STEP)


def _joined(parameters: Tensor, context: Tensor) -> Float[Tensor, "cause block _row"]:
    if not context.shape[2]:
        return parameters.T[..., None].float()
    both = torch.cat([parameters[:, None].expand(-1, context.shape[1], -1), context], dim=2)
    return both.permute(2, 0, 1).float().contiguous()
