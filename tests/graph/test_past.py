"""The shared Gram matrix gives what plain least squares does."""

from unittest import mock

import numpy as np
import polars as pl
import pytest

import elsewise
from elsewise.core.channels import Scaling, Series
from elsewise.graph.features import LaggedColumns
from elsewise.graph.past import LinearPast
from tests.systems import chain, edges


@pytest.mark.parametrize("order", [1, 3])
def test_residuals_are_those_of_least_squares_across_ends_and_holes(order):
    hole = pl.when(pl.int_range(pl.len()) % 97 != 50).then("a")
    episodes = elsewise.read(chain(rows=120).with_columns(a=hole), controls="u,v")
    series = Series.of(episodes, Scaling.of(episodes))
    rows, features = series.rows_after(4), LaggedColumns(series, 4, 10**6)
    lagged = [series.channels[rows - lag] for lag in range(1, order + 1)]
    design, present = np.hstack([np.ones((len(rows), 1)), *lagged]), series.responses(rows)
    expected = present - design @ np.linalg.lstsq(design, present)[0]

    responses = np.zeros((3, features.length))
    responses[:, features.places] = present.T
    with (
        mock.patch("elsewise.graph.features._BLOCK", 1),
        mock.patch("elsewise.graph.past._LEAST_BLOCK", 100),
    ):
        left = LinearPast(features, 3).unexplained(features.centre(responses), [order] * 3)
    np.testing.assert_allclose(left[:, features.places].T, expected, atol=1e-7)


def test_batches_of_states_change_nothing_and_thinning_keeps_the_edges():
    def fit():
        return elsewise.fit(chain(rows=1000), controls="u,v", graph_only=True)

    whole = fit()
    with mock.patch("elsewise.graph.forms._BATCH", 1):
        scores = fit().graph(all=True)["score"]
    np.testing.assert_allclose(scores, whole.graph(all=True)["score"], atol=1e-4)
    with mock.patch("elsewise.graph.discovery._MOST_ROWS", 1500):
        assert edges(fit()) == edges(whole)
