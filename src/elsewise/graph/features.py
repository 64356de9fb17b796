"""The columns that a cause can enter a regression through."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from elsewise.core.channels import Series

Shape = Literal["line", "curve", "product"]

N_CURVES = 4
# Powers of a heavy-tailed channel would hang on a few rows, so they level off here.
_CLIP = 3.5
_BUMP_QUANTILES = (0.3, 0.7)


@dataclass(frozen=True)
class Term:
    """A block of columns: one channel at one lag, straight or curved, or a product of two."""

    shape: Shape
    inputs: tuple[tuple[int, int], ...]  # (channel, lag)


class Features:
    """Lagged views of the channels that are not copies or sums of earlier ones."""

    def __init__(
        self, series: Series, rows: Int[np.ndarray, " sample"], left_out: Sequence[int] = ()
    ) -> None:
        complete = series.run_lengths > 0
        kept = independent_columns(
            series.channels[complete] * ~np.isin(series.scaling.owner, left_out)
        )
        lines = np.where(complete[:, None], series.channels[:, kept], np.nan)
        lines = (lines - lines[complete].mean(axis=0)) / lines[complete].std(axis=0)
        self.rows = rows
        self.owner: Int[np.ndarray, " channel"] = series.scaling.owner[kept]
        self.lines: Float[np.ndarray, "channel row"] = np.ascontiguousarray(lines.T)
        self.clipped = self.lines.clip(-_CLIP, _CLIP)
        self.curves = np.zeros((len(kept), N_CURVES, len(lines)))
        for curves, line in zip(self.curves, self.lines, strict=True):
            curves[:, complete] = _curves(line[complete])

    def lagged(self, order: int) -> Float[np.ndarray, "lag_and_channel sample"]:
        """Return every channel at lags 1 to `order`, lag by lag."""
        return np.concatenate([self.lines[:, self.rows - lag] for lag in range(1, order + 1)])

    def columns(self, term: Term) -> Float[np.ndarray, "column sample"]:
        """Return a term's centred columns."""
        channel, lag = term.inputs[0]
        if term.shape == "line":
            columns = self.lines[channel, self.rows - lag][None]
        elif term.shape == "curve":
            columns = self.curves[channel].take(self.rows - lag, axis=1)
        else:
            other, other_lag = term.inputs[1]
            first = self.clipped[channel, self.rows - lag]
            columns = (first * self.clipped[other, self.rows - other_lag])[None]
        return columns - columns.mean(axis=1, keepdims=True)


def independent_columns(values: Float[np.ndarray, "sample column"]) -> list[int]:
    """Return the columns that vary and are not linear in earlier ones, up to rounding."""
    left = np.atleast_2d(np.cov(values, rowvar=False))
    floor = 1e-9 * left.diagonal() + 1e-18
    kept = []
    for column in range(values.shape[1]):
        if left[column, column] > floor[column]:
            kept.append(column)
            left -= np.outer(left[column], left[column]) / left[column, column]
    return kept


def _curves(line: Float[np.ndarray, " sample"]) -> Float[np.ndarray, "curve sample"]:
    """Return smooth functions of `line`, orthonormal and uncorrelated with it."""
    clipped = line.clip(-_CLIP, _CLIP)
    centres = np.quantile(line, _BUMP_QUANTILES)
    width = max(0.7 * (centres[1] - centres[0]), 0.05)
    bumps = [np.exp(-0.5 * ((line - centre) / width) ** 2) for centre in centres]
    curves = np.stack([clipped**2, clipped * clipped**2, *bumps])
    curves -= curves.mean(axis=1, keepdims=True)
    curves -= np.outer(curves @ line / len(line), line)
    variances, axes = np.linalg.eigh(curves @ curves.T / len(line))
    # A channel with few distinct values has fewer curves; the rest are zero.
    return (axes * (variances > 1e-9) / np.sqrt(variances.clip(1e-9))).T @ curves
