"""The same posterior row by row, each from that row and earlier ones: a square-root filter."""

import numpy as np
from jaxtyping import Float
from scipy.linalg import lapack

from elsewise.statespace.smoother import Smoothing


def filtered(
    smoothing: Smoothing, variates: Float[np.ndarray, "row latent parameter"]
) -> tuple[Float[np.ndarray, "row latent"], Float[np.ndarray, "row latent"]]:
    """Return the means and the variances in one episode, whose parameters are unknown too."""
    span, size, count = smoothing.span, smoothing.size, variates.shape[2]
    # Both are measured from the guess, where the equations were linearised.
    noise = smoothing.noise - smoothing.push(smoothing.change[..., None])[..., 0]
    sensed = smoothing.sensed**0.5
    misread = smoothing.misread + sensed * smoothing.change
    equations, known = smoothing.equations.reshape(-1, size, 2 * span * size), span * size + count
    # The columns are the earlier rows, the latest, the parameters, and the right-hand side.
    root, newest = np.eye(known, known + 1), slice(span * size, (span + 1) * size)
    tails = np.empty((len(noise), size + count, size + count + 1))
    for row in range(len(noise)):
        table, first = np.zeros((known + 2 * size, known + size + 1)), row % span * size
        table[:known, : newest.start], table[:known, newest.stop :] = np.hsplit(root, [span * size])
        table[known:-size] = np.column_stack(
            [equations[row, :, first : first + newest.stop], -variates[row], -noise[row]]
        )
        table[-size:, newest], table[-size:, -1] = np.diag(sensed[row]), misread[row]
        root = np.triu(lapack.dgeqrf(table)[0][size : size + known, size:])
        tails[row] = root[-size - count :, -size - count - 1 :]
    inverse = np.linalg.inv(tails[..., :-1])[:, :size]
    guess = smoothing.mean - smoothing.change
    return guess + (inverse @ tails[..., -1:])[..., 0], np.sum(inverse**2, axis=2)
