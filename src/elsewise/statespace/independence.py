"""Axes along which episodes' parameters are independent, where their spread is not normal.

Runs that were planned take a few levels or fill a range, and a mixture of such quantities is nearer
to normal than they are (Comon, 1994).
"""

from itertools import combinations

import numpy as np
from jaxtyping import Float
from scipy.stats import gennorm

from elsewise.core.hidden import ENOUGH_EPISODES_EACH
from elsewise.statespace.factors import Factors

Values = Float[np.ndarray, "episode parameter"]
_SWEEPS, _ANGLES = 4, np.linspace(-np.pi / 4, np.pi / 4, 60, endpoint=False)
# From heavy tails to nearly uniform.
_SHAPES = np.array([1, 2, 4, 8])[:, None, None]
# In deviance. Chance gains about this much from each pair of axes that may turn.
_PAIR_PRICE = 4.0
# Where each parameter moves most weights, the count of loadings is this unsure, and says no more.
_MORE_LOADINGS = 1.25


def untangled(factors: Factors, values: Values) -> Factors:
    """Turn to independent axes, if the values clearly show them and they are about as sparse."""
    count, size = values.shape
    if size < 2 or count < ENOUGH_EPISODES_EACH * size or not values.std(axis=0).all():
        return factors
    axes, kept = _unmixing(values), factors.free[1:].any(axis=0)
    stretch = np.linalg.slogdet(axes)[1] + np.log(values.std(axis=0)).sum()
    gain = _deviances(values).sum() - _deviances(values @ axes).sum() + 2 * count * stretch
    if gain < _PAIR_PRICE * size * (size - 1) / 2:
        return factors
    table = np.vstack([factors.table[0], np.linalg.solve(axes, factors.loadings)])
    turned = Factors(factors.shown, table, factors.free | kept).pruned()
    sparse = turned.free[1:].sum() <= _MORE_LOADINGS * factors.free[1:].sum()
    pays = sparse or turned.cost - factors.cost < gain
    return turned.ordered() if pays and len(turned.loadings) else factors


def _deviances(values: Float[np.ndarray, "episode axis"]) -> Float[np.ndarray, " axis"]:
    """Return each standardised axis's, under the generalised normal that suits it best."""
    sizes = np.abs(values - values.mean(axis=0)) / values.std(axis=0)
    scale = (_SHAPES * np.mean(sizes**_SHAPES, axis=1, keepdims=True)) ** (1 / _SHAPES)
    return -2 * gennorm.logpdf(sizes, _SHAPES, scale=scale).sum(axis=1).max(axis=0)


def _unmixing(values: Values) -> Float[np.ndarray, "parameter axis"]:
    """Whiten the values, and turn them a pair at a time."""
    sizes, axes = np.linalg.eigh(np.cov(values.T))
    found = axes * sizes.clip(1e-9) ** -0.5 @ axes.T
    cos, sin = np.cos(_ANGLES), np.sin(_ANGLES)
    turns = np.array([[cos, -sin], [sin, cos]])
    for pair in [*combinations(range(len(found)), 2)] * _SWEEPS:
        tried = np.tensordot(values @ found[:, pair], turns, 1).reshape(len(values), -1)
        best = _deviances(tried).reshape(2, -1).sum(axis=0).argmin()
        found[:, pair] = found[:, pair] @ turns[..., best]
    return found
