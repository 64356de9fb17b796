"""A quick curve through residuals, so that a misfit is not taken for a hidden cause."""

from itertools import pairwise

import numpy as np
from jaxtyping import Float

from elsewise.graph.agreement import STRETCH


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
