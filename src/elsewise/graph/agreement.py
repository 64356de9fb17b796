"""How far the residuals of near rows, and of far rows of one episode, agree."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

Columns = Float[np.ndarray, "column sample"]

# Rows this far apart are near. Closer ones share measurement noise and a curve's errors.
_NEAR = (5, 13)
# Stretches of this many rows count as independent.
STRETCH = 32


class Agreement(NamedTuple):
    # The share of the residual's variance that pairs of rows agree on, along each probe.
    share: Float[np.ndarray, " column"]
    deviate: Float[np.ndarray, " column"]


class RowPairs:
    """The pairs of rows of one episode that are near each other, and those that are far apart."""

    def __init__(self, rows: Int[np.ndarray, " sample"], bounds: np.ndarray) -> None:
        episode = np.searchsorted(bounds, rows, side="right")
        first, stop = np.searchsorted(episode, episode), np.searchsorted(episode, episode + 1)
        self.rows = rows
        self.window = [np.minimum(np.searchsorted(rows, rows + gap), stop) for gap in _NEAR]
        self.stretches = np.flatnonzero((np.arange(len(rows)) - first) % STRETCH == 0)
        # An episode has ten parts. Its first four are far from its last four.
        starts, stops = np.unique(first)[:, None], np.unique(stop)[:, None]
        self.parts = starts + (stops - starts) * np.arange(11) // 10

    def near(self, residuals: np.ndarray, probes: Columns) -> Agreement:
        def by_stretch(scores: Columns) -> Float[np.ndarray, "column stretch"]:
            start, stop = (_running(scores).take(edge, axis=1) for edge in self.window)
            return np.add.reduceat(scores * (stop - start), self.stretches, axis=1)

        products = by_stretch(_scores(residuals, probes))
        total, spread = products.sum(axis=1), np.linalg.norm(products, axis=1) + 1e-9
        return Agreement(total / (by_stretch(probes**2).sum(axis=1) + 1e-9), total / spread)

    def far(self, residuals: np.ndarray, probes: Columns) -> Agreement:
        def across(parts: Float[np.ndarray, "column episode part"]) -> np.ndarray:
            return np.sum(parts[..., :4].sum(axis=2) * parts[..., -4:].sum(axis=2), axis=1)

        scores = np.diff(_running(_scores(residuals, probes))[:, self.parts])
        weights = np.diff(_running(probes**2)[:, self.parts])
        total, spread = across(scores), np.sqrt(across(scores**2)) + 1e-9
        return Agreement(total / (across(weights) + 1e-9), total / spread)


def _scores(residuals: np.ndarray, probes: Columns) -> Columns:
    """Return each row's pull on each probe's slope, beyond the slope that all rows share."""
    shared = np.sum(residuals * probes, axis=1) / (np.sum(probes**2, axis=1) + 1e-9)
    return (residuals - shared[:, None] * probes) * probes


def _running(columns: Columns) -> Float[np.ndarray, "column sample_and_one"]:
    return np.pad(columns, ((0, 0), (1, 0))).cumsum(axis=1)
