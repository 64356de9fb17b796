import numpy as np

from elsewise.dynamics.mechanisms.stepwise import KEEP, Stepwise


def moments(columns, response):
    return Stepwise(columns.copy(), response, np.ones(len(response)))


def test_a_decoy_that_enters_first_is_dropped():
    rng = np.random.default_rng(0)
    columns = rng.standard_normal((20, 2000))
    columns[5] = columns[1] + columns[2] + 0.3 * columns[5]
    fit = moments(columns, 3 + columns[1] + columns[2] + 0.1 * rng.standard_normal(2000))
    chosen = sorted(fit.select(np.full(20, 15.0), [], 10))
    weights, intercept = fit.solve(chosen)
    assert chosen == [1, 2]
    np.testing.assert_allclose([*weights, intercept], [1, 1, 3], atol=0.01)


def test_a_kept_column_stays_once_and_copies_never_enter():
    columns = np.random.default_rng(0).standard_normal((3, 200))
    columns[2] = columns[1]
    assert moments(columns, columns[1]).select(np.array([KEEP, 5, 5]), [0], 10) == [0, 1]
