"""Local graphs: the edges that are open as one row moves the next."""

import numpy as np
import polars as pl
import torch

from elsewise.core.channels import Series
from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, counted
from elsewise.core.limits import MAX_CELLS
from elsewise.core.system import System
from elsewise.training.devices import one_thread

_BATCH = 2000


def local_edges(system: System, episodes: Episodes, step: int | None = None) -> pl.DataFrame:
    """List the open edges of one step of each episode, or of every step."""
    dynamics, used, n_states = system.causal, system.graph.used, system.scaling.n_states
    posterior = system.infer(episodes)
    series = posterior.states(Series.of(episodes, system.scaling))
    rows = _rows(episodes, series.run_lengths, step, dynamics.warmup)
    if len(rows) * used.sum() > MAX_CELLS // 2:
        raise ElsewiseError(
            f"The answer could have over {MAX_CELLS // 2:,} rows. Pick an `episode` or a `step`."
        )
    found = []
    goes_on = np.append(series.run_lengths[1:] > 1, False)
    with one_thread():
        for batch in np.split(rows, range(_BATCH, len(rows), _BATCH)):
            ages = np.minimum(
                np.arange(dynamics.history)[::-1], series.run_lengths[batch, None] - 1
            )
            history = torch.as_tensor(series.values[batch[:, None] - ages])
            control = torch.as_tensor(series.values[batch + goes_on[batch], n_states:])
            hidden = next(posterior.smoothed(batch, 1))[:, 0]
            carry, state = dynamics.start(history), history[:, -1, :n_states]
            added = dynamics.influence(carry, state, control, hidden).numpy()
            # Mechanisms have no gates, so whatever they read is open.
            row, cause, effect = np.nonzero(
                added if system.hidden else np.broadcast_to(used, added.shape)
            )
            found.append((batch[row], cause, effect, np.abs(added[row, cause, effect])))
    row, cause, effect, strength = map(np.concatenate, zip(*found, strict=True))
    episode = episodes.episode_of(row)
    names = pl.Series(system.causes)
    return pl.DataFrame(
        {
            "episode": pl.Series(episodes.ids, dtype=pl.String).gather(episode),
            "step": row - episodes.bounds[episode],
            "cause": names.gather(cause),
            "effect": names.gather(effect),
            "strength": strength.round(12),
        }
    )


def _rows(episodes: Episodes, run_lengths: np.ndarray, step: int | None, warmup: int) -> np.ndarray:
    rows = np.arange(len(episodes.values))
    if step is not None:
        last = int(np.diff(episodes.bounds).max()) - 1
        if not isinstance(step, int | np.integer) or not 0 <= step <= last:
            raise ElsewiseError(f"`step` must be a row number from 0 to {last}, not {step!r}.")
        rows = rows[rows - episodes.bounds[episodes.episode_of(rows)] == step]
    rows = rows[run_lengths[rows] >= warmup]
    if not len(rows):
        raise ElsewiseError(
            f"A local graph needs {counted(warmup, 'complete row')} in a row, ending at its step. "
            f"Pick a `step` of {warmup - 1} or more that follows no empty cell or pause."
        )
    return rows
