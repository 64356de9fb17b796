"""The columns that a cause can enter a regression through.

The tested rows and their histories lie end to end on a tape. A *series* has one entry for each
place from the first that can be tested, and is zero where none is. So a lag is a view, not a copy.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from elsewise.core.channels import Series
from elsewise.graph.evidence import tail_limit

Shape = Literal["line", "curve", "product"]
Places = slice | Int[np.ndarray, " place"]

N_CURVES = 4
# Powers of a heavy-tailed channel would hang on a few rows, so they level off here.
CLIP = 3.5
_BUMP_QUANTILES = (0.3, 0.7)
_STRETCH = 256
# Blocks of about this many numbers stay in the processor's cache.
_BLOCK = 1_000_000


class Term(NamedTuple):
    """A block of columns: one channel at one lag, straight or curved, or a product of two."""

    shape: Shape
    inputs: tuple[tuple[int, int], ...]  # (channel, lag)

    @property
    def width(self) -> int:
        return N_CURVES if self.shape == "curve" else 1


class LaggedColumns:
    """Lagged views of the channels that are not copies or sums of earlier ones."""

    def __init__(
        self, series: Series, max_lag: int, most: int, left_out: Sequence[int] = ()
    ) -> None:
        """Of more than `most` rows, evenly spread stretches are tested."""
        rows = series.rows_after(max_lag)
        if len(rows) > most:
            stretch = np.arange(len(rows)) // max(_STRETCH, 8 * max_lag)
            rows = rows[(stretch * (most / len(rows))) % 1 < most / len(rows)]
        needed = np.zeros(len(series.values), bool)
        for lag in range(max_lag + 1):
            needed[rows - lag] = True
        tape = np.flatnonzero(needed)
        self.rows, self.max_lag, self.length = rows, max_lag, len(tape) - max_lag
        self.places = np.searchsorted(tape, rows) - max_lag
        self.tested = np.zeros(self.length)
        self.tested[self.places] = 1

        lines = np.empty((series.channels.shape[1], len(tape)))
        for block in blocks(len(tape), len(lines)):
            lines[:, block] = series.channels[tape[block]].T
        lines -= lines.mean(axis=1, keepdims=True)
        lines[np.isin(series.scaling.owner, left_out)] = 0
        covariance = np.matmul(lines, lines.T) / len(tape)
        kept = _independent(covariance)
        lines = lines if len(kept) == len(lines) else lines[kept]
        lines /= np.sqrt(covariance.diagonal()[kept, None])
        self.owner: Int[np.ndarray, " channel"] = series.scaling.owner[kept]
        self.lines: Float[np.ndarray, "channel tape"] = lines
        # Each channel's line, then its curves.
        self.table = np.empty((len(kept), 1 + N_CURVES, len(tape)), np.float32)
        for shapes, line in zip(self.table, lines, strict=True):
            shapes[0], shapes[1:] = line, _curves(line)

    def __len__(self) -> int:
        return len(self.rows)

    def back(self, lag: int, at: Places = slice(None)) -> Places:
        """Return where the tape has the rows `lag` before these places."""
        if not isinstance(at, slice):
            return at + (self.max_lag - lag)
        start, stop, step = at.indices(self.length)
        return slice(start + self.max_lag - lag, stop + self.max_lag - lag, step)

    def lagged(self, order: int, at: Places) -> Float[np.ndarray, "lag_and_channel place"]:
        """Return every channel at lags 1 to `order`, lag by lag."""
        return np.concatenate([self.lines[:, self.back(lag, at)] for lag in range(1, order + 1)])

    def raw(self, term: Term, at: Places = slice(None)) -> Float[np.ndarray, "column place"]:
        """Return a term's columns, neither centred nor zero where nothing is tested."""
        (channel, lag), *others = term.inputs
        if term.shape == "curve":
            return self.table[channel, 1:][:, self.back(lag, at)]
        line = self.lines[channel, self.back(lag, at)]
        if others:
            other = self.lines[others[0][0], self.back(others[0][1], at)]
            line = line.clip(-CLIP, CLIP) * other.clip(-CLIP, CLIP)
        return line[None]

    def rough(self, term: Term) -> Float[np.ndarray, "column place"]:
        """Return the same in single precision, which is quicker."""
        if term.shape == "product":
            one, other = (self.table[k, :1, self.back(lag)] for k, lag in term.inputs)
            return one.clip(-CLIP, CLIP) * other.clip(-CLIP, CLIP)
        ((channel, lag),), first = term.inputs, int(term.shape == "curve")
        return self.table[channel, first : first + term.width, self.back(lag)]

    def columns(self, terms: Sequence[Term]) -> Float[np.ndarray, "column place"]:
        """Return the terms' columns as centred series."""
        parts = [np.empty((0, self.length)), *map(self.raw, terms)]
        return self.centre(np.concatenate(parts))

    def centre(self, series: Float[np.ndarray, "... place"]) -> np.ndarray:
        """Centre in place, and zero what is not tested."""
        series -= (series @ self.tested)[..., None] / len(self)
        if len(self) < self.length:
            series *= self.tested
        return series

    def tame(self, series: Float[np.ndarray, "... place"]) -> np.ndarray:
        """Winsorise, counting only the tested places."""
        limit = tail_limit(series, len(self))
        return self.centre(series.clip(-limit, limit))


def blocks(length: int, width: int, least: int = 1) -> Iterator[slice]:
    """Cut `length` entries of this `width` into blocks that are quick to work on."""
    step = max(least, _BLOCK // max(width, 1))
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def _independent(covariance: Float[np.ndarray, "column column"]) -> list[int]:
    """Return the columns that vary and are not linear in earlier ones, up to rounding."""
    factor, kept = np.zeros_like(covariance), list[int]()
    for column, own in enumerate(covariance):
        left = own - factor[: len(kept), column] @ factor[: len(kept)]
        if left[column] > 1e-9 * own[column] + 1e-18:
            factor[len(kept)] = left / np.sqrt(left[column])
            kept.append(column)
    return kept


def _curves(line: Float[np.ndarray, " sample"]) -> Float[np.ndarray, "curve sample"]:
    """Return smooth functions of `line`, orthonormal and uncorrelated with it."""
    clipped, ranked = line.clip(-CLIP, CLIP), np.sort(line)
    centres = ranked[(np.array(_BUMP_QUANTILES) * len(line)).astype(int)]
    width = max(0.7 * (centres[1] - centres[0]), 0.05)
    bumps = np.exp(-0.5 * np.minimum(((line - centres[:, None]) / width) ** 2, 100))
    curves = np.stack([clipped**2, clipped * clipped**2, *bumps])
    curves -= curves.mean(axis=1, keepdims=True)
    curves -= np.outer(curves @ line / len(line), line)
    variances, axes = np.linalg.eigh(curves @ curves.T / len(line))
    # A channel with few distinct values has fewer curves; the rest are zero.
    return (axes * (variances > 1e-9) / np.sqrt(variances.clip(1e-9))).T @ curves
