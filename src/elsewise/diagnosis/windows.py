"""Statistics of residuals over windows of every width: their norm, and deviates from it."""

from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum

import numpy as np
from jaxtyping import Bool, Float, Int

from elsewise.core.episodes import ages_of
from elsewise.core.norm import Norm
from elsewise.core.system import System
from elsewise.diagnosis.interlocks import longest_together
from elsewise.diagnosis.residuals import Cells, Readings

Ages = Int[np.ndarray, " row"]
WIDTHS = 2 ** np.arange(9)
# A test needs this many windows that do not overlap.
_LEAST_WINDOWS, _RESTARTS, _OLDEST = 8, 100, 64
# In standard deviations: residuals below this are rounding, which cancels in a sum.
_ROUNDING = 1e-3
# A reading that stands still for twice as long as it ever did is this many deviations.
_STILL = 6.0
# Noise has cancelled in windows whose means spread by this share of what white noise's would.
_CANCELLED = 0.5


class Statistic(IntEnum):
    """The values are stored."""

    # The residuals' mean, their size, and their mean less that of the window before.
    SHIFT = 0
    SIZE = 1
    JUMP = 2


def _means(cells: Cells, ages: Ages) -> Iterator[tuple[int, Ages, np.ndarray, np.ndarray]]:
    """Yield each width's place, the rows at which windows end, their means and those before.

    Weights fall towards both ends. A slow plant's residuals hold differences of its sensor's noise,
    which then cancel.
    """
    sums, counts = (
        np.pad(own.cumsum(axis=0).cumsum(axis=0), ((2, 0), (0, 0)))
        for own in (np.nan_to_num(cells), np.isfinite(cells))
    )

    def mean(last: Ages, width: int, fits: np.ndarray) -> np.ndarray:
        rise, fall = (width + 1) // 2, width // 2 + 1
        a, b, c, d = ((last + 2 - back).clip(0) for back in (0, rise, fall, rise + fall))
        total, count = (own[a] - own[b] - own[c] + own[d] for own in (sums, counts))
        return np.where(
            fits[:, None] & (count >= 0.75 * rise * fall), total / count.clip(1), np.nan
        )

    final = np.diff(ages, append=0) <= 0
    for place, width in enumerate(WIDTHS.tolist()):
        rows = np.flatnonzero((ages >= width - 1) & ((ages % max(width // 4, 1) == 0) | final))
        if len(rows):
            earlier = mean(rows - width, width, ages[rows] >= 2 * width - 1)
            yield place, rows, mean(rows, width, rows >= 0), earlier


def _tests(residuals: Cells, ages: Ages) -> Iterator[tuple[Statistic, int, Ages, np.ndarray]]:
    for place, rows, means, earlier in _means(residuals, ages):
        yield Statistic.SHIFT, place, rows, means
        yield Statistic.JUMP, place, rows, means - earlier
    for place, rows, means, _ in _means(abs(residuals), ages):
        if place > 1:
            yield Statistic.SIZE, place, rows, means


def _mean(cells: np.ndarray) -> np.ndarray:
    return np.nansum(cells, axis=0) / np.isfinite(cells).sum(axis=0).clip(1)


def stillness(values: Cells, ages: Ages) -> Int[np.ndarray, "row variable"]:
    """Count the rows since each reading last changed."""
    moved = (np.diff(values, axis=0, prepend=np.nan) != 0) | (ages == 0)[:, None]
    return np.column_stack([ages_of(own) for own in moved.T])


def measure_norm(readings: Readings, held: Bool[np.ndarray, " row"]) -> Norm:
    residuals, ages, dynamics = readings.residuals(), readings.episodes.ages, readings.system.causal
    oldest = min(dynamics.history, _OLDEST)
    young = np.ones((oldest + 1, residuals.shape[1]))
    # Restarts in mid-run show what the lack of a history costs.
    room = np.flatnonzero((ages[oldest:] >= 2 * oldest) & (oldest > 1))
    if len(room):
        first = room[np.linspace(0, len(room) - 1, _RESTARTS).astype(int)] + 1
        short = readings.after(first, oldest, np.ones(len(first), int))
        full = residuals[first[:, None] + np.arange(oldest)]
        excess = _mean((short - full) ** 2) / (_mean(residuals**2) + _ROUNDING**2)
        young[1:] = (1 + 2 * excess) ** 0.5
    residuals = residuals / young[ages.clip(max=oldest)]
    norm = norm_of(residuals, readings.values, ages, young)
    # The fitted rows were fitted, and new ones will be more like those that were held out.
    own, other = (_mean(abs(residuals[rows])) + _ROUNDING for rows in (~held, held))
    norm.spread[:] *= (other / own).clip(1, 2)
    return replace(norm, together=longest_together(readings))


def norm_of(residuals: Cells, levels: Cells, ages: Ages, young: np.ndarray) -> Norm:
    """A spread is widened until the furthest window is no further out than normal noise's is."""
    centre = np.zeros((len(Statistic), len(WIDTHS), residuals.shape[1]))
    spread = np.full_like(centre, np.inf)
    for statistic, place, _, values in _tests(residuals, ages):
        count = np.isfinite(values).sum(axis=0) * max(WIDTHS[place] // 4, 1) / WIDTHS[place]
        centre[statistic, place] = _mean(values)
        offsets, usable = values - centre[statistic, place], count >= _LEAST_WINDOWS
        furthest = np.nan_to_num(abs(offsets)).max(axis=0) / (2 * np.log(count.clip(2))) ** 0.5
        size = np.maximum(_mean(offsets**2) ** 0.5, furthest) * (1 + 4 / count.clip(1) ** 0.75)
        spread[statistic, place] = np.where(usable, size.clip(_ROUNDING / WIDTHS[place]), np.inf)
    offsets = np.nan_to_num(residuals - _mean(residuals))
    offsets /= np.linalg.norm(offsets, axis=0) + 1e-300
    longest = stillness(levels, ages).max(axis=0)
    longest = np.where(np.isfinite(levels).any(axis=0), longest, np.inf)
    correlation = (offsets.T @ offsets).astype(np.float32)
    return Norm(centre, spread, young, longest, np.zeros((0, 0)), correlation, np.zeros(1, bool))


def norm_for(system: System) -> Norm:
    """A model from before fits measured a norm still has stretches of its states' noise."""
    if system.norm is not None:
        return system.norm
    stretches, count = system.noise.stretches, len(system.scaling.variables)
    residuals = np.full((stretches[..., 0].size, count), np.nan)
    residuals[:, : stretches.shape[2]] = stretches.reshape(len(residuals), -1)
    ages = np.arange(len(residuals)) % stretches.shape[1]
    young = np.where(np.arange(system.causal.warmup + 1) < system.causal.warmup, np.inf, 1.0)
    return norm_of(residuals, residuals * np.nan, ages, np.tile(young[:, None], count))


def deviates(
    norm: Norm, residuals: Cells, ages: Ages, columns: np.ndarray | slice = slice(None)
) -> Cells:
    """Return the largest deviate of any window that ends in each row, for these `columns`."""
    found = np.zeros_like(residuals)
    for statistic, place, rows, values in _tests(residuals, ages):
        centre, spread = (own[statistic, place, columns] for own in (norm.centre, norm.spread))
        own = (values - centre) / spread
        found[rows] = np.fmax(found[rows], own if statistic == Statistic.SIZE else abs(own))
    return found


def slow_onset(
    norm: Norm, residuals: Float[np.ndarray, " row"], variable: int, alarm: int, threshold: float
) -> int | None:
    """Return where the residuals' mean steps, if that shows only where sensor noise cancels."""
    centre, spread = (own[..., variable] for own in (norm.centre, norm.spread))
    near = residuals[: alarm + 1, None]
    widths = [
        place
        for statistic, place, _, values in _tests(near, np.arange(len(near)))
        if statistic != Statistic.SIZE
        if abs(values[-1, 0] - centre[statistic, place]) > threshold * spread[statistic, place]
    ]
    noise, place = spread[Statistic.SHIFT] * WIDTHS**0.5, min(widths, default=0)
    if noise[place] > _CANCELLED * noise[0] or alarm < 2 * (width := WIDTHS[place]):
        return None
    weights = np.bartlett(width + 2)[1:-1]
    steps = np.correlate(np.nan_to_num(residuals[: alarm + width]), np.r_[-weights, weights])
    first = max(alarm - 3 * width, 0)
    return int(first + abs(steps[first:]).argmax() + width) if len(steps) > first else None


def still_deviates(norm: Norm, values: Cells, ages: Ages) -> Cells:
    return _STILL * stillness(values, ages) / (2 * norm.longest + 4)
