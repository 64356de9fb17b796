"""How far the residuals of near and of far rows agree, once a quick curve is taken out."""

from itertools import pairwise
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


def fit_curves(
    inputs: Float[np.ndarray, "channel sample"], targets: Float[np.ndarray, "state sample"]
) -> Float[np.ndarray, "state sample"]:
    """Return what a small network, trained briefly by Adam, predicts of `targets`.

    It could learn a hidden cause by heart, so a curve that fails on held-out rows is left at zero.
    """
    sizes, axes = np.linalg.eigh(inputs @ inputs.T / inputs.shape[1])
    # Whitening brings out the small differences between like columns, on which forces depend.
    inputs = (axes / np.sqrt(sizes + 0.02)).T @ inputs
    rows, wanted = (part.T.astype(np.float32, order="C") for part in (inputs, targets))
    rng, steps = np.random.default_rng(0), min(len(rows) // 12, 1000)
    # The last row of a layer is its bias.
    layers = [
        rng.standard_normal((width + 1, following), np.float32) / width**0.5
        for width, following in pairwise((len(inputs), 64, 64, len(targets)))
    ]
    layers[-1] *= 0
    moments = [np.zeros((2, *layer.shape), np.float32) for layer in layers]

    def forward(batch: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        values, sums = list[np.ndarray](), [batch]
        for layer in layers:
            values.append(np.sin(sums[-1]) if values else batch)
            sums.append(values[-1] @ layer[:-1] + layer[-1])
        return values, sums

    held_out = np.arange(len(rows)) // (2 * STRETCH) % 8 == 3
    for step, batch in enumerate(rng.choice(np.flatnonzero(~held_out), (steps, 128))):
        values, sums = forward(rows[batch])
        error = (sums[-1] - wanted[batch]).clip(-2, 2)
        for depth, (mean, square) in reversed(list(enumerate(moments))):
            gradient = np.vstack([values[depth].T @ error, error.sum(axis=0)])
            error = error @ layers[depth][:-1].T * np.cos(sums[depth])
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            layers[depth] -= 0.015 * (1 - step / steps) * mean / (np.sqrt(square) + 1e-6)
    curves = forward(rows)[1][-1]
    helps = (wanted - curves)[held_out].var(axis=0) < 0.97 * wanted[held_out].var(axis=0)
    return (curves * helps).T.astype(float)
