"""The hidden causes of recordings: from all their rows, or from the rows so far."""

from dataclasses import dataclass
from functools import cached_property
from itertools import count, repeat

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.core.channels import Series
from elsewise.core.estimator import Bounds, Gaussian, Paths, Posterior, Rows, certain
from elsewise.dynamics.attention.base import LinearBase
from elsewise.dynamics.attention.heads import Heads
from elsewise.inference.variational.drift import BLOCK, Drift, FactorSums
from elsewise.inference.variational.posterior import Factors, context_factors, encode
from elsewise.inference.variational.prefilter import prefiltered
from elsewise.inference.variational.transitions import (
    CHUNK_ROWS,
    Blocks,
    Prior,
    Spans,
    residuals_of,
)

# Fixed, so that an episode's answer does not depend on the others in its file.
_BLOCK_ROWS = 64
# Online, the parameters are inferred again each time the episode has grown by this factor.
_GROWTH = 1.4


@dataclass(frozen=True, eq=False)
class VariationalEstimator:
    """The fitted parts that infer hidden causes."""

    base: LinearBase
    heads: Heads
    prior: Prior
    drift: Drift | None
    prefiltered: bool = False

    def infer(self, series: Series, bounds: Bounds) -> "VariationalPosterior":
        return VariationalPosterior(
            self, prefiltered(series) if self.prefiltered else series, bounds
        )


class VariationalPosterior(Posterior):
    def __init__(self, estimator: VariationalEstimator, series: Series, bounds: Bounds) -> None:
        super().__init__(bounds)
        self.base, self.prior, self.drift = estimator.base, estimator.prior, estimator.drift
        self.heads = estimator.heads
        self.transitions = estimator.base.transitions(series)
        self.n_context = self.heads.index.shape[1] - self.prior.n_parameters

    @cached_property
    def parameters(self) -> Gaussian:
        return self._parameters(self.spans)

    @cached_property
    def track(self) -> FactorSums:
        """What each row says about the context that moved it, given its episode's parameters."""
        return self._track(self.spans, self.parameters.mean)

    @cached_property
    def context(self) -> Gaussian:
        if self.drift is None:
            return super().context
        stride = self.drift.stride
        first = np.arange(len(self.episode)) + 1 - stride // 2 - stride * (BLOCK // 2)
        return self._estimate(self.track, first, self.spans[self.episode], BLOCK // 2)

    @cached_property
    def filtered_context(self) -> Gaussian:
        if self.drift is None:
            return self.context
        max_lag, rows = (BLOCK - 1) * self.drift.stride, np.arange(len(self.episode))
        start = self.spans[self.episode, 0]
        ages = np.unique(np.ceil(_GROWTH ** np.arange(60)).astype(int))
        known = ages[np.searchsorted(ages, rows - start + 1, side="right") - 1] + start
        if not self.prior.n_parameters:
            known = start + 1
        # A piece is the rows that share one estimate of the parameters, and the block before them.
        stops, first, piece = np.unique(known, return_index=True, return_inverse=True)
        parameters = self._parameters(np.stack([start[first], stops], axis=1)).mean
        pieces = np.stack(
            [np.maximum(start[first], stops - max_lag), [*first[1:], len(rows)]], axis=1
        )
        offset = np.cumsum([0, *np.diff(pieces)[:-1, 0]])[piece]
        stop = offset + rows + 1 - pieces[piece, 0]
        limits = np.stack([offset, stop], axis=1)
        return self._estimate(self._track(pieces, parameters), stop - max_lag, limits, BLOCK - 1)

    def smoothed(self, last: Rows, runs: int) -> Paths:
        episode, split = self.episode[last], self.prior.n_parameters
        white = _white(np.random.default_rng(0), runs, split + self.n_context)
        parameters = self.parameters.draws(episode, white[:, :split])
        for step in count():
            rows = np.minimum(last + step, self.spans[episode, 1] - 1)
            yield torch.cat([parameters, self.context.draws(rows, white[:, split:])], dim=2)

    def predicted(self, last: Rows, runs: int) -> Paths:
        rng, spans = np.random.default_rng(0), self.spans[self.episode[last]]
        spans[:, 1] = last + 1
        belief = self._parameters(spans)
        parameters = belief.draws(slice(None), _white(rng, runs, self.prior.n_parameters))
        if self.drift is None:
            yield from repeat(parameters)
            return
        max_lag = (BLOCK - 1) * self.drift.stride
        spans[:, 0] = np.maximum(spans[:, 0], last + 1 - max_lag)
        ends = np.cumsum([0, *np.diff(spans)[:, 0]])
        limits = np.stack([ends[:-1], ends[1:]], axis=1)
        factors = self._track(spans, belief.mean).blocks(
            ends[1:] - max_lag, limits, self.drift.stride
        )
        white = torch.stack([_white(rng, runs, self.n_context) for _ in range(BLOCK)], dim=1)
        each_run = Factors(*(x.repeat_interleave(runs, dim=0) for x in factors))
        *_, (context, _, memory, _) = self.drift.follow(each_run, white.repeat(len(last), 1, 1))
        while True:
            both = torch.cat([parameters, context.unflatten(0, (len(last), runs))], dim=2)
            yield from repeat(both, self.drift.stride)
            mean, scale, memory = self.drift.advance(context, memory)
            context = mean + scale * _white(rng, runs, self.n_context).repeat(len(last), 1)

    def _parameters(self, spans: Spans) -> Gaussian:
        if not self.prior.n_parameters:
            return certain(np.zeros((len(spans), 0)))
        parts = []
        for blocks in Blocks.of(spans, self.transitions.usable, _BLOCK_ROWS).batches(CHUNK_ROWS):
            residuals = residuals_of(self.heads, self.base, self.transitions, blocks)
            posterior = encode(residuals, blocks.span, *self.prior)
            parts.append((posterior.parameters, torch.linalg.inv(posterior.root).mT))
        return Gaussian(*map(torch.cat, zip(*parts, strict=True)))

    def _track(self, spans: Spans, parameters: Float[Tensor, "span parameter"]) -> FactorSums:
        """Lay the rows of `spans` end to end."""
        rows = np.concatenate([np.arange(*span) for span in spans])[:, None]
        span, parts = np.repeat(np.arange(len(spans)), np.diff(spans)[:, 0]), []
        for first in range(0, len(rows), CHUNK_ROWS):
            chunk = slice(first, first + CHUNK_ROWS)
            blocks = Blocks(
                rows[chunk], self.transitions.usable[rows[chunk]], span[chunk], len(spans)
            )
            residuals = residuals_of(self.heads, self.base, self.transitions, blocks)
            parts.append(context_factors(residuals, parameters[span[chunk]]))
        return FactorSums.of(Factors(*map(torch.cat, zip(*parts, strict=True))))

    def _estimate(self, track: FactorSums, first: np.ndarray, limits: Spans, step: int) -> Gaussian:
        """Return the context at one step of each block."""
        assert self.drift is not None
        parts = []
        for begin in range(0, len(first), CHUNK_ROWS):
            chunk = slice(begin, begin + CHUNK_ROWS)
            factors = track.blocks(first[chunk], limits[chunk], self.drift.stride)
            *_, found = self.drift.follow(factors, 0 * factors.information[:, : step + 1])
            parts.append((found.context, torch.diag_embed(found.variance.sqrt())))
        return Gaussian(*map(torch.cat, zip(*parts, strict=True)))


def _white(rng: np.random.Generator, runs: int, size: int) -> Float[Tensor, "run cause"]:
    """Draw none for run 0, then opposite pairs. Cases share them, so batching changes nothing."""
    half = rng.standard_normal((runs // 2, size))
    half /= np.sqrt(np.mean(half**2, axis=0)) if len(half) else 1
    return torch.as_tensor(np.vstack([np.zeros((1, size)), half, -half])[:runs])
