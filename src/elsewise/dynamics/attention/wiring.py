"""Which tokens each head may read and write, and which heads share their weights."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from jaxtyping import Float, Int

from elsewise.dynamics.attention.base import LinearBase, Objects

# What matters between two objects is mostly where one is relative to the other.
_SUM_WEIGHT = 0.2
_FEW_STATES = 16


@dataclass(frozen=True, eq=False)
class Wiring:
    """A head applies its template's weights between `entry` and `exit`."""

    template: Int[np.ndarray, " head"]
    entry: Float[np.ndarray, "head seen input"]
    exit: Float[np.ndarray, "head free slot"]
    units: int
    strands: int


def wire(base: LinearBase, objects: Objects) -> Wiring:
    """Give each object and each pair of objects a head, and every other state a few of its own."""
    cause, free = base.cause.numpy(), base.free.numpy(force=True)
    inputs, outputs = np.eye(len(cause)), np.eye(len(free))
    grouped = [variable for group in objects for variable in group]
    others = inputs[~np.isin(cause, grouped)]
    reads = [np.vstack([inputs[cause == variable] for variable in group]) for group in objects]
    writes = [(free[:, None] == np.array(group)) * 1.0 for group in objects]

    heads = [(0, np.vstack([own, others]), to) for own, to in zip(reads, writes, strict=True)]
    for one, other in combinations(range(len(objects)), 2):
        relative = [reads[one] - reads[other], _SUM_WEIGHT * (reads[one] + reads[other])]
        heads.append((1, np.vstack([*relative, others]), np.hstack([writes[one], writes[other]])))
    alone = np.flatnonzero(~np.isin(free, grouped))
    for number, state in enumerate(np.repeat(alone, 3 if len(alone) <= _FEW_STATES else 2)):
        heads.append((number + 2 * bool(objects), inputs, outputs[:, [state]]))

    template, entries, exits = zip(*heads, strict=True)
    return Wiring(
        np.array(template),
        _stacked(entries, axis=0),
        _stacked(exits, axis=1),
        *((32, 12) if objects else (24, 3)),
    )


def _stacked(matrices: tuple[np.ndarray, ...], axis: int) -> np.ndarray:
    """Pad with zeros along `axis`, and stack."""
    most = max(matrix.shape[axis] for matrix in matrices)
    return np.stack(
        [np.pad(m, [(0, (most - m.shape[k]) * (k == axis)) for k in (0, 1)]) for m in matrices]
    )
