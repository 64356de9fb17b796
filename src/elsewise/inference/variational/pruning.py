"""Closing gates and cutting links for as long as the error stays near the dense model's.

The price of a path tunes itself (SPARTAN; Lei et al., arXiv:2411.06890): it rises while the error
is within its bound, and falls otherwise.
"""

import math

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from elsewise.dynamics.attention.heads import Heads, by_row
from elsewise.dynamics.attention.paths import count_paths, open_shares
from elsewise.dynamics.attention.weights import Weights
from elsewise.inference.variational.posterior import Residuals, encode
from elsewise.inference.variational.stages import DenseStage
from elsewise.inference.variational.transitions import CHUNK_ROWS, Prior, TransitionBlocks

# Nats per state and row, so about 3% on the size of the noise.
_SLACK = 0.03
# Nats per path and row.
LEAST_PRICE, _MOST_PRICE = 1e-3, 3e-2
_PRICE_PACE = 0.02
# Little holds a context's mean and size in place, and at the full rate they swing.
_RATE_BESIDE_CONTEXT = 0.002
_CUT_EVERY, _CUT_UNTIL, _CUT_BATCHES = 25, 0.85, 6
# A cut is for good, so a link must be worth far less than its price.
_CUT_SHARE = 0.1
# Nats in all that a path must be worth where rows are scarce, since chance is worth a few.
_LEAST_WORTH = 10.0
# Past this squared error, in units of the noise, a row counts ever less.
_LEVELS_OFF = 5.0


@torch.no_grad()
def block_nll(data: TransitionBlocks, heads: Heads, prior: Prior) -> Float[Tensor, " block"]:
    """Return the error to keep to on each training block."""
    parts = []
    # A batch at a time, since what explains it is large.
    for batch in data.training.batches(CHUNK_ROWS):
        for blocks, residuals, posterior, _ in data.explain(heads, prior, batch):
            misses, _, extra_variance = residuals.linearised(posterior.belief())
            nll = residuals.nll(misses.square() + extra_variance)
            parts.append(nll.sum(dim=0).view(len(blocks.span), -1).sum(dim=1))
    return torch.cat(parts)


class PruningStage(DenseStage):
    learning_rate = 0.005
    evenness = 0.25
    soft = True
    rescaling = "scaled"

    def __init__(
        self,
        name: str,
        steps: int,
        weights: Weights,
        data: TransitionBlocks,
        prior: Prior,
        bound: Float[Tensor, " block"],
        required: Bool[Tensor, "free input"],
        price: float,
    ) -> None:
        super().__init__(name, steps, weights, data, prior)
        self.bound, self.required = bound, required
        if weights.masks["sees"].shape[1] > prior.n_parameters:
            self.learning_rate = _RATE_BESIDE_CONTEXT
        self.state |= {"log_price": torch.tensor(math.log(price)), "excess": torch.zeros(())}
        self.parameters |= self.state

    @property
    def price(self) -> float:
        return math.exp(self.state["log_price"])

    def penalty(
        self, heads: Heads, residuals: Residuals, nll: Tensor, chosen: np.ndarray
    ) -> Tensor:
        # Compared on the same blocks, so that the luck of the batch cancels.
        excess = (nll.sum() - self.bound[chosen].sum()) / residuals.counts.sum() / len(nll)
        self.state["excess"].lerp_(excess / _SLACK - 1, 0.1)
        return self.state["log_price"].exp() * count_paths(
            heads, residuals.messages, residuals.counts
        )

    def validate(self) -> Float[Tensor, " part"]:
        """The bound decides here, not held-out rows, so the latest weights are the best."""
        return -self.state["done"][None]

    def after_step(self, done: int, rng: np.random.Generator) -> None:
        log_price = self.state["log_price"]
        log_price -= _PRICE_PACE * self.state["excess"].nan_to_num(1).clamp(-1, 1)
        log_price.clamp_(math.log(LEAST_PRICE), math.log(_MOST_PRICE))
        if done % _CUT_EVERY == 0 and done < _CUT_UNTIL * self.steps:
            self._cut(rng)
        super().after_step(done, rng)

    def _cut(self, rng: np.random.Generator) -> None:
        """Cut each link whose loss would raise the error by much less than its paths cost."""
        data, masks = self.data, self.weights.masks
        blocks = data.training.take(data.draw(rng, _CUT_BATCHES))
        heads = self.weights.heads().detached()
        inputs, responses, counts = blocks.cut(data.transitions)
        nudge = torch.zeros(len(heads.first), *inputs.shape, requires_grad=True)
        messages = heads.read(inputs, data.base.bounds, self.soft, nudge)
        hidden = encode(
            Residuals(heads, messages, responses, counts), blocks.span, *self.prior
        ).mode()
        link = heads.link(hidden)
        sureness = counts / messages.variance.detach()
        # With random signs, one gradient gives each input's squared effect on all states.
        signs = torch.as_tensor(rng.choice([-1.0, 1.0], responses.shape)).float()
        probe = (heads.respond(messages, link) * sureness.sqrt() * signs).sum()
        (slopes,) = torch.autograd.grad(probe, nudge)

        def worth(squares: Tensor) -> Tensor:
            return _LEVELS_OFF / 2 * torch.log1p(squares / _LEVELS_OFF).sum(-1) / counts.sum()

        with torch.no_grad():
            linked, *slants = (by_row(messages.open_slope, part) for part in link)
            strands = linked.view_as(messages.level) + messages.level * messages.head_gate
            sent = heads.sends.transpose(0, 1) @ strands
            reach = heads.sends.flatten(1).square().T @ sureness
            causes, split = hidden.expand(-1, *blocks.rows.shape).flatten(1), self.n_parameters
            moved = heads.index[..., None] * causes
            moved[:, :split] *= slants[0][:, None]
            moved[:, split:] *= slants[1][:, None]
            moved[:, :split] += (
                heads.gain[..., None] * causes[:split] * moved[:, split:].sum(1, True)
            )
            worths = {
                "reads": worth((slopes * inputs).square()),
                "writes": worth(sent.square() * sureness).T,
                "sees": worth(moved.square() * reach[:, None]),
                "direct": worth((heads.direct[..., None] * inputs).square() * sureness[:, None]),
            }
            of_heads, of_strands = open_shares(messages, counts)
            reads, writes = masks["reads"].sum(dim=1), masks["writes"].sum(dim=0).clamp(min=1)
            sees = masks["sees"].sum(dim=1).view_as(of_strands)
            paths = {
                "reads": (of_heads * writes)[:, None],
                "writes": (of_heads * reads + (of_strands * sees).sum(dim=1)).clamp(min=1e-3),
                "sees": (of_strands * writes[:, None]).view(-1, 1),
                "direct": ~self.required,
            }
            price = max(_CUT_SHARE * self.price, _LEAST_WORTH * data.scarcity)
            for name, mask in masks.items():
                mask *= worths[name] >= price * paths[name]
        if self.state["done"] > self.steps / 2:
            self.weights.cut_faint()
