"""Stretches of rows, cut into blocks of one length so that they can be worked on at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from elsewise.dynamics.attention.base import Transitions

_LONGEST = 64
# A longer span is thinned evenly. Its parameters are as sure as the model allows long before.
_MOST_BLOCKS = 400

# Each row is a span's first row, and the row after its last.
Spans = Int[np.ndarray, "span 2"]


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
