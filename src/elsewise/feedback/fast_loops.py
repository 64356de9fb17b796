"""Finds the loops that have settled by the next row, whose laws the rows cannot show."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from elsewise.core.controllers import FastLoop
from elsewise.feedback.sample import Sample

_LEAST_JUMPS, _SETTLED, _IN_STEP = 4, 0.2, 0.8
# A loop can be ordered if its time constant spans this many rows.
_ROWS_NEEDED = 5


def fast_loops(
    sample: Sample, names: Sequence[str], n_states: int, lawless: Collection[int]
) -> Iterator[FastLoop]:
    """A setpoint's jump is all there in a measurement a row later, and a control jumped with it."""
    moving = [own for own in lawless if not sample.stepped(own)]
    for setpoint in (own for own in range(len(names)) if moving and sample.stepped(own)):
        rows = np.flatnonzero((sample.changes[setpoint, :-1] != 0) & (sample.age[1:] > 1))
        if len(rows) < _LEAST_JUMPS:
            continue
        moves = (sample.values[:, rows + 1] - sample.values[:, rows - 1]) * sample.scale[:, None]
        sizes = np.linalg.norm(moves, axis=1) + 1e-300
        left = np.linalg.norm(moves - moves[setpoint], axis=1) / sizes[setpoint]
        alike = abs(moves @ moves[setpoint]) / sizes / sizes[setpoint]
        followers = [k for k in range(n_states) if left[k] < _SETTLED and not sample.stepped(k)]
        if followers and alike[output := max(moving, key=alike.__getitem__)] > _IN_STEP:
            measured = min(followers, key=left.__getitem__)
            faster = int(np.ceil(-_ROWS_NEEDED * np.log(max(left[measured], 1e-3))))
            yield FastLoop(
                output=names[output],
                measured=names[measured],
                setpoint=names[setpoint],
                faster=faster,
            )
