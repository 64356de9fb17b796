import numpy as np
import pytest

from elsewise.sim import metrics

RECORDED = np.zeros((2, 5, 2))
SCALE = np.array([1.0, 100.0])
TRUE = RECORDED + SCALE


def test_rmse():
    assert metrics.rmse(np.array([1.0, 7.0]), np.zeros(2)) == 5


def test_a_band_includes_its_ends_and_never_covers_by_being_empty():
    low = np.array([0.0, 0.0, 0.0, np.nan])
    assert metrics.coverage(low, low + 1, np.array([0.0, 1.0, 1.1, 0.5])) == 0.5


@pytest.mark.parametrize(("share", "error"), [(1, 0), (0.75, 0.25), (0, 1), (-1, 2)])
def test_whatif_error_is_the_share_of_the_effect_missed(share, error):
    assert metrics.whatif_error(share * TRUE, TRUE, RECORDED, SCALE) == pytest.approx(error)


@pytest.mark.parametrize("right", [[1, 0], [0, 1]])
def test_variables_count_alike_whatever_their_units(right):
    assert metrics.whatif_error(TRUE * right, TRUE, RECORDED, SCALE) == pytest.approx(0.5**0.5)


def test_forced_cells_earn_nothing():
    forced = np.tile([True, False], (5, 1))
    assert metrics.whatif_error(TRUE * forced, TRUE, RECORDED, SCALE, forced) == 1


def test_whatif_error_is_undefined_without_an_effect():
    assert np.isnan(metrics.whatif_error(TRUE, RECORDED, RECORDED, SCALE))
