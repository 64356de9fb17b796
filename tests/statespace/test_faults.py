"""What a column and its row show of bad readings, before any model."""

import numpy as np
import pytest
from scipy import signal

from elsewise.statespace.faults import Fault, Habits

ROWS = np.arange(1000)


def smooth_columns(seed):
    return (
        5 + signal.lfilter([0.3], [1, -0.95], np.random.default_rng(seed).normal(size=(3, 1000))).T
    )


def faults(values):
    return Habits.of(values, ROWS, 2).faults(values, ROWS, 2)


@pytest.mark.parametrize("place", [0, 4, 9])
def test_a_spike_anywhere_in_a_held_value_is_one(place):
    values = smooth_columns(place)
    values[:, 0] = values[ROWS // 10 * 10, 0]
    values[500 + place, 0] += 5
    found = faults(values)[:, 0]
    assert np.flatnonzero(found == Fault.SPIKE).tolist() == [500 + place]
    assert (found[(ROWS % 10 > 1) & (500 + place != ROWS)] == Fault.HELD).all()


@pytest.mark.parametrize("seed", range(8))
def test_empty_cells_do_not_hide_a_dropout(seed):
    values = smooth_columns(seed)
    values[400:415] = 0
    values[np.random.default_rng(seed).random(values.shape) < 0.25] = np.nan
    np.testing.assert_array_equal(faults(values) == Fault.DROPOUT, values == 0)
