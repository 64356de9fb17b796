"""Training the heads by the ELBO, with the hidden causes inferred afresh for each batch."""

import math

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.dynamics.attention.heads import Heads
from elsewise.dynamics.attention.paths import count_links, gate_noise
from elsewise.dynamics.attention.weights import Weights
from elsewise.inference.variational.posterior import Residuals, chain_nll, encode
from elsewise.inference.variational.px_em import LEAST_ROWS, decorrelate_context, no_coupling
from elsewise.inference.variational.transitions import Prior, TransitionBlocks, some
from elsewise.training.loop import Trainer
from elsewise.training.soap import Soap

_ROUNDS = 4
_NOISE_WEIGHT = 0.3
_JUDGED_ROWS = 4000
_RESCALE_EVERY, _RESCALE_SHARE = 20, 0.3
_BALANCE_UNTIL = 0.7
# A light price on links from the start lets each head settle on one job.
_EARLY_PRICE = 1e-3
# Nats for each squared weight, where rows are scarce.
_SHRINKING = 10.0
# A context can stand in for a slow cause at little loss, and the full price would drive it to.
_BESIDE_CONTEXT = 0.05
# Bounds on the log of what the context forgets in a row. Any faster, and it would be noise.
_FORGETTING = math.log(5e-4), math.log(0.2)


class DenseStage:
    """Every gate is open."""

    learning_rate = 0.01
    # The likelihood alone would give up on rows that it finds noisy, such as collisions. Weights
    # are therefore drawn this share of the way to those of least squares (Seitzer et al., 2022).
    evenness = 0.5
    soft = False
    # Whether the hidden causes may be mixed to keep them uncorrelated, or only scaled, or neither.
    rescaling: str | None = "mixed"

    def __init__(
        self, name: str, steps: int, weights: Weights, data: TransitionBlocks, prior: Prior
    ) -> None:
        self.name, self.steps, self.weights, self.data = name, steps, weights, data
        self.n_parameters = prior.n_parameters
        n_causes, n_free = weights.masks["sees"].shape[1], len(data.base.free)
        self.state = {
            "log_forgetting": torch.tensor(1 - prior.persistence).log().requires_grad_(),
            "done": torch.zeros(()),
            "mean_square": torch.ones(n_free, 1),
            # Sums of [hidden, 1] times itself over recent batches.
            "moments": torch.zeros(n_causes + 1, n_causes + 1),
        }
        self.corrects_leaning = data.training.counts.sum() >= LEAST_ROWS
        n_context = n_causes - self.n_parameters
        self.state |= no_coupling(len(data.base.taps), self.n_parameters, n_context)
        masks = {f"mask_{name}": mask for name, mask in weights.masks.items()}
        self.parameters = weights.tensors | masks | self.state

    def run(self, trainer: Trainer) -> Prior:
        trainer.train(self, Soap, self.after_step)
        return self.prior

    @property
    def prior(self) -> Prior:
        return Prior(self.n_parameters, float(self._persistence().detach()))

    def loss(self, rng: np.random.Generator) -> Tensor:
        blocks = self.data.training.take(chosen := self.data.draw(rng, shared=True))
        heads = self.weights.heads()
        residuals = self.data.residuals(heads, blocks, self.soft)
        posterior = encode(residuals, blocks.span, *self.prior, _ROUNDS)
        # Opposite draws cancel most of the gradient's noise.
        hidden, mode = posterior.draw(rng), posterior.mode()
        pair: tuple[Tensor, ...] = hidden, 2 * mode - hidden
        context = torch.cat(pair, dim=1)[self.n_parameters :]
        if len(context) and self.corrects_leaning:
            inputs = blocks.cut(self.data.transitions)[0]
            inputs = inputs.clamp(*self.data.base.bounds.float()).view(-1, *mode.shape[1:])
            pair = decorrelate_context(
                self.state, pair, inputs, residuals.counts.view_as(mode[0]), *self.prior
            )
        links = [heads.link(drawn, held=mode) for drawn in pair]
        misses = [residuals.responses - heads.respond(residuals.messages, link) for link in links]
        squares = (misses[0].square() + misses[1].square()) / 2
        gates = gate_noise(heads, residuals.messages, links[0]) if self.soft else 0
        squares, rows = squares + gates, residuals.counts.sum()
        with torch.no_grad():
            at_mean, _, extra_variance = residuals.linearised(posterior.belief())
            expected = at_mean.square() + extra_variance + gates
            usual = self.state["mean_square"].lerp_(
                expected @ residuals.counts[:, None] / rows, 0.05
            )
            weights = posterior.weights ** (1 - self.evenness) / (usual + 0.1) ** self.evenness
            drawn = torch.nn.functional.pad(hidden.flatten(1), (0, 0, 0, 1), value=1.0)
            self.state["moments"] += drawn @ drawn.T / drawn.shape[1]
        nll = residuals.nll(expected)
        loss = (weights * squares).sum() / 2 + _NOISE_WEIGHT * nll.sum()
        if len(context):
            loss = loss + chain_nll(context.permute(1, 2, 0), self._persistence()).sum() / 2
        penalty = self.penalty(heads, residuals, nll.detach(), chosen)
        loss = loss / rows + penalty * (_BESIDE_CONTEXT if len(context) else 1)
        if self.data.scarcity:
            loss = loss + _SHRINKING * self.data.scarcity * self._size()
        return loss / len(squares)

    def penalty(
        self, heads: Heads, residuals: Residuals, nll: Tensor, chosen: np.ndarray
    ) -> Tensor:
        """Return the price of the edges, in nats per row."""
        links = count_links(heads)
        count = (links.reads * links.writes).sum() + links.direct
        return _EARLY_PRICE * min(1.0, 2 * float(self.state["done"]) / self.steps) * count

    def validate(self) -> Float[Tensor, " part"]:
        blocks = some(self.data.held_out, _JUDGED_ROWS)
        return torch.tensor([self.data.cost(self.weights.heads(), self.prior, blocks)])

    @torch.no_grad()
    def after_step(self, done: int, rng: np.random.Generator) -> None:
        self.state["done"].fill_(done)
        if done % _RESCALE_EVERY == 0 and self.rescaling:
            self._rescale()
            if done < _BALANCE_UNTIL * self.steps:
                self.weights.balance()
        self.state["log_forgetting"].clamp_(*_FORGETTING)

    def _rescale(self) -> None:
        """Move the hidden causes' spread towards their prior's, and leave the model as it is.

        Gradients would do so very slowly, since sure posteriors hardly feel the prior.
        """
        moments = self.state["moments"] / self.state["moments"][-1, -1]
        self.state["moments"].zero_()
        mean = moments[-1, :-1]
        covariance = moments[:-1, :-1] - mean.outer(mean)
        if self.rescaling == "mixed":
            drifts = torch.arange(len(mean)) >= self.n_parameters
            sizes, axes = torch.linalg.eigh(covariance * (drifts[:, None] == drifts))
            scaling = axes * sizes.clamp(min=0.01) ** (_RESCALE_SHARE / 2) @ axes.T
            scaling *= drifts[:, None] == drifts
        else:
            scaling = (covariance.diagonal().clamp(min=0.01) ** (_RESCALE_SHARE / 2)).diag()
        self.weights.change_axes(scaling, _RESCALE_SHARE * mean, self.n_parameters)
        if len(shrinking := scaling.diagonal()[self.n_parameters :]):
            # The context's steps keep their effect.
            self.state["log_forgetting"] -= 2 * shrinking.log().mean()

    def _size(self) -> Tensor:
        layers = (self.weights.tensors[name] for name in ("first", "second", "third"))
        return torch.stack([layer.square().sum() for layer in layers]).sum()

    def _persistence(self) -> Tensor:
        return 1 - self.state["log_forgetting"].exp()


class TuningStage(DenseStage):
    """Gates stay as they were learned, and the hidden causes keep their scale."""

    learning_rate = 0.003
    rescaling = None

    def penalty(
        self, heads: Heads, residuals: Residuals, nll: Tensor, chosen: np.ndarray
    ) -> Tensor:
        return nll.new_zeros(())
