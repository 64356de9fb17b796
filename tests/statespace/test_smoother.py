"""The smoother and its derivatives, against dense algebra and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from elsewise.statespace.exact import Exact
from elsewise.statespace.information import expand, moved, scores
from elsewise.statespace.log import Log
from elsewise.statespace.model import Link, StateSpace
from elsewise.statespace.newton import maximise
from elsewise.statespace.sampling import searched_rows
from elsewise.statespace.smoother import Signals, Smoothing
from elsewise.statespace.terms import Regressor
from elsewise.statespace.tridiagonal import Cholesky

line = Regressor.line
MODEL = StateSpace(
    3,
    (0, 1),
    (),
    {line(0, 0, 1): 0.8, line(0, 2, 1): 0.5, line(1, 1, 1): 0.6, line(1, 0, 2): -0.4},
    {},
    np.array([0.2, 0.1]),
    np.array([0.3, 0.05]),
    np.zeros(0),
    2,
)


def smoothed(readings, model=MODEL):
    rows = np.arange(len(readings))
    log = Log(readings, rows / len(rows), rows, np.zeros(readings.shape, bool), np.zeros(3, bool))
    return Smoothing(model, Signals.guessed(log))


def gappy(seed, rows=30):
    rng = np.random.default_rng(seed)
    readings = rng.standard_normal((rows, 3))
    readings[2:, :2][rng.random((rows - 2, 2)) < 0.3] = np.nan
    return readings


@given(st.integers(1, 40), st.integers(1, 4), st.integers(0, 99))
def test_a_block_tridiagonal_matrix_is_solved_and_inverted(count, size, seed):
    rng, place = np.random.default_rng(seed), np.arange(count * size) // size
    root = rng.standard_normal((len(place),) * 2) * np.isin(place[:, None] - place, (0, 1))
    dense = root @ root.T + np.eye(len(place))
    blocks, every = dense.reshape(count, size, count, size), np.arange(count)
    below = blocks[every, :, every - 1] * (every > 0)[:, None, None]
    found, vector = Cholesky(blocks[every, :, every], below), rng.standard_normal((count, size, 1))
    inverse = np.linalg.inv(dense)
    assert found.log_determinant == pytest.approx(np.linalg.slogdet(dense)[1])
    np.testing.assert_allclose(found.solve(vector).ravel(), inverse @ vector.ravel(), atol=1e-9)
    expected = inverse.reshape(blocks.shape)[every, :, every]
    np.testing.assert_allclose(found.inverse()[0], expected, atol=1e-9)


@settings(max_examples=10)
@given(st.integers(0, 99))
def test_the_posterior_and_the_likelihood_are_those_of_one_large_gaussian(seed):
    readings = gappy(seed)
    rows, later = len(readings), np.arange(2, len(readings))
    moves, pushes = np.zeros((rows, 2, rows, 2)), np.zeros((rows, 2))
    moves[later, 0, later - 1, 0], moves[later, 1, later - 1, 1] = 0.8, 0.6
    moves[later, 1, later - 2, 0] = -0.4
    pushes[:2], pushes[2:, 0] = readings[:2, :2], 0.5 * readings[1:-1, 2]
    spread = np.linalg.inv(np.eye(2 * rows) - moves.reshape(2 * rows, -1))
    prior = spread * np.r_[[100] * 4, np.tile(MODEL.process, rows - 2)] @ spread.T
    mean, seen = spread @ pushes.ravel(), np.isfinite(readings[:, :2]).ravel()
    total = (prior + np.diag(np.tile(MODEL.sensor, rows)))[np.ix_(seen, seen)]
    gain, off = prior[:, seen] @ np.linalg.inv(total), (readings[:, :2].ravel() - mean)[seen]

    found = smoothed(readings)
    np.testing.assert_allclose(found.mean.ravel(), mean + gain @ off, atol=1e-8)
    np.testing.assert_allclose(found.spread.ravel(), np.diag(prior - gain @ prior[seen]), atol=1e-8)
    density = stats.multivariate_normal(cov=total).logpdf(off)
    assert found.deviance == pytest.approx(-2 * density - seen.sum() * np.log(2 * np.pi))


def test_the_scores_are_the_slopes_of_the_likelihood():
    quadratic = expand(smoothed(readings := gappy(0, 200)))
    for parameter, score in zip(quadratic.parameters, quadratic.score, strict=True):
        up, down = (smoothed(readings, moved(MODEL, {parameter: x})) for x in (1e-5, -1e-5))
        assert (down.deviance - up.deviance) / 4e-5 == pytest.approx(score, rel=1e-3)


def test_a_search_of_a_long_log_reads_where_a_quiet_variable_moves():
    values = np.zeros((200_000, 2))
    values[:, 0], values[123_456:123_500, 1] = np.random.default_rng(0).normal(size=200_000), 1
    rows = searched_rows(values, np.arange(200_000), 1)
    assert len(rows) < 12_000 and 123_456 in rows and np.ptp(rows) > 150_000


def test_a_sensor_that_is_held_exact_does_not_stop_the_weights_from_moving():
    readings = np.random.default_rng(0).standard_normal((4000, 3))
    white = StateSpace(
        3, (0,), (), {line(0, 0, 1): -0.15}, {}, np.ones(1), np.ones(1), np.zeros(0), 1, ceiling=0
    )
    found = maximise(smoothed(readings, white.with_variances(white.process, white.sensor)))
    assert abs(found.model.weights[line(0, 0, 1)]) < 0.04


@pytest.mark.parametrize("links", [{}, {Link(1, 0): 0.3}])
def test_behind_exact_sensors_regressions_give_the_same_scores(links):
    model = replace(MODEL, links=links, ceiling=0.0).with_variances(np.ones(2), MODEL.sensor)
    full = smoothed(np.random.default_rng(0).uniform(-1, 1, (200, 3)), model)
    np.testing.assert_allclose(scores(Exact.of(model, full.log)), scores(full), atol=1e-2)
    assert Exact.of(MODEL, full.log) is None


def test_an_all_but_exact_equation_is_still_smoothed():
    stiff = replace(MODEL, process=np.array([1e-22, 1e-22]))
    assert np.isfinite(smoothed(gappy(0, 200), stiff).mean).all()


def test_a_first_state_without_a_reading_stays_near_its_column_from_pass_to_pass():
    readings = gappy(0)
    readings[:2, 0], readings[2, 1] = np.nan, 5
    weights = MODEL.weights | {line(1, 0, 2): 0.01}
    model = replace(MODEL, weights=weights, process=np.array([0.2, 1e-4]), sensor=np.full(2, 1e-2))
    first = smoothed(readings, model)
    np.testing.assert_allclose(Smoothing(model, first.signals).mean, first.mean, atol=1e-3)
    assert abs(first.mean[0, 0]) < 5
