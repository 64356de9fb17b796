"""How fast a model's linear part grows."""

import numpy as np

from elsewise.statespace.model import StateSpace
from elsewise.statespace.terms import Shape

_LONGEST = 8


def growth(model: StateSpace, held: int | None = None) -> float:
    """Return the largest factor from row to row, while one state may be `held`.

    Long dead times would make the matrix large, and are left out.
    """
    if not model.latent:
        return 0.0
    size, lags = len(model.latent), min(model.reach, _LONGEST)
    weights = np.zeros((size, lags + 1, size))
    for own, weight in model.weights.items():
        if len(own.bases) == 1 and own.effect != held:
            signal, lag, shape, *_ = own.bases[0]
            if shape == Shape.LINE and signal in model.place and lag <= lags:
                weights[model.place[own.effect], lag, model.place[signal]] += weight
    companion = np.eye(size * lags, k=-size)
    companion[:size] = np.linalg.solve(
        np.eye(size) - weights[:, 0], weights[:, 1:].reshape(size, -1)
    )
    return float(np.abs(np.linalg.eigvals(companion)).max(initial=0))
