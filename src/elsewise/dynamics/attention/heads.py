"""Sparse attention: heads that carry messages from their tokens while a hard gate is open.

A head is a small network over the variables that it reads. It sends a few *strands* to the states
that it writes. A strand is `level + slope * link`, and the link is a rising curve of a sum of
parameters, plus a sum of context. That part has a gate of its own. Gates see no hidden cause, and
no variable but their head's, so nothing leaks past a cut edge. The batch is the last axis.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import silu

# A head's outputs: its weight, its noise and its gate, then each strand's level, slope and gate.
WEIGHT, NOISE, GATE = range(3)
WEIGHT_GAIN, GATE_GAIN = 2.0, 3.0
_MOST_GAIN = 3.0


class Link(NamedTuple):
    value: Float[Tensor, "head_and_strand block _row"]
    # Its slopes along the parameters' index, and along the context's.
    derivative: Float[Tensor, "head_and_strand block 1"]
    gain: Float[Tensor, "head_and_strand block 1"]


class Messages(NamedTuple):
    """All that does not depend on the hidden causes."""

    level: Float[Tensor, "head strand batch"]
    slope: Float[Tensor, "head strand batch"]
    # 0 or 1. In training, the probability of being open.
    head_gate: Float[Tensor, "head 1 batch"]
    strand_gate: Float[Tensor, "head strand batch"]
    # The gated sums that `respond` needs.
    rest: Float[Tensor, "free batch"]
    open_slope: Float[Tensor, "head_and_strand batch"]
    # The squared scale of each state's noise, which has Student's distribution.
    variance: Float[Tensor, "free batch"]


@dataclass(frozen=True, eq=False)
class Heads:
    """A cut edge has weights of exactly zero."""

    # Two halves that are multiplied, then a shortcut to the outputs.
    first: Float[Tensor, "head unit_and_output input"]
    first_bias: Float[Tensor, "head unit_and_output 1"]
    second: Float[Tensor, "head unit unit"]
    second_bias: Float[Tensor, "head unit 1"]
    third: Float[Tensor, "head output unit"]
    sends: Float[Tensor, "free head strand"]
    noise: Float[Tensor, "free head"]
    least_noise: Float[Tensor, "free 1"]
    # Heavy tails keep a misplaced event from deciding anything.
    degrees: Float[Tensor, "free 1"]
    index: Float[Tensor, "head_and_strand cause"]
    # Parameters may scale the context's effect, as a mass does the wind's.
    gain: Float[Tensor, "head_and_strand parameter"]
    index_bias: Float[Tensor, "head_and_strand 1"]
    # The link's shares of a convex, a concave and a saturating curve.
    link_shares: Float[Tensor, "3 head_and_strand 1"]
    # Linear edges that are always open.
    direct: Float[Tensor, "free input"]
    direct_bias: Float[Tensor, "free 1"]

    def detached(self) -> "Heads":
        """Return a copy that training no longer changes."""
        return Heads(**{name: x.detach().clone() for name, x in vars(self).items()})

    def with_causes(self, kept: list[int]) -> "Heads":
        """Hold the other hidden causes at their mean."""
        parameters = [cause for cause in kept if cause < self.gain.shape[1]]
        return replace(self, index=self.index[:, kept], gain=self.gain[:, parameters])

    def read(
        self,
        inputs: Float[Tensor, "input batch"],
        bounds: Float[Tensor, "2 input 1"],
        soft: bool = False,
        nudge: Float[Tensor, "head input batch"] | None = None,
    ) -> Messages:
        """`nudge` is added to what each head sees, for gradients by head."""
        n_heads, n_strands = self.sends.shape[1:]
        units = self.second.shape[1]
        seen = inputs.clamp(*bounds.to(inputs)).expand(n_heads, -1, -1)
        wide = torch.baddbmm(self.first_bias, self.first, seen if nudge is None else seen + nudge)
        one, other, shortcut = wide.split([units, units, self.third.shape[1]], dim=1)
        deep = silu(torch.baddbmm(self.second_bias, self.second, silu(one) * other))
        outputs = torch.baddbmm(shortcut, self.third, deep)
        weight, noise, *logits, level, slope, strand_logits = outputs.split(
            [1, 1, 1, n_strands, n_strands, n_strands], dim=1
        )
        head_gate, strand_gate = (
            torch.sigmoid(GATE_GAIN * logit) if soft else (logit > 0).to(logit)
            for logit in (*logits, strand_logits)
        )
        weight = torch.sigmoid(WEIGHT_GAIN * weight)
        level, slope = weight * level, weight * slope
        rest = self.sends.flatten(1) @ (level * head_gate).flatten(0, 1)
        return Messages(
            level,
            slope,
            head_gate,
            strand_gate,
            rest + torch.addmm(self.direct_bias, self.direct, inputs),
            (slope * (strand_gate * head_gate)).flatten(0, 1),
            self.least_noise + self.noise @ (weight * (noise + 0.5)).square()[:, 0],
        )

    def link(self, hidden: Float[Tensor, "cause block _row"], held: Tensor | None = None) -> Link:
        """A block's rows share their parameters, and without context need only one value.

        The context's gain is taken at `held`, if that is given.
        """
        split = self.gain.shape[1]
        parameters, context = hidden[:split, :, 0], hidden[split:]
        index = torch.addmm(self.index_bias, self.index[:, :split], parameters)
        convex, concave, saturating = self.link_shares
        radius = (1 + index.square()).sqrt()
        sine = index / radius
        line, bend, step = convex + concave, convex - concave, 2 * saturating
        value = (line * index + bend * (radius - 1) + step * sine)[..., None]
        gain = self.gain @ (hidden if held is None else held)[:split, :, 0]
        gain = (line + step) * gain.clamp(-_MOST_GAIN, _MOST_GAIN).exp()
        if len(context):
            value = value + gain[..., None] * torch.tensordot(self.index[:, split:], context, 1)
        return Link(value, (line + bend * sine + step / radius**3)[..., None], gain[..., None])

    def respond(self, messages: Messages, link: Link) -> Float[Tensor, "free batch"]:
        sent = by_row(messages.open_slope, link.value)
        return torch.addmm(messages.rest, self.sends.flatten(1), sent)

    def jacobian(self, messages: Messages, link: Link) -> Float[Tensor, "free cause batch"]:
        """Return how the response answers each hidden cause, with the context's gain held.

        Otherwise inference would turn up the gain, since less context then explains the rows.
        """
        paths, split = self.sends.flatten(1)[:, None] * self.index.T, self.gain.shape[1]
        of_parameters = paths[:, :split] @ by_row(messages.open_slope, link.derivative)
        if split == paths.shape[1]:
            return of_parameters
        of_context = paths[:, split:] @ by_row(messages.open_slope, link.gain)
        return torch.cat([of_parameters, of_context], dim=1)

    def edges(self, messages: Messages) -> Bool[Tensor, "batch input_and_cause free"]:
        """Return the local graphs: where some path from cause to effect is open."""
        writes, reads = self.sends != 0, (self.first != 0).any(dim=1)
        sees = (self.index != 0).unflatten(0, self.sends.shape[1:])
        head_gate, strand_gate = messages.head_gate.float(), messages.strand_gate.float()
        # A head without strands still sets the size of the noise, but sends nothing.
        through_heads = (reads[..., None] & writes.any(dim=2).T[:, None]).float()
        through_strands = (sees[..., None] & writes.permute(1, 2, 0)[:, :, None]).float()
        from_inputs = torch.einsum("hb,hif->bif", head_gate[:, 0], through_heads)
        from_causes = torch.einsum("hsb,hscf->bcf", head_gate * strand_gate, through_strands)
        return torch.cat([from_inputs + (self.direct != 0).T, from_causes], dim=1) > 0


def by_row(slope: Tensor, link: Float[Tensor, "strand block _row"]) -> Tensor:
    return (slope.unflatten(1, (link.shape[1], -1)) * link).flatten(1)
