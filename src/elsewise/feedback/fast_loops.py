"""Finds the loops that are faster than their log."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from elsewise.core.controllers import FastLoop, InputRole
from elsewise.feedback.laws import FLAWLESS, I, Law
from elsewise.feedback.sample import Sample

_LEAST_JUMPS, _SETTLED, _IN_STEP = 4, 0.2, 0.8
# A loop can be ordered if its time constant spans this many rows.
_ROWS_NEEDED = 5
# A smooth signal's mean over a row differs from its ends' by a twelfth of its second difference.
_UNSEEN, _UNDONE = 1 / 30, -0.2


def acts_between_rows(sample: Sample, law: Law, roles: Sequence[InputRole]) -> bool:
    """Its integral then sums what the measurement did there, which the law leaves for good.

    What rounding, dither or a logger's own noise leaves is undone by the next row.
    """
    read = [k for k, role in enumerate(roles) if role == "measured"]
    if not law.integrates or any(law.delays[k] for k in read):
        return False
    left = sample.values[law.output] - law.parts(sample).sum(axis=0)
    ran = sample.free(law.output) & sample.complete([law.output, *law.inputs], 3)
    ran &= ran[sample.back(1)]
    steps = (left - left[sample.back(1)])[ran]
    steps -= np.median(steps)
    summed = law.gains[read, I] @ sample.changes[np.array(law.inputs)[read]]
    size, bends = np.median(abs(steps)), np.median(abs(summed - summed[sample.back(1)])[ran])
    steps = steps.clip(-3 * size, 3 * size)
    lasting = steps[1:] @ steps[:-1] > _UNDONE * steps @ steps
    # More than that may be a signal that nobody logged.
    return bool(lasting and size > _UNSEEN * bends and (size < bends or law.explained > FLAWLESS))


def fast_loops(
    sample: Sample, names: Sequence[str], n_states: int, lawless: Collection[int]
) -> Iterator[FastLoop]:
    """Yield those that have settled by the next row, whose laws the rows cannot show.

    A setpoint's jump is all there in a measurement a row later, and a control jumped with it.
    """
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
