"""Scores of named actions, of their confidence, and of their embeddings."""

import numpy as np
from jaxtyping import Bool, Float, Int

_BINS = 10


def calibration_error(
    confidence: Float[np.ndarray, " pair"], right: Bool[np.ndarray, " pair"]
) -> float:
    """The mean gap between confidence and accuracy, over ten even bins of confidence."""
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def directions(embeddings: Float[np.ndarray, "pair width"]) -> Float[np.ndarray, "pair width"]:
    """Scale each row to length 1. A row of zeros stays."""
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-12)


def action_cosines(
    embeddings: Float[np.ndarray, "pair width"], labels: Int[np.ndarray, " pair"], actions: int
) -> Float[np.ndarray, "action action"]:
    """The cosines between the actions' mean directions. An action without pairs gets NaN."""
    means = directions(np.eye(actions)[labels].T @ directions(embeddings))
    means[np.bincount(labels, minlength=actions) == 0] = np.nan
    return (means @ means.T).clip(-1, 1)
