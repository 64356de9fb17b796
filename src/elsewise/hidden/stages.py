"""Training the heads by the ELBO, with the hidden causes inferred afresh for each batch."""

import math

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.dynamics.attention.heads import Heads
from elsewise.dynamics.attention.paths import count_links, gate_noise
from elsewise.dynamics.attention.weights import Weights
from elsewise.hidden.leaning import LEAST_ROWS, no_leaning, upright
from elsewise.hidden.material import Material, Prior, some
from elsewise.hidden.posterior import Evidence, chain_surprise, encode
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
        self, name: str, steps: int, weights: Weights, material: Material, prior: Prior
    ) -> None:
        self.name, self.steps, self.weights, self.material = name, steps, weights, material
        self.n_parameters = prior.n_parameters
        n_causes, n_free = weights.masks["sees"].shape[1], len(material.frame.free)
        self.state = {
            "log_forgetting": torch.tensor(1 - prior.persistence).log().requires_grad_(),
            "done": torch.zeros(()),
            "mean_square": torch.ones(n_free, 1),
            # Sums of [hidden, 1] times itself over recent batches.
            "moments": torch.zeros(n_causes + 1, n_causes + 1),
        }
        self.corrects_leaning = material.training.counts.sum() >= LEAST_ROWS
        n_context = n_causes - self.n_parameters
        self.state |= no_leaning(len(material.frame.taps), self.n_parameters, n_context)
        masks = {f"mask_{name}": mask for name, mask in weights.masks.items()}
        self.parameters = weights.tensors | masks | self.state

    def run(self, trainer: Trainer) -> Prior:
        trainer.train(self, Soap, self.after_step)
        return self.prior

    @property
    def prior(self) -> Prior:
        return Prior(self.n_parameters, float(self._persistence().detach()))

    def loss(self, rng: np.random.Generator) -> Tensor:
        blocks = self.material.training.take(chosen := self.material.draw(rng, shared=True))
        heads = self.weights.heads()
        evidence = self.material.evidence(heads, blocks, self.soft)
        posterior = encode(evidence, blocks.span, *self.prior, _ROUNDS)
        # Opposite draws cancel most of the gradient's noise.
        hidden, mode = posterior.draw(rng), posterior.mode()
        pair: tuple[Tensor, ...] = hidden, 2 * mode - hidden
        context = torch.cat(pair, dim=1)[self.n_parameters :]
        if len(context) and self.corrects_leaning:
            inputs = blocks.cut(self.material.transitions)[0]
            inputs = inputs.clamp(*self.material.frame.bounds.float()).view(-1, *mode.shape[1:])
            pair = upright(self.state, pair, inputs, evidence.counts.view_as(mode[0]), *self.prior)
        links = [heads.link(drawn, held=mode) for drawn in pair]
        misses = [evidence.responses - heads.respond(evidence.messages, link) for link in links]
        squares = (misses[0].square() + misses[1].square()) / 2
        gates = gate_noise(heads, evidence.messages, links[0]) if self.soft else 0
        squares, rows = squares + gates, evidence.counts.sum()
        with torch.no_grad():
            residuals, _, doubt = evidence.linearised(posterior.belief())
            expected = residuals.square() + doubt + gates
            usual = self.state["mean_square"].lerp_(
                expected @ evidence.counts[:, None] / rows, 0.05
            )
            weights = posterior.weights ** (1 - self.evenness) / (usual + 0.1) ** self.evenness
            drawn = torch.nn.functional.pad(hidden.flatten(1), (0, 0, 0, 1), value=1.0)
            self.state["moments"] += drawn @ drawn.T / drawn.shape[1]
        surprise = evidence.surprise(expected)
        loss = (weights * squares).sum() / 2 + _NOISE_WEIGHT * surprise.sum()
        if len(context):
            loss = loss + chain_surprise(context.permute(1, 2, 0), self._persistence()).sum() / 2
        penalty = self.penalty(heads, evidence, surprise.detach(), chosen)
        loss = loss / rows + penalty * (_BESIDE_CONTEXT if len(context) else 1)
        if self.material.scarcity:
            loss = loss + _SHRINKING * self.material.scarcity * self._size()
        return loss / len(squares)

    def penalty(
        self, heads: Heads, evidence: Evidence, surprise: Tensor, chosen: np.ndarray
    ) -> Tensor:
        """Return the price of the edges, in nats per row."""
        links = count_links(heads)
        count = (links.reads * links.writes).sum() + links.direct
        return _EARLY_PRICE * min(1.0, 2 * float(self.state["done"]) / self.steps) * count

    def validate(self) -> Float[Tensor, " part"]:
        blocks = some(self.material.held_out, _JUDGED_ROWS)
        return torch.tensor([self.material.cost(self.weights.heads(), self.prior, blocks)])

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
        self, heads: Heads, evidence: Evidence, surprise: Tensor, chosen: np.ndarray
    ) -> Tensor:
        return surprise.new_zeros(())
