"""Counting the open paths from causes to effects, in a form that gradients can lower."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.dynamics.attention.heads import Heads, Link, Messages, by_row

# A link costs this share of a path even while its gate is shut.
STANDING_COST = 0.05
_SMALL_WEIGHT = 0.3


class Links(NamedTuple):
    """Smooth counts of the links that are not cut."""

    reads: Float[Tensor, " head"]
    writes: Float[Tensor, " head"]
    sees: Float[Tensor, "head strand"]
    direct: Float[Tensor, ""]


def count_links(heads: Heads) -> Links:
    return Links(
        _saturating(_norm(heads.first, 1)).sum(dim=1),
        _effective(_norm(heads.sends, 2).T),
        _effective(heads.index.abs()).view(heads.sends.shape[1:]),
        _saturating(5 * heads.direct.abs()).sum(),
    )


def open_shares(messages: Messages, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Return how much each head, and each strand, counts as open."""
    share = counts / counts.sum()
    of_strands = (messages.head_gate * messages.strand_gate) @ share
    return messages.head_gate[:, 0] @ share + STANDING_COST, of_strands + STANDING_COST


def count_paths(heads: Heads, messages: Messages, counts: Tensor) -> Tensor:
    """Return the expected number of open paths in a row: tokens to heads, times heads to states."""
    links, (of_heads, of_strands) = count_links(heads), open_shares(messages, counts)
    entering = of_heads * links.reads + (of_strands * links.sees).sum(dim=1)
    return entering @ links.writes + links.direct


def gate_noise(heads: Heads, messages: Messages, link: Link) -> Float[Tensor, "free batch"]:
    """Return the squared error that drawing each gate would add, on average.

    The response is linear in the gates, so nothing need be drawn. Strands count as independent.
    """
    head, strand = messages.head_gate, messages.strand_gate
    hidden = by_row(messages.slope.flatten(0, 1), link.value).view_as(messages.slope)
    whole = messages.level + strand * hidden
    variance = head * (strand * (1 - strand) * hidden.square() + (1 - head) * whole.square())
    return heads.sends.flatten(1).square() @ variance.flatten(0, 1)


def _norm(weights: Tensor, axis: int) -> Tensor:
    return (weights.square().sum(dim=axis) + 1e-12).sqrt()


def _saturating(sizes: Tensor) -> Tensor:
    return torch.log1p(sizes / _SMALL_WEIGHT) / math.log1p(1 / _SMALL_WEIGHT)


def _effective(sizes: Tensor) -> Tensor:
    """Count the large entries of each row, whatever its scale (Hoyer's measure, squared)."""
    return sizes.sum(dim=1).square() / (sizes.square().sum(dim=1) + 1e-9)
