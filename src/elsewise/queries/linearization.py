"""The smallest linear system that answers small changes as the model does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from elsewise.core.system import System
from elsewise.queries.plant import Plant
from elsewise.training.devices import one_thread

# In standard deviations. Networks run in single precision, which a finer one would show.
_NUDGE, _ROUNDING = 1e-3, 1e-8


def linearize(system: System, plant: Plant, inputs: Sequence[str]) -> Any:
    """Return a discrete `control.StateSpace` of deviations, in the user's units."""
    import control

    names, scale, n = system.layout.variables, system.scaling.scale, plant.n_states
    places, vector = [names.index(name) for name in inputs], plant.start(plant.point[None])[0]
    with one_thread():
        zeros = torch.zeros_like(plant.point[:n])
        slopes = plant.linearised(vector, plant.point[n:], zeros, zeros[:0], _NUDGE)[1]
    a, b, kicks = np.hsplit(slopes, [len(vector), len(vector) + len(names) - n])
    b, c = b[:, np.array(places, int) - n], np.eye(len(vector))[plant.latest[:n]]
    # The action is then the next row's, so that row is the one to show.
    c, d = (c @ a, c @ b) if plant.feedthrough else (c, np.zeros((n, len(places))))
    # The clock and unlogged loads drop out, since neither a control nor a state moves them.
    moved = _spanned(a, np.hstack([b, kicks]))
    a, b, c = moved.T @ a @ moved, moved.T @ b, c @ moved
    seen = _spanned(a.T, c.T)
    a, b, c = seen.T @ a @ seen, seen.T @ b / scale[places], scale[:n, None] * c @ seen
    d, states = scale[:n, None] * d / scale[places], None
    if c.shape[0] == c.shape[1] and np.linalg.cond(c / scale[:n, None]) < _ROUNDING**-0.5:
        a, b, c, states = c @ a @ np.linalg.inv(c), c @ b, np.eye(n), _labels(names[:n])
    labels = {"inputs": _labels(inputs), "outputs": _labels(names[:n]), "states": states}
    return control.StateSpace(
        a, b, c, d, system.layout.period or 1, **{k: own for k, own in labels.items() if own}
    )


def _spanned(
    matrix: Float[np.ndarray, "vector vector"], start: Float[np.ndarray, "vector column"]
) -> Float[np.ndarray, "vector axis"]:
    """Return orthonormal axes of all that powers of the matrix make of `start`."""
    axes, fresh = start[:, :0], start
    while fresh.shape[1] and axes.shape[1] < len(matrix):
        for _ in range(2):
            fresh = fresh - axes @ (axes.T @ fresh)
        directions, sizes, _ = np.linalg.svd(fresh, full_matrices=False)
        axes = np.hstack([axes, new := directions[:, sizes > _ROUNDING]])
        fresh = matrix @ new
    return axes


def _labels(names: Sequence[str]) -> list[str]:
    """python-control keeps the dot for a system's own name."""
    return [name.replace(".", "_") for name in names]
