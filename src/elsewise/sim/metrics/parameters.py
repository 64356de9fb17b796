"""Probes of learned parameters: the MCC that allows any distortion, and ratios of masses."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from elsewise.sim.metrics.blocks import r2
from elsewise.sim.metrics.states import standardise

Parameters = Float[np.ndarray, "episode parameter"]
Pairs = Float[np.ndarray, "episode pair"]

_UNITS, _ITERATIONS = 8, 150
_DECAY = 1e-4
Rows = Float[np.ndarray, "experiment feature"]
Classes = Int[np.ndarray, " experiment"]

_FOLDS = 5


def best_pair_r2(true: Parameters, learned: Parameters) -> Float[np.ndarray, " parameter"]:
    """Return each true parameter's R2 from the single learned one that predicts it best.

    Each pair has a small MLP, and either half of the episodes is predicted from the other. Unlike
    in a matching, one learned parameter may serve several true ones. With none, the R2 is 0.
    """
    if not learned.size:
        return np.zeros(true.shape[1])
    targets = standardise(true).repeat(learned.shape[1], axis=1)
    inputs = np.tile(standardise(learned), true.shape[1])
    predicted, odd = np.empty_like(targets), np.arange(len(true)) % 2 == 1
    for seen in (odd, ~odd):
        predicted[~seen] = _predict(inputs[seen], targets[seen], inputs[~seen])
    return r2(targets, predicted).reshape(true.shape[1], -1).max(axis=1)


def _predict(inputs: Pairs, targets: Pairs, new: Pairs) -> Pairs:
    """Fit one layer of tanh units to each pair, all pairs at once."""
    from scipy.optimize import minimize

    def run(weights: np.ndarray, values: Pairs) -> tuple[np.ndarray, Pairs]:
        slope, shift, size = weights.reshape(3, -1, _UNITS)
        units = np.tanh(values[..., None] * slope + shift)
        return units, np.vecdot(units, size)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        units, guess = run(weights, inputs)
        error = (guess - targets)[..., None]
        inner = error * weights.reshape(3, -1, _UNITS)[2] * (1 - units**2)
        gradient = [part.mean(axis=0) for part in (inner * inputs[..., None], inner, error * units)]
        value = np.sum(error**2) / len(inputs) + _DECAY * weights @ weights
        return value / 2, np.ravel(gradient) + _DECAY * weights

    start = np.zeros((3, inputs.shape[1], _UNITS))
    start[0], start[1] = 1, np.linspace(-2, 2, _UNITS)
    options = {"maxiter": _ITERATIONS}
    best = minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options=options).x
    return run(best, new)[1]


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
