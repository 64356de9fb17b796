"""Measures forecasts and one-step noise on windows of recordings."""

import numpy as np
import torch
from jaxtyping import Float

from elsewise.core.assessment import Assessment, StateFit
from elsewise.core.channels import Series
from elsewise.core.dynamics import Dynamics
from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError
from elsewise.core.estimator import Posterior
from elsewise.core.graph import Graph
from elsewise.core.split import Mask
from elsewise.core.system import System
from elsewise.dynamics.rollout import recorded_noise, rollout
from elsewise.graph.evidence import log_tail, winsorise
from elsewise.graph.regression import orthonormal
from elsewise.queries.forecast import BATCH_CELLS, Spread, sample_runs
from elsewise.queries.hidden_changes import as_recorded, unchanged
from elsewise.queries.reactions import Reactions, Sampled
from elsewise.training.devices import one_thread
from elsewise.training.windows import Windows

STRETCH, _MOST_STRETCHES = 16, 1000
_WINDOWS, _SAMPLES = 120, 63
_GROUPS, _LOOK_BACK = 10, 1000
_LEAST_ROWS, _LONG_WINDOWS = 10, 12
# Noise under this many standard deviations is rounding.
_ROUNDING = 1e-4


def assess_recordings(
    system: System, episodes: Episodes, within: Mask, max_lag: int, horizon: int
) -> Assessment:
    """Assess a calibrated system on the rows `within`, where they follow `max_lag` others."""
    posterior = system.infer(episodes)
    windows = Windows.of(posterior.states(Series.of(episodes, system.scaling)), max_lag, within)
    if len(windows.rows) < _LEAST_ROWS:
        raise ElsewiseError(
            f"A check needs at least {_LEAST_ROWS} rows that each follow {max_lag} "
            f"complete ones, and these recordings have {len(windows.rows)}. Give longer episodes."
        )
    with one_thread():
        noise = system.noise
        spread, actual = window_spread(
            system.dynamics, posterior, noise.stretches, windows, min(horizon, windows.longest())
        )
        return assess(system, posterior, windows, spread.band(noise), actual)


def window_spread(
    dynamics: Dynamics,
    posterior: Posterior,
    stretches: np.ndarray,
    windows: Windows,
    horizon: int,
    count: int | None = None,
) -> tuple[Spread, Float[np.ndarray, "window one_and_step state"]]:
    """Forecast evenly spaced windows. Also return the last given row and what followed it."""
    n_states = stretches.shape[2]
    starts = windows.starts(horizon, count or _WINDOWS)
    history, future = windows.cut(starts, horizon)
    size = max(1, BATCH_CELLS // (n_states * _SAMPLES))
    parts = []
    for seed, first in enumerate(range(0, len(starts), size)):
        batch = slice(first, first + size)
        hidden = unchanged(posterior.predicted(starts[batch] - 1, _SAMPLES + 1))
        controls = future[batch, :, n_states:]
        filtered = posterior.history(starts[batch] - 1, history[batch], checked=True)
        given = hidden, None, _SAMPLES, seed, posterior.sensor_noise
        parts.append(sample_runs(dynamics, stretches, filtered, controls, *given))
    readings = windows.series
    if readings.episodes is not None:
        readings = posterior.readings(Series.of(readings.episodes, readings.scaling))
    actual = readings.values[starts[:, None] + np.arange(-1, horizon), :n_states]
    for window, start in enumerate(starts.tolist() if np.isnan(actual[:, 0]).any() else ()):
        # What is repeated, to compare with, is the latest reading that there is.
        earlier = readings.values[
            start - min(windows.series.run_lengths[start] - 1, _LOOK_BACK) : start
        ][::-1, :n_states]
        actual[window, 0] = earlier[np.isfinite(earlier).argmax(axis=0), np.arange(n_states)]
    return Spread(*map(torch.cat, zip(*parts, strict=True))), actual


def free_run_errors(
    system: System, episodes: Episodes, windows: Windows, horizon: int, closed: bool = False
) -> Float[np.ndarray, " state"]:
    """Return the RMS errors of a few runs without noise. They show a model that drifts away.

    If `closed`, the controllers act, so that no run reads its states off their outputs. Each run
    then has other plausible weights: a fit that is unsure of them is of less use.
    """
    starts, n_states = windows.starts(horizon, _LONG_WINDOWS), system.scaling.n_states
    (history, future), posterior = windows.cut(starts, horizon), system.infer(episodes)
    react = variant = None
    if closed:
        react = Sampled(Reactions.unchanged(system, episodes), starts - 1, 1, None)
        variant = torch.arange(len(starts)) % system.dynamics.variants
    history, controls = posterior.history(starts - 1, history)[:, 0], future[..., n_states:]
    run = rollout(system.dynamics, history, controls, react=react, variant=variant)
    return mean_of_known((run.states - future[..., :n_states]).numpy() ** 2) ** 0.5


def mean_of_known(values: Float[np.ndarray, "window step state"]) -> Float[np.ndarray, " state"]:
    return np.nansum(values, axis=(0, 1)) / np.isfinite(values).sum(axis=(0, 1)).clip(1)


def assess(
    system: System,
    posterior: Posterior,
    windows: Windows,
    band: Float[np.ndarray, "3 window step state"],
    actual: Float[np.ndarray, "window one_and_step state"],
) -> Assessment:
    """Score forecasts against what followed, and describe the noise that the windows needed."""
    scaling, (centre, low, high) = windows.series.scaling, band
    last, actual = actual[:, :1], actual[:, 1:]
    error, baseline = (np.sqrt(mean_of_known((x - actual) ** 2)) for x in (centre, last))
    coverage = mean_of_known(
        ((low - _ROUNDING <= actual) & (actual <= high + _ROUNDING)) + 0 * actual
    )

    length = min(STRETCH, windows.longest())
    starts = windows.starts(length, min(_MOST_STRETCHES, len(windows.rows) // length))
    hidden = as_recorded(posterior, starts)
    noise = recorded_noise(system.dynamics, *windows.cut(starts, length), hidden)
    rows, once = np.unique(starts[:, None] + np.arange(length), return_index=True)
    fits = []
    for state, series in enumerate(
        posterior.process_noise(rows, noise.flatten(0, 1).numpy()[once]).T
    ):
        groups = np.array_split(np.abs(series) + _ROUNDING, min(_GROUPS, len(series)))
        sizes = np.array([group.mean() for group in groups])
        scale = scaling.variables[state].scale
        fits.append(
            StateFit(
                error=error[state] * scale,
                baseline_error=baseline[state] * scale,
                coverage=coverage[state],
                noise=sizes.mean() * scale,
                noise_error=sizes.std() / sizes.mean() / np.sqrt(len(sizes)),
                pattern=_pattern(series, _suspects(windows, system.graph, state, rows)),
            )
        )
    return Assessment(horizon=actual.shape[1], states=tuple(fits))


def _suspects(windows: Windows, graph: Graph, state: int, rows: np.ndarray) -> np.ndarray:
    """Return a constant, the parents at their lags, and if rows allow, all of the row before."""
    channels, owner = windows.series.channels, windows.series.scaling.owner
    parents = np.flatnonzero(graph.used[owner, state])
    columns = [np.ones((len(rows), 1))]
    lags = np.minimum(
        graph.lag[owner[parents], state].clip(1), windows.series.run_lengths[rows, None] - 1
    )
    columns.append(channels[rows[:, None] - lags, parents])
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
