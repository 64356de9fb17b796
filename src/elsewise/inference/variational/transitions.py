"""The recordings that hidden causes are learned from, and how well heads explain them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from elsewise.core.channels import Series
from elsewise.dynamics.attention.base import LinearBase, Transitions
from elsewise.dynamics.attention.heads import Heads
from elsewise.inference.variational.posterior import BlockPosterior, Residuals, encode
from elsewise.training.process_group import process_group

_LONGEST = 64
# A longer span is thinned evenly. Its parameters are as sure as the model allows long before.
_MOST_BLOCKS = 400

# Each row is a span's first row, and the row after its last.
Spans = Int[np.ndarray, "span 2"]
_BATCH_ROWS = 400
# A long episode shows its parameters through this many of its blocks at a time.
_BLOCKS_OF_ONE = 4
CHUNK_ROWS = 4000
# With fewer training rows, the heads could learn them by heart.
_AMPLE_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Blocks:
    """The blocks of a span share its parameters. Each has its own context."""

    rows: Int[np.ndarray, "block row"]
    counts: Bool[np.ndarray, "block row"]
    span: Int[np.ndarray, " block"]
    n_spans: int

    @classmethod
    def of(
        cls, spans: Spans, usable: Bool[np.ndarray, " row"], length: int, thin: bool = True
    ) -> "Blocks":
        """Cut each span. One without rows gets a block that counts for nothing."""
        starts: list[np.ndarray] = [
            np.arange(first, max(stop, first + 1), length) for first, stop in spans
        ]
        if thin:
            starts = [own[:: int(np.ceil(len(own) / _MOST_BLOCKS))] for own in starts]
        span = np.repeat(np.arange(len(spans)), [len(own) for own in starts])
        rows = np.concatenate(starts)[:, None] + np.arange(length)
        within = rows < spans[span, 1:]
        rows = rows.clip(max=len(usable) - 1)
        return cls(rows, within & usable[rows], span, len(spans))

    def take(self, blocks: Int[np.ndarray, " chosen"]) -> "Blocks":
        spans, span = np.unique(self.span[blocks], return_inverse=True)
        return Blocks(self.rows[blocks], self.counts[blocks], span, len(spans))

    def batches(self, rows: int) -> Iterator["Blocks"]:
        """Yield whole spans in order, about `rows` rows at a time."""
        first = np.searchsorted(self.span, self.span)
        batch = first * self.rows.shape[1] // rows
        for number in np.unique(batch):
            yield self.take(np.flatnonzero(batch == number))

    def cut(self, transitions: Transitions) -> tuple[Tensor, Tensor, Float[Tensor, " batch"]]:
        """Return inputs and responses with the rows last, and 1 for each row that counts."""
        rows = torch.as_tensor(self.rows.ravel())
        return (
            transitions.inputs.index_select(1, rows),
            transitions.responses.index_select(1, rows),
            torch.as_tensor(self.counts.ravel()).float(),
        )


def block_length(spans: Spans) -> int:
    """Return a length that cuts the usual span with little left over."""
    usual = max(1, int(np.median(spans[:, 1] - spans[:, 0])))
    return int(np.ceil(usual / np.ceil(usual / _LONGEST)))


class Prior(NamedTuple):
    """The first hidden causes are parameters, and the others context."""

    n_parameters: int
    persistence: float


class Explained(NamedTuple):
    blocks: Blocks
    residuals: Residuals
    posterior: BlockPosterior
    # The negative ELBO of each span, less a constant for each row.
    cost: Float[Tensor, " span"]


@dataclass(frozen=True, eq=False)
class TransitionBlocks:
    base: LinearBase
    transitions: Transitions
    training: Blocks
    held_out: Blocks

    @classmethod
    def of(
        cls,
        base: LinearBase,
        series: Series,
        bounds: Int[np.ndarray, " episode_and_one"],
        held: Bool[np.ndarray, " row"],
    ) -> "TransitionBlocks":
        transitions = base.transitions(series)
        spans = np.stack([bounds[:-1] + base.max_lag, bounds[1:]], axis=1)
        spans = spans[spans[:, 1] > spans[:, 0]]
        parts = []
        for within in (~held, held):
            blocks = Blocks.of(spans, transitions.usable & within, block_length(spans), thin=False)
            parts.append(blocks.take(np.flatnonzero(blocks.counts.any(axis=1))))
        return cls(base, transitions, *parts)

    @cached_property
    def scarcity(self) -> float:
        """Return what one nat of a prior weighs on each row. It fades to 0 as rows get ample."""
        return max(0.0, 1 / self.training.counts.sum() - 1 / _AMPLE_ROWS)

    @cached_property
    def _first_blocks(self) -> Int[np.ndarray, " span_and_one"]:
        return np.searchsorted(self.training.span, np.arange(self.training.n_spans + 1))

    def draw(
        self, rng: np.random.Generator, batches: int = 1, shared: bool = False
    ) -> Int[np.ndarray, " block"]:
        """Choose training blocks for a batch, a few from each of some episodes.

        If the batch is `shared`, each process gets other episodes.
        """
        first, n_spans = self._first_blocks, self.training.n_spans
        each = min(_BLOCKS_OF_ONE, round(len(self.training.span) / n_spans))
        wanted = batches * max(_BATCH_ROWS // self.training.rows.shape[1], 3 * each)
        spans = rng.choice(n_spans, min(n_spans, max(1, wanted // each)), replace=False)
        each = max(each, wanted // len(spans))
        own = [first[k] + rng.permutation(first[k + 1] - first[k])[:each] for k in spans]
        return np.sort(np.concatenate(process_group().of_batch(own, 4) if shared else own))

    def residuals(self, heads: Heads, blocks: Blocks, soft: bool = False) -> Residuals:
        return residuals_of(heads, self.base, self.transitions, blocks, soft)

    @torch.no_grad()
    def explain(self, heads: Heads, prior: Prior, blocks: Blocks) -> list[Explained]:
        """Infer the hidden causes of whole spans, a chunk at a time."""
        explained = []
        for chunk in blocks.batches(CHUNK_ROWS):
            residuals = self.residuals(heads, chunk)
            posterior = encode(residuals, chunk.span, *prior)
            cost = posterior.cost(residuals, prior.persistence)
            explained.append(Explained(chunk, residuals, posterior, cost))
        return explained

    def cost(self, heads: Heads, prior: Prior, blocks: Blocks) -> float:
        """Return the negative ELBO per row."""
        total = sum(part.cost.sum() for part in self.explain(heads, prior, blocks))
        return float(total) / blocks.counts.sum()


def residuals_of(
    heads: Heads, base: LinearBase, transitions: Transitions, blocks: Blocks, soft: bool = False
) -> Residuals:
    inputs, responses, counts = blocks.cut(transitions)
    return Residuals(heads, heads.read(inputs, base.bounds, soft), responses, counts)


def some(blocks: Blocks, rows: int) -> Blocks:
    """Keep about `rows` rows: whole episodes if there are many, else some blocks of each."""
    every = int(np.ceil(blocks.rows.size / rows))
    by_span = blocks.n_spans >= 20 * every
    order = blocks.span if by_span else np.arange(len(blocks.span))
    return blocks.take(np.flatnonzero(order % every == 0))
