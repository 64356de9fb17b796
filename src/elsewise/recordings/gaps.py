"""Samples that a logger missed, and columns that miss too many."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from elsewise.core.episodes import Episodes
from elsewise.core.errors import listing

# A longer gap is a pause.
_MOST_MISSED = 4
_GAPPY = 0.2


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


def without_gappy_states(episodes: Episodes, kept: Collection[str]) -> Episodes:
    """Leave out states that are often empty, if they leave few complete rows to all the others."""
    layout = episodes.layout
    if not layout.states:
        return episodes
    empty = np.isnan(episodes.variables)
    logged = ~empty.all(axis=1)
    gappy = (empty[logged].mean(axis=0) >= _GAPPY) if logged.any() else empty[0]
    gappy &= [c.role == "state" and c.name not in kept for c in layout.columns[: len(gappy)]]
    if not gappy.any() or gappy.sum() == len(layout.states):
        return episodes

    def pairs(complete: np.ndarray) -> float:
        return float((complete[1:] & complete[:-1]).sum() / logged.sum())

    before, after = pairs(~empty.any(axis=1)), pairs(~empty[:, ~gappy].any(axis=1))
    if before > 0.1 or after <= 2 * before or logged.sum() < 20:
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
