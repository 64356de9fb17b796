"""Scores of forecasts and what-if answers."""

import numpy as np
from jaxtyping import Bool, Float

Values = Float[np.ndarray, "*batch variable"]


def rmse(predicted: np.ndarray, actual: np.ndarray) -> float:
    """Return the root mean squared error over all cells."""
    return float(np.sqrt(np.mean((predicted - actual) ** 2)))


def coverage(low: np.ndarray, high: np.ndarray, actual: np.ndarray) -> float:
    """Return the share of cells that lie within their band, ends included."""
    return float(np.mean((low <= actual) & (actual <= high)))


def whatif_error(
    answer: Values,
    counterfactual: Values,
    recorded: Values,
    scale: Float[np.ndarray, " variable"],
    forced: Bool[np.ndarray, "*#batch variable"] | None = None,
) -> float:
    """Return the answer's RMS error as a share of the RMS true effect; NaN if there is none.

    Answering "nothing changes" scores 1. `scale` is each variable's recorded standard
    deviation. Cells that the intervention `forced` are right for free, so they are left out.
    """
    free = np.ones(recorded.shape, dtype=bool)
    if forced is not None:
        free &= ~forced
    error = ((answer - counterfactual) / scale)[free]
    effect = ((counterfactual - recorded) / scale)[free]
    if not effect.any():
        return float("nan")
    return float(np.linalg.norm(error) / np.linalg.norm(effect))
