"""Whether inferred confounders tell which of two objects is the heavier."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from elsewise.sim.metrics.states import standardise

Rows = Float[np.ndarray, "experiment feature"]
Classes = Int[np.ndarray, " experiment"]

_FOLDS = 5


class Probe(NamedTuple):
    """A balanced accuracy, and what guessing gives."""

    accuracy: float
    chance: float


def mass_probe(
    confounders: Float[np.ndarray, "experiment object number"],
    masses: Float[np.ndarray, "experiment object"],
) -> Probe:
    """Tell lighter, equal and heavier apart for each pair of objects, and average over the pairs.

    Motion shows only ratios of masses. Each pair has a linear discriminant on its two objects'
    confounders, judged on held-out experiments. A mass is NaN where the object is absent. An answer
    that is right fewer than five times is left out, and with no pair left the result is NaN.
    """
    probes = []
    for first, second in combinations(range(masses.shape[1]), 2):
        order = np.sign(masses[:, first] - masses[:, second])
        common = [answer for answer in (-1, 0, 1) if (order == answer).sum() >= _FOLDS]
        if len(common) > 1:
            kept = np.isin(order, common)
            features = np.hstack([confounders[kept, first], confounders[kept, second]])
            accuracy = _balanced_accuracy(features, np.searchsorted(common, order[kept]))
            probes.append((accuracy, 1 / len(common)))
    return Probe(*np.mean(probes, axis=0).tolist()) if probes else Probe(np.nan, np.nan)


def _balanced_accuracy(features: Rows, classes: Classes) -> float:
    fold, guess = np.empty_like(classes), np.empty_like(classes)
    fold[np.argsort(classes, kind="stable")] = np.arange(len(classes)) % _FOLDS
    for number in range(_FOLDS):
        held = fold == number
        guess[held] = _discriminate(features[~held], classes[~held], features[held])
    return float(np.mean(np.bincount(classes, guess == classes) / np.bincount(classes)))


def _discriminate(features: Rows, classes: Classes, new: Rows) -> Classes:
    """Give each new row the class of the nearest mean, measured by the spread within classes."""
    features, new = standardise(features), standardise(new, like=features)
    means = np.stack([features[classes == own].mean(axis=0) for own in range(classes.max() + 1)])
    within, (count, width) = features - means[classes], features.shape
    # The fewer experiments there are for each feature, the less their correlations are trusted.
    spread = (within.T @ within + width * np.eye(width)) / count
    weights = np.linalg.solve(spread, means.T)
    return np.argmax(new @ weights - np.vecdot(means, weights.T) / 2, axis=1)
