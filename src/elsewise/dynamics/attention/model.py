"""Sparse attention as a `Dynamics`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from elsewise.core.channels import Scaling
from elsewise.core.dynamics import FAR
from elsewise.dynamics.attention.base import LinearBase
from elsewise.dynamics.attention.heads import Heads, Messages

# Noise within this many scales grows with the scale. The rest is a surprise, and keeps its size.
_ORDINARY = 3.0


class AttentionPrediction(NamedTuple):
    mean: Float[Tensor, "batch state"]
    scale: Float[Tensor, "batch free"]


@dataclass(frozen=True, eq=False)
class SparseAttention:
    """The carry is the recent rows. Variants differ only in the hidden causes given to them."""

    base: LinearBase
    heads: Heads
    variants: int = 49

    @property
    def scaling(self) -> Scaling:
        return self.base.scaling

    @property
    def feedthrough(self) -> bool:
        return bool((self.base.lag == 0).any())

    @property
    def warmup(self) -> int:
        turning = any(v.turn_rate is not None for v in self.scaling.variables)
        return self.base.max_lag + turning

    @property
    def history(self) -> int:
        return self.base.max_lag + 1

    def start(
        self,
        rows: Float[Tensor, "batch history variable"],
        variant: Int[Tensor, " batch"] | None = None,
    ) -> Tensor:
        return rows[:, -self.history :]

    def step(
        self,
        carry: Float[Tensor, "batch history variable"],
        state: Float[Tensor, "batch state"],
        control: Float[Tensor, "batch control"],
        hidden: Float[Tensor, "batch cause"] | None = None,
    ) -> tuple[Tensor, AttentionPrediction]:
        rows = self._rows(carry, state, control)
        change, messages = self._change(self.base.inputs(rows), self._given(hidden, state))
        scale = messages.variance.T.sqrt() * self.base.unit
        return rows[:, 1:], AttentionPrediction(state + change, scale)

    def with_control(self, carry: Tensor, control: Float[Tensor, "batch control"]) -> Tensor:
        latest = torch.cat([carry[:, -1, : self.scaling.n_states], control], dim=1)
        return torch.cat([carry[:, :-1], latest[:, None]], dim=1)

    def flatten(self, carry: Tensor) -> Float[Tensor, "batch carry"]:
        return carry.flatten(1)

    def unflatten(self, vector: Float[Tensor, "batch carry"], like: Tensor) -> Tensor:
        return vector.reshape(like.shape)

    def settle(
        self,
        prediction: AttentionPrediction,
        noise: Float[Tensor, "batch state"] | None = None,
        forced: Float[Tensor, "batch state"] | None = None,
    ) -> Float[Tensor, "batch state"]:
        state = prediction.mean
        if noise is not None:
            own = _rescaled(noise[:, self.base.free], self._usual_scale, prediction.scale)
            state = state + noise.index_fill(1, self.base.free, 0) + own @ self.base.follows.T
        far = torch.where(torch.as_tensor(self.scaling.carried), torch.inf, FAR)
        state = state.clamp(-far, far)
        return state if forced is None else torch.where(forced.isnan(), state, forced)

    def abduct(
        self, prediction: AttentionPrediction, observed: Float[Tensor, "batch state"]
    ) -> Float[Tensor, "batch state"]:
        left = observed - prediction.mean
        own = left[:, self.base.free]
        noise = _rescaled(own, prediction.scale, self._usual_scale)
        return (left - own @ self.base.follows.T).index_copy(1, self.base.free, noise)

    def influence(
        self,
        carry: Float[Tensor, "batch history variable"],
        state: Float[Tensor, "batch state"],
        control: Float[Tensor, "batch control"],
        hidden: Float[Tensor, "batch cause"] | None = None,
    ) -> Float[Tensor, "batch variable_and_cause state"]:
        inputs = self.base.inputs(self._rows(carry, state, control))
        both = torch.cat([inputs, self._given(hidden, state)], dim=1).requires_grad_()
        with torch.enable_grad():
            change, messages = self._change(both[:, : inputs.shape[1]], both[:, inputs.shape[1] :])
            slopes = [torch.autograd.grad(x, both, retain_graph=True)[0] for x in change.sum(dim=0)]
        added = self._by_cause(torch.stack(slopes, dim=2) * both.detach()[..., None])
        added[:, : state.shape[1]] += torch.diag_embed(state)
        # An open edge may add nothing here, and must not pass for a closed one.
        return torch.where(self.open_edges(messages) & (added == 0), 1e-300, added)

    def open_edges(self, messages: Messages) -> Bool[Tensor, "batch variable_and_cause state"]:
        base = self.base
        edges = self.heads.edges(messages).float() @ (base.follows.T != 0).float()
        edges[:, : len(base.taps)] += base.coefficients.T != 0
        edges = self._by_cause(edges) > 0
        return edges | torch.eye(*edges.shape[1:], dtype=torch.bool)

    def reads(self) -> Bool[np.ndarray, "variable_and_cause state"]:
        """Return the edges that some situation may open, or that set the size of the noise."""
        messages = self.heads.read(self.base.offset[:, None].to(self.heads.first), self.base.bounds)
        always = messages._replace(
            head_gate=torch.ones_like(messages.head_gate),
            strand_gate=torch.ones_like(messages.strand_gate),
        )
        return self.open_edges(always)[0].numpy()

    def _by_cause(self, by_input: Tensor) -> Tensor:
        """Sum over each variable's channels and lags."""
        n_variables, n_causes = len(self.scaling.variables), self.heads.index.shape[1]
        owner = torch.cat([self.base.cause, n_variables + torch.arange(n_causes)])
        total = by_input.new_zeros(len(by_input), n_variables + n_causes, by_input.shape[2])
        return total.index_add_(1, owner, by_input)

    def _change(self, inputs: Tensor, hidden: Tensor) -> tuple[Tensor, Messages]:
        base, heads = self.base, self.heads
        messages = heads.read(inputs.T.to(heads.first), base.bounds)
        response = heads.respond(messages, heads.link(hidden.T[..., None].to(heads.first)))
        learned = (response.T * base.unit) @ base.follows.T
        return inputs @ base.coefficients.T + base.intercept + learned, messages

    def _given(self, hidden: Tensor | None, state: Tensor) -> Tensor:
        return state.new_zeros(len(state), self.heads.index.shape[1]) if hidden is None else hidden

    @property
    def _usual_scale(self) -> Float[Tensor, " free"]:
        return self.heads.least_noise[:, 0].sqrt() * self.base.unit

    @staticmethod
    def _rows(carry: Tensor, state: Tensor, control: Tensor) -> Tensor:
        latest = torch.cat([state, carry[:, -1, state.shape[1] :]], dim=1)
        following = torch.cat([state, control], dim=1)
        return torch.cat([carry[:, :-1], latest[:, None], following[:, None]], dim=1)


def _rescaled(noise: Tensor, old: Tensor, new: Tensor) -> Tensor:
    ordinary = noise.clamp(-_ORDINARY * old, _ORDINARY * old)
    return noise + ordinary * (new / old - 1)
