"""What held-out pairs say of a network: how to scale its confidence, and how well it does."""

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize, special

from elsewise.core.actions import ActionScores
from elsewise.deltas.classifier import Classification
from elsewise.deltas.scores import action_cosines, calibration_error


def fit_temperature(
    logits: Float[np.ndarray, "pair action"], labels: Int[np.ndarray, " pair"]
) -> float:
    """Return the divisor of the logits under which the labels are likeliest.

    As in Platt's method, one pair's worth of doubt is spread over all, so that a few pairs that
    are all named right do not make the model certain.
    """
    doubt, actions = 1 / (len(labels) + 2), logits.shape[1]
    targets = (1 - doubt) * np.eye(actions)[labels] + doubt / actions

    def loss(logarithm: float) -> float:
        return -float((targets * special.log_softmax(logits / np.exp(logarithm), axis=1)).sum())

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-2, 4), method="bounded").x))


def judge(
    reading: Classification,
    labels: Int[np.ndarray, " pair"],
    real: np.ndarray,
    temperature: float,
    commonest: int,
    held_out: tuple[str, ...] = (),
) -> ActionScores:
    """`real` marks the user's own pairs, as opposed to the made-up ones."""
    chances = special.softmax(reading.logits / temperature, axis=1)
    named, actions = chances.argmax(1), chances.shape[1]
    right = (named == labels)[real]
    cosines = action_cosines(reading.embeddings, labels, actions)[:-1, :-1]
    counts = np.bincount(labels * actions + named, minlength=actions**2).reshape(actions, -1)
    return ActionScores(
        confusion=tuple(map(tuple, counts.tolist())),
        pairs=len(right),
        accuracy=right.mean(),
        baseline=(labels[real] == commonest).mean(),
        calibration_error=calibration_error(chances.max(1)[real], right),
        cosines=tuple(
            tuple(None if np.isnan(x) else round(x, 4) for x in row) for row in cosines.tolist()
        ),
        held_out=held_out,
    )
