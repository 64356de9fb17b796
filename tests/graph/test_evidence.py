import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from elsewise.graph.evidence import deviate, discoveries, log_tail, p_value


@given(st.lists(st.floats(0, 1), min_size=1, max_size=40))
def test_selection_agrees_with_scipy(p_values):
    adjusted = stats.false_discovery_control(p_values)
    clear = np.abs(adjusted - 0.0513) > 1e-9
    assert (discoveries(np.array(p_values), 0.0513) == (adjusted <= 0.0513))[clear].all()


def test_deviates_are_exact_and_never_saturate():
    sizes = np.array([0.5, 2, 8, 30, 100, 3000])
    np.testing.assert_allclose(deviate(log_tail(sizes**2, 1)), sizes, rtol=1e-4)


def test_several_tries_are_paid_for():
    np.testing.assert_allclose(p_value(deviate(np.log(0.01), 5)), 1 - 0.99**5)
