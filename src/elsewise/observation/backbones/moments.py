"""Pooling that keeps places: the area, centre, spread and skew of each kind of thing in a frame."""

from functools import cache

import numpy as np
from jaxtyping import Float32

from elsewise.observation.backbones.spec import Rows

# A kind that covers less of the picture than this leans to the centre of all that moves.
_TRACE = 6e-4


@cache
def patterns(size: tuple[int, int]) -> Float32[np.ndarray, "cell pattern"]:
    axes = [(np.arange(side) + 0.5) / side for side in size]
    down, across = (axis.ravel() for axis in np.meshgrid(*axes, indexing="ij"))
    x, y = 2 * across - 1, 2 * down - 1
    waves = [np.cos(np.pi * k * across) * np.cos(np.pi * (3 - k) * down) for k in range(4)]
    found = [x**0, x, y, x * x, x * y, y * y, *(0.3 * wave for wave in waves)]
    return (np.stack(found, axis=1) / len(x)).astype(np.float32)


def moments(sums: Float32[np.ndarray, "frame kind pattern"]) -> Rows:
    """`sums` are of the `patterns`, over the cells of each kind."""
    whole = sums.sum(axis=1, keepdims=True)
    area = sums[..., 0] + _TRACE
    means = (sums + _TRACE * whole / (whole[..., :1] + 1e-9)) / area[..., None]
    x, y, xx, xy, yy = np.moveaxis(means[..., 1:6], -1, 0)
    xx, xy, yy = xx - x * x, xy - x * y, yy - y * y
    size = np.sqrt(xx + yy + 1e-3)
    shape = np.stack([2 * np.sqrt(area), x, y, xx / size, 2 * xy / size, yy / size], axis=-1)
    return np.concatenate([shape, means[..., 6:]], axis=-1).reshape(len(sums), -1)
