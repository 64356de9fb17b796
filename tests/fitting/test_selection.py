import numpy as np
import pytest

from elsewise.fitting.selection import overall


def test_running_away_counts_only_against_a_model_that_stays_with_the_data():
    assert overall(0.25, 16, np.array([0.3, 1.4])) == pytest.approx(2)
    assert overall(0.25, 16, np.array([8.0, 1.4])) == pytest.approx(0.5)
    assert overall(1, 0.25, np.array([8.0, 1.4])) == pytest.approx(0.5)
