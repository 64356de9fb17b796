"""The MCC of the paper on disentangling dynamical systems, which allows any smooth distortion."""

import numpy as np
from jaxtyping import Float

from elsewise.sim.metrics.blocks import r2
from elsewise.sim.metrics.states import standardise

Parameters = Float[np.ndarray, "episode parameter"]
Pairs = Float[np.ndarray, "episode pair"]

_UNITS, _ITERATIONS = 8, 150
_DECAY = 1e-4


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
    return run(minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options=options).x, new)[
        1
    ]
