"""Whether a model's surprises hold anything that a more flexible one could learn."""

import numpy as np

from elsewise.graph.evidence import log_tail
from elsewise.graph.regression import orthonormal
from elsewise.statespace.screening import EquationScreen

_FEATURES, _LAGS = 32, 3
_SIGNIFICANT, _LEAST_SHARE = np.log(1e-4), 0.02


def something_left(equation: EquationScreen) -> bool:
    """Regress the surprises on random features of the inputs, and their sizes on all causes'."""
    earlier, rng, rows = equation.screen.earlier, np.random.default_rng(0), equation.on.sum()
    read = [b._replace(lag=b.lag + more) for b in equation.inputs for more in range(_LAGS)]
    causes = [
        b
        for k in equation.vocabulary.sources(equation.state)
        for b in equation.vocabulary.channels(k, 1)
    ]
    if not (read and causes):
        return False
    inputs = np.array([earlier.basis(basis)[0] for basis in read])
    # Smooth signals hide what matters in small differences between their lags.
    mixed = np.vstack(
        [
            inputs[::_LAGS],
            orthonormal(inputs - inputs.mean(axis=1, keepdims=True)) * len(inputs.T) ** 0.5,
        ]
    )
    weights = rng.standard_normal((_FEATURES, len(mixed))) * (
        rng.random((_FEATURES, len(mixed))) < 2.5 / len(mixed)
    )
    features = equation.whitened(np.tanh(weights @ mixed + rng.standard_normal((_FEATURES, 1))))
    sizes = np.abs([earlier.basis(basis)[0][equation.on] for basis in causes])
    size = np.abs(equation.white[equation.on])
    pairs = (
        (features, equation.white),
        (sizes - sizes.mean(axis=1, keepdims=True), size - size.mean()),
    )
    for columns, surprise in pairs:
        axes = orthonormal(columns)
        share = np.sum((axes @ surprise) ** 2) / (surprise @ surprise + 1e-300)
        if (
            share > _LEAST_SHARE + len(axes) / rows
            and log_tail(share * rows, len(axes)) < _SIGNIFICANT
        ):
            return True
    return False
