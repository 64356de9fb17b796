"""Finds the signal at whose thresholds an on/off column switches."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from elsewise.feedback.laws import Law
from elsewise.feedback.sample import Sample

_LEAST_SWITCHINGS, _MISSED = 8, 0.1


def fit_relay(
    sample: Sample, output: int, measured: Sequence[int], setpoints: Sequence[int]
) -> Law | None:
    """Return the law, if it is wrong in at most a tenth as many rows as it switches in."""
    on, switched = sample.values[output] > 0, sample.changes[output] != 0
    # A flag that is raised once in each run regulates nothing.
    least = max(_LEAST_SWITCHINGS / 2, np.sum(sample.age == 0))
    if min(np.sum(switched & on), np.sum(switched & ~on)) < least:
        return None
    was_on, count = on ^ switched, switched.sum()
    best, fewest = None, _MISSED * count
    for state, setpoint, delay in product(measured, [None, *setpoints], (0, 1)):
        inputs = [state] if setpoint is None else [state, setpoint]
        weights = sample.scale[inputs] * [1, -1][: len(inputs)]
        signal = weights @ sample.values[inputs][:, sample.back(delay)]
        sign = np.sign(np.median(signal[switched & on]) - np.median(signal[switched & ~on]))
        signal, rows = sign * signal, sample.seen[[output, *inputs]].all(axis=0) & (sample.age > 0)
        up = np.quantile(signal[switched & on], 0.02, method="lower")
        down = np.quantile(signal[switched & ~on], 0.98, method="higher")
        wrong = np.sum(rows & (on != np.where(was_on, signal > down, signal >= up)))
        if sign and wrong < fewest and rows[switched].mean() > 0.5:
            gains, pairs = np.outer(sign * weights, [1, 0, 0]), [(inputs[-1], state)]
            fewest, best = (
                wrong,
                Law(
                    output,
                    inputs,
                    [delay] * len(inputs),
                    gains,
                    np.full(len(inputs), 2 * count * np.log(len(on) / count)),
                    offset=float(-(up + down) / 2),
                    explained=float(1 - wrong / count / 5),
                    pairs=pairs[: len(inputs) - 1],
                    hysteresis=float(max(up - down, 0) / 2),
                ),
            )
    return best
