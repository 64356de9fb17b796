"""Builds a system's noise model, and sizes its forecast bands on held-out rows."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from elsewise.core.assessment import Assessment
from elsewise.core.estimator import Posterior
from elsewise.core.system import NoiseModel, System
from elsewise.dynamics.rollout import recorded_noise
from elsewise.queries.assessment import STRETCH, assess, mean_of_known, window_spread
from elsewise.queries.forecast import Spread
from elsewise.queries.hidden_changes import as_recorded
from elsewise.training.windows import Split

_MOST_STRETCHES = 512
# A band moves halfway to what this many independent held-out windows suggest.
_HALF_TRUST = 3


def calibrate(
    system: System, posterior: Posterior, split: Split, horizon: int
) -> tuple[System, Assessment]:
    """Return the system with its noise model, and how it forecasts the held-out rows.

    The `posterior` is the blind system's, and the `split` is of its states.
    """
    blind, training = system.blind, split.training
    length = min(STRETCH, training.longest())
    starts = training.starts(length, _MOST_STRETCHES)
    # The best estimates of states are smoother than states are. A draw is not.
    history, future = posterior.replayed(starts - 1, *training.cut(starts, length), checked=True)
    hidden = as_recorded(posterior, starts)
    stretches = recorded_noise(blind.dynamics, history[:, -1], future[:, -1], hidden).numpy()
    # The sample's own mean would push every forecast the same way.
    stretches = stretches - stretches.mean(axis=(0, 1))
    spread, actual = window_spread(blind.dynamics, posterior, stretches, split.held_out, horizon)
    rows, band = len(split.held_out.rows), np.empty((3, *spread.mean.shape))
    switches = [bool(own.levels) for own in system.scaling.variables]
    # A band holds 90% of the windows that sized it, whatever the model. So the figures take each
    # half's band from the other half.
    halves = np.array_split(np.arange(len(actual)), min(2, len(actual)))
    for own, other in zip(halves, halves[::-1], strict=True):
        sized = _noise_model(stretches, spread.take(other), actual[other], rows / 2, switches)
        band[:, own] = spread.take(own).band(sized)
    found = assess(blind, posterior, split.held_out, band, actual)
    return replace(
        system, calibration=_noise_model(stretches, spread, actual, rows, switches)
    ), found


def _noise_model(
    stretches: np.ndarray,
    spread: Spread,
    actual: Float[np.ndarray, "window one_and_step state"],
    held_out_rows: float,
    switches: list[bool],
) -> NoiseModel:
    """Choose each state's centre, and widen its band until it holds 90% of held-out values."""
    actual = actual[:, 1:]
    errors = [mean_of_known((run.numpy() - actual) ** 2) for run in spread[:2]]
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
        for state, own in enumerate(nearby.reshape(-1, nearby.shape[2]).T):
            known = own[np.isfinite(own)]
            count = min(independent, len(known))
            if count and not switches[state]:
                factor = np.quantile(known, level).clip(0.02, 20)
                widening[step, state] = factor ** (count / (count + _HALF_TRUST))
    return NoiseModel(stretches, widening, averaged)
