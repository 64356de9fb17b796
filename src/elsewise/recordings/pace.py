"""The usual time between rows, and the gaps that are pauses.

All functions take rows sorted by episode and then by time.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl

from elsewise.core.episodes import Episodes
from elsewise.core.errors import listing

# A longer gap is a pause.
_MOST_MISSED = 4
_GAPPY, _LEAST_READINGS = 0.2, 20
# The complete rows that the graph's tests need for each variable.
_ROWS_EACH = 2.1


def steps_of(times: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """Return the time since the previous row, which is NaN at the start of an episode."""
    return np.where(np.diff(episode, prepend=-1) == 0, np.diff(times, prepend=np.nan), np.nan)


def usual_step(steps: np.ndarray) -> float | None:
    """Return the sampling interval: the mean of the ordinary steps, in which jitter cancels."""
    steps = steps[steps > 0]
    if not len(steps):
        return None
    middle = np.quantile(steps, 0.5, method="lower")
    return float(f"{steps[np.abs(steps - middle) <= 0.9 * middle].mean():.9g}")


def episode_steps(steps: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """Return, for each row, its episode's median step; the overall one in a very short episode."""
    step = pl.col("step")
    own = pl.when(step.count() >= 4).then(step.quantile(0.5, "lower")).over("episode")
    frame = pl.DataFrame({"step": np.where(steps > 0, steps, np.nan), "episode": episode})
    medians = frame.fill_nan(None).select(own.fill_null(step.quantile(0.5, "lower")))
    return medians.to_series().to_numpy()


def pause_factor(relative: np.ndarray) -> float:
    """Return how many median steps a gap must exceed to be a pause.

    Long steps that are common, such as weekends or the ticks of a coarse clock, are the log's own
    rhythm. Splitting there would leave no window to learn from.
    """
    relative = relative[relative > 0]
    common = np.quantile(relative, 0.9, method="lower") if len(relative) else 1.0
    return float(np.clip(1.5 * common, 1.5, 5.0))


def spread_ties(times: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """Space out rows that share a time, as a coarse or stalled clock leaves them."""
    fresh = steps_of(times, episode) != 0
    if fresh.all():
        return times
    starts = np.flatnonzero(fresh)
    sizes = np.diff(starts, append=len(times))
    gaps = steps_of(times[starts], episode[starts])
    room = np.append(gaps[1:], np.nan) / sizes
    if np.isnan(room).all():
        return times
    usual = np.nanquantile(room, 0.5, method="lower")
    spacing = np.where(room <= 1.5 * usual, room, usual)
    # A log starts part of the way through a coarse clock's tick.
    spacing = np.where(np.isnan(gaps), np.minimum(spacing, usual), spacing)
    late = np.isnan(gaps) & (room > spacing) & (room * sizes <= 1.5 * np.nanmedian(gaps))
    offset = np.where(late, (room - spacing) * sizes, 0)
    group = np.cumsum(fresh) - 1
    return times + offset[group] + (np.arange(len(times)) - starts[group]) * spacing[group]


def longest_dropout(steps: np.ndarray) -> float:
    """Return the longest gap in one video, in seconds, that is dropped frames and not a pause."""
    common = np.quantile(steps, 0.9, method="lower") if len(steps) else 0.0
    return max(5.5 * float(common), 0.25)


def frame_step(steps: np.ndarray) -> float | None:
    """Return a video's frame interval: the usual step, or the mean one at a variable rate."""
    usual = usual_step(steps)
    steps = steps[steps > 0]
    variable = usual and (np.abs(steps / usual - 1) > 0.75).mean() > 0.05
    return float(f"{steps.mean():.9g}") if variable else usual


def missed_samples(relative: np.ndarray, paused: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how many samples were missed before each row, and which rows still follow a pause.

    `relative` is the time since the row before, in usual steps.
    """
    whole = np.round(relative)
    off_grid = np.abs(relative - whole)
    long = (whole > 1) & (whole <= _MOST_MISSED + 1)
    known = np.isfinite(relative)
    # Long steps that come round regularly, as weekends do, are the log's own rhythm.
    spacings = np.bincount(np.diff(np.flatnonzero(long)), minlength=2)
    rhythm = long.sum() > 3 and (spacings[1:] + spacings[:-1]).max() >= 0.8 * spacings.sum()
    on_grid = known.any() and (off_grid[known] < 0.25).mean() > 0.9
    gaps = long & (paused | (on_grid and not rhythm))
    # A stamp that came late is made up for by the next.
    beside = np.fmin(np.roll(relative, 1), np.roll(relative, -1))
    span = np.where(beside < 0.6, np.round(relative + beside) - 1, whole)
    return np.where(gaps, span - 1, 0).astype(int), paused & ~gaps


def without_gappy_states(episodes: Episodes, kept: Collection[str], smoothed: bool) -> Episodes:
    """Leave out states that are often empty, if they leave few complete rows to all the others.

    Where gaps will be `smoothed` over, that is only those with next to no readings.
    """
    layout = episodes.layout
    if not layout.states:
        return episodes
    empty = np.isnan(episodes.variables)
    logged = ~empty.all(axis=1)
    optional = [c.role == "state" and c.name not in kept for c in layout.columns[: empty.shape[1]]]
    gappy = (empty[logged].mean(axis=0) >= _GAPPY) if logged.any() else empty[0]
    gappy &= ((~empty).sum(axis=0) < (_LEAST_READINGS if smoothed else np.inf)) & optional

    def pairs(without: np.ndarray) -> int:
        complete = ~empty[:, ~without].any(axis=1)
        return int((complete[1:] & complete[:-1]).sum())

    if logged.sum() < 20 or not empty.any():
        return episodes
    before = pairs(np.zeros_like(gappy)) / logged.sum()
    gappy &= before <= 0.1 and pairs(gappy) / logged.sum() > 2 * before
    if not smoothed and pairs(gappy) < _ROWS_EACH * (~gappy).sum():
        # In a wide log, a few gaps in each of many columns leave too few rows. Keep the most cells.
        counts = empty.sum(axis=0) * optional
        choices = [gappy | (counts > most) for most in np.unique(counts)[::-1]]
        enough = [own for own in choices if pairs(own) >= _ROWS_EACH * (~own).sum()]
        gappy = max(enough, key=lambda own: pairs(own) * (~own).sum(), default=gappy)
    if not gappy.any() or gappy.sum() == len(layout.states):
        return episodes
    names = [name for name, lost in zip(layout.variables, gappy, strict=True) if lost]
    places = [k for k, column in enumerate(layout.columns) if column.name not in names]
    changes = {
        "columns": tuple(layout.columns[k] for k in places),
        "quaternions": tuple(q for q in layout.quaternions if not {*q.columns} & {*names}),
    }
    note = (
        f"Left out because they are often empty: {listing(names)}. With them, {before:.0%} of the "
        "rows could be learned from. `keep` keeps them."
    )
    return replace(
        episodes,
        layout=layout.model_copy(update=changes),
        values=episodes.values[:, places],
        warnings=(*episodes.warnings, note),
    )
