"""Conditional Granger causality: an F-test on each cause's lags in a ridge autoregression."""

import numpy as np

from benchmarks.problems import GRAPH_LAGS, SIGNIFICANCE, GraphEstimate, Recording

RIDGE = 1.0


def granger(recording: Recording, seed: int) -> list[GraphEstimate]:
    """Return the graph without, then with, the Benjamini-Hochberg correction."""
    from scipy import stats

    windows = recording.standardised().windows(GRAPH_LAGS + 1)
    windows -= windows.mean(axis=0)
    variables = len(recording.variables)
    past, present = (
        windows[:, :-1].reshape(len(windows), -1),
        windows[:, -1, : len(recording.states)],
    )
    inverse = np.linalg.inv(past.T @ past + RIDGE * np.eye(past.shape[1]))
    weights = inverse @ past.T @ present
    freedom = len(past) - past.shape[1] - 1
    noise = ((present - past @ weights) ** 2).sum(axis=0) / freedom
    statistic = np.empty((variables, present.shape[1]))
    for cause in range(variables):
        lags = slice(cause, None, variables)
        explained = weights[lags] * np.linalg.solve(inverse[lags, lags], weights[lags])
        statistic[cause] = explained.sum(axis=0) / (GRAPH_LAGS * noise)
    p_values = stats.f.sf(statistic, GRAPH_LAGS, freedom)
    cross = np.not_equal(*np.indices(statistic.shape))
    corrected = p_values.copy()
    corrected[cross] = stats.false_discovery_control(p_values[cross])
    return [GraphEstimate(statistic, p <= SIGNIFICANCE) for p in (p_values, corrected)]
