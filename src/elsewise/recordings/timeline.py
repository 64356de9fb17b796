"""Puts rows in order: sorts them, splits where the clock restarts, and marks pauses."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from elsewise.core.errors import counted, listing
from elsewise.recordings.pace import (
    episode_steps,
    frame_step,
    missed_samples,
    pause_factor,
    spread_ties,
    steps_of,
    usual_step,
)
from elsewise.recordings.table import Samples
from elsewise.recordings.video.film import Film

# The clock of videos that no table gives one.
FRAME_TIME = "frame time"


@dataclass(frozen=True, eq=False)
class Rows:
    """Numbers on their way to becoming `Episodes`."""

    values: np.ndarray
    # Each row's position in `ids`.
    episode: np.ndarray
    ids: list[str]
    times: np.ndarray
    # Which table each row came from.
    source: np.ndarray
    # Each row's position in the tables, or, once there are films, in its episode's film.
    origin: np.ndarray
    # What the times are called. Without it, they only count rows.
    clock: str | None = None
    # What they are counted from.
    zero: float = 0.0
    films: tuple[Film, ...] = ()
    # For each episode that a video times, the longest gap that is not a pause.
    dropouts: np.ndarray | None = None
    # By label, whether each episode terminated, and whether it was truncated, where sources say.
    endings: Mapping[str, Mapping[str, bool]] = field(default_factory=dict)
    # In place of `values`, where each column fills only some of the tables' rows.
    scattered: tuple[Samples, ...] = ()

    def series(self, column: int) -> np.ndarray:
        """Return one column's value in each row."""
        if self.scattered:
            return self.scattered[column].spread(len(self.origin))[self.origin]
        return self.values[:, column]

    def with_series(self, columns: Mapping[int, np.ndarray]) -> "Rows":
        """Return the rows with other values in some columns."""
        values, scattered = self.values.copy(), list(self.scattered)
        for k, series in columns.items():
            if scattered:
                own = series[np.argsort(self.origin)][scattered[k].rows]
                scattered[k] = replace(scattered[k], values=own)
            else:
                values[:, k] = series
        return replace(self, values=values, scattered=tuple(scattered))

    def take(self, rows: np.ndarray) -> "Rows":
        fields = ("values", "episode", "times", "source", "origin")
        return replace(self, **{name: getattr(self, name)[rows] for name in fields})

    def only(self, episode: int) -> "Rows":
        """Keep one episode of rows that are in order."""
        own = self.take(np.arange(*self.bounds[episode : episode + 2]))
        return replace(own, episode=own.episode * 0, ids=[self.ids[episode]])

    @cached_property
    def bounds(self) -> np.ndarray:
        """Where each episode starts and the last ends, once rows are in order."""
        return np.searchsorted(self.episode, np.arange(len(self.ids) + 1))

    def pace(self, steps: np.ndarray | None = None) -> float | None:
        """Return the usual time between rows, given the time since the row before each."""
        steps = steps_of(self.times, self.episode) if steps is None else steps
        if self.dropouts is None:
            return usual_step(steps)
        return frame_step(steps[steps <= self.dropouts[self.episode]])


def put_in_order(rows: Rows, clock: str, notes: list[str]) -> Rows:
    """Sort by episode and time. Rows with the same time keep their order."""
    rows = rows.take(np.lexsort((rows.source, rows.episode)))
    rows = _oldest_first(rows, clock, notes)
    untimed = np.isnan(rows.times)
    if untimed.any():
        rows = replace(rows, times=_filled_times(rows))
        notes.append(f"'{clock}' is empty in {counted(untimed.sum(), 'row')}, left in place.")
    rows = _split_at_restarts(rows, clock, notes)
    if (steps_of(rows.times, _streams(rows)) < 0).any():
        notes.append(f"Rows were out of order, and are sorted by '{clock}'.")
    order = np.lexsort((rows.times, rows.episode))
    rows = rows.take(order)
    return rows if rows.scattered else _drop_copies(rows, untimed[order], clock, notes)


def _oldest_first(rows: Rows, clock: str, notes: list[str]) -> Rows:
    """Turn round the stretches that run backwards, and with them the rows that share a time."""
    stream = _streams(rows) - 1
    steps = steps_of(rows.times, stream)
    backwards = np.bincount(stream, steps < 0) > 3 * np.bincount(stream, steps > 0)
    if not backwards.any():
        return rows
    notes.append(f"Rows were newest first, and are sorted by '{clock}'.")
    place = np.arange(len(stream))
    return rows.take(np.lexsort((np.where(backwards[stream], -place, place), stream)))


def _filled_times(rows: Rows) -> np.ndarray:
    """Tie a row without a time to the row above it; at the start, count back from the first."""
    usual = usual_step(steps_of(rows.times, rows.episode)) or 1.0
    frame = pl.DataFrame({"time": rows.times, "episode": rows.episode}).fill_nan(None)
    time, position = pl.col("time"), pl.int_range(pl.len()) * usual
    early = (time - position).backward_fill().fill_null(0) + position
    return frame.select(time.forward_fill().fill_null(early).over("episode")).to_series().to_numpy()


def _streams(rows: Rows) -> np.ndarray:
    """Number the stretches that one table gives to one episode."""
    return np.cumsum(
        (np.diff(rows.episode, prepend=-1) != 0) | (np.diff(rows.source, prepend=-1) != 0)
    )


def _split_at_restarts(rows: Rows, clock: str, notes: list[str]) -> Rows:
    """Start an episode where time jumps back and then covers the same ground again.

    Rows that are merely out of order fill each other's gaps instead.
    """
    stream = _streams(rows)
    steps = steps_of(rows.times, stream)
    if not (steps < 0).any() or (steps < 0).sum() * 2 > (steps > 0).sum():
        return rows
    usual = np.median(steps[steps > 0])
    order = np.lexsort((rows.times, stream))
    close = steps_of(rows.times[order], stream[order]) <= 0.55 * usual
    crowded = np.empty(len(steps), dtype=bool)
    crowded[order] = close | np.append(close[1:], False)
    starts = np.flatnonzero(~(steps >= -1.5 * usual))
    sizes = np.diff(starts, append=len(steps))
    overlaps = np.add.reduceat(crowded.astype(int), starts) > np.maximum(sizes / 2, 1)
    # A clock that was set back covers only a little ground again, and with other values.
    rival = np.zeros(len(steps) + 2, dtype=bool)
    again = order[np.flatnonzero(close)]
    before = rows.values[order[np.flatnonzero(close) - 1]]
    rival[again] = (np.abs(rows.values[again] - before) > 0).any(axis=1)
    rival[:-2] &= (steps != 0) & ~np.append(steps[1:] == 0, False)
    set_back = rival[starts] & rival[starts + 1] & rival[starts + 2]
    restarts = starts[1:][(overlaps[1:] | overlaps[:-1] | set_back[1:]) & (steps[starts[1:]] < 0)]
    if not len(restarts):
        return rows
    fresh = np.diff(rows.episode, prepend=-1) != 0
    fresh[restarts] = True
    parents = rows.episode[fresh]
    number = np.arange(len(parents)) - np.searchsorted(parents, parents)
    split = np.bincount(parents) > 1
    ids = [
        str(k)
        if rows.ids == ["0"]
        else f"{rows.ids[parent]}#{k}"
        if split[parent]
        else rows.ids[parent]
        for parent, k in zip(parents, number, strict=True)
    ]
    notes.append(
        f"'{clock}' starts again {counted(len(restarts), 'time')}, and each start begins a new "
        "episode. If a column labels the runs, name it with `episode_column`."
    )
    return replace(rows, episode=np.cumsum(fresh) - 1, ids=ids)


def _drop_copies(rows: Rows, untimed: np.ndarray, clock: str, notes: list[str]) -> Rows:
    tied = (steps_of(rows.times, rows.episode) == 0) & ~untimed & ~np.roll(untimed, 1)
    later = np.flatnonzero(tied)
    here, before = rows.values[later], rows.values[later - 1]
    same = ((here == before) | (np.isnan(here) & np.isnan(before))).all(axis=1)
    # Rows that fill different columns come from different sensors, and repeat nothing.
    rivals = ~same & (np.isfinite(here) & np.isfinite(before)).any(axis=1)
    if rivals.any():
        notes.append(
            f"'{clock}' repeats the time before it in {counted(rivals.sum(), 'row')}, kept in the "
            "order given. If they belong to different runs, use `episode_column`."
        )
    # Under a coarse clock, equal rows are samples of something that stood still.
    if not same.any() or rivals.mean() * tied.mean() > 0.1:
        return rows
    notes.append(f"Dropped {counted(same.sum(), 'row')} that repeated both time and values.")
    return rows.take(np.delete(np.arange(len(tied)), later[same]))


def mark_gaps(
    rows: Rows, clock: str, notes: list[str], broken: np.ndarray
) -> tuple[Rows, np.ndarray, float | None]:
    """Return the rows with an empty one for each missed sample, the pauses, and the interval.

    The steps before `broken` rows are no sign of anything, and count as pauses.
    """
    steps = steps_of(spread_ties(rows.times, rows.episode), rows.episode)
    steps[broken] = np.nan
    interval = rows.pace(steps)
    if interval is None:
        return rows, broken, None
    own = episode_steps(steps, rows.episode)
    relative = steps / own
    paused = relative > pause_factor(relative)
    unlike = np.abs(np.log(own / interval)) > np.log(1.4)
    if rows.dropouts is not None:
        paused = steps > rows.dropouts[rows.episode]
        # Videos keep their rate closely, so 25 and 30 frames a second can be told apart.
        unlike = np.abs(np.log(own / np.quantile(own, 0.5, method="lower"))) > np.log(1.1)
    missed = np.zeros(len(steps), dtype=int)
    if not rows.films:
        missed, paused = missed_samples(relative, paused)
    odd = np.unique(rows.episode[unlike])
    if len(odd):
        notes.append(
            f"Most rows are {interval:.4g} apart in '{clock}', but not in episodes "
            f"{listing(rows.ids[k] for k in odd)}. Use `resample` to give all one rate."
        )
    uneven = (np.abs(relative - 1) > 0.75) & ~paused & (missed == 0)
    if uneven.mean() > 0.05:
        notes.append(
            f"'{clock}' is uneven: {uneven.mean():.0%} of its steps are far from the usual "
            f"{interval:.4g}. Each still counts as one step; `resample` makes them even."
        )
    note_pauses(paused, clock, notes)
    if not missed.any():
        return rows, paused | broken, interval
    notes.append(f"'{clock}' skips {counted(missed.sum(), 'sample')}. Each gets an empty row.")
    later = np.repeat(np.arange(len(missed)), missed + 1)
    early = np.cumsum(missed + 1)[later] - 1 - np.arange(len(later))
    full = rows.take(later)
    full.values[early > 0] = np.nan
    full = replace(full, times=full.times - early * own[later])
    return full, (paused | broken)[later], interval


def note_pauses(paused: np.ndarray, clock: str, notes: list[str]) -> None:
    """Say how often the log pauses."""
    if paused.any():
        notes.append(
            f"'{clock}' shows {counted(paused.sum(), 'pause')}. Nothing is learned across a pause."
        )
