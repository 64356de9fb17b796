"""Keeps sensor noise out of the changes that parameters are read from.

A change from row to row holds that noise twice, and can drown a law that a few rows together show
well. One filter on all variables leaves a linear law as it is (Ljung, System Identification, 14.4),
and a curved one nearly so.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from elsewise.core.channels import Series

_WINDOW, _DELAY = 5, 2
# Sensor noise alone gives neighbouring errors a correlation of -0.5.
_NOISY = -0.2


def is_noisy(errors: Float[np.ndarray, "row state"]) -> bool:
    """Whether the next row takes back a row's error, in a third of the states.

    In the others, a curved law may hide that. Signs are compared, so that impacts count little.
    """
    signs = np.sign(errors - np.median(errors, axis=0))
    correlations = np.sin(np.pi / 2 * np.mean(signs[1:] * signs[:-1], axis=0))
    return bool(np.quantile(correlations, 1 / 3) < _NOISY)


def prefiltered(series: Series) -> Series:
    """Give each row a parabola's value two rows before it. No later row is read."""
    values, scales = series.values, series.scaling.variables
    smooth = np.roll(values, _DELAY, axis=0)
    numbers = np.flatnonzero([not own.categories for own in scales])
    for length in range(_DELAY + 1, _WINDOW + 1):
        rows, ages = np.flatnonzero(series.run_lengths.clip(max=_WINDOW) == length), range(length)
        weights = np.linalg.pinv(np.vander(np.subtract(ages, _DELAY), 3))[-1]
        parts = (weights[age] * values[np.ix_(rows - age, numbers)] for age in ages)
        smooth[np.ix_(rows, numbers)] = sum(parts)
    return replace(series, values=smooth, run_lengths=(series.run_lengths - _DELAY).clip(0))
