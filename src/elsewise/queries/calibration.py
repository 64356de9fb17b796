"""Builds the noise model, and sizes forecast bands on held-out rows."""

import numpy as np
import torch
from jaxtyping import Float

from elsewise.core.dynamics import Dynamics
from elsewise.dynamics.rollout import recorded_noise
from elsewise.inference.variational.estimator import Posterior
from elsewise.queries.forecast import BATCH_CELLS, NoiseModel, Spread, sample_runs
from elsewise.queries.hidden_changes import NOTHING, as_recorded, unchanged
from elsewise.training.windows import Windows

_STRETCH, _MOST_STRETCHES = 16, 512
_WINDOWS, _SAMPLES = 120, 63
# A band moves halfway to what this many independent held-out windows suggest.
_HALF_TRUST = 3


def noise_stretches(
    dynamics: Dynamics, windows: Windows, inference: Posterior | None = None
) -> Float[np.ndarray, "stretch step state"]:
    """Return stretches of the noise that the recordings had."""
    length = min(_STRETCH, windows.longest())
    starts, n_states = windows.starts(length, _MOST_STRETCHES), windows.series.scaling.n_states
    hidden = as_recorded(inference, starts, length)
    noise = recorded_noise(dynamics, *windows.cut(starts, length), n_states, hidden).numpy()
    # The sample's own mean would push every forecast the same way.
    return noise - noise.mean(axis=(0, 1))


def window_spread(
    dynamics: Dynamics,
    stretches: np.ndarray,
    windows: Windows,
    horizon: int,
    inference: Posterior | None = None,
) -> tuple[Spread, Float[np.ndarray, "window one_and_step state"]]:
    """Forecast evenly spaced windows. Also return the last given row and what followed it."""
    n_states = stretches.shape[2]
    starts = windows.starts(horizon, _WINDOWS)
    history, future = windows.cut(starts, horizon)
    size = max(1, BATCH_CELLS // (n_states * _SAMPLES))
    parts = []
    for seed, first in enumerate(range(0, len(starts), size)):
        batch, unseen = slice(first, first + size), NOTHING
        if inference is not None:
            unseen = unchanged(inference.predicted(starts[batch] - 1, _SAMPLES + 1))
        controls = future[batch, :, n_states:]
        parts.append(
            sample_runs(dynamics, stretches, history[batch], controls, None, _SAMPLES, seed, unseen)
        )
    actual = torch.cat([history[:, -1:], future], dim=1)[..., :n_states]
    return Spread(*map(torch.cat, zip(*parts, strict=True))), actual.numpy()


def calibrate(
    stretches: np.ndarray, spread: Spread, actual: np.ndarray, held_out_rows: int
) -> NoiseModel:
    """Choose each state's centre, and widen its band until it holds 90% of held-out values."""
    actual = actual[:, 1:]
    errors = [np.mean((run.numpy() - actual) ** 2, axis=(0, 1)) for run in spread[:2]]
    averaged = errors[1] < errors[0]
    widening = np.ones(actual.shape[1:])
    centre, low, high = spread.band(NoiseModel(stretches, widening, averaged))
    needed = np.abs(actual - centre) / (
        np.where(actual > centre, high - centre, centre - low) + 1e-12
    )
    for step in range(len(widening)):
        nearby = needed[:, step * 2 // 3 : step * 3 // 2 + 1]
        independent = min(len(actual), held_out_rows / (step + 1))
        # Few windows, which also chose the model, understate how wrong new ones can be.
        level = 0.9 + 0.3 / (independent + 6)
        factor = np.quantile(nearby, level, axis=(0, 1)).clip(0.02, 20)
        widening[step] = factor ** (independent / (independent + _HALF_TRUST))
    return NoiseModel(stretches, widening, averaged)
