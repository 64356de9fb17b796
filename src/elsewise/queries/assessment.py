"""Measures forecasts and one-step noise on windows of recordings."""

import numpy as np
from jaxtyping import Float

from elsewise.core.assessment import Assessment, StateFit
from elsewise.core.channels import Series
from elsewise.core.dynamics import Dynamics
from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError
from elsewise.core.graph import Graph
from elsewise.dynamics.rollout import recorded_noise
from elsewise.graph.evidence import log_tail, winsorise
from elsewise.graph.regression import orthonormal
from elsewise.inference.variational.estimator import Posterior
from elsewise.queries.answering import Answerer
from elsewise.queries.calibration import window_spread
from elsewise.queries.hidden_changes import as_recorded
from elsewise.training.threads import one_thread
from elsewise.training.windows import Windows

_STRETCH, _MOST_STRETCHES = 16, 1000
_GROUPS = 10
_LEAST_ROWS = 10
# Noise under this many standard deviations is rounding.
_ROUNDING = 1e-4


def assess_recordings(
    answerer: Answerer, episodes: Episodes, horizon: int, max_lag: int
) -> Assessment:
    """Assess a fitted model on all windows of new recordings that follow `max_lag` rows."""
    dynamics, series = answerer.dynamics, Series.of(episodes, answerer.scaling)
    anywhere = np.ones(len(series.values), dtype=bool)
    windows = Windows.of(series, max_lag, anywhere)
    if len(windows.rows) < _LEAST_ROWS:
        raise ElsewiseError(
            f"A check needs at least {_LEAST_ROWS} rows that each follow {max_lag} "
            f"complete ones, and these recordings have {len(windows.rows)}. Give longer episodes."
        )
    with one_thread():
        horizon = min(horizon, windows.longest())
        noise, inference = answerer.noise, answerer.infer(episodes)
        spread, actual = window_spread(dynamics, noise.stretches, windows, horizon, inference)
        return assess(dynamics, answerer.graph, windows, spread.band(noise), actual, inference)


def assess(
    dynamics: Dynamics,
    graph: Graph,
    windows: Windows,
    band: Float[np.ndarray, "3 window step state"],
    actual: Float[np.ndarray, "window one_and_step state"],
    inference: Posterior | None = None,
) -> Assessment:
    """Score forecasts against what followed, and describe the noise that the windows needed."""
    scaling, (centre, low, high) = windows.series.scaling, band
    last, actual = actual[:, :1], actual[:, 1:]
    error, baseline = (np.sqrt(np.mean((x - actual) ** 2, axis=(0, 1))) for x in (centre, last))
    coverage = np.mean((low - _ROUNDING <= actual) & (actual <= high + _ROUNDING), axis=(0, 1))

    length = min(_STRETCH, windows.longest())
    starts = windows.starts(length, min(_MOST_STRETCHES, len(windows.rows) // length))
    hidden = as_recorded(inference, starts, length)
    noise = recorded_noise(dynamics, *windows.cut(starts, length), scaling.n_states, hidden)
    rows, once = np.unique(starts[:, None] + np.arange(length), return_index=True)
    fits = []
    for state, series in enumerate(noise.flatten(0, 1).numpy()[once].T):
        groups = np.array_split(np.abs(series) + _ROUNDING, min(_GROUPS, len(series)))
        sizes = np.array([group.mean() for group in groups])
        scale = scaling.variables[state].scale
        fits.append(
            StateFit(
                error=error[state] * scale,
                baseline_error=baseline[state] * scale,
                coverage=coverage[state],
                noise=sizes.mean() * scale,
                noise_doubt=sizes.std() / sizes.mean() / np.sqrt(len(sizes)),
                pattern=_pattern(series, _suspects(windows, graph, state, rows)),
            )
        )
    return Assessment(horizon=actual.shape[1], states=tuple(fits))


def _suspects(windows: Windows, graph: Graph, state: int, rows: np.ndarray) -> np.ndarray:
    """Return a constant, the parents at their lags, and if rows allow, all of the row before."""
    channels, owner = windows.series.channels, windows.series.scaling.owner
    parents = np.flatnonzero(graph.used[owner, state])
    columns = [np.ones((len(rows), 1))]
    columns += [channels[rows - max(1, graph.lag[owner[k], state]), k][:, None] for k in parents]
    if len(rows) > 20 * len(owner):
        columns.append(channels[rows - 1])
    return np.hstack(columns).T


def _pattern(noise: Float[np.ndarray, " sample"], suspects: np.ndarray) -> float:
    axes, noise = orthonormal(suspects), winsorise(noise) + noise.mean()
    total = noise @ noise + len(noise) * _ROUNDING**2
    explained = np.sum((axes @ noise) ** 2)
    chance = max(total - explained, 1e-300) / max(len(noise) - len(axes), 1)
    if log_tail(explained / chance, len(axes)) > np.log(1e-3):
        return 0.0
    return max(0.0, float(explained - len(axes) * chance) / total)
