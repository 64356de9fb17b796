"""Builds a system's noise model, and sizes its forecast bands on held-out rows."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy import special

from elsewise.core.assessment import Assessment
from elsewise.core.dynamics import Dynamics
from elsewise.core.estimator import NORMAL_90, Posterior
from elsewise.core.system import NoiseModel, System
from elsewise.dynamics.rollout import recorded_noise
from elsewise.queries.assessment import STRETCH, assess, mean_of_known, window_spread
from elsewise.queries.forecast import Spread
from elsewise.queries.hidden_changes import as_recorded
from elsewise.training.windows import Split, Windows

_MOST_STRETCHES = 512
# The squared t statistic from which a band follows the pace.
_PACE_SHOWS = 9
# A band moves halfway to what this many independent held-out windows suggest. They also chose
# the model, so it takes more of them to narrow it.
_TO_WIDEN, _TO_NARROW = 3, 12
# A band that grows by this factor in the second half of the horizon has not found its width.
_GROWING, _MUCH_LONGER, _LONGEST, _LONG_RUNS, _KNOTS = 1.2, 4, 1000, 12, 7
_FITTED_LEVEL, _SLOW, _FEWEST_RUNS, _MOST_RUNS = 0.95, 64, 5, 36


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
    switches = system.scaling.switches
    # A band holds 90% of the windows that sized it, whatever the model. So the figures take each
    # half's band from the other half.
    halves = np.array_split(np.arange(len(actual)), min(2, len(actual)))
    for own, other in zip(halves, halves[::-1], strict=True):
        sized = _noise_model(stretches, spread.take(other), actual[other], rows / 2, switches)
        band[:, own] = spread.take(own).band(sized)
    found = assess(blind, posterior, split.held_out, band, actual)
    noise = _noise_model(stretches, spread, actual, rows, switches)
    widths = (spread.above + spread.below).mean(dim=0).numpy()
    unfinished = horizon >= _SLOW and (widths[-1] > _GROWING * widths[len(widths) // 2]).any()
    # Under feedback, the recorded controls do not hold a free run near the recording.
    plain = not (system.hidden or any(control.regulated for control in system.controls))
    if unfinished and plain and split.everything.longest() > _MUCH_LONGER * horizon:
        noise = _prolonged(noise, blind.dynamics, posterior, split.everything, switches)
    return replace(system, calibration=noise), found


def _prolonged(
    noise: NoiseModel, dynamics: Dynamics, posterior: Posterior, rows: Windows, switches: list[int]
) -> NoiseModel:
    """A slow system shows its misfit only in runs longer than any held-out stretch.

    These run over fitted rows too. So they only widen the band, unless they are too many to have
    been learned by heart.
    """
    steps = min(_LONGEST, int(0.9 * rows.longest()))
    runs = np.clip(len(rows.rows) // steps, _FEWEST_RUNS, _MOST_RUNS)
    count, few = max(runs, _LONG_RUNS), min(1, _LONG_RUNS / runs)
    spread, actual = window_spread(dynamics, posterior, noise.stretches, rows, steps, count)
    # Some plausible weights are unstable, and in a long run they drag the mean along.
    plain, mean = (mean_of_known((own.numpy() - actual[:, 1:]) ** 2) for own in spread[:2])
    noise = replace(noise, averaged=noise.averaged & (mean < plain))
    needed, known = _needed(spread, actual[:, 1:], noise), len(noise.widening)
    widening = np.pad(noise.widening, ((0, steps - known), (0, 0)), "edge")
    knots = np.geomspace(known, steps, _KNOTS).astype(int)
    # Student's interval for one more run, beside a normal one of the few runs' own spread.
    doubt = special.stdtrit(runs - 1, 0.95) / NORMAL_90 * np.sqrt((runs + 1) / (runs - 1))
    level = 0.9 + few * (_FITTED_LEVEL - 0.9)
    for state in np.setdiff1d(range(widening.shape[1]), switches):
        nearby = (needed[:, knot * 2 // 3 : knot * 3 // 2, state] for knot in knots[1:])
        factors = [np.quantile(np.r_[0, own[np.isfinite(own)]], level) for own in nearby]
        last = widening[known - 1, state]
        factors = np.r_[last, np.clip(doubt * np.array(factors), few * last, 20)]
        widening[known:, state] = np.interp(np.arange(known, steps), knots, factors)
    return replace(noise, widening=widening)


def _needed(spread: Spread, actual: np.ndarray, noise: NoiseModel) -> np.ndarray:
    """Return the widening with which the band would just hold each value."""
    centre, low, high = spread.band(replace(noise, widening=np.ones(actual.shape[1:])))
    return np.abs(actual - centre) / (
        np.where(actual > centre, high - centre, centre - low) + 1e-12
    )


def _noise_model(
    stretches: np.ndarray,
    spread: Spread,
    actual: Float[np.ndarray, "window one_and_step state"],
    held_out_rows: float,
    switches: list[int],
) -> NoiseModel:
    """Choose each state's centre, and widen its band until it holds 90% of held-out values."""
    actual = actual[:, 1:]
    errors = [mean_of_known((run.numpy() - actual) ** 2) for run in spread[:2]]
    widening = np.ones(actual.shape[1:])
    noise = NoiseModel(stretches, widening, errors[1] < errors[0])
    noise = _paced(noise, spread, actual, min(len(actual), held_out_rows / len(widening)), switches)
    needed = _needed(spread, actual, noise)
    for step in range(len(widening)):
        nearby = needed[:, step * 2 // 3 : step * 3 // 2 + 1]
        independent = min(len(actual), held_out_rows / (step + 1))
        # Few windows, which also chose the model, understate how wrong new ones can be.
        level = 0.9 + 0.3 / (independent + 6)
        for state, own in enumerate(nearby.reshape(-1, nearby.shape[2]).T):
            known = own[np.isfinite(own)]
            count = min(independent, len(known))
            if count and state not in switches:
                factor = np.quantile(known, level).clip(0.02, 20)
                trust = count / (count + (_TO_WIDEN if factor > 1 else _TO_NARROW))
                widening[step, state] = factor**trust
    return replace(noise, widening=widening)


def _paced(
    noise: NoiseModel, spread: Spread, actual: np.ndarray, independent: float, switches: list[int]
) -> NoiseModel:
    """A machine's misfit often grows with its motion, and recorded noise does not."""
    moving = ~np.isin(np.arange(actual.shape[2]), switches)
    needed = _needed(spread, actual, noise)[..., moving].reshape(len(actual), -1).clip(0.02, 20)
    sizes = mean_of_known(needed.T[None])
    if independent <= 2 or actual.shape[1] < 2 or np.count_nonzero(sizes) < 3:
        return noise
    paces = np.log(spread.pace(len(moving))[sizes > 0, 1:]).mean(axis=1)
    (across, shared), (_, along) = np.cov(paces, np.log(sizes[sizes > 0]))
    evidence = (independent - 2) * shared**2 / (across * along - shared**2 + 1e-300)
    if shared <= 0 or evidence < _PACE_SHOWS:
        return noise
    power = min(shared / across, 1) * moving
    return replace(noise, power=power, usual_pace=np.exp(paces.mean(keepdims=True)))
